"""The optional arguments of a user's trainer or tester, and the metrics that it produces."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..interface import Problem
from ..model import select_fold_features
from ..signatures import get_parameter_names, get_required_names

MAX_METRIC_COUNT = 200
_FIRST_RELEASE_NAMES = ("data", "seed", "state")
"""These are passed even if they have a default. For any other name a default means that it is the user's own."""
_SPLIT_NAMES = {"train": "train", "val": "validation", "test": "test"}

Splits = dict[str, Any]
"""`x_train`, `y_train`, `x_val` and `y_val`; for a tester also `x_test` and `y_test`."""


@dataclass(frozen=True)
class LoopOptions:
    """What all fits of a sweep's trainer share, besides the problem and the encoded data."""

    frames: Splits | None = None
    """The raw rows, if the sweep's code requires them."""
    temporary_directory: Path | None = None
    """The parent of each `output_directory`."""
    has_explicit_metric: bool = True
    """Whether the sweep file names the metric, which a returned number needs."""


@dataclass(frozen=True)
class LoopInputs:
    """The values for one call of a user's function: one fit on one fold."""

    problem: Problem
    data: Splits | None
    frames: Splits | None
    seed: int
    candidate_id: str
    fold_index: int = 0
    output_directory: Path | None = None

    def build_arguments(self, function: Callable[..., Any], **other_values: Any) -> dict[str, Any]:
        """Return the keyword arguments that `function` declares. It may modify them."""
        values = other_values | {
            "seed": self.seed,
            "candidate_id": self.candidate_id,
            "fold": self.fold_index,
            "output_directory": self.output_directory,
        }
        builders = {"data": self._build_data, "images": self._build_images, "frames": self._build_frames}
        return {
            name: builders[name]() if name in builders else values[name]
            for name in list_requested_names(function)
            if name in builders or name in values
        }

    def _build_data(self) -> Splits | None:
        if self.data is None:
            return None
        splits = self._select_rows(self.data)
        return {
            key: select_fold_features(self.problem, values, self.fold_index) if key.startswith("x_") else values
            for key, values in splits.items()
        }

    def _build_images(self) -> Splits:
        if (splits := self._build_data()) is None or len(self.problem.input_shape) != 3:
            raise ValueError("the argument `images` requires image data; declare `data` instead")
        shape = (-1, *self.problem.input_shape)
        return {key: values.reshape(shape) if key.startswith("x_") else values for key, values in splits.items()}

    def _build_frames(self) -> Splits:
        if self.frames is None:
            raise ValueError(
                "the argument `frames` requires a table under `data`, and a function that is defined with `def` "
                "in the file that the sweep file names"
            )
        return self._select_rows(self.frames)

    def _select_rows(self, splits: Splits) -> Splits:
        """Return copies of the fold's rows, with their weights if there are any."""
        weights = {
            f"weight_{suffix}": self.problem.row_weights[name]
            for suffix, name in _SPLIT_NAMES.items()
            if name in self.problem.row_weights and f"x_{suffix}" in splits
        }
        indices = {}
        if self.problem.folds:
            fold = self.problem.folds[self.fold_index]
            indices = {"train": fold.train_indices, "val": fold.validation_indices}
        return {
            key: values.take(indices[suffix], axis=0)
            if (suffix := key.rpartition("_")[2]) in indices
            else copy.deepcopy(values)
            for key, values in (splits | weights).items()
        }


def list_requested_names(function: Callable[..., Any]) -> list[str]:
    """Return the names after the first, without those whose default must not be replaced."""
    required_names = get_required_names(function)
    return [name for name in get_parameter_names(function)[1:] if name in (*_FIRST_RELEASE_NAMES, *required_names)]


def parse_returned_value(value: Any, metric: str | None, subject: str) -> Mapping[Any, Any]:
    """Return a function's result as a mapping. A number is the value of `metric`, which must not be None then."""
    if isinstance(value, Mapping):
        return value
    if not hasattr(value, "__float__") or isinstance(value, bool) or math.prod(getattr(value, "shape", ())) != 1:
        raise TypeError(f"the {subject} must return a number or a dict of metrics, not {value!r:.80}")
    if metric is None:
        raise ValueError(
            f"the {subject} returned a number, so the sweep file must name it, as in `metric: val_loss`, or "
            "`metric: score` with `goal: max`"
        )
    return {metric: value.item() if hasattr(value, "item") else value}


def parse_metrics(values: Any, subject: str = "trainer must yield") -> dict[str, float]:
    """Return a mapping's values as floats. Raises TypeError for anything else."""
    if not isinstance(values, Mapping) or len(values) > MAX_METRIC_COUNT:
        raise TypeError(f"the {subject} a dict of up to {MAX_METRIC_COUNT} metrics, not {values!r:.80}")
    metrics = {}
    for name, value in values.items():
        try:
            metrics[str(name)] = float(value)
        except (TypeError, ValueError, RuntimeError):
            raise TypeError(f"the metric {name!r} must be a number, not {value!r:.80}") from None
    return metrics


def average_metrics(fold_metrics: Sequence[dict[str, float]], weights: Sequence[float] | None) -> dict[str, float]:
    """Return the weighted mean of each metric that all folds have."""
    with np.errstate(all="ignore"):
        return {
            name: float(np.average([metrics[name] for metrics in fold_metrics], weights=weights))
            for name in fold_metrics[0]
            if all(name in metrics for metrics in fold_metrics)
        }
