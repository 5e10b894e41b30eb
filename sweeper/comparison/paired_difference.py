"""The difference of two models' scores, with its confidence interval."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from trainers.combined_model import decode_output
from trainers.ensemble import Predictions
from trainers.interface import Problem
from trainers.metrics import JACKKNIFE_FOLD_COUNT, METRICS, compute_pseudovalues

from ..results.analysis.confidence_interval import compute_balanced_sample_size, compute_critical_t
from ..results.analysis.subset_selection import CONFIDENCE_LEVEL

_MIN_PROBABILITY = 1e-15
_PSEUDO_ROW_COUNT = 2
"""Rows that are added to the variance of a bounded metric, as if each model alone were right on one."""


class ModelOutput(NamedTuple):
    """One model's output on the compared rows."""

    problem: Problem
    output: np.ndarray
    """Probabilities [row, class], or predictions [row] in the units of y."""
    y: np.ndarray
    threshold: float


class Difference(NamedTuple):
    """Two scores, and the half-width of the interval of the first minus the second."""

    scores: tuple[float, float]
    margin: float | None


@np.errstate(all="ignore")
def compute_paired_difference(
    metric_name: str,
    models: Sequence[ModelOutput],
    row_weights: np.ndarray | None = None,
    jackknife_folds: np.ndarray | None = None,
    effective_fraction: float = 1.0,
) -> Difference:
    """Return both scores, and the margin of the jackknife's t interval. It is None with fewer than three folds.

    `jackknife_folds` [row] keeps dependent rows together. `effective_fraction` is the effective sample size per row.
    """
    row_count = len(models[0].y)
    if jackknife_folds is None:
        jackknife_folds = np.random.default_rng(0).permutation(row_count) % JACKKNIFE_FOLD_COUNT
    folds = {"validation": np.unique(jackknife_folds, return_inverse=True)[1]}
    weights = {} if row_weights is None else {"validation": row_weights}
    scores, pseudovalues = [], []
    for model in models:
        problem = replace(model.problem, row_weights=weights, jackknife_folds=folds)
        predictions = _build_predictions(model)
        scores.append(METRICS[metric_name](predictions, model.y, problem, row_weights).item())
        pseudovalues.append(compute_pseudovalues(metric_name, predictions, model.y, problem)[0])
    if not len(differences := pseudovalues[0] - pseudovalues[1]):
        return Difference((scores[0], scores[1]), None)
    variance = differences.var(ddof=1) / len(differences)
    if models[0].problem.class_count and metric_name != "loss":
        # Without pseudo-rows, models that disagree on few rows would get an interval of nearly zero width.
        sample_size = row_count if metric_name == "accuracy" else compute_balanced_sample_size(np.bincount(models[0].y))
        variance += _PSEUDO_ROW_COUNT / (sample_size * effective_fraction) ** 2
    return Difference((scores[0], scores[1]), compute_critical_t(len(differences) - 1) * math.sqrt(variance))


def compute_seed_difference(scores_a: Sequence[float], scores_b: Sequence[float]) -> Difference:
    """Return the mean scores over seeds, and the margin of Welch's interval. It is None with one seed."""
    means, samples = (statistics.fmean(scores_a), statistics.fmean(scores_b)), (scores_a, scores_b)
    if min(map(len, samples)) < 2:
        return Difference(means, None)
    variances = [statistics.variance(scores) / len(scores) for scores in samples]
    if not (total := sum(variances)):  # the code ignores its seed, so the noise is unknown
        return Difference(means, None)
    inverse_degrees = sum(
        (part / total) ** 2 / (len(scores) - 1) for part, scores in zip(variances, samples, strict=True)
    )
    return Difference(means, compute_critical_t(1 / inverse_degrees) * math.sqrt(total))


def _estimate_selection_bias(margin: float, contender_counts: Sequence[int]) -> float:
    """Return the first model's selection bias minus the second's, if each is the best of that many equal ones.

    The expected maximum of n normal scores is Blom's approximation. Each has half the variance of the difference.
    """
    quantile = statistics.NormalDist().inv_cdf
    maxima = [quantile((count - 0.375) / (count + 0.25)) for count in contender_counts]
    return (maxima[0] - maxima[1]) * margin / quantile((1 + CONFIDENCE_LEVEL) / 2) / math.sqrt(2)


def select_better_model(gain: float, margin: float, contender_counts: Sequence[int]) -> Literal["a", "b"] | None:
    """Return the model that leads by more than `margin` plus its selection bias. `gain` is positive if "a" leads."""
    bias = _estimate_selection_bias(margin, contender_counts)
    return "a" if gain > margin + max(0, bias) else "b" if -gain > margin + max(0, -bias) else None


def _build_predictions(model: ModelOutput) -> Predictions:
    """Return the predictions with the log loss, which is independent of the loss function that trained the model."""
    output = model.output.astype(np.float64)
    prediction, probabilities = decode_output(output, model.threshold)
    loss = np.zeros(len(output))
    if model.problem.class_count:
        loss = -np.log(output[np.arange(len(output)), model.y].clip(_MIN_PROBABILITY))
    return Predictions(loss[None], prediction[None].astype(np.float64), probabilities.T[None])
