"""A copy of the project directory, taken when a sweep starts, in which the user's code runs.

The snapshot mirrors absolute paths: /project/net.py is at DIRECTORY/project/net.py. Entries past the size
limits, and the contents of the parent directories, are symbolic links to the originals.
"""

import os
import sys
import tempfile
from collections import deque
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

import trainers

from ..spec.code_inspection import MAX_CODE_BYTES, UserCode

MAX_ENTRY_COUNT = 2000
MAX_UNREFERENCED_FILE_BYTES = 16 * 2**20
_EXECUTABLE_PREFIXES = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe")
_KERNEL_DIRECTORIES = ("/dev", "/proc", "/sys")
"""Reading their files can block, or have effects."""
_ENVIRONMENT_MARKERS = {"pyvenv.cfg", "conda-meta"}


class FileSignature(NamedTuple):
    """What shows that a file has changed, without reading it."""

    size: int
    modified_ns: int

    @classmethod
    def from_stat(cls, status: os.stat_result) -> Self:
        """Return the signature in a `stat` result."""
        return cls(status.st_size, status.st_mtime_ns)

    @classmethod
    def read(cls, path: str) -> Self | None:
        """Return the signature of a file, or None if there is no file."""
        return cls.from_stat(os.stat(path)) if os.path.isfile(path) else None


@dataclass(frozen=True)
class ProjectSnapshot:
    """All paths are the absolute paths of the originals."""

    root: str
    """The common parent of the project directory and the code."""
    project_directory: str
    """The sweep file's directory, which is the working directory of the user's code."""
    entry_path: str
    entry_name: str
    ignored_directories: tuple[str, ...]
    """The workspace and installed libraries, whose files are never inputs."""
    contents: dict[str, bytes] = field(default_factory=dict)
    signatures: dict[str, FileSignature] = field(default_factory=dict)
    """Of each copied file."""
    listings: dict[str, list[str]] = field(default_factory=dict)
    """The entry names of each copied directory."""
    links: list[str] = field(default_factory=list)
    code_symlinks: dict[str, str] = field(default_factory=dict)
    """The target of each code file that is a symbolic link. It stays one, so that `__file__` resolves as usual."""
    directory: str | None = None
    """Where the snapshot is extracted on this machine."""

    @property
    def control_directory(self) -> Path:
        """The parent of `directory`, for files that are not the project's."""
        return Path(self.locate_copy("")).parent

    @property
    def canary_path(self) -> Path:
        """A file that no code reads. If its access time changes, another program has read the whole snapshot."""
        return self.control_directory / "canary"

    def locate_copy(self, path: str) -> str:
        """Return the path of an original's counterpart in the extracted snapshot."""
        assert self.directory is not None
        return self.directory + path

    def extract_files(self, directory: Path, with_links: bool) -> ProjectSnapshot:
        """Write the snapshot into an empty directory, and return it without its contents."""
        extracted = replace(self, directory=os.path.realpath(directory / "files"), contents={})
        for path in {self.project_directory, *self.listings, *map(os.path.dirname, self.contents)}:
            os.makedirs(extracted.locate_copy(path), exist_ok=True)
        for path, content in self.contents.items():
            copy_path = Path(extracted.locate_copy(path))
            if path in self.code_symlinks:
                copy_path.symlink_to(extracted.locate_copy(self.code_symlinks[path]))
                continue
            copy_path.write_bytes(content)
            if content.startswith(_EXECUTABLE_PREFIXES):
                copy_path.chmod(0o755)
            os.utime(copy_path, ns=(0, self.signatures[path].modified_ns))  # a read sets the access time
        for path in self.links if with_links else ():
            with suppress(FileExistsError):
                os.symlink(path, extracted.locate_copy(path))
        extracted.canary_path.write_text("canary")
        os.utime(extracted.canary_path, (0, 1))
        return extracted

    def is_ignored(self, path: str) -> bool:
        """Return whether a path lies in a library, the workspace, a cache or a hidden directory."""
        parents = Path(os.path.relpath(path, self.root)).parts[:-1]
        return any(is_within(path, directory) for directory in self.ignored_directories) or any(
            map(_is_tool_directory, parents)
        )


def capture_project(
    code: UserCode,
    project_directory: Path,
    workspace_directory: Path,
    priority_paths: Iterable[Path],
    data_paths: Collection[str],
) -> ProjectSnapshot:
    """Read `code`, then `priority_paths`, then the other files under the project's root, up to the limits.

    `data_paths` are linked, not copied, unless they are among the first two.
    """
    working_directory = os.path.abspath(project_directory)
    root = os.path.commonpath([working_directory, code.root])
    libraries = {sys.prefix, sys.base_prefix, *trainers.__path__, str(Path(__file__).parents[1])}
    ignored = [path for path in (*libraries, str(workspace_directory)) if not is_within(working_directory, path)]
    entry_path = os.path.join(code.root, code.entry_file)
    builder = _SnapshotBuilder(ProjectSnapshot(root, working_directory, entry_path, code.entry_name, tuple(ignored)))
    for path, content in code.files.items():
        builder.copy_file(code_path := os.path.join(code.root, path), MAX_CODE_BYTES, content)
        if path.endswith(".py") and os.path.islink(code_path):
            builder.snapshot.code_symlinks[code_path] = os.path.realpath(code_path)
            builder.copy_file(os.path.realpath(code_path), MAX_CODE_BYTES, content)
    for priority_path in sorted(map(str, priority_paths)):
        builder.copy_file(priority_path, MAX_CODE_BYTES)
    # If the sweep file and the code have only a directory like / or the home in common, the rest of it is unrelated.
    is_shared_root = any(is_within(path, root) for path in (os.path.expanduser("~"), tempfile.gettempdir()))
    builder.copy_tree((working_directory, code.root) if is_shared_root else (root,), data_paths)
    return builder.snapshot


def is_within(path: str, directory: str) -> bool:
    """Return whether a normalized path is the directory or lies below it."""
    return f"{path}/".startswith(directory.rstrip("/") + "/")


class _SnapshotBuilder:
    def __init__(self, snapshot: ProjectSnapshot) -> None:
        self.snapshot = snapshot
        self._remaining_bytes = MAX_CODE_BYTES

    def copy_file(self, path: str, max_bytes: int, content: bytes | None = None) -> bool:
        """Return whether the file is in the snapshot."""
        if path not in self.snapshot.contents and os.path.isfile(path):
            with suppress(OSError):  # an unreadable file is linked, and fails only if the code reads it
                status = os.stat(path)
                if content is None and status.st_size <= min(max_bytes, self._remaining_bytes):
                    content = Path(path).read_bytes()
                if content is not None:
                    self.snapshot.contents[path] = content
                    self.snapshot.signatures[path] = FileSignature(len(content), status.st_mtime_ns)
                    self._remaining_bytes -= len(content)
        return path in self.snapshot.contents

    def copy_tree(self, copied_directories: Collection[str], data_paths: Collection[str]) -> None:
        """Walk breadth first, from the directories that must exist because they hold the code."""
        snapshot = self.snapshot
        required = {
            str(parent)
            for path in (os.path.join(snapshot.project_directory, "_"), *snapshot.contents)
            for parent in Path(path).parents
        }
        queue = deque(sorted(required, key=lambda path: (path != snapshot.project_directory, path)))
        remaining_entry_count = MAX_ENTRY_COUNT
        while queue:
            directory = queue.popleft()
            is_required = directory in required
            is_copied = any(is_within(directory, copied_directory) for copied_directory in copied_directories)
            entry_limit = remaining_entry_count + 1 if not is_required else None if is_copied else MAX_ENTRY_COUNT
            entries = _scan_directory(directory, entry_limit)
            names = sorted(entry.name for entry in entries)
            if not is_required and _ENVIRONMENT_MARKERS.intersection(names):
                self.snapshot = snapshot = replace(
                    snapshot, ignored_directories=(*snapshot.ignored_directories, directory)
                )
            if not is_required and (len(entries) > remaining_entry_count or snapshot.is_ignored(f"{directory}/_")):
                snapshot.links.append(directory)
                continue
            snapshot.listings[directory] = names
            for entry in entries:
                if entry.path in required or entry.path in snapshot.contents or entry.name == "__pycache__":
                    continue
                if not is_copied or remaining_entry_count <= 0 or entry.path in _KERNEL_DIRECTORIES:
                    snapshot.links.append(entry.path)
                    continue
                remaining_entry_count -= 1
                if entry.is_dir(follow_symlinks=False):
                    queue.append(entry.path)
                elif (
                    entry.name.startswith(".")
                    or entry.path in data_paths
                    or not self.copy_file(entry.path, MAX_UNREFERENCED_FILE_BYTES)
                ):
                    snapshot.links.append(entry.path)


def _scan_directory(directory: str, entry_limit: int | None) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return sorted(islice(entries, entry_limit), key=lambda entry: entry.name)
    except OSError:
        return []


def _is_tool_directory(name: str) -> bool:
    is_installed = name in ("node_modules", "site-packages") or name.endswith(".egg-info")
    return is_installed or name == "__pycache__" or (name.startswith(".") and name != "..")
