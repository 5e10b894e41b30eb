"""Infers the decimal separator and the unit of a text column, from all of its rows."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sweeper.runtime.number_parsing import (
    AMBIGUOUS_NUMBER_PATTERN,
    cast_plain_numbers,
    mask_missing,
    match_numbers,
    match_pattern,
    split_numbers,
)
from sweeper.runtime.schema import BOOLEAN_VALUES, ColumnSchema, check_cells, get_missing_markers, match_names

ZERO_PADDED_PATTERN = r"^0\d+$"
NONCANONICAL_PATTERN = r"\d[eE]\d|[.,]\d+0$"
"""Spellings such as 1E2 and 250.00, whose value has a more usual spelling."""
MAX_NUMERIC_CODES = 20
MIN_VALID_FRACTION = 0.9
"""In a column with this fraction of numbers or dates, the other cells are errors."""
MAX_NUMERIC_CATEGORIES = 10
"""So few numbers beside other text, such as 2, 3, 4 and "more", are categories."""

CODE_NAME_PATTERN = re.compile(r"(?i:(^|[\W_])(code|icd|dx|diag|diagnosis|version)($|[\W_\d]))|[a-z](Code|Version)$")


class DistinctValues(NamedTuple):
    """The distinct trimmed cells of a text column, without missing values, and the row count of each."""

    text: pa.Array
    counts: np.ndarray

    @classmethod
    def from_cells(cls, cells: pd.Series, missing_markers: Collection[str]) -> DistinctValues:
        """Count the values of a Series of text."""
        raw_text, counts = pc.value_counts(pa.array(cells.astype("str").array)).flatten()
        text = mask_missing(raw_text, missing_markers)
        table = pa.table({"text": text, "count_sum": counts}).drop_null()
        if pc.any(pc.not_equal(text, raw_text)).as_py():  # trimming can make two values equal
            table = table.rename_columns(["text", "count"]).group_by("text").aggregate([("count", "sum")])
        return cls(table["text"].combine_chunks(), table["count_sum"].to_numpy())

    @property
    def are_booleans(self) -> bool:
        return len(self.text) < 50 and {text.lower() for text in self.text.to_pylist()} <= set(BOOLEAN_VALUES)

    @property
    def are_zero_padded(self) -> bool:
        return bool(match_pattern(self.text, ZERO_PADDED_PATTERN).any())

    def are_colliding_codes(self, name: str) -> bool:
        """Return whether they are plain numbers, two of which differ only in spelling, such as 1E2 and 100.

        Many such numbers are measurements, unless the column's `name` is like `icd9` or `version`.
        """
        may_be_codes = len(self.text) <= MAX_NUMERIC_CODES or CODE_NAME_PATTERN.search(name)
        if not may_be_codes or (numbers := cast_plain_numbers(self.text, ".")) is None:
            return False
        is_repeated = numbers.to_pandas().duplicated(keep=False).to_numpy()
        return bool((is_repeated & match_pattern(self.text, NONCANONICAL_PATTERN)).any())

    @property
    def are_long_integers(self) -> bool:
        """Whether all are integers, most of them with more digits than float64 preserves."""
        is_long = match_pattern(self.text, r"^[-+]?\d{16,}$")
        return 2 * self.counts[is_long].sum() > self.counts.sum() and bool(
            match_pattern(self.text, r"^[-+]?\d+(\.0)?$").all()
        )


class NumberInference(NamedTuple):
    """The number format that reads most cells, and the distinct values that it does not read."""

    number_format: ColumnSchema
    """Its "decimal" is None if no cell determines it."""
    invalid_text: pa.Array
    is_mostly_valid: bool


def infer_number_format(values: DistinctValues, decimal: str | None) -> NumberInference:
    """Infer the format of `values`. `decimal` is `data.decimal`."""
    text, counts = values
    if cast_plain_numbers(text, decimal or ".") is not None:
        decimal = decimal or ("." if has_decimal_evidence(text, ".") else None)
        return NumberInference({"decimal": decimal, "unit": "", "has_bounds": False}, text[:0], True)

    amounts, units, is_bound = split_numbers(text)
    is_valid_with = {separator: match_numbers(amounts, separator) for separator in ".,"}
    lead = counts[is_valid_with["."]].sum() - counts[is_valid_with[","]].sum()
    decimal = decimal or ("." if lead > 0 else "," if lead < 0 else None)
    if decimal is None and match_pattern(text, r"[$£¥]\s?\d+,\d{3}").any():
        decimal = "."  # these currencies are not written with a decimal comma and three decimal places
    is_valid = is_valid_with[decimal or "."]

    unit_counts = pd.Series(counts[is_valid]).groupby(units[is_valid]).sum()
    unit = max(unit_counts.index, key=lambda name: (is_symbol(name), unit_counts[name], name), default="")
    has_unit = units == unit
    is_amount = is_valid & (has_unit | np.isin(units, ["", *filter(is_symbol, unit_counts.index)]))
    has_many_values = (is_amount & ~is_bound).sum() > MAX_NUMERIC_CATEGORIES
    if unit and not is_symbol(unit) and not has_many_values:  # 1, 2, 2a and 3a are categories
        is_valid &= has_unit
    is_valid &= (has_unit | (units == "")) & (has_many_values | ~is_bound)
    is_mostly_valid = has_many_values and counts[is_amount].sum() >= MIN_VALID_FRACTION * counts.sum()
    number_format = {"decimal": decimal, "unit": unit, "has_bounds": bool(is_bound.any())}
    return NumberInference(number_format, text.filter(~is_valid), bool(is_mostly_valid))


def check_invalid_numbers(cells: pd.Series, inference: NumberInference) -> None:
    """Raise a ValueError for the first cell that the inferred format does not read."""
    if len(inference.invalid_text):
        unit = inference.number_format["unit"]
        check_cells(
            cells,
            cells.astype("str").str.strip().isin(inference.invalid_text.to_pylist()).to_numpy(),
            f"is not a number{f' in {unit!r}' if unit else ''} like the rest of the column. Correct it, list it "
            "in data.missing, or make the column a category in data.columns",
        )


def has_decimal_evidence(text: pa.Array, decimal: str) -> bool:
    """Return whether, among plain numbers, `decimal` occurs where it cannot be a thousands separator."""
    candidates = text.filter(pc.match_substring(text, decimal))
    return any(not match_pattern(part, AMBIGUOUS_NUMBER_PATTERN).all() for part in (candidates[:50], candidates))


def choose_table_decimal(column_decimals: Iterable[str | None]) -> str | None:
    """Return the decimal separator of most columns, or None if there is no majority."""
    counts = Counter(column_decimals)
    return "." if counts["."] > counts[","] else "," if counts[","] > counts["."] else None


def check_ambiguous_numbers(cells: pd.Series, delimiter: str) -> None:
    """Raise a ValueError for a number such as 1.234 in a table in which no cell shows the decimal separator.

    The point is assumed in a comma-separated file, and for 1.234 also unless the delimiter is a semicolon.
    """
    if delimiter != "," and cells.dtype == "str":
        check_cells(
            cells,
            _match_ambiguous(cells) & (delimiter == ";" or cells.str.contains(",", regex=False).to_numpy()),
            "is ambiguous: its separator can be the decimal or the thousands separator. Set data.decimal",
        )


def check_same_decimals(frame: pd.DataFrame, columns: dict[str, ColumnSchema]) -> None:
    """Raise a ValueError for a number such as 2.660 in a file that has another decimal separator than `columns`.

    Under the schema it would be read a thousand times too large or too small.
    """
    number_names = [name for name, column in columns.items() if column.get("decimal") and "reason" not in column]
    names = match_names(number_names, frame.select_dtypes("str").columns)
    decimals = {}
    for name, actual_name in names.items():
        values = DistinctValues.from_cells(frame[actual_name], get_missing_markers(columns[name]))
        decimals[name] = infer_number_format(values, None).number_format["decimal"]
    other_name = next((name for name in names if decimals[name] not in (None, columns[name]["decimal"])), None)
    if other_name is None:
        return
    for name in names:
        if decimals[name] is None and columns[name]["decimal"] != decimals[other_name]:
            check_cells(
                frame[names[name]],
                _match_ambiguous(frame[names[name]]),
                f"is ambiguous: the training data has the decimal separator {columns[name]['decimal']!r}, but "
                f"column {other_name!r} of this file has the other. Write numbers as in the training data",
            )


def _match_ambiguous(cells: pd.Series) -> np.ndarray:
    codes, distinct = pd.factorize(cells)
    amounts = split_numbers(pa.array(distinct.str.strip().tolist(), pa.string())).amounts
    return np.append(match_pattern(amounts, AMBIGUOUS_NUMBER_PATTERN), False)[codes]


def is_symbol(unit: str) -> bool:
    """Return whether `unit` is a currency or percent sign, as opposed to letters or no unit."""
    return len(unit) == 1 and not unit.isalpha() and unit != "°"
