"""A simulated clock that skips the driver's idle time and is independent of the machine's load. Linux only."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch


class SimulatedClock:
    """Advances by the calling thread's CPU time and disk waits, and by what is charged or skipped."""

    def __init__(self) -> None:
        self._cpu_clock_id = time.pthread_getcpuclockid(threading.get_ident())
        self._statistics_descriptor = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        self._offset = time.monotonic() - self._read_cpu_seconds()
        self.paused_time: float | None = None
        """While paused, the time that `get_time` returns. A worker advances it as it trains."""
        self.reset_totals()

    def reset_totals(self) -> None:
        """Count the busy, idle and disk seconds from now."""
        self._start_time = self.get_time()
        self.idle_seconds = self.disk_seconds = 0.0

    def get_time(self) -> float:
        """Return the simulated value of `time.monotonic`."""
        return self._read_cpu_seconds() + self._offset if self.paused_time is None else self.paused_time

    def get_busy_seconds(self) -> float:
        """Return the time for which the driver has computed or waited for the disk."""
        return self.get_time() - self._start_time - self.idle_seconds

    def charge_time(self, seconds: float) -> None:
        """Add CPU time for work that the simulation omits."""
        self._offset += seconds

    def skip_time(self, seconds: float) -> None:
        """Replace `time.sleep`, for the driver and for a worker."""
        if self.paused_time is None:
            self._offset += seconds
            self.idle_seconds += seconds
        else:
            self.paused_time += seconds

    @contextmanager
    def charge_disk_waits(self) -> Iterator[None]:
        """Add the time for which the thread is neither running nor runnable in the block."""
        start_seconds = self._read_blocked_seconds()
        yield
        seconds = max(0, self._read_blocked_seconds() - start_seconds)
        self.disk_seconds += seconds
        self.charge_time(seconds)

    @contextmanager
    def pause(self) -> Iterator[float]:
        """Exclude the block's CPU time, and yield the current time."""
        cpu_seconds = self._read_cpu_seconds()
        self.paused_time = cpu_seconds + self._offset
        try:
            yield self.paused_time
        finally:
            self.paused_time = None
            self._offset -= self._read_cpu_seconds() - cpu_seconds

    @contextmanager
    def install(self) -> Iterator[None]:
        """Replace `time.monotonic` and, on the calling thread, `time.sleep` within the block."""
        thread, sleep = threading.current_thread(), time.sleep
        with (
            patch("time.monotonic", self.get_time),
            patch("sweeper.driver.watchdog.monotonic", self.get_time),
            patch(
                "time.sleep",
                lambda seconds: (self.skip_time if threading.current_thread() is thread else sleep)(seconds),
            ),
        ):
            yield

    def _read_cpu_seconds(self) -> float:
        return time.clock_gettime(self._cpu_clock_id)

    def _read_blocked_seconds(self) -> float:
        while True:  # a preemption between the reads would count as a disk wait
            runnable_seconds = self._read_runnable_seconds()
            seconds = time.perf_counter() - self._read_cpu_seconds() - runnable_seconds
            if self._read_runnable_seconds() == runnable_seconds:
                return seconds

    def _read_runnable_seconds(self) -> float:
        return int(os.pread(self._statistics_descriptor, 100, 0).split()[1]) / 1e9
