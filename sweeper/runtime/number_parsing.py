"""Parses numbers as people write them: 1.234,5, $1,234.50, (12), 39 mm or <0.5."""

from collections.abc import Collection
from numbers import Number
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .categories import parse_float
from .schema import ColumnSchema, check_cells, get_missing_markers

AMBIGUOUS_NUMBER_PATTERN = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
"""A number whose only separator can be the decimal or the thousands separator."""
MAX_MAGNITUDE = 1e150
"""Squares of larger values overflow float64."""

_SPACES = r" '’\x{a0}\x{202f}"
_PARTS_PATTERN = (
    r"^(?P<bound>[<>]=?|[≤≥])?\s?(?P<sign>[-+]?)(?P<prefix>\p{Sc}?)[\s\x{a0}]?"
    rf"(?P<digits>[-+]?(?:[.,]?\d[\d.,{_SPACES}]*?(?:[eE][-+]?\d+)?|(?i:inf|infinity)))"
    r"[\s\x{a0}\x{202f}]?(?P<suffix>\p{Sc}|%|[\pL°][\pL/²³]*)?$"
)
_REPLACEMENTS = {"−": "-", r"^\((.+)\)$": r"-\1", r"^(.*\d)-$": r"-\1", "(?i)^true$": "1", "(?i)^false$": "0"}
_REMEDY = "Correct it or leave the cell empty"


class NumberParts(NamedTuple):
    """The parts of each cell. `amounts` and `units` are "" where the cell is not shaped like a number."""

    amounts: pa.Array
    units: np.ndarray
    is_bound: np.ndarray


def parse_numbers(column: ColumnSchema, cells: pd.Series) -> np.ndarray:
    """Return float64 [rows], with NaN for missing values. Raises ValueError for an invalid cell."""
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    if cells.dtype.kind in "iufb":
        values = cells.to_numpy(np.float64, na_value=np.nan)
    elif cells.dtype == object:  # a float among strings has no separator to interpret
        is_number = np.array([isinstance(cell, Number) for cell in cells], bool)
        values = _parse_text(column, cells.mask(is_number))
        values[is_number] = cells[is_number].astype(np.float64)
    else:
        values = _parse_text(column, cells)
    if column["missing"]:
        values = np.where(np.isin(values, [*map(parse_float, column["missing"])]), np.nan, values)
    if (is_too_large := np.abs(values) > MAX_MAGNITUDE).any():
        check_cells(cells, np.isinf(values), f"is infinite. {_REMEDY}")
        check_cells(cells, is_too_large, f"is too large to compute with. {_REMEDY}")
    return values


def mask_missing(text: pa.Array, missing_markers: Collection[str]) -> pa.Array:
    """Return the trimmed cells, with null for each missing marker."""
    text = pc.utf8_trim_whitespace(text)
    is_missing = pc.is_in(pc.utf8_lower(text), pa.array(sorted(missing_markers), text.type))
    return pc.if_else(is_missing, None, text)


def cast_plain_numbers(text: pa.Array, decimal: str) -> pa.Array | None:
    """Return float64 if every cell is null or a number without thousands separators or units, else None."""
    if decimal == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
    try:
        pc.cast(text[:8], pa.float64())  # a failing cast visits every cell, and is slow
        return pc.cast(text, pa.float64())
    except pa.ArrowInvalid:
        return None


def split_numbers(text: pa.Array) -> NumberParts:
    """Split trimmed cells into the signed amount, the unit or currency, and a comparison sign."""
    # The patterns below skip null cells, so a column of words or ids costs one pass.
    text = pc.if_else(pc.match_substring_regex(text, r"(?i)^([^a-z]|inf|true|false)"), text, None)
    if match_pattern(text, r"(?i)[０-９−(]|-$|^[tf]").any():
        text = pc.if_else(pc.match_substring_regex(text, "[０-９]"), pc.utf8_normalize(text, "NFKC"), text)
        for pattern, replacement in _REPLACEMENTS.items():
            text = pc.replace_substring_regex(text, pattern, replacement)
    parts = pc.extract_regex(text.cast(pa.string()), _PARTS_PATTERN)
    bound, sign, prefix, digits, suffix = (part.fill_null("") for part in parts.flatten())
    units = pc.binary_join_element_wise(prefix, suffix, "").dictionary_encode()
    return NumberParts(
        amounts=pc.binary_join_element_wise(sign, digits, ""),
        units=np.array(units.dictionary.to_pylist(), object)[units.indices.to_numpy()],
        is_bound=match_pattern(bound, "."),
    )


def match_numbers(amounts: pa.Array, decimal: str) -> np.ndarray:
    """Return whether each amount is a valid number with this decimal separator."""
    integer = rf"[1-9]\d{{0,2}}({_get_thousands_pattern(decimal)}\d{{3}})+|\d+"
    mantissa = rf"({integer})([{decimal}]\d*)?|[{decimal}]\d+"
    return match_pattern(amounts, rf"(?i)^[-+]?(({mantissa})(e[-+]?\d+)?|inf|infinity)$")


def match_pattern(text: pa.Array, pattern: str) -> np.ndarray:
    """Return whether each cell contains the RE2 `pattern`; null cells do not."""
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def _parse_text(column: ColumnSchema, cells: pd.Series) -> np.ndarray:
    codes, distinct = pd.factorize(cells)
    text = mask_missing(pa.array(distinct.astype(str), pa.string()), get_missing_markers(column))
    decimal = column["decimal"] or "."
    if (plain := cast_plain_numbers(text, decimal)) is not None:
        return np.append(plain.to_numpy(zero_copy_only=False), np.nan)[codes]

    def check_distinct(is_invalid: np.ndarray, problem: str) -> None:
        check_cells(cells, np.append(is_invalid, False)[codes], problem)

    amounts, units, is_bound = split_numbers(text)
    values = _cast_amounts(amounts, decimal)
    # A cell such as 20,5 has one valid reading, whichever separator the source had.
    other_values = _cast_amounts(amounts, "," if decimal == "." else ".")
    has_other_separator = np.isnan(values) & ~np.isnan(other_values)
    values = np.where(has_other_separator, other_values, values)
    is_invalid = np.isnan(values) | (is_bound & (not column["has_bounds"]))
    check_distinct(is_invalid & text.is_valid().to_numpy(zero_copy_only=False), f"is not a number. {_REMEDY}")
    if has_other_separator.any():
        check_distinct(
            match_pattern(amounts, AMBIGUOUS_NUMBER_PATTERN),
            f"is ambiguous: the training data has the decimal separator {decimal!r}, but "
            f"'{text[int(has_other_separator.argmax())]}' in this column has the other. Write the column "
            f"with {decimal!r}",
        )
    if column["unit"] is not None and (has_other_unit := (units != "") & (units != column["unit"])).any():
        unit = units[has_other_unit.argmax()]
        expected = f"is in {column['unit']!r}" if column["unit"] else "has no unit"
        check_distinct(
            units == unit, f"is in {unit!r}, but the column {expected} in the training data. Convert the value"
        )
    return np.append(values, np.nan)[codes]


def _cast_amounts(amounts: pa.Array, decimal: str) -> np.ndarray:
    valid = pc.if_else(match_numbers(amounts, decimal), amounts, None)
    plain = pc.replace_substring(pc.replace_substring_regex(valid, _get_thousands_pattern(decimal), ""), ",", ".")
    return pc.cast(plain, pa.float64()).to_numpy(zero_copy_only=False)


def _get_thousands_pattern(decimal: str) -> str:
    return f"[{',' if decimal == '.' else '.'}{_SPACES}]"
