"""The `output_directory` of one fit, and the files that are kept with its score."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..file_archive import Files, deserialize_files, serialize_files

MAX_OUTPUT_BYTES, MAX_OUTPUT_FILES = 2**27, 1000
"""Per fit, summed over its folds."""


class OutputDirectory:
    """A temporary directory on the worker. The files of the best epoch are kept, as a network's best weights are."""

    def __init__(self, parent_directory: Path | None, stored_archive: bytes | None) -> None:
        self._temporary_directory = tempfile.TemporaryDirectory(
            prefix="sweeper-output-", dir=parent_directory, ignore_cleanup_errors=True
        )
        self.path = Path(self._temporary_directory.name)
        self._best_files = deserialize_files(stored_archive) if stored_archive else {}
        self._best_epoch: int | None = None
        """The epoch of `_best_files`, if this object has read them."""
        self._epoch_signatures: dict[str, tuple[int, int]] | None = None
        self._has_unreported_files = False

    def record_epoch(self) -> None:
        """Record which files exist at a `yield`. Raises ValueError if they exceed the limits."""
        self._epoch_signatures = _read_signatures(self.path)

    def keep_best_epoch(self, epoch: int) -> None:
        """Replace the kept files with the current ones."""
        self._best_files, self._best_epoch, self._has_unreported_files = read_files(self.path), epoch, True

    def keep_final_files(self, last_epoch: int) -> list[str]:
        """Keep what the code after the last `yield` wrote, without replacing a file of an earlier best epoch.

        Return the paths that were added to the files of such an epoch.
        """
        signatures = _read_signatures(self.path)
        if self._epoch_signatures in (None, signatures):
            return []
        if self._best_epoch == last_epoch:
            self.keep_best_epoch(last_epoch)
            return []
        assert self._epoch_signatures is not None
        added_paths = [
            path
            for path, signature in signatures.items()
            if path not in self._best_files and signature != self._epoch_signatures.get(path)
        ]
        files = self._best_files | {path: (self.path / path).read_bytes() for path in added_paths}
        _check_limits({path: len(content) for path, content in files.items()})
        self._best_files, self._has_unreported_files = files, True
        return added_paths

    def take_update(self) -> bytes | None:
        """Return the archive of the kept files, or None if they are unchanged since the previous call."""
        has_changed, self._has_unreported_files = self._has_unreported_files, False
        return serialize_files(self._best_files) if has_changed else None

    def close(self) -> None:
        """Remove the directory."""
        self._temporary_directory.cleanup()


def read_files(directory: Path) -> Files:
    """Return the files under `directory`. Raises ValueError if they exceed the limits."""
    return {path: (directory / path).read_bytes() for path in _read_signatures(directory)}


def restore_files(directory: Path, files: Files) -> None:
    """Make `files` the only content of `directory`."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        if ".." in Path(path).parts or Path(path).is_absolute():
            raise ValueError(f"the stored file {path!r} is outside output_directory")
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(content)


def _iterate_files(directory: Path) -> Iterator[Path]:
    """Yield regular files, and symbolic links to them."""
    for parent, _, names in os.walk(directory):
        yield from (path for name in names if (path := Path(parent, name)).is_file())


def _read_signatures(directory: Path) -> dict[str, tuple[int, int]]:
    statuses = {path.relative_to(directory).as_posix(): path.stat() for path in sorted(_iterate_files(directory))}
    _check_limits({path: status.st_size for path, status in statuses.items()})
    return {path: (status.st_size, status.st_mtime_ns) for path, status in statuses.items()}


def _check_limits(sizes: dict[str, int]) -> None:
    if invalid_paths := [path for path in sizes if not path.isprintable()]:
        raise ValueError(f"the file name {invalid_paths[0]!a} in output_directory must be printable UTF-8 text")
    if (byte_count := sum(sizes.values())) > MAX_OUTPUT_BYTES or len(sizes) > MAX_OUTPUT_FILES:
        raise ValueError(
            f"output_directory holds {byte_count / 2**20:,.1f} MiB in {len(sizes):,} files, of which "
            f"{max(sizes, key=sizes.__getitem__)!r} is the largest; the limit is {MAX_OUTPUT_BYTES >> 20} MiB and "
            f"{MAX_OUTPUT_FILES:,} files per fit. Overwrite one file in each epoch, or write to another path"
        )
