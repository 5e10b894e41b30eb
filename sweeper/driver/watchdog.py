"""Detects jobs that have stopped reporting, and decides when to abort them.

A hang cannot be distinguished from a slow epoch, so a stalled fit is never failed. It is aborted only to let queued
work run, after which it is retried with a longer timeout, or because the time limit has passed.
"""

import math
from collections import Counter
from dataclasses import dataclass
from time import monotonic

from ..spec.trainer_type import TrainerType
from ..store.records import FitKey

SPLIT_TIMEOUT_SECONDS = 5.0
"""After this long without a report, the other loops of a pack are queued again. See `LoopSequence`."""
IDLE_TIMEOUT_SECONDS = 30.0
"""The stall timeout of a worker that uses no CPU time."""
GRACE_SECONDS = 10.0
"""The time allowed for the current epoch to end after the time limit."""
_BUSY_FACTOR = 10
_FIRST_EPOCH_BUSY_TIMEOUT_SECONDS = 3600.0
_FIRST_EPOCH_GRACE_SECONDS = 30.0
_EVALUATION_GRACE_SECONDS = 120.0
_RETRY_FACTOR = 4


@dataclass
class _Watch:
    keys: list[FitKey]
    """Empty for the final evaluation."""
    report_time: float
    interval_scale: float
    inspection_time: float | None = None
    """When the last inspection since `report_time` was requested."""
    is_idle: bool | None = None
    """None until an inspection has returned."""
    is_announced: bool = False


class Watchdog:
    """Watches the jobs that run user code. Timeouts grow with the longest interval between reports."""

    def __init__(self, trainer_type: TrainerType, time_limit_seconds: float) -> None:
        self._trainer_type, self._time_limit_seconds = trainer_type, time_limit_seconds
        self._watches: dict[str, _Watch] = {}
        self._longest_interval: float | None = None
        self._early_preemption_rounds = 0.0
        """Preemptions per slot before any job had reported. Each round doubles the timeout."""
        self._stall_seconds: dict[FitKey, float] = {}
        self.preemption_counts: Counter[FitKey] = Counter()

    def start_watch(self, job_id: str, keys: list[FitKey], interval_scale: float) -> None:
        """Start timing a job that has just acquired its worker."""
        if self._trainer_type.runs_user_code:
            self._watches[job_id] = _Watch(keys, monotonic(), interval_scale)

    def stop_watch(self, job_id: str) -> None:
        """Stop timing a job."""
        self._watches.pop(job_id, None)

    def record_report(self, job_id: str, reported_keys: list[FitKey], unfinished_keys: list[FitKey]) -> None:
        """Restart the job's timer."""
        if job_id not in self._watches:
            return
        if reported_keys:
            self._longest_interval = max(self._longest_interval or 0, self.get_silence_seconds(job_id))
        for key in reported_keys:
            self._stall_seconds.pop(key, None)
        self._watches[job_id] = _Watch(unfinished_keys, monotonic(), self._watches[job_id].interval_scale)

    def begin_inspections(self) -> list[str]:
        """Return the jobs whose worker should be inspected now."""
        job_ids = []
        for job_id, watch in self._watches.items():
            silence_seconds = self.get_silence_seconds(job_id)
            is_shared = not self._trainer_type.uses_builtin_loop and len(watch.keys) > 1
            split_timeout = SPLIT_TIMEOUT_SECONDS * watch.interval_scale
            timeout = split_timeout if is_shared else self._get_timeout(watch, is_idle=True)
            interval = max(SPLIT_TIMEOUT_SECONDS, silence_seconds / 4)
            is_recent = watch.inspection_time is not None and monotonic() - watch.inspection_time < interval
            if watch.keys and silence_seconds >= timeout and not is_recent:
                watch.inspection_time = monotonic()
                job_ids.append(job_id)
        return job_ids

    def is_inspecting(self, job_id: str) -> bool:
        """Return whether the job has not reported since an inspection began."""
        return job_id in self._watches and self._watches[job_id].inspection_time is not None

    def record_inspection(self, job_id: str, keys: list[FitKey], is_idle: bool) -> None:
        """Record which fits the job is working on, and whether it uses CPU time."""
        self._watches[job_id].keys, self._watches[job_id].is_idle = keys, is_idle

    def mark_new_stalls(self) -> list[str]:
        """Return the jobs that have stalled since the last call."""
        job_ids = []
        for job_id, watch in self._watches.items():
            if self.is_stalled(job_id):
                self._stall_seconds |= dict.fromkeys(watch.keys, self.get_silence_seconds(job_id))
                if not watch.is_announced:
                    watch.is_announced = True
                    job_ids.append(job_id)
        return job_ids

    def is_stalled(self, job_id: str) -> bool:
        """Return whether the job has exceeded its stall timeout."""
        watch = self._watches.get(job_id)
        if watch is None or watch.is_idle is None:
            return False
        return self.get_silence_seconds(job_id) >= self._get_timeout(watch, watch.is_idle)

    def get_stalled_keys(self) -> set[FitKey]:
        """Return the fits, running or preempted, that stalled for longer than any other fit's epoch explains."""
        threshold = 2 * (math.inf if self._longest_interval is None else self._longest_interval)
        return {key for key, seconds in self._stall_seconds.items() if seconds >= threshold}

    def get_silence_seconds(self, job_id: str) -> float:
        """Return the time since the job's last report."""
        return monotonic() - self._watches[job_id].report_time

    def list_overdue_jobs(self, deadline: float) -> list[str]:
        """Return the jobs that have not ended within the grace period after `deadline`."""
        grace_seconds = _FIRST_EPOCH_GRACE_SECONDS if self._longest_interval is None else GRACE_SECONDS
        grace_seconds = max(
            grace_seconds, self._time_limit_seconds / 10 if math.isfinite(self._time_limit_seconds) else 0
        )
        timeout = max(grace_seconds, 2 * (self._longest_interval or 0))
        return [
            job_id
            for job_id, watch in self._watches.items()
            if monotonic() >= deadline + grace_seconds
            and self.get_silence_seconds(job_id) >= max(timeout, 0 if watch.keys else _EVALUATION_GRACE_SECONDS)
        ]

    def preempt_stalled_jobs(self, slot_count: int, ready_count: int) -> list[str]:
        """Return the jobs to abort for `ready_count` queued ones. None while half of the slots make progress."""
        stalled_job_ids = [job_id for job_id in self._watches if self.is_stalled(job_id)]
        if not slot_count or 2 * len(stalled_job_ids) <= slot_count:
            return []
        job_ids = stalled_job_ids[:ready_count]
        for job_id in job_ids:
            self.preemption_counts.update(self._watches[job_id].keys)
        if self._longest_interval is None:
            self._early_preemption_rounds += len(job_ids) / slot_count
        return job_ids

    def _get_timeout(self, watch: _Watch, is_idle: bool) -> float:
        longest_interval = self._longest_interval
        if longest_interval is not None:
            factor = 1 if is_idle else _BUSY_FACTOR
            timeout = min(factor * max(IDLE_TIMEOUT_SECONDS, 5 * longest_interval), self._time_limit_seconds / 4)
            timeout = max(timeout, 2 * longest_interval)
        else:
            idle_timeout = min(IDLE_TIMEOUT_SECONDS, self._time_limit_seconds / 4)
            timeout = idle_timeout if is_idle else _FIRST_EPOCH_BUSY_TIMEOUT_SECONDS
            timeout *= 2**self._early_preemption_rounds
        retry_count = max((self.preemption_counts[key] for key in watch.keys), default=0)
        return max(timeout, SPLIT_TIMEOUT_SECONDS * watch.interval_scale) * _RETRY_FACTOR**retry_count
