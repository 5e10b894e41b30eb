"""Decides which trial gets a pack, and when a trial must give up its worker. Tune executes the decisions."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from .executor import JobSource
from .messages import Job, JobReport, ResourceRequest
from .resource_allocation import SlotAllocation

_IDLE_TIMEOUT_SECONDS = 15.0
"""How long an idle worker is kept for jobs that may become ready."""
_TIME_SLICE_SECONDS = 20.0
"""How long a sweep keeps a worker when the slots are oversubscribed."""
_MIN_SPLIT_SECONDS = 2.0
"""A pack with less remaining time is neither split nor moved."""

YIELD_MESSAGE = "A worker was given to another sweep. Its unfinished fits resume from their checkpoints"
IDLE_MESSAGE = "An idle worker was returned to the cluster"
RESTART_MESSAGE = "A worker was replaced, because its process leaked memory or lost its CUDA context"

type TrialAction = Literal["continue", "park", "end", "release"]
"""`park` runs no step until it is woken. `end` passes the worker to a pending trial, `release` to the cluster."""
type _TrialState = Literal["pending", "busy", "idle"]


@dataclass
class _Trial:
    resource_request: ResourceRequest
    state: _TrialState = "pending"
    """A pending trial has a job but no worker, and an idle one a worker but no job."""
    idle_since: float = 0.0
    is_report_requested: bool = False
    """Whether an early report has been requested in the current step."""


@dataclass
class TrialScheduler:
    """Assigns jobs to slots. A trial runs one job after another, each under the trial's id.

    Handling a report takes constant time.
    """

    job_source: JobSource
    slots: SlotAllocation
    release_messages: dict[str, str] = field(default_factory=dict)
    """Why each trial was released, until the caller removes the entry."""
    _trials: dict[str, _Trial] = field(default_factory=dict)
    _parked_trials: dict[str, _Trial] = field(default_factory=dict)
    _counts: dict[_TrialState, Counter[ResourceRequest]] = field(
        default_factory=lambda: {"pending": Counter(), "busy": Counter(), "idle": Counter()}
    )
    _time_slice_start: float | None = None
    _split_count: int = 0
    """The packs that were interrupted since a job was last acquired. Their fits may not be queued yet."""
    _is_reusing_worker: bool = False
    """Tune keeps one worker without a trial, and would stop a second, so trials end one at a time."""

    @property
    def has_live_trials(self) -> bool:
        """Whether any trial is pending, busy or idle."""
        return bool(self._trials)

    def count_runnable_packs(self) -> int:
        """Return the maximum number of packs that could run now."""
        return self.job_source.count_ready_jobs() + len(self._trials) - self._counts["idle"].total()

    def count_divisible_packs(self, min_seconds: float) -> int:
        """Return the number of running packs that can be split, and are known to need over `min_seconds` more."""
        estimates = filter(None, map(self.job_source.get_preemption_estimate, self._trials))
        return sum(is_divisible and min_seconds < seconds < math.inf for seconds, is_divisible in estimates)

    def start_trial(self, trial_id: str) -> tuple[Job, ResourceRequest] | None:
        """Acquire a job for a free slot, and return it with its resource request. Return None if there is none."""
        self._is_reusing_worker = False
        for request in self._count_idle_slots() - self._counts["idle"]:
            if job := self._acquire_job(trial_id, request):
                self._trials[trial_id] = _Trial(request)
                self._counts["pending"][request] += 1
                return job, request
        return None

    def mark_started(self, trial_id: str) -> None:
        """Record that the trial has acquired a worker for its job."""
        if trial := self._trials.get(trial_id):
            self._set_state(trial, "busy")
            self.job_source.record_start(trial_id)

    def handle_report(self, trial_id: str, report: JobReport) -> TrialAction | Job:
        """Pass the report to the job source, and return the trial's next action, or the job that it continues with."""
        if (trial := self._trials.get(trial_id)) is None:
            return "release"
        trial.is_report_requested = False
        self._time_slice_start = self._time_slice_start or time.monotonic()
        if trial.state != "idle":
            self._set_state(trial, "busy")
            self.job_source.record_report(trial_id, report)
            if report.is_done:
                self._release_job(trial_id, trial)
        if self.job_source.is_finished:
            return "continue"
        if report.needs_restart:
            return self._release_worker(trial_id, RESTART_MESSAGE)
        if self._must_yield(trial.resource_request) and (
            trial.state == "idle" or self.job_source.get_preemption_estimate(trial_id)
        ):
            return self._release_worker(trial_id, YIELD_MESSAGE)
        if trial.state == "busy":
            if not self._should_split(trial_id):
                return "continue"
            self._split_count += 1
            self._release_job(trial_id, trial)
        return self._schedule_idle_trial(trial_id, trial)

    def select_trials_to_wake(self) -> list[str]:
        """Return the parked trials that should run a step, whose empty report shows that their worker is alive."""
        if not self._parked_trials:
            return []
        awake_count = self._counts["idle"].total() - len(self._parked_trials)
        demand = self.job_source.count_ready_jobs() + self._counts["pending"].total() - awake_count
        yielded_requests = set(filter(self._must_yield, self._counts["idle"]))
        timeout_time = time.monotonic() - _IDLE_TIMEOUT_SECONDS
        trial_ids = [
            trial_id
            for index, (trial_id, trial) in enumerate(sorted(self._parked_trials.items(), key=_lacks_gpu))
            if index < demand
            or trial.idle_since < timeout_time
            or (yielded_requests and trial.resource_request in yielded_requests)
        ]
        for trial_id in trial_ids:
            del self._parked_trials[trial_id]
        return trial_ids

    def select_early_report_trials(self) -> list[str]:
        """Return the trials that should report now, so that their fits can move to idle workers."""
        idle_slots = self._count_idle_slots()
        if idle_slots.total() <= 2 * self._split_count or self.job_source.count_ready_jobs():
            return []
        busy_ids = (trial_id for trial_id, trial in self._trials.items() if trial.state == "busy")
        remaining_seconds = {
            trial_id: seconds for trial_id in busy_ids if (seconds := self._get_movable_seconds(trial_id, idle_slots))
        }
        longest_ids = sorted(remaining_seconds, key=remaining_seconds.__getitem__, reverse=True)[: idle_slots.total()]
        trial_ids = [trial_id for trial_id in longest_ids if not self._trials[trial_id].is_report_requested]
        for trial_id in trial_ids:
            self._trials[trial_id].is_report_requested = True
        return trial_ids

    def detach_trial(self, trial_id: str) -> bool:
        """Free the slot of a trial that has lost its worker. Return whether its job must still be released."""
        if (trial := self._trials.pop(trial_id, None)) is None:
            return False
        self._parked_trials.pop(trial_id, None)
        self._counts[trial.state][trial.resource_request] -= 1
        return trial.state != "idle"

    def has_unschedulable_trial(self) -> bool:
        """Return whether a pending trial requests a kind of slot that no longer exists, while another kind does."""
        return bool(self.slots.total_count) and any(
            request not in self.slots.counts_by_request for request in +self._counts["pending"]
        )

    def release_all_jobs(self) -> None:
        """Remove all trials, and release their jobs."""
        for trial_id in list(self._trials):
            if self.detach_trial(trial_id):
                self.job_source.release_job(trial_id)

    def _schedule_idle_trial(self, trial_id: str, trial: _Trial) -> TrialAction | Job:
        request = trial.resource_request
        defers_to_gpu = not request.gpus and any(other.gpus for other in self._count_idle_slots())
        if not defers_to_gpu and (job := self._acquire_job(trial_id, request)):
            self.mark_started(trial_id)
            return job
        if self._counts["pending"].total():
            if self._is_reusing_worker:
                return "continue"
            self._is_reusing_worker = True
            self.detach_trial(trial_id)
            return "end"
        if time.monotonic() - trial.idle_since > _IDLE_TIMEOUT_SECONDS:
            return self._release_worker(trial_id, IDLE_MESSAGE)
        self._parked_trials[trial_id] = trial
        return "park"

    def _acquire_job(self, trial_id: str, request: ResourceRequest) -> Job | None:
        if job := self.job_source.acquire_job(trial_id, max(1, self._count_idle_slots().total()), bool(request.gpus)):
            self._split_count = 0
        return job

    def _release_job(self, trial_id: str, trial: _Trial) -> None:
        self.job_source.release_job(trial_id)
        self._set_state(trial, "idle")
        trial.idle_since = time.monotonic()

    def _release_worker(self, trial_id: str, message: str) -> TrialAction:
        if self.detach_trial(trial_id):
            self.job_source.release_job(trial_id)
        self._time_slice_start, self.release_messages[trial_id] = None, message
        return "release"

    def _set_state(self, trial: _Trial, state: _TrialState) -> None:
        self._counts[trial.state][trial.resource_request] -= 1
        self._counts[state][trial.resource_request] += 1
        trial.state = state

    def _must_yield(self, request: ResourceRequest) -> bool:
        """Return whether the sweep holds more workers of this kind than its share, or for longer than a time slice."""
        held_count = self._counts["busy"][request] + self._counts["idle"][request]
        slice_seconds = time.monotonic() - (self._time_slice_start or math.inf)
        return self.slots.is_contended and (
            held_count > self.slots.counts_by_request.get(request, 0)
            or (self.slots.is_oversubscribed and slice_seconds > _TIME_SLICE_SECONDS)
        )

    def _should_split(self, trial_id: str) -> bool:
        idle_slots = self._count_idle_slots()
        return (
            idle_slots.total() > 2 * self._split_count  # a split pack takes its own slot and at least one more
            and not self.job_source.count_ready_jobs()
            and bool(self._get_movable_seconds(trial_id, idle_slots))
        )

    def _get_movable_seconds(self, trial_id: str, idle_slots: Counter[ResourceRequest]) -> float:
        """Return the pack's remaining seconds if `idle_slots` would reduce them, and otherwise 0."""
        seconds, is_divisible = self.job_source.get_preemption_estimate(trial_id) or (0, False)
        request = self._trials[trial_id].resource_request
        is_beneficial = (is_divisible and idle_slots[request]) or (
            not request.gpus and any(other.gpus for other in idle_slots)
        )
        return seconds if is_beneficial and seconds > _MIN_SPLIT_SECONDS else 0

    def _count_idle_slots(self) -> Counter[ResourceRequest]:
        """Return the slots that have no trial, or an idle one."""
        return Counter(self.slots.counts_by_request) - self._counts["pending"] - self._counts["busy"]


def _lacks_gpu(item: tuple[str, _Trial]) -> bool:
    return not item[1].resource_request.gpus
