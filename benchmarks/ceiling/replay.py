"""Records one real fit, and replays it for any candidate in a worker that sleeps instead of training."""

import random
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import cast

from sweeper.driver.sweep_run import build_worker_context
from sweeper.engine.loop_sequence import LoopSequence
from sweeper.engine.messages import JobReport, ResourceRequest, TrainJob, WorkerContext
from sweeper.engine.worker import Worker
from sweeper.engine.worker_process import HostProcess
from sweeper.planning.journal_binding import bind_sweep_to_journal
from sweeper.planning.sweep_builder import PreparedSweep
from sweeper.store.workspace import Workspace
from trainers.checkpoint_budget import CheckpointBudget
from trainers.fit_tracker import FitTracker
from trainers.interface import FitRequest, FitUpdate, Problem, Trainer
from trainers.trainer_sequence import TrainerSequence


@dataclass(frozen=True)
class Recording:
    """The training time and the output of one fit."""

    epoch_seconds: float
    metrics_by_epoch: dict[int, dict[str, float]]
    checkpoint_bytes: int
    weight_bytes: int
    summary: dict[str, object]


def record_fit(sweep: PreparedSweep) -> Recording:
    """Train the sweep's first candidate on one core, past its deadline, so that it reports after each epoch."""
    params, arguments = sweep.metadata.split_params(sweep.proposals[0].params)
    job = TrainJob(0, [FitRequest(params, params["epochs"], user_arguments=arguments)], remaining_seconds=-1)
    updates: list[FitUpdate] = []
    durations = []
    with TemporaryDirectory() as directory:
        sweep = bind_sweep_to_journal(sweep, Workspace.from_path(Path(directory)).get_sweep_directory("sweep"))
    context = build_worker_context(sweep, None, sweep.project_snapshot)
    with closing(Worker(context, ResourceRequest(1), HostProcess())) as worker:
        worker.assign_job(job)
        report = JobReport(is_done=False)
        while not report.is_done:
            start_seconds = time.thread_time()
            updates += (report := worker.run_until_report()).fit_updates
            durations.append(time.thread_time() - start_seconds)
    if report.error or updates[-1].error:
        raise RuntimeError(f"the recorded fit failed: {report.error or updates[-1].error}")
    return Recording(
        median(durations),
        dict(point for update in updates for point in update.curve),
        len(updates[0].checkpoint or b""),
        len(updates[0].best_weights or b""),
        updates[-1].summary,
    )


@dataclass
class _Payload:
    """Zero bytes that take no memory until the driver unpickles them."""

    byte_count: int

    def __len__(self) -> int:
        return self.byte_count

    def __reduce__(self) -> tuple[type[bytes], tuple[int]]:
        return bytes, (self.byte_count,)


def _create_payload(byte_count: int) -> bytes:
    return cast(bytes, _Payload(byte_count))


class ReplayWorker(Worker):
    """The real worker, with its report intervals and its order of stacks and loops, around a `_ReplayTrainer`."""

    def __init__(self, context: WorkerContext, resource_request: ResourceRequest, recording: Recording) -> None:
        super().__init__(replace(context, project_snapshot=None), resource_request, HostProcess())
        self._recording = recording

    def _create_trainer(self, job: TrainJob) -> Trainer:
        create_trainer = partial(_ReplayTrainer, self._recording, self._context.problem, job.checkpoint_budget)
        if self._context.trainer_type.uses_builtin_loop:
            return TrainerSequence(create_trainer, job.fit_requests)
        return LoopSequence(lambda request: create_trainer([request]), job, self._process)


class _ReplayTrainer:
    """Each candidate scales the recorded metrics by up to 5%, and each stack the epoch time by up to 20%."""

    def __init__(
        self, recording: Recording, problem: Problem, budget: CheckpointBudget, fit_requests: list[FitRequest]
    ) -> None:
        self._recording, self._budget = recording, budget
        self._trackers = [FitTracker(index, request, problem) for index, request in enumerate(fit_requests)]
        self._factors = [random.Random(request.candidate_id).uniform(0.95, 1) for request in fit_requests]
        self._epoch_seconds = recording.epoch_seconds * random.Random(self._factors[0]).uniform(0.8, 1.2)

    @property
    def is_done(self) -> bool:
        return not self._trackers

    def train_until_report(self, should_report: Callable[[], bool]) -> list[FitUpdate]:
        improved_trackers: set[FitTracker] = set()
        while active_trackers := [tracker for tracker in self._trackers if tracker.is_active]:
            time.sleep(self._epoch_seconds * len(active_trackers))
            self._budget.training_seconds += self._epoch_seconds * len(active_trackers)
            improved_trackers.update(filter(self._replay_epoch, active_trackers))
            if should_report():
                break
        updates = [self._build_update(tracker, tracker in improved_trackers) for tracker in self._trackers]
        self._trackers = [tracker for tracker in self._trackers if tracker.is_active]
        return updates

    def _replay_epoch(self, tracker: FitTracker) -> bool:
        """Return whether the epoch is the fit's best so far."""
        tracker.epoch += 1
        tracker.training_seconds += self._epoch_seconds
        metrics, factor = self._recording.metrics_by_epoch.get(tracker.epoch), self._factors[tracker.request_index]
        return metrics is not None and tracker.record_metrics({name: value * factor for name, value in metrics.items()})

    def _build_update(self, tracker: FitTracker, has_improved: bool) -> FitUpdate:
        recording = self._recording
        if tracker.state == "finished":
            tracker.summary = dict(recording.summary)
        has_checkpoint = tracker.state == "running" or (
            recording.weight_bytes
            and tracker.needs_final_checkpoint
            and self._budget.reserve_bytes(recording.checkpoint_bytes)
        )
        return tracker.build_update(
            _create_payload(recording.checkpoint_bytes) if has_checkpoint else None,
            _create_payload(recording.weight_bytes) if has_improved else None,
        )
