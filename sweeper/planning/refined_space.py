"""Builds one block of a refined sweep. It changes only what the advice states with confidence."""

from typing import Any

from ..results.analysis.parameter_levels import is_number
from ..results.analysis.range_boundaries import (
    UNTUNED_PARAMETERS,
    SearchedRange,
    compute_searched_ranges,
    find_edges,
    find_source_block,
)
from ..results.analysis.sweep_analysis import SweepAnalysis
from ..results.ranking import CandidateResult
from ..spec.candidates import format_value, get_param_value
from ..spec.dependencies import DEPENDENCIES
from ..spec.parameters import MAX_EPOCHS
from ..spec.search_space import Axis, Range, list_axis_values
from .axis_refinement import list_adjacent_values, narrow_range, round_to_digits, scale_widths


class RefinedSpace:
    """The fixed values and the block around the candidate `center`, with a description of each change."""

    def __init__(self, results: SweepAnalysis, center: CandidateResult) -> None:
        self._results, self.center = results, center
        self.fixed = dict(results.spec.fixed)
        self.block: dict[str, Axis] = {}
        self.changes: dict[str, str] = {}
        point = results.search_points[center.id]
        source_block = find_source_block(results.metadata, point)
        self._searched_ranges = compute_searched_ranges(results.metadata, point, center.params)
        self._edges = find_edges(results.importance, center, self._searched_ranges)
        for name, source_axis in source_block.items():
            axis, change = self._refine_axis(name, source_axis)
            if isinstance(axis, Range) or len(axis) > 1:
                self.block[name] = axis
            else:
                self.fixed[name] = center.params[name]
            if change:
                self.changes[name] = change
        if not self.block:  # no axis to refine: keep the original values, and apply only the other changes
            self.fixed, self.block, self.changes = dict(results.spec.fixed), dict(source_block), {}
        if center is results.best and results.diagnosis:
            self._apply_diagnosis(results.diagnosis.kind)
        self._remove_inactive_parameters()

    def _refine_axis(self, name: str, axis: Axis) -> tuple[Axis, str]:
        """Return the new axis, and the description of its change."""
        verdict, value = self._results.importance.verdicts.get(name), format_value(self.center.params[name])
        if len(list_axis_values(axis)) == 1:
            return axis, ""
        if verdict == "negligible":
            if self._results.spec.ensemble:
                return axis, "unchanged, since an ensemble gains from candidates that differ"
            return [self.center.params[name]], f"fixed at the winner's {value}, since it had no effect"
        if verdict != "clear":
            return axis, "unchanged, since the scores cannot tell whether it matters"
        searched_range = None if name in UNTUNED_PARAMETERS else self._searched_ranges.get(name)
        change = f"past the {self._edges[name]} value tried" if name in self._edges else f"closer around {value}"
        if (
            searched_range
            and searched_range.is_continuous
            and (searched_range.best_value or not searched_range.is_log_scale)
        ):
            return _keep_multiple(narrow_range(searched_range), axis), change
        values = self._list_competitive_values(name, axis)
        if searched_range:
            return self._add_adjacent_values(searched_range, values), change
        if len(values) == len(list_axis_values(axis)):
            return axis, "unchanged, since no value was clearly worse than the winner's"
        return values, f"only {', '.join(map(format_value, values))}, since the other values were clearly worse"

    def _list_competitive_values(self, name: str, axis: Axis) -> list[Any]:
        """Return the values of `axis` that are not clearly worse than the center's."""
        importance, points = self._results.importance, self._results.search_points
        if (center_level := importance.get_level_index(name, self.center)) is None:
            return list_axis_values(axis)
        levels = importance.parameter_levels[name].level_indices.tolist()
        worse_levels = {
            level for level in set(levels) if importance.parameter_effects[name].is_worse(level, center_level)
        }
        worse_values = {
            repr(points[candidate.id].get(name))
            for candidate, level in zip(importance.candidates, levels, strict=True)
            if level in worse_levels
        }
        return [value for value in list_axis_values(axis) if repr(value) not in worse_values]

    def _add_adjacent_values(self, searched_range: SearchedRange, values: list[Any]) -> list[Any]:
        edge = self._edges.get(searched_range.name)
        if searched_range.name == "hidden" and self._results.metadata.trainer_type.uses_builtin_network:
            factors = {"highest": (1, 2), "lowest": (0.5, 1), None: (0.7, 1, 1.4)}[edge]
            layouts = scale_widths(self.center.params["hidden"], factors)
            return sorted([*layouts, *(layout for layout in values if layout not in layouts)], key=sum)
        numbers = {*list_adjacent_values(searched_range, bool(edge)), *filter(is_number, values)}
        return [*sorted(numbers), *(value for value in values if not is_number(value))]

    def _apply_diagnosis(self, diagnosis: str | None) -> None:
        """Apply the advice for the winner's learning curve, if a known parameter implements it."""
        trainer_type, params = self._results.metadata.trainer_type, self.center.params
        penalty_name, base_penalty = ("weight_decay", 1e-3) if params.get("optimizer") == "adamw" else ("lambda", 1e-4)
        if diagnosis == "improving" and "epochs" in params:
            self.block.pop("epochs", None)
            self.fixed["epochs"] = min(2 * params["epochs"], MAX_EPOCHS)
            self.changes["epochs"] = "doubled, since the winner was still improving"
        elif (
            diagnosis == "overfits"
            and trainer_type.uses_builtin_loop
            and penalty_name not in self._results.spec.swept_names
        ):
            self.fixed.pop(penalty_name, None)
            penalty = get_param_value(params, penalty_name)
            larger_penalties = [min(factor * (penalty or base_penalty), 1e12) for factor in (10, 100)]
            self.block[penalty_name] = [penalty, *map(round_to_digits, larger_penalties)]
            self.changes[penalty_name] = "now swept, since the winner overfits"

    def _remove_inactive_parameters(self) -> None:
        """Remove each extension parameter that has no effect in this space, since a sweep file cannot set it."""
        for name in DEPENDENCIES.keys() & self._results.spec.extension_names:
            controller = DEPENDENCIES[name].controller
            axis = self.block.get(controller, [get_param_value(self.fixed, controller)])
            if not any(map(DEPENDENCIES[name].is_active, list_axis_values(axis))):
                for section in (self.fixed, self.block, self.changes):
                    section.pop(name, None)


def _keep_multiple(axis: Range, source: Axis) -> Range:
    """Return `axis` with the `multiple_of` of the axis that it refines."""
    if isinstance(source, Range):
        axis.multiple_of = source.multiple_of
        if axis.multiple_of and axis.scale == "log":  # a lower value would round to 0
            axis.min = min(max(axis.min, axis.multiple_of), axis.max)
    return axis
