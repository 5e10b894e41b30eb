"""The trainer for a command. Each report of the ranking metric is one epoch."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from trainers.fit_tracker import FitTracker
from trainers.interface import FitRequest, FitUpdate, Problem

from .launcher import CommandLauncher
from .process import CommandProcess

MAX_METRIC_COUNT = 200
_MAX_LISTED_NAMES = 20


class CommandTrainer:
    """Runs one fit. A process has no checkpoint, so it always starts at epoch 1.

    If the fit has a stored curve, the new run is withheld until it is longer or has finished, and then replaces
    that curve in one update. A curve therefore never has points of two runs, and an interruption loses no epoch.
    """

    def __init__(self, problem: Problem, launcher: CommandLauncher, seed: int, fit_request: FitRequest) -> None:
        self._metric, self._launcher, self._seed, self._request = problem.metric, launcher, seed, fit_request
        # At a rung that equals `epochs` the script is about to exit, and may still save its model.
        target_epoch = fit_request.target_epoch + (fit_request.target_epoch == fit_request.params["epochs"])
        new_request = FitRequest(fit_request.params | {"epochs": None}, target_epoch)
        self._tracker = FitTracker(0, new_request, problem)
        self._process: CommandProcess | None = None
        self._has_stored_curve = fit_request.epoch > 0
        self._omitted_names = {"epoch", *fit_request.user_arguments} - {problem.metric}
        self._open_epoch: dict[str, float] | None = None
        """The last epoch, until it is recorded. A metric that follows it on a separate line belongs to it."""
        self._pending_metrics: dict[str, float] = {}
        """The metrics that precede the next epoch's ranking metric."""
        self._last_metrics: dict[str, float] = {}

    @property
    def is_done(self) -> bool:
        """Whether the command has ended or reached its target epoch."""
        return not self._tracker.is_active

    def train_until_report(self, should_report: Callable[[], bool]) -> list[FitUpdate]:
        """Wait for at least one epoch, and for more until `should_report` returns True. Return one update."""
        tracker, start_time, start_epoch = self._tracker, time.monotonic(), self._tracker.epoch
        try:
            self._process = process = self._process or self._launcher.start_process(
                self._request.user_arguments, self._request.candidate_id, self._seed, self._metric
            )
            while tracker.is_active:
                for metrics in process.read_metrics():
                    self._add_metrics(metrics)
                if not process.is_running:
                    self._record_exit(process)
                elif self._open_epoch is not None and self._is_last_epoch(self._open_epoch):
                    self._record_open_epoch()
                elif (self._open_epoch is not None or tracker.epoch > start_epoch) and should_report():
                    self._record_open_epoch()
                    break
        except (OSError, ValueError) as error:  # such as an argument that is too long, or has a null byte
            tracker.state, tracker.error = "failed", f"cannot run the command: {error}"
        except BaseException:
            self._launcher.stop_process()
            raise
        if not tracker.is_active:
            self._launcher.stop_process()
        return [replace(self._build_update(), training_seconds=time.monotonic() - start_time)]

    def _add_metrics(self, metrics: dict[str, float]) -> None:
        metrics = {name: value for name, value in metrics.items() if name not in self._omitted_names}
        if self._metric in metrics:
            self._record_open_epoch()
            self._open_epoch, self._pending_metrics = self._pending_metrics | metrics, {}
        elif self._open_epoch is not None and not self._pending_metrics and self._open_epoch.keys().isdisjoint(metrics):
            self._open_epoch |= metrics
        else:
            self._pending_metrics = dict(islice((self._pending_metrics | metrics).items(), MAX_METRIC_COUNT))

    def _is_last_epoch(self, metrics: dict[str, float]) -> bool:
        return self._tracker.epoch + 1 >= self._tracker.target_epoch or not math.isfinite(metrics[self._metric])

    def _record_open_epoch(self) -> None:
        metrics, self._open_epoch = self._open_epoch, None
        if metrics is not None and self._tracker.is_active:
            self._last_metrics = self._limit_metrics(metrics)
            self._tracker.epoch += 1
            self._tracker.record_metrics(self._last_metrics)

    def _limit_metrics(self, metrics: dict[str, float]) -> dict[str, float]:
        return dict(islice(({self._metric: metrics[self._metric]} | metrics).items(), MAX_METRIC_COUNT))

    def _record_exit(self, process: CommandProcess) -> None:
        """Set the final state. Metrics after the last epoch, such as a test score, are added to that epoch."""
        tracker = self._tracker
        if self._open_epoch is not None:
            self._open_epoch, self._pending_metrics = self._pending_metrics | self._open_epoch, {}
        self._record_open_epoch()
        if not tracker.is_active:
            return
        tail = process.get_tail()
        if failure := process.describe_failure():
            tracker.state, tracker.error = "failed", "\n".join([*tail[:-1], ": ".join([failure, *tail[-1:]])])
        elif not tracker.best_history:
            tracker.state, tracker.error = "failed", "\n".join([*tail, self._describe_missing_metric(process)])
        else:
            tracker.state = "finished"
            if self._pending_metrics.keys() - self._last_metrics.keys():
                tracker.amend_last_epoch(self._limit_metrics(self._pending_metrics | self._last_metrics))

    def _describe_missing_metric(self, process: CommandProcess) -> str:
        if process.uses_wandb:
            message = f"the command called wandb.init, but logged no number named {self._metric!r}"
        else:
            message = f"the command printed no `{self._metric}=NUMBER` or JSON line with that key on standard output"
        names = ", ".join(islice(self._pending_metrics, _MAX_LISTED_NAMES))
        return f"{message}; `metric` can be one of: {names}" if names else message

    def _build_update(self) -> FitUpdate:
        tracker, request = self._tracker, self._request
        if self._has_stored_curve and tracker.epoch <= request.epoch and tracker.state != "finished":
            return FitUpdate(0, tracker.state, request.epoch, request.best_history, [], error=tracker.error)
        update = replace(tracker.build_update(None, None), replaces_curve=self._has_stored_curve)
        self._has_stored_curve = False
        return update
