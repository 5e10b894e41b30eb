"""Separate one parameter's effect on the scores from those of the other parameters, by linear projections."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from .parameter_levels import ABSENT_LEVEL, ParameterLevels

_MIN_MATCHED_FRACTION = 1 / 3
_RANK_TOLERANCE = 1e-9


class Adjustment:
    """Removes the effects of other parameters from arrays [candidate, ...]."""

    def __init__(
        self, compute_residuals: Callable[[np.ndarray], np.ndarray], degrees_of_freedom: int, is_matched: bool = False
    ) -> None:
        self.compute_residuals, self.degrees_of_freedom = compute_residuals, degrees_of_freedom
        self.is_matched = is_matched
        """Whether it is exact. Otherwise the residuals contain what the additive model misses."""

    def find_directions(self, basis: np.ndarray) -> np.ndarray:
        """Return orthonormal columns [candidate, term] for the part of `basis` that the other parameters leave."""
        residuals = self.compute_residuals(basis)
        return residuals @ _compute_whitening(residuals.T @ residuals, len(basis))


class EffectDesign:
    """The swept values of the candidates, as the features of an additive model."""

    def __init__(self, parameters: list[ParameterLevels]) -> None:
        self._parameters = parameters
        self._count = len(parameters[0].level_indices)
        knot_count = min(7, max(3, self._count // (5 * len(parameters))))
        self.bases = {levels.name: _build_basis(levels, knot_count) for levels in parameters}
        self.trend_bases = {levels.name: _build_trend_basis(levels, self.bases[levels.name]) for levels in parameters}
        """A quadratic for ordered values, which leaves more degrees of freedom for the noise."""
        self.features = np.hstack(list(self.bases.values()))
        self.owners = np.repeat(list(self.bases), [basis.shape[1] for basis in self.bases.values()])
        """[feature]: the name of its parameter."""
        self.gram = self.features.T @ self.features

    @cached_property
    def additive_adjustment(self) -> Adjustment:
        """The adjustment for the main effects of all parameters."""
        adjustment = _adjust_for_features(self.features, self.gram)
        # In a full grid, the effects that the additive model misses are orthogonal to each other.
        adjustment.is_matched = self._count == math.prod(
            int(levels.value_indices.max()) + 1 for levels in self._parameters
        )
        return adjustment

    def build_adjustment(self, name: str) -> Adjustment:
        """Return the adjustment for all parameters but `name`.

        In a grid, it compares only candidates that agree in all of those, which also removes their interactions.
        """
        groups = np.zeros(self._count, int)
        for levels in self._parameters:
            if levels.name != name:
                groups = np.unique(groups * (self._count + 1) + levels.value_indices + 1, return_inverse=True)[1]
        sizes = np.bincount(groups)
        if self._count - len(sizes) < _MIN_MATCHED_FRACTION * self._count:
            if len(self.owners) < self._count / 2:
                mask = self.owners != name
                return _adjust_for_features(self.features, self.gram * np.outer(mask, mask))
            # The full model would leave too few degrees of freedom.
            trends = np.hstack([basis * (owner != name) for owner, basis in self.trend_bases.items()])
            return _adjust_for_features(trends, trends.T @ trends)

        def subtract_group_means(values: np.ndarray) -> np.ndarray:
            columns = values.reshape(self._count, -1).T
            means = np.array([np.bincount(groups, column) / sizes for column in columns])
            return values - means.T[groups].reshape(values.shape)

        return Adjustment(subtract_group_means, self._count - len(sizes), is_matched=True)


def _adjust_for_features(features: np.ndarray, gram: np.ndarray) -> Adjustment:
    """Return the adjustment for a linear model of the centred `features` [candidate, column].

    A column whose entries in `gram` are 0 is not in the model.
    """
    whitening = _compute_whitening(gram, len(features))
    return Adjustment(
        lambda values: values - values.mean(0) - features @ (whitening @ (whitening.T @ (features.T @ values))),
        len(features) - 1 - whitening.shape[1],
    )


def _compute_whitening(gram: np.ndarray, row_count: int) -> np.ndarray:
    """Return the matrix [column, rank] that makes the columns with this Gram matrix orthonormal."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    mask = eigenvalues > _RANK_TOLERANCE * row_count
    return eigenvectors[:, mask] / np.sqrt(eigenvalues[mask])


def _build_basis(levels: ParameterLevels, knot_count: int) -> np.ndarray:
    """Return centred features [candidate, column]: one-hot levels, or a linear spline over a continuous value."""
    if levels.continuous_values is None:
        return _center_columns(levels, (levels.level_indices[:, None] == np.arange(len(levels.labels))).astype(float))
    positions = _compute_positions(levels)[:, None] * (knot_count - 1)
    return _center_columns(levels, (1 - np.abs(positions - np.arange(knot_count))).clip(0))


def _build_trend_basis(levels: ParameterLevels, basis: np.ndarray) -> np.ndarray:
    if not levels.is_numeric or basis.shape[1] <= 3:
        return basis
    return _center_columns(levels, _compute_positions(levels)[:, None] ** np.array([1, 2]))


def _compute_positions(levels: ParameterLevels) -> np.ndarray:
    """Return the rank of each candidate's value among the distinct values, from 0 to 1."""
    return levels.value_indices / max(1, levels.value_indices.max())


def _center_columns(levels: ParameterLevels, columns: np.ndarray) -> np.ndarray:
    present_mask = levels.level_indices != ABSENT_LEVEL
    if len(np.unique(levels.level_indices[present_mask])) > 1:
        # Centre within the block, so that the block's own effect goes to the parameter that selects it.
        return np.where(present_mask[:, None], columns - columns[present_mask].mean(0), 0)
    return columns - columns.mean(0)
