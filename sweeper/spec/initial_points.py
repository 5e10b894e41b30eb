"""Validates `search.initial` against the search space."""

from typing import Any

from .parameter_parsing import ParameterParser
from .search_space import Block, Range, contains_point
from .settings import SearchSettings
from .yaml_document import KeyPath, YamlDocument, suggest_name


def parse_initial_points(
    document: YamlDocument, parser: ParameterParser, search: SearchSettings, fixed: dict[str, Any], blocks: list[Block]
) -> list[dict[str, Any]]:
    """Return the entries with their values parsed as under `sweep`. Add an error for each one that is outside it."""
    if search.candidates and len(search.initial) > search.candidates:
        document.add_error(
            ("search", "initial"), f"has {len(search.initial)} entries, but search.candidates is {search.candidates}"
        )
    swept_names, points = list(dict.fromkeys(name for block in blocks for name in block)), []
    for index, entry in enumerate(search.initial):
        key_path: KeyPath = ("search", "initial", index)
        error_count, point = len(document.errors), {}
        for name, value in entry.items():
            if name in swept_names:
                point[name] = parser.parse_value(name, value, (*key_path, name))
            elif name in fixed:
                document.add_error((*key_path, name), "is under fixed; move it to sweep, or remove it here")
            else:
                document.add_error((*key_path, name), f"is not under sweep{suggest_name(name, swept_names)}")
        if len(document.errors) > error_count:
            continue
        if (block := find_initial_block(blocks, point, search.method)) is not None:
            points.append({name: _convert_number(value, block[name]) for name, value in point.items()})
        elif outside_names := [
            name for name in point if find_initial_block(blocks, {name: point[name]}, search.method) is None
        ]:
            for name in outside_names:
                message = (
                    f"is {point[name]!r:.60}, which sweep.{name} does not contain; add it there, or widen the range"
                )
                document.add_error((*key_path, name), message)
        else:
            document.add_error(key_path, f"entry {index + 1} combines values of different blocks; add a block for it")
    return points


def find_initial_block(blocks: list[Block], point: dict[str, Any], method: str) -> Block | None:
    """Return the first block that has the point's values. Except in tpe, a range has all values within its bounds."""

    def is_in_block(block: Block) -> bool:
        if not point.keys() <= block.keys():
            return False
        converted = {name: _convert_number(value, block[name]) for name, value in point.items()}
        integer_names = [name for name in point if isinstance(axis := block[name], Range) and axis.integer]
        return contains_point(block, converted, ignores_counts=method != "tpe") and all(
            type(converted[name]) is int for name in integer_names
        )

    return next(filter(is_in_block, blocks), None)


def _convert_number(value: Any, axis: object) -> Any:
    """Return a number with the type that its range generates, so that equal points have equal ids."""
    if not isinstance(axis, Range) or type(value) not in (int, float) or not axis.min <= value <= axis.max:
        return value
    return int(value) if axis.integer and float(value).is_integer() else float(value)
