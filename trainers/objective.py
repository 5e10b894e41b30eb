"""The objective of a sweep, and the score of one epoch."""

from __future__ import annotations

from typing import Literal, NamedTuple

CLASSIFICATION_METRIC_NAMES = ("accuracy", "loss", "balanced_accuracy", "f1", "auc", "average_precision")
REGRESSION_METRIC_NAMES = ("rmse", "loss", "r2", "mae")
"""The first name of each tuple is the default metric."""
THRESHOLD_METRIC_NAMES = ("accuracy", "balanced_accuracy", "f1")
"""The metrics that are computed from predicted classes."""
DEFAULT_THRESHOLD = 0.5


class ScoreRecord(NamedTuple):
    """An epoch that scored better than all before it."""

    epoch: int
    score: float
    loss: float
    """The validation loss, which breaks ties."""


class Objective(NamedTuple):
    """The ranking metric and its direction."""

    metric: str
    goal: Literal["min", "max"]

    @property
    def metric_name(self) -> str:
        """The metric without the prefix of its split."""
        return self.metric.removeprefix("val_")

    @property
    def sign(self) -> int:
        """The factor that makes a higher score the better one."""
        return 1 if self.goal == "max" else -1

    def get_sort_key(self, score: float, loss: float = 0.0) -> tuple[float, float]:
        """Return a key by which the best score sorts first."""
        return -self.sign * score, loss
