"""The precision-recall curve and the reliability diagram of a model's class probabilities."""

from __future__ import annotations

from typing import Any

import numpy as np

_CURVE_POINT_COUNT = 100
_CALIBRATION_BIN_COUNT = 10


def compute_probability_curves(
    probabilities: np.ndarray, y: np.ndarray, positive_class: int, row_weights: np.ndarray | None
) -> dict[str, Any]:
    """Return `calibration` and, for two classes, `precision_recall`, from `probabilities` [row, class].

    Both describe `positive_class` for two classes. For more, calibration describes each row's most probable class.
    """
    if not np.isfinite(probabilities).all():
        return {}
    if row_weights is None:
        row_weights = np.ones(len(y))
    has_weight = row_weights > 0
    probabilities, y, weights = probabilities[has_weight], y[has_weight], row_weights[has_weight].astype(np.float64)
    if probabilities.shape[1] != 2:
        return {"calibration": _compute_calibration(probabilities.max(1), probabilities.argmax(1) == y, weights)}
    scores, is_positive = probabilities[:, positive_class], y == positive_class
    curves = {"calibration": _compute_calibration(scores, is_positive, weights)}
    if is_positive.any():
        curves["precision_recall"] = _compute_precision_recall(scores, is_positive, weights)
    return curves


def _compute_precision_recall(scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray) -> list[dict]:
    """Return points by descending threshold. A row is predicted positive if its score is at least the threshold."""
    thresholds, indices = np.unique(-scores, return_inverse=True)
    true_positives, predicted = (np.bincount(indices, values).cumsum() for values in (weights * is_positive, weights))
    recall, precision = true_positives / true_positives[-1], true_positives / predicted
    # Points are evenly spaced along the curve, so that its steep parts keep their shape.
    lengths = np.hypot(np.diff(recall, prepend=recall[0]), np.diff(precision, prepend=precision[0])).cumsum()
    selected = np.searchsorted(lengths, np.linspace(0, lengths[-1], _CURVE_POINT_COUNT))
    selected = np.unique(selected) if len(thresholds) > _CURVE_POINT_COUNT else np.arange(len(thresholds))
    return [
        {"threshold": -float(thresholds[index]), "precision": float(precision[index]), "recall": float(recall[index])}
        for index in selected
    ]


def _compute_calibration(scores: np.ndarray, outcomes: np.ndarray, weights: np.ndarray) -> list[dict]:
    """Return the nonempty bins. They span the range of `scores`, which for a rare class can end far below 1."""
    edges = np.linspace(float(scores.min()), float(scores.max()), _CALIBRATION_BIN_COUNT + 1)
    bin_indices = np.searchsorted(edges[1:-1], scores)
    return [
        {
            "probability": float(np.average(scores[mask], weights=weights[mask])),
            "frequency": float(np.average(outcomes[mask], weights=weights[mask])),
            "rows": int(mask.sum()),
            "fraction": float(weights[mask].sum() / weights.sum()),
        }
        for mask in (bin_indices == index for index in np.unique(bin_indices))
    ]
