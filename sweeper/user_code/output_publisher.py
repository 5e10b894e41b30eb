"""Mirrors the files that the user's code writes in a local snapshot to the project directory."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import SweeperError
from .in_place_files import LINK_PREFIX
from .snapshot import FileSignature, ProjectSnapshot

PUBLISH_INTERVAL_SECONDS = 0.5


class OutputPublisher:
    """Publishes new and changed files, and removes earlier outputs that the code has deleted or renamed."""

    def __init__(self, snapshot: ProjectSnapshot, known_outputs: set[str]) -> None:
        self.snapshot = snapshot
        self._signatures = dict(snapshot.signatures)
        self._created_directories: set[str] = set()
        self._outputs = {path: self._signatures[path] for path in known_outputs & self._signatures.keys()}
        """The signature that each output had in the project directory when it was last published."""
        self._link_targets: dict[str, str] = {}
        self._lock = threading.Lock()

    def publish_outputs(self) -> set[str]:
        """Bring the project directory up to date, and return the paths of the outputs."""
        with self._lock:
            signatures: dict[str, FileSignature] = {}
            try:
                self._scan_directory(min(self.snapshot.listings, key=len), signatures)
                for path, signature in signatures.items():
                    if signature != self._signatures.get(path):
                        with suppress(FileNotFoundError):  # a temporary file
                            self._publish_file(path)
                            self._signatures[path] = signature
                self._remove_deleted_outputs(signatures)
            except OSError as error:
                raise SweeperError(f"cannot write an output of your code to the project: {error}") from None
            return set(self._outputs)

    def _scan_directory(self, directory: str, signatures: dict[str, FileSignature]) -> None:
        if directory not in self.snapshot.listings:
            self._created_directories.add(directory)
            os.makedirs(directory, exist_ok=True)
        with suppress(FileNotFoundError), os.scandir(self.snapshot.locate_copy(directory)) as entries:
            for entry in entries:
                path = os.path.join(directory, entry.name)
                if entry.is_dir(follow_symlinks=False) and entry.name != "__pycache__":
                    self._scan_directory(path, signatures)
                elif entry.is_file(follow_symlinks=False):
                    with suppress(FileNotFoundError):
                        signatures[path] = FileSignature.from_stat(entry.stat())
                elif entry.is_symlink():
                    with suppress(FileNotFoundError):
                        self._publish_link(path, os.readlink(entry.path).removeprefix(self.snapshot.locate_copy("")))

    def _publish_link(self, path: str, target: str) -> None:
        """Publish a symbolic link that the code has created, but none of the snapshot's own."""
        if target not in (path, self._link_targets.get(path)) and not target.startswith(f"{LINK_PREFIX}/"):
            with _replace_atomically(path) as draft_path:
                os.symlink(target, draft_path)
            self._link_targets[path] = target

    def _publish_file(self, path: str) -> None:
        copy_path, target_path = self.snapshot.locate_copy(path), os.path.realpath(path)
        is_replacement = os.path.exists(target_path)
        if not (is_replacement and os.path.samefile(copy_path, target_path)):
            with _replace_atomically(target_path) as draft_path:
                try:
                    os.link(copy_path, draft_path)  # no copy of a large checkpoint, and later writes show at once
                except OSError:  # the workspace is on another file system
                    shutil.copy(copy_path, draft_path)
                if is_replacement:
                    shutil.copymode(target_path, draft_path)
        self._outputs[path] = FileSignature.from_stat(os.stat(path))

    def _remove_deleted_outputs(self, signatures: dict[str, FileSignature]) -> None:
        for path in self._outputs.keys() - signatures.keys():
            is_snapshot_intact = self.snapshot.canary_path.exists()
            if is_snapshot_intact and not os.path.lexists(self.snapshot.locate_copy(path)):
                self._signatures.pop(path, None)
                with suppress(FileNotFoundError):
                    if FileSignature.from_stat(os.stat(path)) == self._outputs[path]:
                        os.unlink(path)
        for directory in sorted(self._created_directories, reverse=True):
            if not os.path.lexists(self.snapshot.locate_copy(directory)):
                self._created_directories.remove(directory)
                with suppress(OSError):  # it is not empty
                    os.rmdir(directory)


@contextmanager
def _replace_atomically(path: str) -> Iterator[str]:
    """Yield a temporary path, whose file replaces `path` when the block ends."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".sweeper-", dir=os.path.dirname(path)) as directory:
        yield (draft_path := os.path.join(directory, "output"))
        os.replace(draft_path, path)


@contextmanager
def extract_and_publish(
    snapshot: ProjectSnapshot, parent_directory: Path, known_outputs: set[str]
) -> Iterator[OutputPublisher]:
    """Extract the snapshot for the workers on this machine, and publish its outputs until the block ends."""
    shutil.rmtree(parent_directory, ignore_errors=True)  # left by a driver that was killed
    parent_directory.mkdir(mode=0o700)  # the same path in each run, since the code may cache absolute paths
    extracted = snapshot.extract_files(parent_directory, with_links=True)
    publisher, is_closed = OutputPublisher(extracted, known_outputs), threading.Event()

    def publish_periodically() -> None:
        while not is_closed.wait(PUBLISH_INTERVAL_SECONDS):
            with suppress(SweeperError):  # raised again when the next report is recorded
                publisher.publish_outputs()

    thread = threading.Thread(target=publish_periodically, daemon=True)
    thread.start()
    try:
        yield publisher
    finally:
        is_closed.set()
        thread.join()
        publisher.publish_outputs()
        shutil.rmtree(parent_directory, ignore_errors=True)
