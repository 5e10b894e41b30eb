"""Decide what the scores show about one parameter: whether it matters, and which of its values are worse."""

import math

import numpy as np

from .effect_design import EffectDesign
from .effect_tests import MIN_DEGREES_OF_FREEDOM, EffectTest
from .parameter_levels import ABSENT_LEVEL, ParameterLevels
from .score_sample import Response, ScoreSample

_MIN_RANGE_FRACTION = 0.2
"""Of the tolerance. A smaller effect is never reported, however consistent it is."""
_CONTRAST_LEVEL = 0.975
_MAX_RANGE_LEVEL_COUNT = 12
"""The range of a linear effect is √12 standard deviations."""


class ParameterEffect:
    """The effect of one parameter, with all others held equal."""

    def __init__(self, sample: ScoreSample, design: EffectDesign, levels: ParameterLevels) -> None:
        self._sample, self._levels = sample, levels
        self._adjustment = design.build_adjustment(levels.name)
        self._basis = design.bases[levels.name]
        self._directions = self._adjustment.find_directions(self._basis)
        trend = self._adjustment.find_directions(design.trend_bases[levels.name])
        models = [self._directions, trend] if trend.shape[1] < self._directions.shape[1] else [self._directions]
        self._tests = [
            (response, EffectTest(sample, response, self._adjustment, model))
            for response in (sample.clipped, sample.logarithmic)
            for model in models
        ]

    def compute_p_value(self) -> float:
        """Return the lowest p-value over the scales and models, with Bonferroni's correction for their number."""
        fitted = self._directions @ (self._directions.T @ self._sample.raw.values)
        if np.ptp(fitted) <= _MIN_RANGE_FRACTION * self._sample.tolerance:
            return 1.0
        return len(self._tests) * min(test.compute_p_value() for _, test in self._tests)

    def is_negligible(self) -> bool:
        """Return whether changing the parameter moves the score by less than the tolerance.

        The bound counts all variation that the other parameters leave, so it includes interactions and noise.
        """
        from scipy.special import chdtri  # slow to import

        sample, degrees_of_freedom = self._sample, self._adjustment.degrees_of_freedom
        is_separable = self._directions.shape[1] >= np.linalg.matrix_rank(self._basis.T @ self._basis, hermitian=True)
        if degrees_of_freedom < MIN_DEGREES_OF_FREEDOM or not is_separable:
            return False
        arrays = [array for array in (sample.raw.values, sample.fold_deviations) if array is not None]
        squares = sum(float(np.square(self._adjustment.compute_residuals(array)).sum()) for array in arrays)
        value_count = min(self._levels.value_indices.max() + 1, _MAX_RANGE_LEVEL_COUNT)
        dilution = len(self._basis) / np.count_nonzero(self._levels.level_indices != ABSENT_LEVEL)
        variance = dilution * squares / chdtri(degrees_of_freedom, 0.9)
        return bool(math.sqrt(max(2, value_count) * variance) <= sample.tolerance)

    def is_worse(self, level_index: int, reference_index: int) -> bool:
        """Return whether the candidates at one level clearly score worse than those at another."""
        return bool(self._is_ahead(reference_index, level_index, 0.0))

    def is_among_best(self, level_index: int) -> bool:
        """Return whether no level can be better than this one by more than the tolerance, or diverges less."""
        diverged_mask = self._sample.diverged_mask
        if diverged_mask[self._levels.level_indices == level_index].mean() > diverged_mask.mean():
            return False
        others = set(np.unique(self._levels.level_indices).tolist()) - {level_index, ABSENT_LEVEL}
        outcomes = {self._is_ahead(level_index, other, self._sample.tolerance) for other in others}
        return outcomes - {None} == {True}

    def _is_ahead(self, level_index: int, other_index: int, allowance: float) -> bool | None:
        """Return whether the level's gap is clearly below the other level's gap plus `allowance`.

        Return None if the two cannot be compared, such as values from different blocks.
        """
        first, second = (self._levels.level_indices == index for index in (level_index, other_index))
        if not (first.any() and second.any()) or ABSENT_LEVEL in (level_index, other_index):
            return None
        # The least-squares weights [candidate] that estimate the difference of the two levels' effects.
        contrast, loadings = self._basis[first].mean(0) - self._basis[second].mean(0), self._basis.T @ self._directions
        coefficients = np.linalg.lstsq(loadings, contrast)[0]
        if not np.allclose(loadings @ coefficients, contrast, atol=1e-6):  # confounded with another parameter
            return None
        weights = self._directions @ coefficients

        def convert_allowance(response: Response) -> float:
            return allowance * float(response.slopes[first | second].mean())

        return any(
            test.bound_contrast(weights, _CONTRAST_LEVEL) < convert_allowance(response)
            for response, test in self._tests
        )
