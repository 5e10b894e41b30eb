"""Build the axes of the parallel coordinates, which parallel_coordinates.js draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..results.analysis.importance import compute_score_floor
from ..results.analysis.parameter_levels import ABSENT_LEVEL, ParameterLevels, build_parameter_levels
from ..results.formatting import format_number, shorten_labels
from ..results.results import Results
from .plotting import list_linear_ticks, list_log_ticks

_MAX_PARAMETER_AXES = 12
_MAX_LABEL_LENGTH = 16
_MISSING_MARGIN = 0.16
"""The fraction of an axis that is reserved for the candidates without a value."""


def build_parallel_axes(results: Results) -> list[dict[str, Any]]:
    """Return the most important parameters' axes and then the score's. Empty if there is nothing to compare.

    An axis has a `name`, `ticks` as [position, label] and `positions` by rank. Positions are from 0 to 1.
    """
    all_params = [candidate.params for candidate in results.candidates]
    if len(all_params) < 2 or not results.best:
        return []
    names = [name for name in results.spec.swept_names if any(name in params for params in all_params)]
    names = sorted(names, key=results.importance.get_variance_fraction, reverse=True)[:_MAX_PARAMETER_AXES]
    axes = [_build_parameter_axis(build_parameter_levels(results.spec, name, all_params)) for name in reversed(names)]
    return [*axes, _build_score_axis(results)] if axes else []


def _build_parameter_axis(levels: ParameterLevels) -> dict[str, Any]:
    if (values := levels.continuous_values) is None:
        indices = np.where(levels.level_indices == ABSENT_LEVEL, np.nan, levels.level_indices)
        ticks = list(enumerate(shorten_labels(levels.labels, _MAX_LABEL_LENGTH)))
        return _build_axis(levels.name, indices, ticks, (-0.25, len(ticks) - 0.75), "not set")
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    transform: Any = np.log if levels.is_log_scale else np.asarray
    tick_values = (list_log_ticks if levels.is_log_scale else list_linear_ticks)(low, high)
    numeric_ticks = [(float(transform(value)), f"{value:.6g}") for value in tick_values]
    return _build_axis(levels.name, transform(values), numeric_ticks, transform([low, high]), "not set")


def _build_score_axis(results: Results) -> dict[str, Any]:
    """Return an axis with the best score at 1. Scores far worse than the median share the position of the floor."""
    scores, sign = (
        np.array([candidate.score for candidate in results.candidates], float),
        results.metadata.objective.sign,
    )
    best, floor = sign * float(np.nanmax(sign * scores)), compute_score_floor(scores, sign)
    floor_label = format_number(floor)
    if (sign * scores < sign * floor - 1e-9 * abs(floor)).any():
        floor_label = f"{'≤' if sign > 0 else '≥'} {floor_label}"
    ticks = [(floor, floor_label)]
    if best != floor:
        ticks += [(float(score), format_number(score)) for score in np.linspace(floor, best, 5)[1:]]
    return _build_axis(results.metric, sign * np.maximum(sign * scores, sign * floor), ticks, (floor, best), "no score")


def _build_axis(
    name: str, values: np.ndarray, ticks: Sequence[tuple[float, str]], ends: Sequence[float], missing_label: str
) -> dict[str, Any]:
    """Return the axis on which `ends` are at 0 and 1. If a value is NaN, position 0 stands for that instead."""
    start = _MISSING_MARGIN if np.isnan(values).any() else 0

    def compute_positions(numbers: Any) -> list[float]:
        fractions = (numbers - ends[0]) / (ends[1] - ends[0]) if ends[1] != ends[0] else numbers * 0 + 0.5
        return np.nan_to_num(start + (1 - start) * fractions.clip(0, 1)).round(4).tolist()

    tick_positions = compute_positions(np.array([value for value, _ in ticks], float))
    labelled_positions = [(position, label) for position, (_, label) in zip(tick_positions, ticks, strict=True)]
    missing_ticks = [(0, missing_label)] if start else []
    return {"name": name, "positions": compute_positions(values), "ticks": missing_ticks + labelled_positions}
