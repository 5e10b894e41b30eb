"""Detect the winner's values that lie at a boundary of the searched range."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from ...spec.parameters import MAX_MAGNITUDE, PARAMETERS
from ...spec.search_space import Axis, Block, Range, contains_point, find_block_index, is_continuous, list_axis_values
from ...store.records import SweepMetadata
from ..ranking import CandidateResult
from .importance import ImportanceAnalysis
from .parameter_levels import is_log_scale, is_number

Boundary = Literal["lowest", "highest"]
_BOUNDARY_FRACTION = 0.1
UNTUNED_PARAMETERS = ("epochs", "evaluate_every", "seed")
"""These have no boundary. A score is the best over the epochs, so the curve diagnosis decides on more epochs."""


@dataclass(frozen=True)
class SearchedRange:
    """The searched values of a numeric parameter, and the winner's value."""

    name: str
    best_value: float
    tried_values: list[float]
    """Ascending. A continuous range contributes only its bounds."""
    is_continuous: bool
    is_log_scale: bool
    is_integer: bool
    limits: tuple[float, float]
    """The parameter's valid range."""

    @property
    def boundary(self) -> Boundary | None:
        """The end of the searched range at which `best_value` lies, unless that end is one of `limits`."""
        if self.name in UNTUNED_PARAMETERS:
            return None
        low, high = self.tried_values[0], self.tried_values[-1]
        is_lowest, is_highest = self.best_value <= low, self.best_value >= high
        if self.is_continuous and (low > 0 or not self.is_log_scale):
            axis = Range(min=low, max=high, scale="log" if self.is_log_scale else "linear", count=None)
            position = axis.normalize_value(self.best_value)
            is_lowest, is_highest = position <= _BOUNDARY_FRACTION, position >= 1 - _BOUNDARY_FRACTION
        elif self.is_continuous:
            is_highest = self.best_value >= high * (self.tried_values[1] / high) ** _BOUNDARY_FRACTION
        if is_lowest and low > self.limits[0]:
            return "lowest"
        return "highest" if is_highest and high < self.limits[1] else None


def find_edges(
    importance: ImportanceAnalysis, center: CandidateResult, ranges: dict[str, SearchedRange]
) -> dict[str, Boundary]:
    """Return the boundaries at which `center` lies not by chance: the parameter matters, and no value is better."""
    return {
        name: searched_range.boundary
        for name, searched_range in ranges.items()
        if searched_range.boundary
        and importance.verdicts.get(name) == "clear"
        and (level_index := importance.get_level_index(name, center)) is not None
        and importance.parameter_effects[name].is_among_best(level_index)
    }


def find_source_block(metadata: SweepMetadata, point: dict[str, Any]) -> Block:
    """Return the block that `point` was drawn from."""
    blocks = metadata.spec.blocks
    return blocks[find_block_index(blocks, point)]


def compute_searched_ranges(
    metadata: SweepMetadata, point: dict[str, Any], params: dict[str, Any]
) -> dict[str, SearchedRange]:
    """Return the range of each numeric parameter of the winner's `point`, by name.

    Another block extends a range only if it also contains the winner's other values.
    """
    ranges, source_block = {}, find_source_block(metadata, point)
    for name in source_block:
        other_values = {key: value for key, value in (params | point).items() if key != name}
        axes = [
            block[name]
            for block in metadata.spec.blocks
            if name in block and (block is source_block or contains_point(block, other_values, ignores_counts=True))
        ]
        if params.get(name) == point[name] and (searched_range := _build_range(metadata, name, point[name], axes)):
            ranges[name] = searched_range
    return ranges


def _build_range(metadata: SweepMetadata, name: str, best_value: Any, axes: list[Axis]) -> SearchedRange | None:
    is_sampled = metadata.spec.search.method != "grid" and any(map(is_continuous, axes))
    values: list[Any] = []
    for axis in axes:
        if is_sampled and isinstance(axis, Range):
            values += (
                [axis.interpolate_value(0, 6), axis.interpolate_value(1, 6)]
                if axis.multiple_of
                else [axis.min, axis.max]
            )
        else:
            values += list_axis_values(axis)
    if name == "hidden" and metadata.trainer_type.uses_builtin_network:  # a network's size is its unit count
        best_value, *values = map(sum, [best_value, *values])
    numbers = sorted({value for value in values if is_number(value)})
    if not is_number(best_value) or len(numbers) < 2:
        return None
    is_integer = all(
        axis.has_integer_values if isinstance(axis, Range) else float not in map(type, axis) for axis in axes
    )
    builtin = PARAMETERS.get(name)
    if (
        builtin
        and (not builtin.is_extension or name in metadata.spec.extension_names)
        and builtin.value_type in ("real", "integer")
        and builtin.low <= numbers[0] <= numbers[-1] <= builtin.high
    ):
        low, high = builtin.low, math.inf if builtin.high == MAX_MAGNITUDE else builtin.high
        if None in values or "full" in values:  # both mean "unlimited"
            high = numbers[-1]
    else:  # assume that a user's parameter does not cross 0, and that a count or a fraction does not cross 1
        low = -math.inf if numbers[0] < 0 else 1 if is_integer and numbers[0] >= 1 else 0
        high = 1 if 0 < numbers[-1] < 1 else math.inf
    is_log = is_log_scale(metadata.spec, name, numbers)
    return SearchedRange(name, best_value, numbers, is_sampled, is_log, is_integer, (low, high))
