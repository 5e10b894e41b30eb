"""The trainer for a user's function, which yields a dict of metrics after each epoch or returns its only metrics."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from .fit_tracker import FitTracker
from .interface import FitRequest, FitUpdate, Problem
from .loops.arguments import LoopInputs, LoopOptions, Splits, list_requested_names, parse_metrics
from .loops.execution import LoopExecution, log_message
from .loops.fold_execution import FoldExecution
from .loops.output_directory import OutputDirectory
from .user_code import format_user_traceback


class GeneratorTrainer:
    """Runs the fit requests sequentially. Epochs that a fit has already reported are not recorded again."""

    def __init__(
        self,
        problem: Problem,
        function: Callable[..., Any],
        data: Splits | None,
        seed: int,
        fit_requests: Sequence[FitRequest],
        options: LoopOptions | None = None,
    ) -> None:
        options = options or LoopOptions()
        self._pending_fits: list[_LoopFit] = []
        execution_type = FoldExecution if problem.folds else LoopExecution
        for index, request in reversed(list(enumerate(fit_requests))):
            outputs = None
            if "output_directory" in list_requested_names(function):
                outputs = OutputDirectory(options.temporary_directory, request.best_weights)
            inputs = LoopInputs(
                problem, data, options.frames, seed, request.candidate_id, 0, outputs.path if outputs else None
            )
            execution = execution_type(
                function, inputs, request, problem.metric if options.has_explicit_metric else None
            )
            self._pending_fits.append(_LoopFit(FitTracker(index, request, problem), execution, outputs, problem.metric))

    @property
    def is_done(self) -> bool:
        """Whether every fit has ended or reached its target epoch."""
        return not self._pending_fits

    def train_until_report(self, should_report: Callable[[], bool]) -> list[FitUpdate]:
        """Run at least one epoch, and more until `should_report` returns True. Return the fits' updates."""
        updates = []
        while self._pending_fits:
            updates.append(self._pending_fits[-1].train_until_report(should_report))
            if not self._pending_fits[-1].tracker.is_active:
                self._pending_fits.pop()
            if should_report():
                break
        return updates


class _LoopFit:
    """One fit's execution, with its curve and its output files."""

    def __init__(
        self,
        tracker: FitTracker,
        execution: LoopExecution | FoldExecution,
        outputs: OutputDirectory | None,
        metric: str,
    ) -> None:
        self.tracker, self._execution, self._outputs, self._metric = tracker, execution, outputs, metric

    def train_until_report(self, should_report: Callable[[], bool]) -> FitUpdate:
        tracker, execution, outputs, start_time = self.tracker, self._execution, self._outputs, time.monotonic()
        try:
            self._run_epoch()
            while tracker.is_active and not should_report():
                self._run_epoch()
            if tracker.state == "running":
                execution.update_checkpoint()
            if not tracker.is_active:
                execution.close()
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            tracker.state, tracker.error = "failed", format_user_traceback(error)
            with suppress(Exception, SystemExit):  # the first error is the one to report
                execution.close()
        tracker.training_seconds += time.monotonic() - start_time
        if isinstance(execution, FoldExecution):
            tracker.summary = {"fold_scores": execution.best_scores}
        files = outputs.take_update() if outputs and tracker.state != "diverged" else None
        if outputs and not tracker.is_active:
            outputs.close()
        # An update replaces the stored checkpoint, and the retry of a failed fit resumes from it.
        return tracker.build_update(execution.checkpoint if tracker.state in ("running", "failed") else None, files)

    def _run_epoch(self) -> None:
        tracker, execution, outputs = self.tracker, self._execution, self._outputs
        try:
            yielded = execution.run_epoch()
        except StopIteration:
            if not tracker.best_history:
                raise ValueError("the trainer yielded no metrics") from None
            self._keep_final_files()
            tracker.state = "finished"
            return
        if outputs:
            outputs.record_epoch()
        if execution.epoch <= tracker.epoch:
            self._keep_fold_scores()
            return
        metrics = self._parse_metrics(yielded) if tracker.is_validation_due(execution.epoch) else None
        # Whatever can raise precedes the recording of the epoch, so that a retry still has an epoch to run.
        is_last_epoch = execution.epoch == tracker.params["epochs"]
        if is_last_epoch:
            execution.finish()
        if outputs and metrics is not None and tracker.is_improvement(metrics):
            outputs.keep_best_epoch(execution.epoch)
        elif is_last_epoch:
            self._keep_final_files()
        tracker.epoch = execution.epoch
        if metrics is not None:
            tracker.record_metrics(metrics)
            self._keep_fold_scores()
        if execution.has_returned and tracker.state == "running":
            tracker.state = "finished"

    def _keep_fold_scores(self) -> None:
        execution, history = self._execution, self.tracker.best_history
        if isinstance(execution, FoldExecution) and history and history[-1].epoch == execution.epoch:
            execution.keep_best_scores(self._metric)

    def _keep_final_files(self) -> None:
        last_epoch = self._execution.epoch
        if self._outputs and (paths := self._outputs.keep_final_files(last_epoch)) and self.tracker.best_history:
            best_epoch = self.tracker.best_history[-1].epoch
            if best_epoch != last_epoch:
                log_message(f"{paths[0]} was written after epoch {last_epoch}, but the score is of epoch {best_epoch}")

    def _parse_metrics(self, yielded: Any) -> dict[str, float]:
        metrics = parse_metrics(yielded)
        if self._metric not in metrics:
            verb = "returned" if self._execution.has_returned else "yielded"
            raise ValueError(f"the trainer {verb} no {self._metric!r}; `metric` can be one of: {', '.join(metrics)}")
        return metrics
