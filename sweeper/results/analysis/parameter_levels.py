"""Discretize a swept parameter's values into a few levels, for comparison and plotting."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ...spec.candidates import format_parameter
from ...spec.search_space import Range
from ...spec.sweep_spec import SweepSpec

ABSENT_LEVEL = -1
_MAX_UNBINNED_NUMBERS = 12
_MAX_CATEGORIES = 30


@dataclass(frozen=True)
class ParameterLevels:
    """A parameter's levels, and the level of each candidate."""

    name: str
    labels: list[str]
    level_indices: np.ndarray
    """[candidate]: an index into `labels`, or ABSENT_LEVEL if the candidate's block has no such parameter."""
    value_indices: np.ndarray
    """[candidate]: likewise into the distinct values, without bins. Numbers come first, in ascending order."""
    is_numeric: bool
    is_log_scale: bool
    bin_edges: np.ndarray | None = None
    """[level + 1], if every level is a bin of a continuous value."""
    continuous_values: np.ndarray | None = None
    """[candidate]: the unbinned values, if there are `bin_edges`."""

    @property
    def used_level_count(self) -> int:
        """The number of distinct `level_indices`, including ABSENT_LEVEL."""
        return len(np.unique(self.level_indices))


def is_number(value: Any) -> bool:
    """Return whether `value` is an int or a float, and not a bool."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_log_scale(spec: SweepSpec, name: str, numbers: Sequence[float]) -> bool:
    """Return whether the parameter's range is logarithmic, or its listed `numbers` are more even on a log scale."""
    if ranges := [axis for block in spec.blocks if isinstance(axis := block.get(name), Range)]:
        return min(numbers) >= 0 and any(axis.scale == "log" for axis in ranges)
    positives = sorted({number for number in numbers if number > 0})
    if len(positives) < 2 or min(numbers) < 0:
        return False
    if len(positives) == 2:
        return positives[1] >= 2 * positives[0]
    steps, log_steps = np.diff(np.array(positives, float)), np.diff([math.log(number) for number in positives])
    return bool(log_steps.std() / log_steps.mean() < steps.std() / steps.mean())


def build_parameter_levels(spec: SweepSpec, name: str, candidate_params: Sequence[dict[str, Any]]) -> ParameterLevels:
    """Return the levels of parameter `name`: single numbers, then bins, then categories in the sweep file's order."""
    values = [params[name] for params in candidate_params if name in params]
    # A number's key includes its text, which separates a user's 1 from 1.0.
    keys = [
        (value, format_parameter(name, value)) if is_number(value) else format_parameter(name, value)
        for value in values
    ]
    number_keys = sorted({key for key in keys if isinstance(key, tuple)})
    is_log = bool(number_keys) and is_log_scale(spec, name, [number for number, _ in number_keys])
    is_binned = len(number_keys) > _MAX_UNBINNED_NUMBERS
    binned = [number for number, _ in number_keys if is_binned and (number > 0 or not is_log)]
    labels = [text for _, text in number_keys[: len(number_keys) - len(binned)]]
    number_levels, bin_edges = list(range(len(labels))), None
    if binned:
        bin_count = min(10, max(3, round(math.sqrt(len(values) / 3))))
        space_evenly: Any = np.geomspace if is_log else np.linspace
        bin_edges = space_evenly(float(binned[0]), float(binned[-1]), bin_count + 1)
        bin_indices = np.searchsorted(bin_edges[1:-1], np.array(binned, float), side="right")
        number_levels += (bin_indices + len(labels)).tolist()
        labels += [f"{low:.2g} to {high:.2g}" for low, high in pairwise(bin_edges)]

    category_counts = Counter(key for key in keys if isinstance(key, str))
    frequent = dict(category_counts.most_common(_MAX_CATEGORIES))
    listed_axes = [axis for block in spec.blocks if isinstance(axis := block.get(name), list)]
    listed = [format_parameter(name, value) for axis in listed_axes for value in axis]
    categories = [text for text in dict.fromkeys([*listed, *frequent]) if text in frequent]
    level_by_category = {text: level for level, text in enumerate(categories, len(labels))}
    labels += [*categories, *(["others"] if len(category_counts) > len(frequent) else [])]

    # One entry per distinct value, and a last one that ABSENT_LEVEL indexes.
    category_levels = [level_by_category.get(text, len(labels) - 1) for text in category_counts]
    levels = np.array([*number_levels, *category_levels, ABSENT_LEVEL])
    index_by_key = {key: index for index, key in enumerate([*number_keys, *category_counts])}
    value_indices = np.full(len(candidate_params), ABSENT_LEVEL)
    value_indices[[name in params for params in candidate_params]] = [index_by_key[key] for key in keys]
    parameter_levels = ParameterLevels(name, labels, levels[value_indices], value_indices, not category_counts, is_log)
    if bin_edges is None or len(labels) >= len(bin_edges):
        return parameter_levels
    continuous_values = np.array([params.get(name, np.nan) for params in candidate_params], float)
    return replace(parameter_levels, bin_edges=bin_edges, continuous_values=continuous_values)
