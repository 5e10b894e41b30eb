"""Fits and applies the decision threshold of a model of two classes.

A threshold applies to the probability of class 1. The fit treats both classes alike, so their order does not matter.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .arrays import cast_array, get_namespace
from .objective import DEFAULT_THRESHOLD

_MIN_Z_SCORE, _MIN_IMBALANCED_Z_SCORE = 2.0, 1.0
"""The default is kept unless a change gains this many standard errors.

The second applies where the default is unlikely to be optimal: for imbalanced classes, unless the metric is accuracy.
"""
_MIN_IMBALANCE_RATIO = 2.0
_PLATEAU_FRACTION = 0.2
"""Thresholds within this fraction of the best gain count as equal. Their median varies less than the maximum."""

# Each takes the weights of the correct rows of class 0 and of class 1, and the total weights of both classes.
_METRICS: dict[str, Callable[[np.ndarray, np.ndarray, float, float], np.ndarray]] = {
    "accuracy": lambda correct_0, correct_1, total_0, total_1: (correct_0 + correct_1) / (total_0 + total_1),
    "balanced_accuracy": lambda correct_0, correct_1, total_0, total_1: (correct_0 / total_0 + correct_1 / total_1) / 2,
    "f1": lambda correct_0, correct_1, total_0, total_1: (
        correct_0 / (total_0 + correct_0 + total_1 - correct_1)
        + correct_1 / (total_1 + correct_1 + total_0 - correct_0)
    ),
}


def predict_classes(probabilities: np.ndarray, threshold: float = DEFAULT_THRESHOLD) -> np.ndarray:
    """Return class indices [row] for `probabilities` [row, class]."""
    if threshold == DEFAULT_THRESHOLD:
        return probabilities.argmax(1)
    return cast_array(probabilities[:, 1] > threshold, get_namespace(probabilities).int64)


def fit_threshold(
    probabilities: np.ndarray, y: np.ndarray, metric_name: str, row_weights: np.ndarray | None = None
) -> float:
    """Return the threshold for held-out `probabilities` [row] of class 1, or the default if it is as good.

    It maximizes a metric that depends on it. For any other, it predicts each class as often as that class occurs.
    """
    order = probabilities.argsort()
    probabilities, is_class_1 = probabilities[order].astype(np.float64), y[order] == 1
    weights = np.ones(len(y)) if row_weights is None else row_weights[order].astype(np.float64)
    class_weights = np.stack([weights * ~is_class_1, weights * is_class_1])
    # At the cut k, the rows before index k are predicted as class 0.
    cuts = np.flatnonzero(np.diff(probabilities) > 0) + 1
    default_cut = int(np.searchsorted(probabilities, DEFAULT_THRESHOLD, "right"))
    weights_below = np.pad(class_weights.cumsum(1), ((0, 0), (1, 0)))
    total_0, total_1 = weights_below[:, -1]
    if not (len(cuts) and total_0 and total_1 and np.isfinite(probabilities[-1])):
        return DEFAULT_THRESHOLD
    correct_0, correct_1 = weights_below[0], total_1 - weights_below[1]

    if metric := _METRICS.get(metric_name):
        scores = metric(correct_0, correct_1, total_0, total_1)
        gains = scores[cuts] - scores[default_cut]
        if gains.max() <= 0:
            return DEFAULT_THRESHOLD
        plateau = cuts[gains >= (1 - _PLATEAU_FRACTION) * gains.max()]
        cut = min(plateau[(len(plateau) - 1) // 2], plateau[len(plateau) // 2], key=lambda k: abs(k - default_cut))
        gain = scores[cut] - scores[default_cut]
        # The gain comes from the rows between the cuts. Their weight in each class has a Poisson error.
        error_0, error_1 = np.linalg.norm(class_weights[:, slice(*sorted((cut, default_cut)))], axis=1)
        perturbed = metric(correct_0[cut] - [error_0, 0], correct_1[cut] - [0, error_1], total_0, total_1)
        standard_error = np.linalg.norm(perturbed - scores[cut])
    else:
        excess = np.abs(weights_below.sum(0) - total_0)
        cut = cuts[excess[cuts].argmin()]
        gain = excess[default_cut] - excess[cut]
        # McNemar's test, of the false positives against the false negatives.
        standard_error = np.linalg.norm(weights[is_class_1 != (np.arange(len(y)) >= default_cut)])
    is_imbalanced = max(total_0, total_1) > _MIN_IMBALANCE_RATIO * min(total_0, total_1)
    min_z_score = _MIN_IMBALANCED_Z_SCORE if is_imbalanced and metric_name != "accuracy" else _MIN_Z_SCORE
    if gain <= min_z_score * standard_error:
        return DEFAULT_THRESHOLD
    return float((probabilities[cut - 1] + probabilities[cut]) / 2)
