"""Validates a section with Pydantic, and translates its errors into sweep file terms."""

from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from .parameters import PARAMETERS
from .yaml_document import KeyPath, YamlDocument, suggest_name


def validate_section[S: BaseModel](
    section: type[S], content: Any, document: YamlDocument, key_path: KeyPath = ()
) -> S | None:
    """Return the validated section, or None after adding each of its errors to `document`."""
    try:
        return section.model_validate(content)
    except ValidationError as validation_error:
        for error in validation_error.errors():
            document.add_error((*key_path, *error["loc"]), _format_error(section, dict(error), is_root=not key_path))
        return None


def _format_error(section: type[BaseModel], error: dict[str, Any], is_root: bool) -> str:
    *parent_keys, key = error["loc"] or ("",)
    error_type = error["type"]
    if error_type == "missing":
        return "is missing"
    if error_type == "extra_forbidden":
        valid_keys = _list_keys(section, parent_keys)
        if is_root and not parent_keys:
            valid_keys += ["fixed", "sweep"]
            if key in PARAMETERS:
                return "belongs under fixed or sweep"
        return f"is not a valid key{suggest_name(key, valid_keys) or '; the keys are: ' + ', '.join(valid_keys)}"
    if error_type == "model_type":
        return f"must be a mapping with the keys {', '.join(_list_keys(section, error['loc']))}"
    if error_type == "string_pattern_mismatch":
        return "must be one line of text" if key == "name" else "must have the form file.py:name"
    text = error["msg"].removeprefix("Value error, ").replace("Input should", "must").replace("String should", "must")
    return f"{text}, not {error['input']!r:.60}"


def _list_keys(section: Any, key_path: Any) -> list[str]:
    for name in key_path:
        annotation = section.model_fields[name].annotation
        section = next(
            member_type for member_type in (annotation, *get_args(annotation)) if hasattr(member_type, "model_fields")
        )
    return list(section.model_fields)
