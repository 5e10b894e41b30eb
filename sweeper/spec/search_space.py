"""The search space of a sweep: blocks of axes, each a list of values or a range."""

import itertools
import json
import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import Annotated, Any, Literal

from pydantic import Field

from .settings import MAX_CANDIDATES, SettingsSection

DEFAULT_GRID_COUNT = 5
NORMAL_RANGE_SIGMAS = 5
"""The distance from the center of a normally distributed range to each bound, in standard deviations."""
_NORMAL_POSITION = NormalDist(0.5, 0.5 / NORMAL_RANGE_SIGMAS)


class Range(SettingsSection):
    """A numeric axis from min to max, inclusive."""

    min: float
    max: float
    scale: Literal["linear", "log"] = "linear"
    count: int | None = Field(None, ge=1, le=MAX_CANDIDATES)
    """The number of evenly spaced values. Default 5 in a grid; for random and tpe, the range is continuous."""
    integer: bool = False
    """For a parameter of your own code: restrict the range to integers."""
    multiple_of: Annotated[int | float, Field(gt=0)] | None = None
    """Round each value to the nearest multiple of this, which may lie outside the bounds."""
    distribution: Literal["uniform", "normal"] = "uniform"
    """On the scale. For normal, min and max are five standard deviations from the mean."""

    @property
    def has_integer_values(self) -> bool:
        """Whether every value is an int."""
        return self.integer or isinstance(self.multiple_of, int)

    def interpolate_value(self, fraction: float, digits: int) -> float:
        """Return the quantile `fraction` of the distribution, rounded to at least `digits` significant digits."""
        if self.distribution == "normal" and 0 < fraction < 1:
            fraction = min(max(_NORMAL_POSITION.inv_cdf(fraction), 0), 1)
        if self.scale == "log":
            value = math.exp(math.log(self.min) * (1 - fraction) + math.log(self.max) * fraction)
        else:
            value = self.min * (1 - fraction) + self.max * fraction
        if self.multiple_of:
            multiple = round(value / self.multiple_of) * self.multiple_of
            return round(multiple) if self.has_integer_values else float(f"{multiple:.15g}")
        if self.integer:
            return round(value)
        if not 0 < fraction < 1 or self.min == self.max:
            return self.max if fraction else self.min
        # A narrow range such as 0.999 to 0.9999 needs more digits to keep its values distinct.
        digits += max(0, math.floor(math.log10(max(abs(self.min), abs(self.max)) / (self.max - self.min))))
        return min(max(float(f"{value:.{digits}g}"), self.min), self.max)

    def normalize_value(self, value: float) -> float:
        """Return the fraction of the distribution that lies below `value`: the inverse of `interpolate_value`."""
        value = min(max(value, self.min), self.max)
        low, position, high = (
            math.log(number) if self.scale == "log" else number for number in (self.min, value, self.max)
        )
        fraction = (position - low) / (high - low) if high > low else 0.0
        return _NORMAL_POSITION.cdf(fraction) if self.distribution == "normal" else fraction

    def get_grid_value(self, index: int) -> float:
        """Return the evenly spaced value at `index`."""
        return self.interpolate_value(index / max(1, (self.count or DEFAULT_GRID_COUNT) - 1), 6)

    def list_grid_values(self) -> list[float]:
        """Return the evenly spaced values, without the duplicates that rounding causes."""
        return list(dict.fromkeys(map(self.get_grid_value, range(self.count or DEFAULT_GRID_COUNT))))


Axis = list[Any] | Range
Block = dict[str, Axis]


def list_axis_values(axis: Axis) -> list[Any]:
    """Return the values that a grid search takes from `axis`."""
    return axis.list_grid_values() if isinstance(axis, Range) else axis


def is_continuous(axis: Axis) -> bool:
    """Return whether `axis` is a range without a count."""
    return isinstance(axis, Range) and axis.count is None


def contains_point(block: Block, point: dict[str, Any], ignores_counts: bool = False) -> bool:
    """Return whether each of the point's values lies on the block's axis of that name, if it has one.

    With `ignores_counts`, a range contains every value between its bounds.
    """

    def is_on_axis(value: Any, axis: Axis) -> bool:
        if isinstance(axis, Range) and (ignores_counts or is_continuous(axis)):
            margin = (axis.multiple_of or 0) / 2
            return type(value) in (int, float) and axis.min - margin <= value <= axis.max + margin
        return find_value_index(list_axis_values(axis), value) is not None

    return all(is_on_axis(point[name], axis) for name, axis in block.items() if name in point)


def find_block_index(blocks: list[Block], point: dict[str, Any]) -> int:
    """Return the index of the first block that can produce the point, or 0 if none can."""
    can_produce = [block.keys() == point.keys() and contains_point(block, point) for block in blocks]
    return can_produce.index(True) if any(can_produce) else 0


def find_value_index(choices: list[Any], value: Any) -> int | None:
    """Return the index of the choice that has the same value and type, so that 1, 1.0 and true differ."""
    value_json = json.dumps(value, sort_keys=True)
    return next(
        (
            index
            for index, choice in enumerate(choices)
            if choice == value and json.dumps(choice, sort_keys=True) == value_json
        ),
        None,
    )


def count_grid_points(block: Block) -> int:
    """Return the size of the block's grid before duplicates are removed, without building it."""
    return math.prod(
        (axis.count or DEFAULT_GRID_COUNT) if isinstance(axis, Range) else len(axis) for axis in block.values()
    )


def iterate_grid_points(blocks: list[Block]) -> Iterator[dict[str, Any]]:
    """Yield the Cartesian product of each block's axes."""
    for block in blocks:
        for point in itertools.product(*map(list_axis_values, block.values())):
            yield dict(zip(block, point, strict=True))
