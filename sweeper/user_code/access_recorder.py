"""Observes which project files the user's code reads and writes, in a worker.

Python's audit hooks report opens, imports, directory listings and subprocesses. The access and modification
times of the snapshot's files add what native libraries and child processes do.
"""

import importlib.util
import os
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, wraps
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..spec.code_inspection import collect_user_code
from .in_place_files import InPlaceFiles
from .snapshot import FileSignature, ProjectSnapshot, is_within

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR
_COMMAND_ARGUMENT_INDEX = {"subprocess.Popen": 1, "os.posix_spawn": 1, "os.exec": 1, "os.system": 0}
_REMOVAL_EVENTS = ("os.remove", "shutil.rmtree")
_EVENTS = frozenset(
    {"open", "os.rename", "os.listdir", "os.scandir", "sqlite3.connect", *_REMOVAL_EVENTS, *_COMMAND_ARGUMENT_INDEX}
)
_NO_DESCRIPTOR = (None, -1)
_REPOSITORY_MARKERS = (".git", "pyproject.toml")
_active_recorders: list[AccessRecorder] = []


@dataclass
class FileAccesses:
    """Absolute paths of originals, accessed since the previous report."""

    snapshot_reads: set[str] = field(default_factory=set)
    """Read from the snapshot's copy, or found to be absent from it."""
    direct_reads: set[str] = field(default_factory=set)
    """Read from the original, through a link or by an absolute path."""
    listings: set[str] = field(default_factory=set)
    writes: set[str] = field(default_factory=set)


class AccessRecorder:
    """Collects the accesses that are made inside `record`."""

    def __init__(self, snapshot: ProjectSnapshot, has_links: bool) -> None:
        assert snapshot.directory is not None
        self._snapshot, self._directory, self._has_links = snapshot, snapshot.directory, has_links
        self._in_place_files = InPlaceFiles(snapshot)
        self._paused_thread_ids: set[int] = set()
        self._tracked_paths = _map_tracked_paths(snapshot)
        self._unread_paths = set(snapshot.signatures)
        self._read_paths: set[str] = set()
        self._written_paths: set[str] = set()
        self._listed_paths: set[str] = set()
        self._opening_signatures: dict[str, FileSignature | None] = {}
        """Of each SQLite file and each file that is opened for update, when it was first opened."""

    @contextmanager
    def record(self) -> Iterator[None]:
        """Record the file accesses that the block makes."""
        _install_audit_hook()
        _active_recorders.append(self)
        try:
            yield
        finally:
            _active_recorders.remove(self)

    def collect_accesses(self) -> FileAccesses:
        """Return the accesses since the previous call."""
        accesses = FileAccesses()
        for path, signature in self._opening_signatures.items():
            (self._read_paths if FileSignature.read(path) == signature else self._written_paths).add(path)
        for path, original in self._take_project_paths(self._written_paths):
            accesses.writes.add(original)
            self._read_paths.discard(path)
        accesses.listings.update(original for _, original in self._take_project_paths(self._listed_paths))
        for path, original in self._take_project_paths(self._read_paths):
            if os.path.isdir(path):
                continue
            if not is_within(os.path.realpath(path), self._directory):
                accesses.direct_reads.add(original)
            elif original in self._snapshot.signatures or not os.path.exists(path):
                accesses.snapshot_reads.add(original)
            else:
                accesses.writes.add(original)  # only the code creates files in the snapshot
        self._scan_file_times(accesses)
        return accesses

    def handle_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Record one audit event. It runs on every `open`, so paths are classified later."""
        if threading.get_ident() in self._paused_thread_ids:
            return
        if event == "open":
            path, flags = _get_absolute_path(arguments[0]), arguments[2]
            if flags & os.O_RDWR and not flags & os.O_CREAT:
                self._record_update(path)
                return
            (self._written_paths if flags & _WRITE_FLAGS else self._read_paths).add(path)
            if flags & os.O_APPEND:
                self._apply_in_place(self._in_place_files.prepare_update, path)
        elif event == "sqlite3.connect":
            if (name := os.fsdecode(arguments[0])) and not name.startswith((":memory:", "file:")):
                self._record_update(os.path.abspath(name))
        elif event == "os.rename":
            if all(descriptor in _NO_DESCRIPTOR for descriptor in arguments[2:]):
                self._written_paths.add(_get_absolute_path(arguments[1]))
                self._apply_in_place(self._in_place_files.prepare_rename, *arguments[:2])
        elif event in _REMOVAL_EVENTS:
            if arguments[1] in _NO_DESCRIPTOR:
                files = self._in_place_files
                prepare = files.prepare_remove if event == "os.remove" else files.prepare_remove_tree
                self._apply_in_place(prepare, arguments[0])
        elif event in _COMMAND_ARGUMENT_INDEX:
            working_directory = arguments[2] if event == "subprocess.Popen" else None
            self._record_command(arguments[_COMMAND_ARGUMENT_INDEX[event]], working_directory or ".")
        elif "importlib" not in sys._getframe(2).f_globals.get("__name__", ""):  # it lists all of sys.path
            self._listed_paths.add(_get_absolute_path(arguments[0] or "."))

    def record_absence(self, path: Any) -> None:
        """Record that a test such as `os.path.exists` found no file, where the snapshot shows who creates one."""
        path = _get_absolute_path(path)
        is_new = path.removeprefix(self._directory) not in self._snapshot.signatures
        if is_new and is_within(os.path.realpath(path), self._directory) and not os.path.lexists(path):
            self._read_paths.add(path)

    def record_child_access(self, kind: str, path: str) -> None:
        """Record that a child process has accessed a path. `kind` is read, write, list or absent."""
        with suppress(ValueError, OSError):  # a path that cannot exist
            if kind == "absent":
                self.record_absence(path)
            else:
                {"read": self._read_paths, "write": self._written_paths, "list": self._listed_paths}[kind].add(path)

    def _record_command(self, command: Any, working_directory: Any) -> None:
        """Record the scripts among a command's words, and what the Python ones import."""
        for argument in command if isinstance(command, list | tuple) else [command]:
            for word in os.fsdecode(argument).split():
                path = os.path.abspath(os.path.join(os.fsdecode(working_directory), word))
                if os.path.isfile(path) and (path.endswith((".py", ".sh")) or os.access(path, os.X_OK)):
                    self._read_paths.add(path)
                    if path.endswith(".py") and self._find_original(path):
                        with suppress(InputError):
                            collect_user_code(Path(path), "", ())  # opens each file, which is recorded

    def _record_update(self, path: str) -> None:
        """Record a file that is an input unless it changes."""
        self._apply_in_place(self._in_place_files.prepare_update, path)
        self._opening_signatures.setdefault(path, FileSignature.read(path))

    def _apply_in_place(self, prepare: Callable[..., None], *paths: Any) -> None:
        """Call a method of InPlaceFiles, without recording its own file operations."""
        self._paused_thread_ids.add(threading.get_ident())
        try:
            if self._has_links:
                with suppress(OSError):
                    prepare(*map(_get_absolute_path, paths))
        finally:
            self._paused_thread_ids.remove(threading.get_ident())

    def _take_project_paths(self, paths: set[str]) -> Iterator[tuple[str, str]]:
        """Empty the set, and yield each of its project paths with the original's."""
        while paths:
            path = paths.pop()
            if path.endswith(".pyc"):
                with suppress(ValueError):
                    source_path = importlib.util.source_from_cache(path)
                    path = source_path if paths is self._read_paths else path
            if original := self._find_original(path):
                yield path, original

    def _find_original(self, path: str) -> str | None:
        if is_within(path, self._directory):
            original = path.removeprefix(self._directory)
        elif any(is_within(path, directory) for directory in self._snapshot.ignored_directories):
            return None
        else:
            prefix = next((part for part in (path, *map(str, Path(path).parents)) if part in self._tracked_paths), None)
            original = self._tracked_paths[prefix] + path.removeprefix(prefix) if prefix else ""
        return None if not original or self._snapshot.is_ignored(original) else original

    def _scan_file_times(self, accesses: FileAccesses) -> None:
        read_paths = set()
        for original in self._unread_paths | accesses.snapshot_reads.intersection(self._snapshot.signatures):
            with suppress(FileNotFoundError):
                status = os.lstat(self._snapshot.locate_copy(original))
                if stat.S_ISLNK(status.st_mode):  # see InPlaceFiles
                    continue
                if FileSignature.from_stat(status) != self._snapshot.signatures[original]:
                    accesses.writes.add(original)
                elif status.st_atime_ns:
                    read_paths.add(original)
        if not self._snapshot.canary_path.stat().st_atime_ns:
            accesses.snapshot_reads |= read_paths
        self._unread_paths -= accesses.snapshot_reads | accesses.writes


def _map_tracked_paths(snapshot: ProjectSnapshot) -> dict[str, str]:
    """Map the absolute paths by which the code can bypass the snapshot to the paths of the originals.

    They are the project, the repository that encloses it, and the targets of the project's own symbolic links.
    """
    root = Path(snapshot.root)
    repository = next(
        (path for path in (root, *root.parents) if any(os.path.exists(path / name) for name in _REPOSITORY_MARKERS)),
        root,
    )
    links = [path for path in snapshot.links if is_within(path, snapshot.root) and os.path.islink(path)]
    targets = {os.path.realpath(path): path for path in links}
    external_targets = {path: link for path, link in targets.items() if not is_within(path, os.path.realpath(root))}
    directories = (str(repository), snapshot.root)
    return external_targets | {key: path for path in directories for key in (os.path.realpath(path), path)}


def _get_absolute_path(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))


@cache
def _install_audit_hook() -> None:
    """Install it once, since an audit hook cannot be removed."""

    def dispatch_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and _active_recorders:
            with suppress(TypeError, ValueError, OSError):  # a file descriptor, or a path that cannot exist
                _active_recorders[-1].handle_event(event, arguments)

    def wrap_existence_test(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
        @wraps(test, assigned=("__name__", "__qualname__"))
        def test_and_record(path: Any) -> bool:
            if not (exists := test(path)) and _active_recorders:
                with suppress(TypeError, ValueError, OSError):
                    _active_recorders[-1].record_absence(path)
            return exists

        test_and_record.__module__ = os.path.__name__  # where pickle looks it up
        return test_and_record

    sys.addaudithook(dispatch_event)
    for name in ("exists", "isfile"):  # they raise no audit event, and pathlib calls them too
        setattr(os.path, name, wrap_existence_test(getattr(os.path, name)))
