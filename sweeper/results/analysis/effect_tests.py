"""Test effects against the noise of the validation rows, of the seeds, and of the scores' residuals."""

import math
from typing import NamedTuple

import numpy as np

from .effect_design import Adjustment
from .score_sample import Response, ScoreSample

MIN_DEGREES_OF_FREEDOM = 3
_ASSUMED_SEED_DEVIATION, _ASSUMED_DEGREES_OF_FREEDOM = 0.1, 30
"""As a fraction of the error: a bound on the built-in loop's seed noise, for one seed and a small grid."""
_MIN_VARIANCE = 1e-20
"""As a fraction of the response's variance. Smaller differences are rounding errors."""


class Variance(NamedTuple):
    """An estimate of the noise variance along a unit vector of candidates."""

    value: float
    degrees_of_freedom: float


class EffectTest:
    """Tests within the residuals that `adjustment` leaves of `response`. `model` [candidate, term] is the effect."""

    def __init__(self, sample: ScoreSample, response: Response, adjustment: Adjustment, model: np.ndarray) -> None:
        self._sample, self._slopes, self._model = sample, response.slopes[:, None], model
        self._values = adjustment.compute_residuals(response.values)
        self._residuals = self._values - model @ (model.T @ self._values)
        self._degrees_of_freedom = adjustment.degrees_of_freedom - model.shape[1]
        self._is_matched = adjustment.is_matched
        self._min_variance = _MIN_VARIANCE * (float(response.values.var()) or 1)

    def compute_p_value(self) -> float:
        """Return the p-value of an F test that `model` has no effect; 1 if the noise is unknown."""
        from scipy.special import fdtrc  # slow to import

        if not (term_count := self._model.shape[1]):
            return 1.0
        mean_square = np.square(self._model.T @ self._values).sum() / term_count
        return min(
            (
                float(fdtrc(term_count, variance.degrees_of_freedom, mean_square / variance.value))
                for variance in self._list_variances(self._model)
            ),
            default=1.0,
        )

    def bound_contrast(self, weights: np.ndarray, level: float) -> float:
        """Return the one-sided upper bound at `level` of the sum of the response with `weights` [candidate]."""
        from scipy.special import stdtrit

        if not (norm := float(np.linalg.norm(weights))):
            return math.inf
        margins = [
            float(stdtrit(variance.degrees_of_freedom, level)) * math.sqrt(variance.value) * norm
            for variance in self._list_variances(weights[:, None] / norm)
        ]
        return float(weights @ self._values) + min(margins, default=math.inf)

    def _list_variances(self, directions: np.ndarray) -> list[Variance]:
        """Return the applicable estimates of the mean noise variance along the orthonormal `directions`."""
        sample, term_count = self._sample, directions.shape[1]
        candidate_weights = np.square(directions).sum(1) / term_count

        def project_deviations(deviations: np.ndarray) -> float:
            return float(np.square(directions.T @ (self._slopes * deviations)).sum()) / term_count

        squares, degrees_of_freedom = np.square(self._residuals), self._degrees_of_freedom
        # The weighted mean allows for a noise that depends on the parameter's value.
        total = max(float(squares.sum()), len(squares) * float(candidate_weights @ squares))
        residual = total / degrees_of_freedom if degrees_of_freedom else 0.0
        estimates, seed_variance, has_diverged = [], 0.0, bool(sample.diverged_mask.any())
        if (seeds := sample.seed_deviations) is not None:
            # Pooling gives more degrees of freedom, but misses the luck that candidates with one value share.
            pooled = float(candidate_weights @ np.square(self._slopes * seeds).sum(1)) * len(seeds) / (len(seeds) - 1)
            seed_variance = max(pooled, project_deviations(seeds))
            if self._is_matched:
                effective_count = min(len(seeds) - 1, 4 * term_count)
                variance = max(seed_variance, residual * has_diverged)
                estimates.append(Variance(variance, effective_count * (seeds.shape[1] - 1)))
        elif sample.fold_deviations is not None and sample.errors is not None and self._is_matched:
            assumed = candidate_weights @ np.square(_ASSUMED_SEED_DEVIATION * sample.errors * self._slopes[:, 0])
            is_plausible = assumed >= residual
            estimates.append(
                Variance(float(assumed), _ASSUMED_DEGREES_OF_FREEDOM)
                if is_plausible
                else Variance(residual, degrees_of_freedom + 1)
            )
        if degrees_of_freedom >= MIN_DEGREES_OF_FREEDOM:
            estimates = [
                Variance(max(residual, seed_variance), degrees_of_freedom),
                *([] if has_diverged else estimates),
            ]
        rows = Variance(0.0, 1)
        if (folds := sample.fold_deviations) is not None:
            rows = Variance(project_deviations(folds), folds.shape[1] - 1)
        return [
            _add_variances(estimate._replace(value=estimate.value + self._min_variance), rows) for estimate in estimates
        ]


def _add_variances(first: Variance, second: Variance) -> Variance:
    """Return the sum, with Satterthwaite's degrees of freedom."""
    total = first.value + second.value
    return Variance(total, 1 / sum((value / total) ** 2 / degrees for value, degrees in (first, second)))
