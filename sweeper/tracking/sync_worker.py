"""The process that synchronizes MLflow with the journal until the driver completes or exits.

The driver writes one byte to standard input when the journal is final; the pipe closes when the driver exits.
The worker replies with one line on standard output: a description of what MLflow lacks, or an empty line.
"""

import importlib
import os
import select
import sys
import time
from contextlib import suppress
from pathlib import Path

from ..store.workspace import SweepDirectory
from .embedded_store import format_store_location
from .error_messages import describe_error
from .sinks.factory import open_sink
from .sync_process import create_sync_lock
from .synchronizer import MlflowSynchronizer

FAILURE_TIMEOUT_SECONDS = 4.0
"""How long MLflow may fail without a successful write, once the journal is final."""
ORPHAN_TIMEOUT_SECONDS = 10.0
"""How long the worker continues after the driver exits. The next run writes the remainder."""
SYNC_INTERVAL_FACTOR = 200
"""The interval between writes of running candidates' curves, as a multiple of the last write's duration."""
MAX_SYNC_INTERVAL_SECONDS = 30.0


class DriverConnection:
    """The state of the driver, as read from its pipe."""

    def __init__(self, file_descriptor: int) -> None:
        self._file_descriptor = file_descriptor
        self.is_complete = False
        self._exit_time: float | None = None

    def poll(self, timeout_seconds: float = 0) -> None:
        """Wait up to `timeout_seconds` for the driver's completion or exit."""
        if self._exit_time is not None:
            time.sleep(timeout_seconds)
        elif select.select([self._file_descriptor], [], [], timeout_seconds)[0]:
            self.is_complete = True
            if not os.read(self._file_descriptor, 1):
                self._exit_time = time.monotonic()

    @property
    def is_orphan_timeout_expired(self) -> bool:
        return self._exit_time is not None and time.monotonic() - self._exit_time > ORPHAN_TIMEOUT_SECONDS


class SyncWorker:
    """Runs a synchronizer periodically, and replaces it after each error."""

    def __init__(self, directory: SweepDirectory, driver: DriverConnection) -> None:
        self._directory, self._driver = directory, driver
        self._synchronizer: MlflowSynchronizer | None = None
        self._failure_start_time: float | None = None
        self._start_time = self._last_write_time = self._next_curve_sync_time = time.monotonic()

    def run(self) -> str:
        """Synchronize until the driver completes. Return a description of what MLflow lacks, or ""."""
        logged_cause = ""
        while True:
            self._driver.poll()
            attempt_time, is_final = time.monotonic(), self._driver.is_complete
            try:
                self._sync_final_state() if is_final else self._sync_live_state()
            except Exception as error:  # the exception types depend on the store, and none may end the worker
                self._synchronizer, cause = None, describe_error(error)
                if cause != logged_cause:
                    with suppress(OSError):  # the disk is full
                        print(f"MLflow is behind: {cause}", file=sys.stderr, flush=True)
                    logged_cause = cause
                self._driver.poll()
                if self._driver.is_complete and self._is_timed_out(attempt_time):
                    return self._format_failure(cause)
                self._driver.poll(1)
                continue
            if is_final:
                return ""
            # A slow server is written to less often, so that each request contains more points.
            self._driver.poll(min(5, max(1, 2 * (time.monotonic() - attempt_time))))

    def _is_timed_out(self, attempt_time: float) -> bool:
        self._failure_start_time = self._failure_start_time or max(attempt_time, self._last_write_time)
        failure_seconds = time.monotonic() - self._failure_start_time
        return failure_seconds > FAILURE_TIMEOUT_SECONDS or self._driver.is_orphan_timeout_expired

    def _sync_live_state(self) -> None:
        attempt_time = time.monotonic()
        include_running = attempt_time >= self._next_curve_sync_time
        self._sync_runs(is_live=True, include_running=include_running)
        if include_running:  # the interval is at most the sweep's age, so that a new sweep's curves appear soon
            now = time.monotonic()
            interval = SYNC_INTERVAL_FACTOR * (now - attempt_time)
            self._next_curve_sync_time = now + min(interval, now - self._start_time, MAX_SYNC_INTERVAL_SECONDS)
        if not self._driver.is_complete:
            for module_name in (".summary_run", "scipy.special"):  # slow imports, overlapped with training
                importlib.import_module(module_name, __package__)

    def _sync_final_state(self) -> None:
        if self._synchronizer and not self._synchronizer.is_cache_valid():
            self._synchronizer = None
        self._sync_runs(is_live=False).sync_summary()

    def _sync_runs(self, is_live: bool, include_running: bool = True) -> MlflowSynchronizer:
        if self._synchronizer is None:
            self._synchronizer = MlflowSynchronizer(self._directory, open_sink(self._directory.workspace))
        for _ in self._synchronizer.sync_runs(is_live, include_running):
            self._failure_start_time, self._last_write_time = None, time.monotonic()
            self._driver.poll()
            if self._driver.is_orphan_timeout_expired and not self._synchronizer.has_open_runs:
                raise TimeoutError("the driver has exited")
        self._driver.poll()
        return self._synchronizer

    def _format_failure(self, cause: str) -> str:
        return (
            f"MLflow at {format_store_location(self._directory.workspace)} is incomplete: {cause}. "
            "The results are safe; running the sweep again completes it, and trains nothing twice."
        )


def main() -> None:
    """Synchronize the sweep directory `sys.argv[1]`."""
    reply_descriptor = os.dup(1)
    os.dup2(2, 1)
    directory = SweepDirectory(Path(sys.argv[1]))
    with create_sync_lock(directory):
        failure_message = SyncWorker(directory, DriverConnection(0)).run()
    with suppress(OSError):  # the driver has exited
        os.write(reply_descriptor, f"{failure_message}\n".encode(errors="replace"))
    os._exit(0)  # skips interpreter shutdown, for which the driver would wait


if __name__ == "__main__":
    main()
