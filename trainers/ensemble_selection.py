"""Selects a weighted ensemble of candidates from their predictions on held-out rows (Caruana et al. 2004).

A candidate's outputs are probabilities [row, class], or regression values [row] in the units of `y`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from .arrays import Array

_STEP_COUNT = 20
"""Every weight is a multiple of 1 / _STEP_COUNT."""
_MAX_INITIAL_COUNT = 4
_MIN_PROBABILITY = 1e-7
_INVERSE_TEMPERATURE_RANGE = (0.25, 4.0)
_INVERSE_TEMPERATURE_PRIOR_VARIANCE = 0.1
"""Of a normal prior around 1. Without it, rows that are all classified correctly drive the temperature to 0."""


def select_ensemble(
    outputs: Iterable[np.ndarray], y: np.ndarray, metric_name: str, row_weights: np.ndarray | None = None
) -> np.ndarray:
    """Return each candidate's weight [candidate], by greedy selection with replacement. The weights sum to 1.

    It minimizes a smooth loss, since selection on a step metric such as accuracy overfits, and starts from the best
    few candidates. Only one value per row is kept of each element of `outputs`, which may be a generator.
    """
    row_weights = _get_loss_weights(y, metric_name, row_weights)
    rows = np.arange(len(y))
    is_classification = False
    columns = []
    for output in outputs:
        is_classification = output.ndim == 2
        columns.append(output[rows, y] if is_classification else output - y)
    values = np.stack(columns)
    row_loss: Callable[[np.ndarray], np.ndarray] = np.abs if metric_name == "mae" else np.square
    row_loss = _compute_log_loss if is_classification else row_loss

    def compute_losses(means: np.ndarray) -> np.ndarray:
        return np.nan_to_num(row_loss(means) @ row_weights, nan=np.inf, posinf=np.inf)

    with np.errstate(over="ignore", invalid="ignore"):
        best_indices = compute_losses(values).argsort(kind="stable")[:_MAX_INITIAL_COUNT]
        prefix_means = values[best_indices].cumsum(0) / np.arange(1, len(best_indices) + 1)[:, None]
        selected = list(best_indices[: compute_losses(prefix_means).argmin() + 1])
        total = values[selected].sum(0)
        while len(selected) < _STEP_COUNT:
            selected.append(compute_losses((total + values) / (len(selected) + 1)).argmin())
            total += values[selected[-1]]
    return np.bincount(selected, minlength=len(values)) / _STEP_COUNT


def combine_outputs(outputs: Iterable[np.ndarray], weights: Sequence[float], temperature: float = 1.0) -> np.ndarray:
    """Return the weighted mean of `outputs`. For probabilities, its logarithm is divided by `temperature`."""
    mean: Array = sum(weight * output for weight, output in zip(weights, outputs, strict=True))
    if temperature == 1:
        return mean
    mean **= 1 / temperature
    return mean / mean.sum(1, keepdims=True)


def fit_temperature(probabilities: np.ndarray, y: np.ndarray, row_weights: np.ndarray | None = None) -> float:
    """Return the temperature that minimizes the log loss of `probabilities` [row, class], by Newton's method."""
    logits = np.log(np.maximum(probabilities, 1e-30))
    logits -= logits.max(1, keepdims=True)
    weights = np.ones(len(y)) if row_weights is None else row_weights * (row_weights.sum() / (row_weights**2).sum())
    target_logits = logits[np.arange(len(y)), y]
    (low, high), inverse = _INVERSE_TEMPERATURE_RANGE, 1.0
    for _ in range(20):
        scaled = np.exp(inverse * logits)
        totals = scaled.sum(1)
        means = np.einsum("rc,rc->r", scaled, logits) / totals
        variances = np.einsum("rc,rc,rc->r", scaled, logits, logits) / totals - means**2
        gradient = (means - target_logits) @ weights + (inverse - 1) / _INVERSE_TEMPERATURE_PRIOR_VARIANCE
        step = gradient / (variances @ weights + 1 / _INVERSE_TEMPERATURE_PRIOR_VARIANCE)
        low, high = (low, inverse) if gradient > 0 else (inverse, high)
        if abs(step) < 1e-3 or high - low < 1e-3:
            break
        inverse = inverse - step if low < inverse - step < high else (low + high) / 2
    return float(1 / inverse)


def _compute_log_loss(target_probabilities: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(target_probabilities, _MIN_PROBABILITY))


def _get_loss_weights(y: np.ndarray, metric_name: str, row_weights: np.ndarray | None) -> np.ndarray:
    """Return weights [row]. Balanced accuracy weights all classes equally; macro F1 is between it and accuracy.

    Two classes are not reweighted, since their threshold balances them.
    """
    weights = np.ones(len(y)) if row_weights is None else row_weights.astype(np.float64)
    if (exponent := {"balanced_accuracy": 1.0, "f1": 0.5}.get(metric_name)) and y.max() > 1:
        weights = weights / np.maximum(np.bincount(y, weights)[y], 1e-300) ** exponent
    return weights
