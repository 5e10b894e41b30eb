"""Creates jobs from the plan, and applies the workers' reports and crashes to the journal."""

import math
import time
from dataclasses import dataclass, replace

from trainers.interface import FitRequest

from ..engine.interval_scale import compute_interval_scale
from ..engine.messages import Crash, Job, JobReport, TrainJob, WorkerStatus
from ..planning.packing import Pack, PackScale
from ..planning.planner import TrainingTask, reaches_target
from ..planning.sweep_builder import PreparedSweep
from ..spec.candidates import format_label
from ..spec.settings import parse_duration
from ..store.records import FitKey
from .crash_policy import CrashPolicy
from .events import EventListener, FailureEvent, NoteEvent
from .final_evaluator import FinalEvaluator
from .loop_evaluator import LoopEvaluator
from .sweep_state import SweepState
from .task_queue import TaskQueue
from .watchdog import Watchdog

_MAX_NAMED_CANDIDATES = 5


@dataclass
class _RunningJob:
    pack: Pack
    on_gpu: bool
    tasks: dict[int, TrainingTask]
    """By request index. A task that was queued again is removed."""
    interval_scale: float
    remaining_seconds: float = math.inf
    """As of its last report."""


class Dispatcher:
    """The driver's implementation of `JobSource`, where its methods are documented. Call `update_queue` first."""

    def __init__(
        self, sweep_state: SweepState, sweep: PreparedSweep, listener: EventListener, deadline: float | None
    ) -> None:
        self._sweep_state, self._listener, self._deadline = sweep_state, listener, deadline
        self._trainer_type, self._spec = sweep_state.metadata.trainer_type, sweep_state.metadata.spec
        self._crash_policy = CrashPolicy(self._trainer_type)
        self._watchdog = Watchdog(self._trainer_type, parse_duration(self._spec.time_limit or "") or math.inf)
        self._queue = TaskQueue(sweep_state, sweep, self._crash_policy, self._watchdog, listener)
        self._evaluator = (LoopEvaluator if self._spec.tester else FinalEvaluator)(sweep_state, sweep, listener)
        self._jobs: dict[str, _RunningJob] = {}
        self._evaluation_job_id: str | None = None
        self.slot_count = 1
        """The executor's, as of its last tick."""

    @property
    def is_finished(self) -> bool:
        return not (self._jobs or self._evaluation_job_id or self._queue.is_stale or self.count_ready_jobs())

    @property
    def is_timed_out(self) -> bool:
        """Whether the time limit expired before all fits were trained."""
        return self._queue.is_timed_out

    def count_ready_jobs(self) -> int:
        return len(self._queue) + (self._evaluator.job is not None and not self._evaluation_job_id)

    def get_preemption_estimate(self, job_id: str) -> tuple[float, bool] | None:
        job = self._jobs.get(job_id)
        if job is None or not self._trainer_type.uses_builtin_loop:
            return None
        unfinished_keys = set(self._get_unfinished_keys(job))
        group_count = sum(any(task.key in unfinished_keys for task in group.tasks) for group in job.pack.task_groups)
        return job.remaining_seconds, group_count > 1

    def update_queue(self) -> None:
        while self._queue.needs_refill(is_out_of_time := self._is_out_of_time(), len(self._jobs)):
            self._queue.refill_tasks(is_out_of_time, not all(map(self._watchdog.is_stalled, self._jobs)))
            if self.is_finished and not self._evaluator.prepare_job():
                self._queue.is_stale = True

    def acquire_job(self, job_id: str, idle_worker_count: int, on_gpu: bool) -> Job | None:
        self.update_queue()
        while self.count_ready_jobs():
            if self._evaluator.job:
                self._evaluation_job_id = job_id
                return self._evaluator.job
            scale = compute_interval_scale(min(self.slot_count, len(self._jobs) + len(self._queue)))
            pack = self._queue.pop_pack(idle_worker_count, on_gpu, PackScale(scale, self.slot_count))
            if fit_requests := self._build_fit_requests(pack):
                self._sweep_state.set_fit_states([task.key for task in pack.tasks], "running")
                self._jobs[job_id] = _RunningJob(pack, on_gpu, dict(enumerate(pack.tasks)), scale)
                self.update_queue()
                remaining_seconds = self._deadline and self._deadline - time.monotonic()
                seed = self._spec.get_seed(pack.tasks[0].key.replicate)
                return TrainJob(
                    seed, fit_requests, remaining_seconds, replace(self._sweep_state.checkpoint_budget), scale
                )
            self._queue.is_stale = True
            self.update_queue()
        return None

    def record_start(self, job_id: str) -> None:
        job = self._jobs.get(job_id)
        self._watchdog.start_watch(
            job_id, self._get_unfinished_keys(job) if job else [], job.interval_scale if job else 1
        )

    def record_worker_loss(self, job_id: str) -> None:
        self._watchdog.stop_watch(job_id)

    def record_report(self, job_id: str, report: JobReport) -> None:
        if job_id == self._evaluation_job_id:
            self._evaluator.record_report(report)
            return
        job, packer = self._jobs[job_id], self._queue.packer
        updates = [
            (job.tasks[update.request_index], update)
            for update in report.fit_updates
            if update.request_index in job.tasks
        ]
        new_epochs = {task.key: update.epoch - self._sweep_state.fits[task.key].epoch for task, update in updates}
        self._sweep_state.record_updates([(task.key, update) for task, update in updates], report.file_accesses)
        for task, update in updates:
            if new_epochs[task.key] > 0:
                self._crash_policy.record_progress(task.key)
            if reaches_target(self._sweep_state.metadata, self._sweep_state.fits[task.key]):
                self._queue.discard_tasks()
            if update.state == "failed":
                self._listener(FailureEvent(label=self._format_label(task), error=update.error or ""))
        fits, unfinished_tasks = self._sweep_state.fits, self._get_unfinished_tasks(job)
        self._watchdog.record_report(job_id, list(new_epochs), [task.key for task in unfinished_tasks])
        if ended_tasks := [
            task for task, update in updates if update.state != "running" or update.epoch >= task.target_epoch
        ]:
            packer.seconds_per_loop = max(fits[task.key].training_seconds for task in ended_tasks)
        remaining_epochs = sum(task.target_epoch - fits[task.key].epoch for task in unfinished_tasks)
        training_seconds = sum(update.training_seconds for _, update in updates)
        job.remaining_seconds = remaining_epochs * training_seconds / max(1, sum(new_epochs.values()))
        if report.error and len(job.pack.task_groups) == 1:
            self._fail_tasks(unfinished_tasks, report.error)
        elif report.error or report.member_limit:
            # The error is out-of-memory or comes from one member. Halve the pack size limit to isolate it.
            packer.member_limits[job.pack.shape_key, job.on_gpu] = report.member_limit or job.pack.member_count // 2
        report.is_done = report.is_done or self._is_out_of_time()

    def release_job(self, job_id: str, crash: Crash | None = None) -> None:
        self._watchdog.stop_watch(job_id)
        if job_id == self._evaluation_job_id:
            self._evaluation_job_id = None
            if crash:
                self._evaluator.record_crash(crash)
        else:
            job = self._jobs.pop(job_id)
            unfinished_tasks = self._get_unfinished_tasks(job)
            self._sweep_state.set_fit_states([task.key for task in unfinished_tasks], "pending")
            if crash:
                suspect_tasks = [task for task in unfinished_tasks if task is job.tasks.get(crash.request_index)]
                errors = self._crash_policy.record_crash(
                    [task.key for task in suspect_tasks or unfinished_tasks], crash
                )
                if failed_tasks := [task for task in unfinished_tasks if task.key in errors]:
                    self._fail_tasks(failed_tasks, errors[failed_tasks[0].key])
        self._queue.is_stale = True
        self.update_queue()

    def begin_inspections(self) -> list[str]:
        return self._watchdog.begin_inspections()

    def record_inspection(self, job_id: str, status: WorkerStatus) -> None:
        if not self._watchdog.is_inspecting(job_id):
            return
        job = self._jobs[job_id]
        if len(job.tasks) > 1 and (running_task := job.tasks.get(status.request_index)):
            self._sweep_state.set_fit_states(
                [key for key in self._get_unfinished_keys(job) if key != running_task.key], "pending"
            )
            job.tasks, self._queue.is_stale = {status.request_index: running_task}, True
        self._watchdog.record_inspection(job_id, self._get_unfinished_keys(job), status.is_idle)

    def select_jobs_to_abort(self, slot_count: int) -> list[str]:
        for job_id in self._watchdog.mark_new_stalls():
            self._queue.is_stale = True
            self._announce_stall("Stalled", job_id, "Other candidates do not wait for it")
        self.update_queue()
        if not self._is_out_of_time():
            return self._watchdog.preempt_stalled_jobs(slot_count, self.count_ready_jobs())
        job_ids = self._watchdog.list_overdue_jobs(self._deadline or 0)
        for job_id in job_ids:
            if job_id == self._evaluation_job_id:
                self._evaluator.cancel()
            else:
                self._announce_stall("Stopped at the time limit", job_id, "The next run tries it again")
        return job_ids

    def _build_fit_requests(self, pack: Pack) -> list[FitRequest] | None:
        fit_requests = []
        for group_index, group in enumerate(pack.task_groups):
            for task in group.tasks:
                if fit_request := self._sweep_state.build_fit_request(task):
                    fit_request.network_key, fit_request.stack_index = group_index, group.stack_index
                    fit_requests.append(fit_request)
        return fit_requests if len(fit_requests) == len(pack.tasks) else None

    def _get_unfinished_tasks(self, job: _RunningJob) -> list[TrainingTask]:
        return [task for task in job.tasks.values() if self._sweep_state.fits[task.key].state == "running"]

    def _get_unfinished_keys(self, job: _RunningJob) -> list[FitKey]:
        return [task.key for task in self._get_unfinished_tasks(job)]

    def _fail_tasks(self, tasks: list[TrainingTask], error: str) -> None:
        self._sweep_state.set_fit_states([task.key for task in tasks], "failed", error)
        for task in tasks:
            self._listener(FailureEvent(label=self._format_label(task), error=error))

    def _announce_stall(self, heading: str, job_id: str, consequence: str) -> None:
        labels = [self._format_label(task) for task in self._get_unfinished_tasks(self._jobs[job_id])]
        if len(labels) > _MAX_NAMED_CANDIDATES:
            labels[_MAX_NAMED_CANDIDATES:] = [f"and {len(labels) - _MAX_NAMED_CANDIDATES} more"]
        silence_seconds = self._watchdog.get_silence_seconds(job_id)
        text = f"{heading}, {'; '.join(labels)}: no epoch has ended for {silence_seconds:.0f}s. {consequence}"
        self._listener(NoteEvent(text=text))

    def _format_label(self, task: TrainingTask) -> str:
        return format_label(task.params, self._spec.swept_names) or task.key.candidate_id

    def _is_out_of_time(self) -> bool:
        return self._deadline is not None and time.monotonic() >= self._deadline
