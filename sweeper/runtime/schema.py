"""The JSON that is stored with a model and describes how raw rows become its input.

An encoding is one of:

    {"kind": "table", "columns": [column, ...], "file_options": {...}}
    {"kind": "vector", "shape": [width], "columns": [column, ...]}
    {"kind": "array", "shape": [...], "center": 0.0, "scale": 255.0, "channels_last": false}

A column has a "name", a "kind", the keys of its format, which is inferred from all rows of the source, and
the keys that are fitted on the training rows. In every format, "missing" is `data.missing` or null.

    number, boolean  "decimal", "unit" ("" for none), "has_bounds" (whether <0.5 is read as 0.5)
    date             "format" (for strptime, or "ISO8601"), "first_year" (of the century of two-digit years)
    category         "case_aliases", "exact_keys", "has_long_ids": see `categories`

Fitted keys of a category are "categories" and optionally "indicator_count", "effects" and "fold_effects", which
lists the effects that each fold's networks receive. Those of the other kinds are "center", "scale", "fill" and
optionally "gaps", "tail" and "periods".
"""

from collections.abc import Iterable
from typing import Any, Literal

type Encoding = dict[str, Any]
type ColumnSchema = dict[str, Any]
type InputType = Literal["number", "text", "boolean"]

MISSING_LABEL_MARKERS = frozenset(["", "?", "na", "n/a", "#n/a", "#na", "<na>", "nan", "nat", "null", "\\n"])
MISSING_FEATURE_MARKERS = MISSING_LABEL_MARKERS | {"none", "-", "--", "–", "—", "."}
BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
MIN_LONG_ID = 10**15
"""Integers from here on have more digits than float64 is guaranteed to preserve."""

NUMBER_FORMAT: ColumnSchema = {"decimal": ".", "unit": "", "has_bounds": False, "missing": None}
DATE_FORMAT: ColumnSchema = {"format": "ISO8601", "first_year": 1969, "missing": None}
CATEGORY_FORMAT: ColumnSchema = {"case_aliases": {}, "exact_keys": [], "has_long_ids": False, "missing": None}

_INPUT_TYPES: dict[str, InputType] = {"number": "number", "boolean": "boolean", "category": "text", "date": "text"}


def upgrade_encoding(encoding: Encoding) -> Encoding:
    """Return `encoding` with the format keys that version 0.1.0 did not store.

    A null "decimal" or "unit" is unknown: such a column accepts any unit.
    """
    if encoding["kind"] == "array":
        return encoding
    formats = {"date": DATE_FORMAT, "category": CATEGORY_FORMAT}
    unknown_format = NUMBER_FORMAT | {"decimal": None, "unit": None}
    columns = [formats.get(column["kind"], unknown_format) | column for column in encoding["columns"]]
    return encoding | {"columns": columns}


def get_inputs(encoding: Encoding) -> list[tuple[str, InputType]] | tuple[int, ...]:
    """Return the name and type of each raw column that the model needs, or the raw shape of one row."""
    if encoding["kind"] == "table":
        return [(column["name"], _INPUT_TYPES[column["kind"]]) for column in encoding["columns"]]
    return tuple(encoding["shape"])


def get_missing_markers(column: ColumnSchema) -> frozenset[str]:
    """Return the lowercase cells that mean a missing value.

    `data.missing` replaces the defaults for categories. For other kinds it extends them, because a default
    marker is not a valid number or date.
    """
    if column["missing"] is None:
        return MISSING_FEATURE_MARKERS
    markers = frozenset(["", *(marker.strip().lower() for marker in column["missing"])])
    return markers if column["kind"] == "category" else markers | MISSING_FEATURE_MARKERS


def match_names(expected_names: Iterable[str], actual_names: Iterable[Any]) -> dict[str, Any]:
    """Map each expected name to the actual name that equals it, ignoring padding and then also case."""
    exact = {str(name).strip(): name for name in actual_names}
    stripped = {name: name.strip() for name in expected_names}
    reserved = set(stripped.values())
    folded = {text.casefold(): name for text, name in exact.items() if text not in reserved}
    matches = {name: exact.get(text, folded.get(text.casefold())) for name, text in stripped.items()}
    return {name: match for name, match in matches.items() if match is not None}


def check_cells(cells: Any, is_invalid: Any, problem: str) -> None:
    """Raise a ValueError that names the column, row and value of the first invalid cell of a Series."""
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise ValueError(f"column '{cells.name}', row {cells.index[index]}: '{cells.iloc[index]}' {problem}")
