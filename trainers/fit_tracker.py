"""Tracks one fit's learning curve, best epoch and stopping condition."""

from __future__ import annotations

import math
from typing import Any, Literal

from .interface import FitRequest, FitUpdate, Problem
from .objective import ScoreRecord


class FitTracker:
    """The progress of one fit, from the state in `fit_request` onwards."""

    def __init__(self, request_index: int, fit_request: FitRequest, problem: Problem) -> None:
        self.request_index = request_index
        self.params = fit_request.params
        self.target_epoch = fit_request.target_epoch
        self.epoch = fit_request.epoch
        self.best_history = list(fit_request.best_history)
        """Each epoch that improved on all earlier ones. The last entry is the best."""
        self.state: Literal["running", "finished", "diverged", "failed"] = "running"
        self.error: str | None = None
        self.summary: dict[str, Any] = {}
        self.training_seconds = 0.0
        self._problem, self._is_continuable = problem, fit_request.is_continuable
        self._pending_curve: list[tuple[int, dict[str, float]]] = []

    @property
    def is_active(self) -> bool:
        """Whether the fit has epochs to train in this request."""
        return self.state == "running" and self.epoch < self.target_epoch

    @property
    def needs_final_checkpoint(self) -> bool:
        """Whether the fit has finished, and would have gone on under a larger `epochs`."""
        return self._is_continuable and self.state == "finished" and not self._should_stop_early()

    def is_validation_due(self, epoch: int) -> bool:
        """Return whether `epoch` is a multiple of `evaluate_every`, or the last epoch."""
        return epoch % self.params["evaluate_every"] == 0 or epoch == self.params["epochs"]

    def is_improvement(self, metrics: dict[str, float]) -> bool:
        """Return whether `metrics` are better than those of every recorded epoch."""
        history = self.best_history
        return not history or self._get_sort_key(self._build_record(metrics)) < self._get_sort_key(history[-1])

    def record_metrics(self, metrics: dict[str, float]) -> bool:
        """Record the metrics of `self.epoch` and update `state`. Return whether it is the best epoch so far."""
        for name in (self._problem.metric, "train_loss", "val_loss"):
            if not math.isfinite(metrics.get(name, 0.0)):
                self.state, self.error = "diverged", f"{name} was {metrics[name]} at epoch {self.epoch}"
                return False
        self._pending_curve.append(
            (self.epoch, {name: value for name, value in metrics.items() if math.isfinite(value)})
        )
        if is_best := self.is_improvement(metrics):
            self.best_history.append(self._build_record(metrics))
        if self.epoch == self.params["epochs"] or self._should_stop_early():
            self.state = "finished"
        return is_best

    def amend_last_epoch(self, metrics: dict[str, float]) -> None:
        """Replace the curve's point at `self.epoch`. `metrics` must have the same score."""
        self._pending_curve = [point for point in self._pending_curve if point[0] != self.epoch]
        self._pending_curve.append(
            (self.epoch, {name: value for name, value in metrics.items() if math.isfinite(value)})
        )

    def build_update(self, checkpoint: bytes | None, best_weights: bytes | None) -> FitUpdate:
        """Return the progress since the previous update, and reset the pending curve and training time."""
        curve, self._pending_curve = self._pending_curve, []
        seconds, self.training_seconds = self.training_seconds, 0.0
        return FitUpdate(
            self.request_index, self.state, self.epoch, list(self.best_history), curve, seconds,
            checkpoint, best_weights, self.summary, self.error,
        )  # fmt: skip

    def _build_record(self, metrics: dict[str, float]) -> ScoreRecord:
        return ScoreRecord(self.epoch, metrics[self._problem.metric], metrics.get("val_loss", 0.0))

    def _get_sort_key(self, record: ScoreRecord) -> tuple[float, float]:
        return self._problem.objective.get_sort_key(record.score, record.loss)

    def _should_stop_early(self) -> bool:
        if self.params["patience"] is None:
            return False
        # An epoch that only wins a tie by its loss does not reset the count.
        best_epoch = next(epoch for epoch, score, _ in self.best_history if score == self.best_history[-1].score)
        return self.epoch - best_epoch >= self.params["patience"]
