"""Convert scores to errors, so that one relative tolerance serves every metric."""

import numpy as np

from trainers.objective import Objective

TOLERANCE = 0.05
"""A difference below this fraction of the error scale is negligible."""
_MIN_SCALE_FRACTION = 0.05


def compute_errors(objective: Objective, scores: np.ndarray) -> np.ndarray | None:
    """Return each score's distance from a perfect one, or None if the metric has no known perfect score.

    A loss, or a negated one, is perfect at 0. A maximized score is perfect at 1 if none exceeds that, and an
    accuracy in percent at 100.
    """
    low, high = np.nanmin(scores), np.nanmax(scores)
    if objective.goal == "min":
        return scores if low >= 0 else None
    if high <= 0 and objective.metric_name != "r2":
        return -scores
    if high <= 1:
        return 1 - scores
    return 100 - scores if "acc" in objective.metric.lower() and high <= 100 else None


def compute_error_scale(best_error: float, typical_error: float) -> float:
    """Return the unit of relative differences: `best_error`, with a floor for a nearly perfect score."""
    return max(best_error, _MIN_SCALE_FRACTION * typical_error)
