"""Parses and validates the `fixed` and `sweep` sections."""

import json
import math
from typing import Any

from .code_inspection import INJECTED_ARGUMENTS, ModelSignature
from .parameters import PARAMETERS, Parameter
from .search_space import Axis, Block, Range
from .section_validation import validate_section
from .settings import SweepSettings
from .yaml_document import KeyPath, YamlDocument, suggest_name


class ParameterScope:
    """The valid parameter names of a sweep: built-in, the model constructor's, or any for a custom trainer."""

    def __init__(self, model_signature: ModelSignature | None = None, has_custom_trainer: bool = False) -> None:
        self.model_signature, self.has_custom_trainer = model_signature, has_custom_trainer

    def find_parameter(self, name: str) -> Parameter | None:
        """Return the declaration that validates `name`, or None if its value is passed to user code unvalidated."""
        if (self.has_custom_trainer and name != "epochs") or (
            self.model_signature and name in ("hidden", "activation")
        ):
            return None
        return self._find_declaration(name)

    def _find_declaration(self, name: str) -> Parameter | None:
        """Return the declaration of `name`, unless it is an extension that the model's constructor accepts."""
        parameter, signature = PARAMETERS.get(name), self.model_signature
        return (
            None
            if parameter and parameter.is_extension and signature and signature.accepts_keyword(name)
            else parameter
        )

    def get_name_error(self, name: str) -> str | None:
        """Return the error message for an invalid parameter name, or None for a valid one."""
        parameter = self._find_declaration(name)
        if self.has_custom_trainer:
            return None
        if self.model_signature and name in INJECTED_ARGUMENTS:
            return "is passed to the model by sweeper; remove it"
        if parameter and not (self.model_signature and parameter.is_network_argument):
            if self.model_signature and name in self.model_signature.argument_names:
                return "is both a training parameter and an argument of the model; rename the argument"
            return None
        if self.model_signature and self.model_signature.accepts_keyword(name):
            return None
        if name in SweepSettings.model_fields:
            return "belongs at the top level of the file"
        if self.model_signature:
            arguments = [key for key in self.model_signature.argument_names if key not in INJECTED_ARGUMENTS]
            training_names = [key for key in PARAMETERS if not PARAMETERS[key].is_network_argument]
            hint = suggest_name(name, [*arguments, *training_names])
            return f"is not an argument of the model, which takes {', '.join(arguments) or 'none'}{hint}"
        return f"is not a parameter{suggest_name(name, PARAMETERS) or '; the parameters are: ' + ', '.join(PARAMETERS)}"


class ParameterParser:
    """Parses parameter values and axes, and adds each error to the document."""

    def __init__(self, document: YamlDocument, scope: ParameterScope) -> None:
        self._document, self._scope = document, scope

    def parse_fixed(self, section: Any) -> dict[str, Any]:
        """Return the values of the `fixed` section by parameter name."""
        params = {}
        for name, value, key_path in self._list_entries(section, ("fixed",)):
            parameter = self._scope.find_parameter(name)
            if parameter and parameter.value_type != "widths" and isinstance(value, list | dict):
                self._document.add_error(key_path, "takes one value; put several under sweep")
            else:
                params[name] = self.parse_value(name, value, key_path)
        return params

    def parse_blocks(self, section: Any, fixed: dict[str, Any]) -> list[Block]:
        """Return the blocks of the `sweep` section. A name that is also in `fixed` is an error."""
        is_block_list = isinstance(section, list)
        if section == []:
            self._document.add_error(("sweep",), "is an empty list; add at least one block")
        blocks = []
        for index, block in enumerate(section if is_block_list else [section]):
            axes = {}
            for name, value, key_path in self._list_entries(block, ("sweep", index) if is_block_list else ("sweep",)):
                if name in fixed:
                    line = self._document.line_numbers.get(("fixed", name))
                    self._document.add_error(
                        key_path, f"is also under fixed{f' (line {line})' if line else ''}; keep one"
                    )
                axes[name] = (
                    self._parse_range(name, value, key_path)
                    if isinstance(value, dict)
                    else self._parse_list(name, value, key_path)
                )
            blocks.append(axes)
        return blocks

    def _list_entries(self, section: Any, key_path: KeyPath) -> list[tuple[str, Any, KeyPath]]:
        if not isinstance(section, dict):
            if section is not None:
                self._document.add_error(key_path, "must be a mapping with entries such as `learning_rate: …`")
            return []
        entries = []
        for name, value in section.items():
            if name_error := self._scope.get_name_error(name):
                self._document.add_error((*key_path, name), name_error)
            else:
                entries.append((name, value, (*key_path, name)))
        return entries

    def parse_value(self, name: str, value: Any, key_path: KeyPath) -> Any:
        """Return one value of the parameter `name` in its canonical form."""
        parameter = self._scope.find_parameter(name)
        try:
            if parameter:
                return parameter.parse_value(value)
            json.dumps(value, allow_nan=False)
        except ValueError as error:
            value_text = self._document.raw_scalars.get(key_path) or json.dumps(value)
            self._document.add_error(key_path, f"{error if parameter else 'must be finite'}, not {value_text[:60]}")
        return value

    def _parse_list(self, name: str, values: Any, key_path: KeyPath) -> Axis:
        if not isinstance(values, list):
            if isinstance(values, str) and "," in values:
                self._document.add_error(key_path, f"needs brackets around a list, as in [{values[:60]}]")
                return [values]
            return [self.parse_value(name, values, key_path)]
        if not values:
            example = "; a linear model is [[]]" if name == "hidden" else ""
            self._document.add_error(key_path, f"is an empty list; add at least one value{example}")
        parsed_values = [self.parse_value(name, value, (*key_path, index)) for index, value in enumerate(values)]
        return list({json.dumps(value, sort_keys=True): value for value in parsed_values}.values())

    def _parse_range(self, name: str, value: dict[str, Any], key_path: KeyPath) -> Axis:
        parameter, model_signature = self._scope.find_parameter(name), self._scope.model_signature
        if parameter and parameter.value_type not in ("real", "integer"):
            self._document.add_error(key_path, "takes a list of values, not a range")
            return [value]
        value_range = validate_section(Range, value, self._document, key_path)
        if value_range is None:
            return [value]
        if value_range.scale == "log" and value_range.min <= 0:
            self._document.add_error(
                (*key_path, "min"),
                f"must be above 0 on a log scale; to include 0, list the values or add a block `- {name}: [0]`",
            )
        elif value_range.min > value_range.max:
            self._document.add_error(key_path, f"has min {value_range.min} above max {value_range.max}; swap them")
        else:
            for fraction, bound_name in enumerate(("min", "max")):
                bound = value_range.interpolate_value(fraction, 6) if value_range.multiple_of else None
                self.parse_value(
                    name, getattr(value_range, bound_name) if bound is None else bound, (*key_path, bound_name)
                )
        if value_range.count == 1 and value_range.min != value_range.max:
            self._document.add_error((*key_path, "count"), "must be at least 2 if min and max differ, not 1")
        is_integer = (
            parameter.value_type == "integer"
            if parameter
            else bool(model_signature and name in model_signature.integer_arguments)
        )
        value_range.integer |= is_integer
        if value_range.multiple_of and value_range.integer:
            if value_range.multiple_of % 1:
                self._document.add_error((*key_path, "multiple_of"), "must be an integer, because the parameter is one")
            value_range.multiple_of, value_range.integer = math.ceil(value_range.multiple_of), False
        if (
            value_range.integer
            and not parameter
            and not (value_range.min.is_integer() and value_range.max.is_integer())
        ):
            self._document.add_error(key_path, "is an integer range, so min and max must be integers")
        return value_range


def to_canonical_json(value: Any) -> str:
    """Return JSON that is identical for equal values, such as 1 and 1.0."""
    return json.dumps(_normalize_numbers(value), sort_keys=True)


def _normalize_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _normalize_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_normalize_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
