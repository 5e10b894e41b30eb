"""The sweep file's JSON schema, for editors."""

from typing import Any

from .parameters import MAX_MAGNITUDE, PARAMETERS, Parameter
from .search_space import Range
from .settings import SweepSettings


def build_json_schema() -> dict[str, Any]:
    """Return the JSON schema of a sweep file."""
    schema = SweepSettings.model_json_schema()
    schema.pop("required")
    properties = schema["properties"]
    shorthand_types = dict.fromkeys(("data", "search", "command", "nested", "files"), "string") | {"halving": "boolean"}
    for key, shorthand_type in shorthand_types.items():
        properties[key] = {
            "anyOf": [properties[key], {"type": shorthand_type}],
            "description": properties[key].get("description", key),
        }
    data_properties = schema["$defs"]["DataSettings"]["properties"]
    data_properties["drop"] = {"anyOf": [data_properties["drop"], {"type": "string"}]}
    schema["$defs"] |= {
        "Range": Range.model_json_schema(),
        "Fixed": _build_section_schema(
            {name: _build_value_schema(parameter) for name, parameter in PARAMETERS.items()}
        ),
        "Block": _build_section_schema({name: _build_axis_schema(parameter) for name, parameter in PARAMETERS.items()}),
    }
    block_reference = {"$ref": "#/$defs/Block"}
    properties["fixed"] = {"type": "object", "description": "One value each."}
    properties["sweep"] = {
        "type": ["object", "array"],
        "description": "A list of values or a range each; or a list of such blocks.",
    }
    return schema | {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "sweeper sweep file",
        # A user's model or trainer defines additional parameters, which a static schema cannot list.
        "if": {"anyOf": [{"required": [key]} for key in ("model", "trainer", "command")]},
        "else": {
            "properties": {
                "fixed": {"$ref": "#/$defs/Fixed"},
                "sweep": {"anyOf": [block_reference, {"type": "array", "items": block_reference, "minItems": 1}]},
            }
        },
    }


def _build_section_schema(properties: dict[str, Any]) -> dict[str, Any]:
    described_properties = {
        name: value | {"description": PARAMETERS[name].description} for name, value in properties.items()
    }
    return {"type": "object", "properties": described_properties, "additionalProperties": False}


def _build_value_schema(parameter: Parameter) -> dict[str, Any]:
    number_schema: dict[str, Any] = {"type": "number" if parameter.value_type == "real" else "integer"}
    if parameter.low > -MAX_MAGNITUDE:
        number_schema["exclusiveMinimum" if parameter.excludes_low else "minimum"] = parameter.low
    if parameter.high < MAX_MAGNITUDE:
        number_schema["exclusiveMaximum" if parameter.excludes_high else "maximum"] = parameter.high
    schemas_by_type = {
        "choice": [],
        "boolean": [{"type": "boolean"}],
        "widths": [{"type": "array", "items": number_schema}, number_schema],
    }
    enum_values = [*parameter.choices, *(["none", None] if parameter.is_optional else [])]
    return {
        "anyOf": [
            *schemas_by_type.get(parameter.value_type, [number_schema]),
            *([{"enum": enum_values}] if enum_values else []),
        ]
    }


def _build_axis_schema(parameter: Parameter) -> dict[str, Any]:
    value = _build_value_schema(parameter)
    range_schemas = [{"$ref": "#/$defs/Range"}] if parameter.value_type in ("real", "integer") else []
    return {"anyOf": [{"type": "array", "items": value, "minItems": 1}, value, *range_schemas]}
