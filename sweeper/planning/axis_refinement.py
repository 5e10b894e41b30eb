"""Narrows one axis around a candidate's value, and extends it past a boundary at which that value lies."""

import math
from typing import Literal

from ..results.analysis.range_boundaries import SearchedRange
from ..spec.parameters import MAX_MAGNITUDE, PARAMETERS
from ..spec.search_space import Range


def scale_widths(widths: list[int], factors: tuple[float, ...]) -> list[list[int]]:
    """Return the distinct layouts of `widths` times each of `factors`."""
    max_width = int(PARAMETERS["hidden"].high)
    layouts = dict.fromkeys(
        tuple(min(max_width, max(1, round(width * factor))) for width in widths) for factor in factors
    )
    return [list(layout) for layout in layouts]


def list_adjacent_values(searched_range: SearchedRange, is_edge: bool) -> list[float]:
    """Return the winner's value, the midpoints to its adjacent values, and with `is_edge` one value beyond it."""
    below = [value for value in searched_range.tried_values if value < searched_range.best_value][-1:]
    above = [value for value in searched_range.tried_values if value > searched_range.best_value][:1]
    new_values = [_compute_midpoint(searched_range, other) for other in below + above]
    if is_edge:
        new_values.append(_extrapolate_value(searched_range, searched_range.best_value, (below or above)[0]))
    return sorted({searched_range.best_value, *(_round_value(searched_range, value) for value in new_values)})


def narrow_range(searched_range: SearchedRange) -> Range:
    """Return a range of half the width on its scale, centered on the winner's value."""
    low = next(value for value in searched_range.tried_values if value > 0 or not searched_range.is_log_scale)
    high = searched_range.tried_values[-1]
    if searched_range.is_log_scale:
        factor = (high / low) ** 0.25
        bounds = searched_range.best_value / factor, searched_range.best_value * factor
    else:
        bounds = searched_range.best_value - (high - low) / 4, searched_range.best_value + (high - low) / 4
    low, high = (
        _round_value(searched_range, _constrain_to_limits(searched_range, bound, searched_range.best_value))
        for bound in bounds
    )
    scale: Literal["log", "linear"] = "log" if searched_range.is_log_scale and low > 0 else "linear"
    return Range(
        min=min(low, searched_range.best_value),
        max=max(high, searched_range.best_value),
        scale=scale,
        count=None,
        integer=searched_range.is_integer,
    )


def _compute_midpoint(searched_range: SearchedRange, other: float) -> float:
    if not searched_range.is_log_scale:
        return (searched_range.best_value + other) / 2
    return math.sqrt(searched_range.best_value * other) or max(searched_range.best_value, other) / 3


def _extrapolate_value(searched_range: SearchedRange, boundary_value: float, adjacent_value: float) -> float:
    if searched_range.is_log_scale and boundary_value:
        max_factor = 2 if searched_range.is_integer else 10  # an integer parameter usually scales the cost
        factor = boundary_value / adjacent_value if adjacent_value else max_factor
        value = boundary_value * min(max_factor, max(1 / max_factor, factor))
    else:
        max_step = abs(boundary_value or adjacent_value)
        value = boundary_value + max(-max_step, min(boundary_value - adjacent_value, max_step))
    return _constrain_to_limits(searched_range, value, boundary_value)


def _constrain_to_limits(searched_range: SearchedRange, value: float, start: float) -> float:
    """Clamp `value`. An untried limit may be invalid or diverge, so move only halfway from `start` to it."""
    low, high = searched_range.limits
    limit = low if value <= low else high if value >= high else None
    if limit is None:
        return min(value, max(start, MAX_MAGNITUDE))
    is_valid_limit = limit in searched_range.tried_values or (searched_range.is_integer and limit)
    return limit if is_valid_limit else (start + limit) / 2


def _round_value(searched_range: SearchedRange, value: float) -> float:
    if searched_range.is_integer:
        return round(value)
    # Use the fewest digits that keep it distinct from the winner's value and the limits: 0.9995 is not 1.
    distance = min(abs(value - other) for other in (searched_range.best_value, *searched_range.limits))
    roundings = (round_to_digits(value, digits) for digits in range(2, 12))
    return next((rounded for rounded in roundings if abs(rounded - value) <= distance / 5), value)


def round_to_digits(value: float, digits: int = 3) -> float:
    """Return `value` with `digits` significant digits."""
    return float(f"{value:.{digits}g}")
