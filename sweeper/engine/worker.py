"""Runs jobs sequentially in a worker process. It does not depend on Ray."""

import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

from trainers import user_code
from trainers.backend import is_torch_faster
from trainers.ensemble_evaluation import EnsembleEvaluator
from trainers.evaluation import Evaluator
from trainers.generator_trainer import GeneratorTrainer
from trainers.inference import TrainedModel
from trainers.interface import FitRequest, FitUpdate, PackTooLargeError, Trainer
from trainers.loops.arguments import LoopInputs, LoopOptions, Splits
from trainers.loops.tester import run_tester
from trainers.pack_trainer import PackTrainer
from trainers.trainer_sequence import TrainerSequence
from trainers.training_data import TrainingData

from ..command.launcher import CommandLauncher
from ..command.trainer import CommandTrainer
from ..garbage_collection import suspend_garbage_collection
from ..user_code.runtime import UserCodeRuntime
from .loop_sequence import LoopSequence
from .messages import EvaluationJob, Job, JobReport, ResourceRequest, TesterJob, TrainJob, WorkerContext
from .worker_process import HostProcess

_REQUEST_POLL_INTERVAL_SECONDS = 1.0
_MIN_REPORT_INTERVAL_SECONDS, _MAX_REPORT_INTERVAL_SECONDS = 2.0, 20.0
_LOCAL_BYTES_PER_SECOND, _CLUSTER_BYTES_PER_SECOND = 4e6, 1e6
"""Every report is a checkpoint. Large ones come less often, so that they cost a few percent at most.

On a cluster they cross the network, and one driver writes those of all the workers.
"""


class Worker:
    """Runs the assigned job in steps, and keeps the data and the user's code loaded between jobs."""

    def __init__(self, context: WorkerContext, resource_request: ResourceRequest, process: HostProcess) -> None:
        self._context, self._resource_request, self._process = context, resource_request, process
        self._runtime = UserCodeRuntime(context.project_snapshot) if context.project_snapshot else None
        if self._runtime:
            process.set_snapshot_directory(self._runtime.snapshot_directory)
        self._launcher = (
            CommandLauncher(context.command, self._runtime, max(1, int(resource_request.cpus)))
            if context.command and self._runtime
            else None
        )
        self._job: Job | None = None
        self._trainer: Trainer | None = None
        self._checkpoint_bytes = 0
        """The size of the running fits in the last report, which a longer interval would have saved."""
        if context.local_paths:
            os.environ["HOME"] = context.local_paths.home_directory
            with open(context.local_paths.log_file, "ab") as log_file:
                for descriptor in (1, 2):
                    os.dup2(log_file.fileno(), descriptor)

    def assign_job(self, job: Job) -> None:
        """Replace the current job."""
        self._job, self._trainer = job, None
        if self._launcher:
            self._launcher.stop_process()
        self._process.set_request_index(-1)
        if isinstance(job, TrainJob):
            self._deadline = time.monotonic() + (job.remaining_seconds or float("inf"))

    def run_until_report(self, is_report_requested: Callable[[], bool] = lambda: False) -> JobReport:
        """Run the job for one report interval, or until `is_report_requested()`, and return its report."""
        job = self._job
        if job is None:
            return JobReport()
        try:
            with self._runtime.activate(records_accesses=not self._launcher) if self._runtime else nullcontext():
                if isinstance(job, TrainJob):
                    report = self._run_train_job(job, is_report_requested)
                elif isinstance(job, TesterJob):
                    report = JobReport(evaluation=self._run_tester_job(job))
                else:
                    report = JobReport(evaluation=self._run_evaluation_job(job))
        except PackTooLargeError as error:
            report = JobReport(member_limit=error.member_limit)
        except (Exception, SystemExit) as error:
            report = JobReport(error=user_code.format_user_traceback(error))
        if self._runtime:
            report.file_accesses = self._runtime.collect_accesses()
            report.error = report.error and self._runtime.restore_paths(report.error)
            for update in report.fit_updates:
                update.error = update.error and self._runtime.restore_paths(update.error)
        if report.is_done:
            self._job = self._trainer = None
            if report.error or (report.fit_updates and self._context.trainer_type.uses_builtin_loop):
                self._process.check_health(report.error or "")
            report.needs_restart = self._process.needs_restart
        return report

    def _run_train_job(self, job: TrainJob, is_report_requested: Callable[[], bool]) -> JobReport:
        self._trainer = self._trainer or self._create_trainer(job)
        poll_time = time.monotonic()
        report_time = min(poll_time + self._compute_report_interval(job), self._deadline)

        def should_report() -> bool:
            nonlocal poll_time, report_time
            if (now := time.monotonic()) < report_time and now - poll_time >= _REQUEST_POLL_INTERVAL_SECONDS:
                poll_time = now
                if is_report_requested():
                    report_time = now
            return now >= report_time

        updates = self._trainer.train_until_report(should_report)
        if not self._trainer.is_done:
            self._checkpoint_bytes = sum(
                _count_update_bytes(update)
                for update in updates
                if update.state == "running" and update.epoch < job.fit_requests[update.request_index].target_epoch
            )
        return JobReport(updates, self._trainer.is_done)

    def _compute_report_interval(self, job: TrainJob) -> float:
        bytes_per_second = _LOCAL_BYTES_PER_SECOND if self._context.local_paths else _CLUSTER_BYTES_PER_SECOND
        seconds = max(_MIN_REPORT_INTERVAL_SECONDS, self._checkpoint_bytes / bytes_per_second)
        return min(seconds * job.interval_scale, _MAX_REPORT_INTERVAL_SECONDS)

    def _create_trainer(self, job: TrainJob) -> Trainer:
        context = self._context
        if self._launcher:
            create_command_trainer = partial(CommandTrainer, context.problem, self._launcher, job.seed)
            return LoopSequence(create_command_trainer, job, self._process)
        if not context.trainer_type.uses_builtin_loop:
            data, frames = _name_splits(context.train, context.validation), _name_splits(*context.raw_rows or ())
            directory = self._runtime.temporary_directory if self._runtime else None
            options = LoopOptions(frames, directory, context.has_explicit_metric)
            create_trainer = partial(
                GeneratorTrainer, context.problem, self._user_code, data, job.seed, options=options
            )
            return LoopSequence(lambda fit_request: create_trainer([fit_request]), job, self._process)
        return TrainerSequence(partial(self._create_stack_trainer, job), job.fit_requests)

    def _create_stack_trainer(self, job: TrainJob, fit_requests: list[FitRequest]) -> Trainer:
        data = self._training_data
        if data.device is None and is_torch_faster(fit_requests, data.thread_count):
            data = self._torch_training_data
        return PackTrainer(data, job.seed, fit_requests, self._user_code, checkpoint_budget=job.checkpoint_budget)

    def _run_tester_job(self, job: TesterJob) -> dict[str, float]:
        context = self._context
        assert self._runtime is not None
        _ = self._user_code  # as in training, its module is loaded and its directory is on the path
        data = _name_splits(context.train, context.validation, job.test)
        frames = _name_splits(*context.raw_rows, job.raw_test) if context.raw_rows else None
        inputs = LoopInputs(context.problem, data, frames, job.seed, job.fit_request.candidate_id)
        function = self._runtime.load_object(*job.tester)
        return run_tester(function, inputs, job.fit_request, self._runtime.temporary_directory)

    def _run_evaluation_job(self, job: EvaluationJob) -> dict[str, Any]:
        context = self._context
        assert context.train is not None
        assert context.validation is not None
        _ = self._training_data  # the same settings of torch as in training
        models = []
        for request in job.fit_requests:
            assert request.best_weights is not None
            models.append(
                TrainedModel(
                    context.problem, request.params, request.user_arguments, request.best_weights, self._user_code
                )
            )
        evaluator = Evaluator(context.problem, context.train[1], context.validation, job.test)
        evaluation = evaluator.evaluate_candidate(models[0], job.threshold)
        if job.selects_ensemble:
            ensemble_evaluator = EnsembleEvaluator(evaluator, models, job.pool_timeout_seconds)
            evaluation["ensemble"] = ensemble_evaluator.evaluate_ensemble(evaluation["validation"])
        return evaluation

    @cached_property
    def _training_data(self) -> TrainingData:
        """The splits, kept for the worker's lifetime. On CPUs, the built-in network uses the kernel."""
        has_gpu = self._resource_request.gpus and self._torch_training_data.device.type == "cuda"
        if has_gpu or self._context.trainer_type.uses_user_module:
            return self._torch_training_data
        return self._create_training_data(uses_torch=False)

    @cached_property
    def _torch_training_data(self) -> TrainingData:
        return self._create_training_data(uses_torch=True)

    def _create_training_data(self, uses_torch: bool) -> TrainingData:
        context, thread_count, device = self._context, max(1, int(self._resource_request.cpus)), None
        assert context.train is not None
        assert context.validation is not None
        self._process.tune_allocator()
        if uses_torch:
            with suspend_garbage_collection():
                from trainers.device import configure_device

            device = configure_device(thread_count, self._resource_request.gpus)
        return TrainingData(context.problem, context.train, context.validation, device, thread_count)

    @property
    def _user_code(self) -> Any:
        return self._runtime and self._runtime.entry_point

    def close(self) -> None:
        """Stop the user's command, and unload the user's code."""
        if self._launcher:
            self._launcher.stop_process()
        if self._runtime:
            self._runtime.close()


def _name_splits(*splits: tuple[Any, Any] | None) -> Splits | None:
    """Return the training, validation and test rows under the keys that user code reads, or None without any."""
    return {
        f"{name}_{suffix}": values
        for suffix, split in zip(("train", "val", "test"), splits, strict=False)
        if split
        for name, values in zip("xy", split, strict=True)
    } or None


def _count_update_bytes(update: FitUpdate) -> int:
    return len(update.checkpoint or b"") + len(update.best_weights or b"")
