"""What is fitted on a fold's training targets: their transform, and the weights of their classes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .arrays import Array, Arrays, get_namespace
from .interface import Problem


class TargetScaler(NamedTuple):
    """Maps the dataset's y to a network's training target, (f(y) − center) / scale, and back.

    f is the identity, or the problem's `target_transform` of the target in its own units.
    """

    problem: Problem
    center: float = 0.0
    scale: float = 1.0
    limit: float = np.inf
    """The largest f(y) that is predicted, which keeps an extrapolated logarithm from overflowing."""
    floor: float = -np.inf
    """The smallest y that is predicted: that of a target of 0, if no training target is negative."""

    @classmethod
    def fit(cls, problem: Problem, y: np.ndarray) -> TargetScaler:
        """Return the scaler for the training targets y. Without folds or a transform, y is already standardized."""
        if problem.class_count or not (problem.folds or problem.target_transform):
            return cls(problem)
        values = cls(problem).encode_targets(y.astype(np.float64))
        limit = float(values.max()) + 1 if problem.target_transform else np.inf
        zero = y.dtype.type(-problem.target_center / problem.target_scale)
        margin = 2 * abs(np.spacing(zero)) if zero else 0  # covers the rounding of y
        floor = float(zero + margin) if y.min() >= zero - margin else -np.inf
        return cls(problem, float(values.mean()), float(values.std()) or 1.0, limit, floor)

    @classmethod
    def from_arrays(cls, problem: Problem, arrays: Arrays) -> TargetScaler:
        """Return the scaler that `to_arrays` stored."""
        return cls(problem, *arrays["scaling"].tolist()) if arrays else cls(problem)

    @property
    def is_identity(self) -> bool:
        """Whether the training target is y itself."""
        return self[1:] == (0, 1, np.inf, -np.inf) and not self.problem.target_transform

    def to_arrays(self) -> Arrays:
        """Return the fitted values, or nothing for the identity."""
        return {} if self.is_identity else {"scaling": np.array(self[1:])}

    def encode_targets(self, y: np.ndarray) -> np.ndarray:
        """Return the training targets for y."""
        if self.is_identity:
            return y
        if transform := self.problem.target_transform:
            y = (np.log if transform == "log" else np.log1p)(y * self.problem.target_scale)
        return (y - self.center) / self.scale

    def decode_outputs(self, outputs: Array) -> Array:
        """Return a network's outputs in the units of y."""
        if self.is_identity:
            return outputs
        values, xp = outputs * self.scale + self.center, get_namespace(outputs)
        if transform := self.problem.target_transform:
            values = (xp.exp if transform == "log" else xp.expm1)(
                values.clip(None, self.limit)
            ) / self.problem.target_scale
        return values.clip(self.floor, None)


def compute_training_weights(
    problem: Problem, class_weight: str | float | None, y: np.ndarray, row_indices: np.ndarray
) -> np.ndarray | None:
    """Return each row's factor on the loss, with mean 1 over `row_indices`, or None if rows are not weighted."""
    row_weights = problem.row_weights.get("train")
    if row_weights is None and class_weight is None:
        return None
    weights = np.ones(len(y)) if row_weights is None else row_weights.astype(np.float64)
    if class_weight is not None:
        totals = np.bincount(y[row_indices], weights[row_indices], problem.class_count)
        totals[totals == 0] = np.inf
        if class_weight == "balanced":
            weights /= totals[y]
        else:
            weights[y == (problem.positive_class if problem.class_count == 2 else totals.argmin())] *= class_weight
    return weights / (weights[row_indices].mean() or 1.0)
