"""The driver's handle on the sync worker, which is a separate process so that MLflow cannot block training."""

import os
import select
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

import filelock

from ..store.workspace import SweepDirectory

_REMEDY = "running the sweep again completes it"


class SyncProcess:
    """Starts a sync worker for a sweep whose journal has its metadata and a status."""

    def __init__(self, directory: SweepDirectory) -> None:
        self._directory = directory
        self._process = self._start_worker()

    def signal_completion(self) -> None:
        """Tell the worker that the journal is final, without blocking."""
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):  # the worker has exited; `wait` restarts it
            self._process.stdin.write(b".")

    def wait(self, is_cancelled: Callable[[], bool] = lambda: False) -> str | None:
        """Signal completion and wait for the worker. Return a description of what MLflow lacks, if anything."""
        reply = self._read_reply(is_cancelled)
        if not reply:  # the worker was killed; a new one resumes from the store's state
            self._process = self._start_worker()
            reply = self._read_reply(is_cancelled)
        if not reply:
            return f"MLflow is incomplete: the sync worker crashed (see {self._directory.log_file}); {_REMEDY}."
        return reply.strip() or None

    def _start_worker(self) -> subprocess.Popen[bytes]:
        with self._directory.log_file.open("ab") as log_file:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.sync_worker", str(self._directory.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log_file,
                bufsize=0,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # idle threads spin at import
                start_new_session=True,  # so that Ctrl-C does not signal it
            )

    def _read_reply(self, is_cancelled: Callable[[], bool]) -> str:
        self.signal_completion()
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        with self._process.stdin, self._process.stdout as output:
            while not select.select([output], [], [], 0.1)[0]:
                if is_cancelled():  # the orphaned worker closes its runs and exits
                    return f"MLflow may be incomplete; {_REMEDY}."
            reply = output.readline().decode()
        self._process.wait()
        return reply


def create_sync_lock(directory: SweepDirectory) -> filelock.BaseFileLock:
    """Return the lock for writing the sweep's runs. A worker can outlive its driver by some seconds."""
    return filelock.FileLock(directory.path / "mirror.lock")
