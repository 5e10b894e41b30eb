"""Metrics for all ensembles of a pack at once. Each equals scikit-learn's and returns float64 [ensemble].

They take numpy arrays or torch tensors, and optional weights [row].
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np

from .arrays import Array, cast_array, get_device, get_namespace, make_indices, sum_by_index, to_device, to_numpy
from .ensemble import Predictions
from .interface import Problem
from .objective import CLASSIFICATION_METRIC_NAMES, REGRESSION_METRIC_NAMES
from .ranking_metrics import SortedScores, compute_auc, compute_average_precision

JACKKNIFE_FOLD_COUNT = 20
PROBABILITY_METRIC_NAMES = ("auc", "average_precision")
"""The metrics that read `Predictions.probabilities`."""


class Metric(Protocol):
    """Returns each ensemble's score against y [row]."""

    def __call__(
        self, predictions: Predictions, y: Array, problem: Problem, row_weights: Array | None = None
    ) -> Array: ...


def _average_rows(values: Array, row_weights: Array | None) -> Array:
    float64 = get_namespace(values).float64
    if row_weights is None:
        return values.sum(-1, dtype=float64) / values.shape[-1]
    return (values * row_weights).sum(-1, dtype=float64) / row_weights.sum(dtype=float64)


def _compute_loss(predictions: Predictions, y: Array, problem: Problem, row_weights: Array | None = None) -> Array:
    return _average_rows(predictions.loss, row_weights)


def _compute_accuracy(predictions: Predictions, y: Array, problem: Problem, row_weights: Array | None = None) -> Array:
    return _average_rows(predictions.prediction == cast_array(y, predictions.prediction.dtype), row_weights)


def _sum_by_class(predictions: Predictions, y: Array, class_count: int, row_weights: Array | None) -> list[Array]:
    """Return the weights of the true positives and of the predictions [ensemble, class], and of the rows [1, class]."""
    xp = get_namespace(y)
    prediction = cast_array(predictions.prediction, xp.int64)
    weights = xp.ones_like(y, dtype=xp.float64) if row_weights is None else row_weights
    return [
        sum_by_index(prediction, (prediction == y) * weights, class_count),
        sum_by_index(prediction, xp.broadcast_to(weights, prediction.shape), class_count),
        sum_by_index(y[None], weights[None], class_count),
    ]


def _average_ratios(numerators: Array, denominators: Array) -> Array:
    """Return the mean along axis 1 of the ratios whose denominator is not 0."""
    return (numerators / denominators.clip(1e-300, None)).sum(1) / (denominators > 0).sum(1)


def _compute_balanced_accuracy(
    predictions: Predictions, y: Array, problem: Problem, row_weights: Array | None = None
) -> Array:
    true_positives, _, actual = _sum_by_class(predictions, y, problem.class_count, row_weights)
    return _average_ratios(true_positives, actual)


def _compute_macro_f1(predictions: Predictions, y: Array, problem: Problem, row_weights: Array | None = None) -> Array:
    true_positives, predicted, actual = _sum_by_class(predictions, y, problem.class_count, row_weights)
    return _average_ratios(2 * true_positives, predicted + actual)


def _average_one_vs_rest(compute_score: Callable[[SortedScores, SortedScores], Array], default_score: float) -> Metric:
    """Return the metric of the positive class of two, or its mean over the classes that occur if there are more.

    It is `default_score` where only one class occurs.
    """

    def compute_metric(predictions: Predictions, y: Array, problem: Problem, row_weights: Array | None = None) -> Array:
        xp = get_namespace(y)
        labels = xp.unique(y if row_weights is None else y[row_weights > 0]).tolist()
        if len(labels) < 2:
            return xp.full((len(predictions.loss),), default_score, dtype=xp.float64, device=y.device)
        scores = [
            compute_score(
                *(
                    SortedScores(predictions.probabilities[:, label], mask, row_weights)
                    for mask in (y == label, y != label)
                )
            )
            for label in ([problem.positive_class] if problem.class_count == 2 else labels)
        ]
        return xp.stack(scores).mean(0)

    return compute_metric


def _compute_rmse(predictions: Predictions, y: Array, problem: Problem, row_weights: Array | None = None) -> Array:
    return _average_rows((predictions.prediction - y) ** 2, row_weights) ** 0.5 * problem.target_scale


def _compute_mae(predictions: Predictions, y: Array, problem: Problem, row_weights: Array | None = None) -> Array:
    return _average_rows(abs(predictions.prediction - y), row_weights) * problem.target_scale


def _compute_r2(predictions: Predictions, y: Array, problem: Problem, row_weights: Array | None = None) -> Array:
    deviations = cast_array(y, get_namespace(y).float64) - _average_rows(y, row_weights)
    squared_error = _average_rows((predictions.prediction - y) ** 2, row_weights)
    return 1 - squared_error / _average_rows(deviations**2, row_weights)


METRICS: dict[str, Metric] = {
    "loss": _compute_loss,
    "accuracy": _compute_accuracy,
    "balanced_accuracy": _compute_balanced_accuracy,
    "f1": _compute_macro_f1,
    "auc": _average_one_vs_rest(compute_auc, 0.5),
    "average_precision": _average_one_vs_rest(compute_average_precision, 0.0),
    "rmse": _compute_rmse,
    "mae": _compute_mae,
    "r2": _compute_r2,
}


def list_all_metrics(problem: Problem) -> tuple[str, ...]:
    """Return the names of the metrics that apply to `problem`."""
    return CLASSIFICATION_METRIC_NAMES if problem.class_count else REGRESSION_METRIC_NAMES


def list_epoch_metrics(problem: Problem) -> list[str]:
    """Return the metrics computed at each validation. An expensive one is included only if it is the objective."""
    return [
        name
        for name in list_all_metrics(problem)
        if not problem.class_count or name in ("accuracy", "loss", problem.objective.metric_name)
    ]


def score_rows(
    metric_name: str, predictions: Predictions, y: Array, problem: Problem, split_name: str, row_indices: np.ndarray
) -> np.ndarray:
    """Return a metric [ensemble] on the rows `row_indices` of a split."""
    row_weights, indices = problem.row_weights.get(split_name), make_indices(row_indices, y)
    row_weights = None if row_weights is None else to_device(row_weights[row_indices], get_device(y))
    return to_numpy(METRICS[metric_name](predictions.take_rows(indices), y[indices], problem, row_weights))


@np.errstate(all="ignore")
def compute_pseudovalues(
    metric_name: str, predictions: Predictions, y: Array, problem: Problem, split_name: str = "validation"
) -> np.ndarray:
    """Return delete-a-group jackknife pseudovalues [ensemble, jackknife fold]: near-independent samples of a metric.

    Their variance estimates the metric's sampling error. The jackknife folds are the same for every candidate, which
    allows paired comparisons. Dependent rows share a jackknife fold, set by `problem.jackknife_folds[split_name]`.
    """
    fold_indices = problem.jackknife_folds.get(split_name, np.arange(len(y)) % JACKKNIFE_FOLD_COUNT)
    fold_count = int(fold_indices.max()) + 1
    row_weights = problem.row_weights.get(split_name)
    row_weights = None if row_weights is None else to_device(row_weights, get_device(y))
    full_score = to_numpy(METRICS[metric_name](predictions, y, problem, row_weights))
    if fold_count < 3:
        return np.empty((len(full_score), 0))
    pseudovalues = np.empty((len(full_score), fold_count))
    for fold in range(fold_count):
        subset_score = score_rows(
            metric_name, predictions, y, problem, split_name, np.flatnonzero(fold_indices != fold)
        )
        pseudovalues[:, fold] = fold_count * full_score - (fold_count - 1) * subset_score
    deviations = pseudovalues - pseudovalues.mean(1, keepdims=True)
    return np.nan_to_num(deviations, nan=0, posinf=0, neginf=0) + full_score[:, None]
