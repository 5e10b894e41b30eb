"""Runs a pack of user loops one after another, so that a fault can be traced to one of them."""

import time
from collections.abc import Callable
from dataclasses import replace

from trainers.interface import FitRequest, FitUpdate, Trainer

from .messages import TrainJob
from .worker_process import HostProcess

_SLOW_STEP_SECONDS = 4.0
"""Just below the watchdog's SPLIT_TIMEOUT_SECONDS, after which the driver queues the other loops again."""


class LoopSequence:
    """A `Trainer`. It is done early, leaving loops unstarted, after a slow loop or one that damaged the process."""

    def __init__(self, create_trainer: Callable[[FitRequest], Trainer], job: TrainJob, process: HostProcess) -> None:
        self._create_trainer, self._fit_requests, self._process = create_trainer, job.fit_requests, process
        self._slow_step_seconds = _SLOW_STEP_SECONDS * job.interval_scale
        self._index = 0
        self._trainer: Trainer | None = None
        self._is_slow = self.is_done = False

    def train_until_report(self, should_report: Callable[[], bool]) -> list[FitUpdate]:
        """Train until `should_report` returns True, and return an update for each loop that ran."""
        updates: list[FitUpdate] = []
        start_time = time.monotonic()
        while True:
            if self._trainer is None:
                self._process.set_request_index(self._index)
                self._trainer = self._create_trainer(self._fit_requests[self._index])
            new_updates = self._trainer.train_until_report(should_report)
            updates += (replace(update, request_index=self._index) for update in new_updates)
            self._is_slow |= time.monotonic() - start_time >= self._slow_step_seconds
            if self._trainer.is_done:
                self._trainer, self._index = None, self._index + 1
                self._process.check_health(" ".join(update.error or "" for update in new_updates))
                is_last = self._index == len(self._fit_requests)
                self.is_done = is_last or self._is_slow or self._process.needs_restart
            if self.is_done or should_report():
                return updates
