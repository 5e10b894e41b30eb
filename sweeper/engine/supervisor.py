"""Inspects workers that have died or stopped reporting, and kills those that the driver aborts."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.exceptions import RayError

from ..errors import SweeperError
from .jobs_api import get_last_line
from .messages import Crash, Job
from .nodes import list_live_nodes, run_on_node
from .ray_internals.actors import get_status_path, locate_actor
from .ray_internals.tune_patches import OUT_OF_MEMORY_CAUSE
from .trial_scheduler import TrialScheduler
from .worker_status import inspect_dead_worker, inspect_live_worker

_LOGGER = logging.getLogger(__name__)
_INSPECTION_TIMEOUT_SECONDS = 90.0
_MAX_START_FAILURES_PER_SLOT = 10
_ABORT_MESSAGE = "A worker was stopped, because its job stalled or exceeded time_limit"


@dataclass
class _Inspection:
    result: ray.ObjectRef
    node_id: str
    deadline: float
    ray_error: str | None
    """None if the worker is alive."""


class Supervisor:
    """An inspection is a task on the worker's node. If it cannot run, the node is lost and no crash is counted."""

    def __init__(self, scheduler: TrialScheduler) -> None:
        self._scheduler, self._job_source = scheduler, scheduler.job_source
        self._actors: dict[str, Any] = {}
        self._inspections: dict[str, _Inspection] = {}
        self._start_failure_count = 0

    def record_start(self, trial_id: str, actor: Any) -> None:
        """Record the actor that runs this trial."""
        self._actors[trial_id], self._start_failure_count = actor, 0
        self._scheduler.mark_started(trial_id)

    def send_job(self, trial_id: str, job: Job) -> None:
        """Give the trial's actor its next job. If the actor has died, the trial's next step fails."""
        self._actors[trial_id].assign_job.remote(job)

    def kill_worker(self, trial_id: str, message: str) -> None:
        """Kill the trial's actor, which Tune would otherwise reuse, and log `message`."""
        if actor := self._actors.pop(trial_id, None):
            _LOGGER.warning(message)
            ray.kill(actor)

    def record_end(self, trial_id: str) -> None:
        """Drop the reference to the trial's actor."""
        self._actors.pop(trial_id, None)

    def record_error(self, trial_id: str, ray_error: str) -> None:
        """Free the trial's slot. Its job is released once the cause is known."""
        if self._scheduler.detach_trial(trial_id):
            _LOGGER.warning("A worker has died:\n%s", ray_error.strip())
            if trial_id in self._actors:
                self._job_source.record_worker_loss(trial_id)
                self._begin_inspection(trial_id, ray_error)
            else:  # no user code has run
                self._job_source.release_job(trial_id)
                self._start_failure_count += 1
                if self._start_failure_count > _MAX_START_FAILURES_PER_SLOT * max(1, self._scheduler.slots.total_count):
                    raise SweeperError(f"workers fail to start:\n{ray_error}")
        self.record_end(trial_id)

    def poll(self) -> None:
        """Collect the inspections that have ended, begin those that are due, and abort jobs. Does not block."""
        for trial_id, inspection in list(self._inspections.items()):
            if ray.wait([inspection.result], timeout=0)[0] or time.monotonic() > inspection.deadline:
                self._end_inspection(trial_id, self._inspections.pop(trial_id))
        for trial_id in self._job_source.begin_inspections():
            if trial_id in self._actors and trial_id not in self._inspections:
                self._begin_inspection(trial_id, None)
        for trial_id in self._job_source.select_jobs_to_abort(self._scheduler.slots.total_count):
            if self._scheduler.detach_trial(trial_id):
                self._job_source.release_job(trial_id)
                self.kill_worker(trial_id, _ABORT_MESSAGE)

    def _begin_inspection(self, trial_id: str, ray_error: str | None) -> None:
        actor_id, node_id, process_id = locate_actor(self._actors[trial_id])
        inspect: Callable[[], Any] = (
            (lambda: inspect_live_worker(get_status_path(actor_id), process_id))
            if ray_error is None
            else (lambda: inspect_dead_worker(get_status_path(actor_id)))
        )
        deadline = time.monotonic() + _INSPECTION_TIMEOUT_SECONDS
        self._inspections[trial_id] = _Inspection(run_on_node(node_id, inspect), node_id, deadline, ray_error)

    def _end_inspection(self, trial_id: str, inspection: _Inspection) -> None:
        try:
            result = ray.get(inspection.result, timeout=1)
        except RayError:
            ray.cancel(inspection.result)
            result = None
        if inspection.ray_error is None:
            if result:
                self._job_source.record_inspection(trial_id, result)
            return
        if result and OUT_OF_MEMORY_CAUSE in inspection.ray_error:
            result = replace(result, kind="killed", cause=OUT_OF_MEMORY_CAUSE)
        elif not result and inspection.node_id in list_live_nodes():
            result = Crash("terminated", get_last_line(inspection.ray_error))  # as on a node that is being drained
        self._job_source.release_job(trial_id, result)
