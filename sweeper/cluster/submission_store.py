"""Stores a submitted sweep's files on the head, so that the sweep can resume after a restart."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from ..errors import InputError
from ..store.workspace import SweepDirectory


class SubmissionStore:
    """One directory of uploaded files per job, and a symbolic link to the directory of the unfinished job."""

    def __init__(self, sweep_directory: SweepDirectory) -> None:
        self._root = sweep_directory.path / "submitted"
        self._resumable_link = self._root / "unfinished"
        self._job_id_file = self._root / "job.txt"

    @contextmanager
    def acquire_job_lock(self, name: str, job_id: str) -> Iterator[None]:
        """Hold the job lock of sweep `name` for `job_id`. Raises InputError if another job holds it.

        It is acquired before the data is loaded, so that a second job is rejected immediately.
        """
        self._root.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self._root / "job.lock", timeout=2)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"{name} is already running as the job {self._job_id_file.read_text()}") from None
        try:
            self._job_id_file.write_text(job_id)
            yield
        finally:
            lock.release()

    def get_job_directory(self, job_id: str) -> Path:
        """Return the directory for the files of `job_id`."""
        return self._root / job_id

    def get_resumable_directory(self) -> Path | None:
        """Return the directory of the submission that a restart resumes, or None."""
        return self._root / os.readlink(self._resumable_link) if self._resumable_link.exists() else None

    def mark_resumable(self, job_directory: Path) -> None:
        """Atomically make `job_directory` the submission that a restart resumes, and delete all others."""
        (temporary_link := job_directory / "link").symlink_to(job_directory.name)
        temporary_link.replace(self._resumable_link)
        for path in self._root.iterdir():
            if path.is_dir() and path not in (job_directory, self._resumable_link):
                shutil.rmtree(path)

    def clear_resumable(self) -> None:
        """Remove the link, so that a restart does not resume this sweep."""
        self._resumable_link.unlink(missing_ok=True)
