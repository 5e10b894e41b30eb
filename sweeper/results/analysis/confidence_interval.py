"""Compute the confidence interval of the winner's test score."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .subset_selection import CONFIDENCE_LEVEL

_UPPER_QUANTILE = (1 + CONFIDENCE_LEVEL) / 2
_CRITICAL_Z = statistics.NormalDist().inv_cdf(_UPPER_QUANTILE)


@dataclass(frozen=True)
class ConfidenceInterval:
    """A two-sided interval of `metric` at confidence `level`."""

    metric: str
    low: float
    high: float
    level: float = CONFIDENCE_LEVEL


def compute_confidence_interval(
    metric: str, split: dict[str, Any], effective_rows: float | None = None
) -> ConfidenceInterval | None:
    """Return the interval for a split of a `FinalEvaluation`, or None with too few rows or groups.

    The split's samples are jackknife pseudo-values of `metric`. `effective_rows` is its sample size if each group
    counts once, and None for independent rows.
    """
    score, samples = split["metrics"].get(metric), split["samples"]
    if metric == "accuracy" and (effective_rows is None or len(samples) < 3):
        return compute_wilson_interval(metric, score, effective_rows or split["rows"])
    if score is None or len(samples) < 3:
        return None
    margin = compute_critical_t(len(samples) - 1) * statistics.stdev(samples) / math.sqrt(len(samples))
    if metric == "accuracy" and effective_rows is not None:
        # Korn and Graubard's interval: Wilson's, on the sample size that the groups' variance implies.
        sample_size = score * (1 - score) * (_CRITICAL_Z / margin) ** 2 if margin > 1e-9 else effective_rows
        return compute_wilson_interval(metric, score, min(sample_size, split["rows"]))
    if metric in ("balanced_accuracy", "f1", "auc", "average_precision"):
        # A perfect score has no variance, so its sample size comes from the class sizes.
        sample_size = compute_balanced_sample_size(map(sum, split["confusion"]))
        sample_size *= effective_rows / split["rows"] if effective_rows else 1
        if margin > 1e-9 and 0 < score < 1:
            sample_size = score * (1 - score) * (_CRITICAL_Z / margin) ** 2
        return compute_wilson_interval(metric, score, sample_size)
    # An error is positive and skewed, so its interval is computed on the log scale.
    error = 1 - score if metric == "r2" else score
    factor = math.exp(min(margin / error, 50)) if error > 0 else 1
    low, high = error / factor, error * factor
    return ConfidenceInterval(metric, 1 - high, 1 - low) if metric == "r2" else ConfidenceInterval(metric, low, high)


def compute_critical_t(degrees_of_freedom: float) -> float:
    """Return the half-width of a t interval at CONFIDENCE_LEVEL, in standard errors."""
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(degrees_of_freedom, _UPPER_QUANTILE))


def compute_balanced_sample_size(class_sizes: Iterable[float]) -> float:
    """Return the effective sample size of a mean over the classes. The rare classes dominate it."""
    sizes = [size for size in class_sizes if size]
    return len(sizes) ** 2 / sum(1 / size for size in sizes)


def compute_wilson_interval(metric: str, proportion: float, sample_size: float) -> ConfidenceInterval:
    """Return the score interval of a `proportion` of `sample_size` independent trials."""
    shrinkage = _CRITICAL_Z**2 / sample_size
    center = proportion + shrinkage / 2
    half_width = math.sqrt(shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4)
    low, high = (center - half_width) / (1 + shrinkage), (center + half_width) / (1 + shrinkage)
    return ConfidenceInterval(metric, max(0, min(proportion, low)), min(1, max(proportion, high)))
