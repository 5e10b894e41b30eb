"""Test whether the winner predicts the validation rows better than a constant does."""

import math
import statistics
from typing import Any

import numpy as np

from trainers.objective import Objective

_MIN_COUNT_VARIANCE = 5
_SIGNIFICANCE_LEVEL = 0.015
"""Of each of the two tests that apply to a task."""


def detect_signal(objective: Objective, split: dict[str, Any], row_count: float, selection_count: int) -> bool:
    """Return whether a model's predictions depend on the targets beyond chance.

    `split` is its validation split of a `FinalEvaluation`, and `row_count` that split's effective sample size. The
    model is the best of `selection_count` on those rows. The test uses the AUC, Cohen's kappa or the squared error
    whatever the ranking metric is, since their distributions under independence are known.
    """
    critical_value = -statistics.NormalDist().inv_cdf(_SIGNIFICANCE_LEVEL / selection_count)
    metrics, baseline = split["metrics"], split["baseline"]
    if "confusion" in split:
        sizes = [size for row in split["confusion"] if (size := sum(row))]
        if len(sizes) < 2 or "auc" not in metrics:
            return True
        # Mann and Whitney's variance for each class against the rest. The classes' AUCs are positively correlated.
        variances = [(split["rows"] + 1) / (12 * size * (split["rows"] - size)) for size in sizes]
        variance = statistics.fmean(variances) / (len(sizes) - 1) * split["rows"] / row_count
        auc_statistic = (metrics["auc"] - 0.5) / math.sqrt(variance)
        return max(auc_statistic, _compute_agreement_statistic(split["confusion"], row_count)) > critical_value
    if not (metrics.get("rmse") and baseline.get("rmse")):
        return "rmse" not in metrics or metrics["rmse"] < baseline.get("rmse", math.inf)
    if 2 * row_count * math.log(baseline["rmse"] / metrics["rmse"]) > critical_value**2 + 1:  # the likelihood ratio
        return True
    # Outliers can hide from the squared error what another ranking metric shows.
    name, samples = objective.metric_name, split["samples"]
    if name not in baseline or name not in metrics or len(samples) < 3:
        return False
    standard_error = statistics.stdev(samples) / math.sqrt(len(samples))
    return objective.sign * (metrics[name] - baseline[name]) > critical_value * standard_error


def _compute_agreement_statistic(confusion: list[list[int]], row_count: float) -> float:
    """Return the z statistic of Cohen's kappa. Unlike the mean AUC, it is not dominated by rare classes."""
    fractions = np.array(confusion) / np.sum(confusion)
    actual, predicted = fractions.sum(1), fractions.sum(0)
    chance = actual @ predicted
    variance = chance + chance**2 - (actual * predicted) @ (actual + predicted)
    if variance * row_count < _MIN_COUNT_VARIANCE:  # the normal approximation fails
        return 0.0
    return float((np.trace(fractions) - chance) / math.sqrt(variance / row_count))
