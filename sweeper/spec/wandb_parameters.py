"""Translates the `parameters` of a W&B sweep file to `fixed` and `sweep`."""

import json
import math
from typing import Any

from .search_space import NORMAL_RANGE_SIGMAS
from .settings import MAX_CANDIDATES
from .yaml_document import KeyPath, YamlDocument, suggest_name

_BOUNDS, _MOMENTS = ("min", "max"), ("mu", "sigma")
_KEYS_BY_DISTRIBUTION = {
    "constant": ("value",),
    "categorical": ("values", "probabilities"),
    "categorical_w_probabilities": ("values", "probabilities"),
    **dict.fromkeys(("int_uniform", "uniform", "log_uniform", "log_uniform_values"), _BOUNDS),
    **dict.fromkeys(("inv_log_uniform", "inv_log_uniform_values"), _BOUNDS),
    **dict.fromkeys(("q_uniform", "q_log_uniform", "q_log_uniform_values"), (*_BOUNDS, "q")),
    **dict.fromkeys(("normal", "log_normal"), _MOMENTS),
    **dict.fromkeys(("q_normal", "q_log_normal"), (*_MOMENTS, "q")),
}
_DEFAULTS = {"mu": 0, "sigma": 1, "q": 1, "probabilities": None}
_MAX_EXPONENT = 700


class ParameterTranslator:
    """Accumulates the translated parameters, and adds errors and notes to the document."""

    def __init__(self, document: YamlDocument, is_grid: bool) -> None:
        self._document, self._is_grid = document, is_grid
        self.fixed: dict[str, Any] = {}
        self.sweep: dict[str, Any] = {}
        self.probabilities: dict[str, list[float]] = {}
        self.group_names: list[str] = []

    def translate_section(self, section: Any, key_path: KeyPath, prefix: str = "") -> None:
        """Translate a `parameters` mapping. Nested parameters are named `group.name`."""
        if not isinstance(section, dict) or not section:
            self._document.add_error(key_path, "must be a mapping with entries such as `lr: {values: [0.01, 0.1]}`")
            return
        for key, definition in section.items():
            name, parameter_path = prefix + key, (*key_path, key)
            if name in self.fixed or name in self.sweep or name in self.group_names:
                self._document.add_error(parameter_path, f"defines {name} a second time")
            elif not isinstance(definition, dict):
                self._document.add_error(parameter_path, "must be a mapping with `value`, `values`, or `min` and `max`")
            elif definition.keys() == {"parameters"}:
                self.group_names.append(name)
                self.translate_section(definition["parameters"], (*parameter_path, "parameters"), f"{name}.")
            else:
                line = self._document.line_numbers.get(parameter_path, 0)
                self._document.line_numbers |= {("fixed", name): line, ("sweep", name): line}
                try:
                    self._translate_parameter(name, definition, parameter_path)
                except ValueError as error:
                    self._document.add_error(parameter_path, str(error))

    def _translate_parameter(self, name: str, definition: dict[str, Any], key_path: KeyPath) -> None:
        distribution = str(definition.get("distribution") or _infer_distribution(definition))
        if distribution not in _KEYS_BY_DISTRIBUTION:
            hint = suggest_name(distribution, _KEYS_BY_DISTRIBUTION)
            raise ValueError(f"has the distribution {distribution}, which sweeper does not support{hint}")
        keys = _KEYS_BY_DISTRIBUTION[distribution]
        for key in definition.keys() - {"distribution", *keys}:
            self._document.add_error((*key_path, key), f"is not a key of {distribution}, which takes {', '.join(keys)}")
        if missing_keys := [key for key in keys if key not in definition and key not in _DEFAULTS]:
            raise ValueError(f"needs {' and '.join(missing_keys)} for the distribution {distribution}")
        arguments = {key: definition.get(key, _DEFAULTS.get(key)) for key in keys}
        if distribution == "constant":
            self.fixed[name] = arguments["value"]
        elif "values" in keys:
            self._translate_values(name, **arguments)
        else:
            value_range = _build_range(distribution, arguments)
            self.sweep[name] = _list_grid_values(distribution, value_range) if self._is_grid else value_range
            if distribution.endswith("log_uniform"):
                self._document.notes.append(
                    f"{name} is from {value_range['min']:.4g} to {value_range['max']:.4g}: {distribution} takes "
                    f"exponents, and {distribution}_values takes the values"
                )

    def _translate_values(self, name: str, values: Any, probabilities: Any) -> None:
        if not isinstance(values, list) or not values:
            raise ValueError("needs a list of at least one value in `values`")
        self.sweep[name] = values
        if probabilities is None:
            return
        if not (
            isinstance(probabilities, list)
            and len(probabilities) == len(values)
            and all(_is_number(probability) and probability >= 0 for probability in probabilities)
            and math.isclose(sum(probabilities), 1, abs_tol=0.011)
        ):
            raise ValueError(f"needs {len(values)} `probabilities`, one per value, whose sum is 1")
        if self._is_grid:
            self._document.notes.append(f"Ignored: the probabilities of {name}, because a grid has every value")
            return
        totals: dict[str, float] = {}
        for value, probability in zip(values, probabilities, strict=True):
            if probability:
                value_json = json.dumps(value, sort_keys=True)
                totals[value_json] = totals.get(value_json, 0) + probability
        self.sweep[name], self.probabilities[name] = list(map(json.loads, totals)), list(totals.values())


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _infer_distribution(definition: dict[str, Any]) -> str:
    if "values" in definition or "value" in definition:
        return "categorical" if "values" in definition else "constant"
    if definition.keys().isdisjoint(_BOUNDS):
        raise ValueError("needs `value`, `values`, `min` and `max`, a `distribution`, or only `parameters`")
    return "int_uniform" if all(type(definition.get(key)) is int for key in _BOUNDS) else "uniform"


def _build_range(distribution: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the sweep file's range for a numeric distribution. Raises ValueError for invalid `arguments`."""
    for key, value in arguments.items():
        if not _is_number(value):
            raise ValueError(f"needs a number for {key}, not {value!r:.60}")
        if value <= 0 and (key in ("q", "sigma") or distribution.endswith("_values")):
            raise ValueError(f"needs {key} above 0 for {distribution}, not {value}")
    value_range: dict[str, Any] = {"multiple_of": arguments["q"]} if "q" in arguments else {}
    if "mu" in arguments:
        low, high = (arguments["mu"] + sign * NORMAL_RANGE_SIGMAS * arguments["sigma"] for sign in (-1, 1))
        value_range["distribution"] = "normal"
    elif (low := arguments["min"]) > (high := arguments["max"]):
        raise ValueError(f"has min {low} above max {high}; swap them")
    if distribution == "int_uniform":
        if low % 1 or high % 1:
            raise ValueError("needs integers for min and max of int_uniform")
        value_range["integer"] = True
    if "log" in distribution:
        value_range["scale"] = "log"
        if not distribution.endswith("_values"):
            if max(-low, high) > _MAX_EXPONENT:
                hint = "" if "mu" in arguments else f"; {distribution}_values takes the values"
                raise ValueError(f"has an exponent beyond ±{_MAX_EXPONENT} under {distribution}{hint}")
            low, high = map(math.exp, (-high, -low) if distribution.startswith("inv_") else (low, high))
    return {"min": low, "max": high} | value_range


def _list_grid_values(distribution: str, value_range: dict[str, Any]) -> list[float]:
    if distribution not in ("int_uniform", "q_uniform"):
        raise ValueError(f"has the distribution {distribution}, which has no grid; list `values`, or use method random")
    step = value_range.get("multiple_of", 1)
    first_index, last_index = (round(value_range[key] / step) for key in _BOUNDS)
    if last_index - first_index >= MAX_CANDIDATES:
        raise ValueError(f"has more than {MAX_CANDIDATES:,} values; use method random")
    return [type(step)(round(index * step, 15)) for index in range(first_index, last_index + 1)]
