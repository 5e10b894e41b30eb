"""Command-line overrides of the sweep file: `--set KEY=VALUE`."""

from collections.abc import Collection
from typing import Any

from ..errors import InputError
from .settings import SweepSettings
from .yaml_document import KeyPath, YamlDocument, parse_document


def apply_override(document: YamlDocument, assignment: str, top_level_keys: Collection[str] = ()) -> None:
    """Apply `assignment` to `document` in place. A parameter moves between `fixed` and `sweep` as needed."""
    key, separator, text = assignment.partition("=")
    if not separator or not key.strip():
        raise InputError(f"--set takes KEY=VALUE, such as epochs=5 or data.source=mnist, not {assignment!r}")
    value_document = parse_document(text, f"--set {key}")
    value_document.raise_errors()
    key_path: KeyPath = tuple(key.strip().split("."))
    if len(key_path) == 1 and key_path[0] not in (*SweepSettings.model_fields, "fixed", "sweep", *top_level_keys):
        key_path = ("sweep" if _is_axis(str(key_path[0]), value_document.content) else "fixed", *key_path)

    target_paths = [key_path]
    content = document.content
    if key_path[0] in ("fixed", "sweep") and len(key_path) > 1:
        sweep = content.get("sweep")
        blocks = sweep if isinstance(sweep, list) else [sweep]
        for section in blocks if key_path[0] == "fixed" else [content.get("fixed")]:
            if isinstance(section, dict):
                section.pop(key_path[1], None)
        if key_path[0] == "sweep" and isinstance(sweep, list):
            target_paths = [
                ("sweep", index, *key_path[1:]) for index, block in enumerate(sweep) if isinstance(block, dict)
            ]
    for target_path in target_paths:
        _set_value(content, target_path, value_document.content)
        document.overridden_paths.add(target_path)
        document.raw_scalars = {
            path: scalar for path, scalar in document.raw_scalars.items() if path[: len(target_path)] != target_path
        }
        document.raw_scalars |= {(*target_path, *subpath): text for subpath, text in value_document.raw_scalars.items()}


def _is_axis(name: str, value: Any) -> bool:
    if name == "hidden":
        return isinstance(value, list) and any(isinstance(item, list) for item in value)
    return isinstance(value, list | dict)


def _set_value(content: Any, key_path: KeyPath, value: Any) -> None:
    for part in key_path[:-1]:
        child = content[part] if isinstance(part, int) else content.get(part)
        if not isinstance(child, dict) and not (part == "sweep" and isinstance(child, list)):
            shorthand_key = {"data": "source", "search": "method"}.get(str(part))
            content[part] = {shorthand_key: child} if shorthand_key and isinstance(child, str) else {}
        content = content[part]
    content[key_path[-1]] = value
