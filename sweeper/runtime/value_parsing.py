"""Parses one column of raw cells under its schema. No cell's value depends on another cell."""

import numpy as np
import pandas as pd

from .categories import compute_category_keys
from .number_parsing import parse_numbers
from .schema import ColumnSchema, check_cells, get_missing_markers

_EXPONENT_PATTERN = r"^-?\d(?:[.,]\d+)?[eE]\+(?:1[5-9]|[2-9]\d)$"


def parse_column(column: ColumnSchema, cells: pd.Series) -> np.ndarray | pd.Categorical:
    """Return a Categorical of keys, or float64 with NaN for missing values; dates are days since 1970.

    Raises a ValueError that names the column, the row and the value of an invalid cell.
    """
    match column["kind"]:
        case "category":
            return parse_categories(column, cells)
        case "date":
            return (parse_dates(column, cells) - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    return parse_numbers(column, cells)


def parse_categories(column: ColumnSchema, cells: pd.Series) -> pd.Categorical:
    """Return each cell's key, and "" for a missing value."""
    codes, distinct = pd.factorize(cells)
    if column["has_long_ids"]:
        check_cells(
            cells,
            np.append(distinct.astype(str).str.match(_EXPONENT_PATTERN), False)[codes],
            "is an id that has lost digits as a float. Read and save the column as text",
        )
    key_codes, keys = pd.factorize(np.array([*compute_category_keys(column, distinct.tolist()), ""], object))
    return pd.Categorical.from_codes(key_codes[codes], keys)


def parse_dates(column: ColumnSchema, cells: pd.Series) -> np.ndarray:
    """Return datetime64[s] in UTC, with NaT for missing values. ISO 8601 is valid in every column."""
    if cells.dtype.kind == "M":
        return convert_timestamps(pd.DatetimeIndex(cells), "ISO8601")
    codes, distinct = pd.factorize(cells)
    text = distinct.astype(str).str.strip()
    is_present = np.append(~text.str.lower().isin(get_missing_markers(column)), False)
    timestamps = np.full(len(is_present), np.datetime64("NaT", "s"))
    timestamps[is_present] = parse_timestamps(text[is_present[:-1]], column["format"], column["first_year"])
    check_cells(
        cells,
        (is_present & np.isnat(timestamps))[codes],
        f"is not a date in the column's format {column['format']}. Correct it or leave the cell empty",
    )
    return timestamps[codes]


def parse_timestamps(text: pd.Index, date_format: str, first_year: int) -> np.ndarray:
    """Return datetime64[s] in UTC, with NaT where a cell is neither in `date_format` nor in ISO 8601.

    A two-digit year is in the century from `first_year`. A time without a date is on 1970-01-01.
    """
    text = text.str.removesuffix(" UTC").str.removesuffix(" GMT")
    timestamps = convert_timestamps(text, date_format)
    if "%y" in date_format:
        dates = pd.DatetimeIndex(timestamps)
        for year_count, is_outside in ((100, dates.year < first_year), (-100, dates.year >= first_year + 100)):
            timestamps[is_outside] = dates[is_outside] + pd.DateOffset(years=year_count)
    if is_time_format(date_format):
        return timestamps + (np.datetime64("1970-01-01") - np.datetime64("1900-01-01"))
    if date_format != "ISO8601" and (is_unparsed := np.isnat(timestamps)).any():
        timestamps[is_unparsed] = convert_timestamps(text[is_unparsed], "ISO8601")
    return timestamps


def convert_timestamps(values: pd.Index, date_format: str) -> np.ndarray:
    """Return datetime64[s] in UTC, with NaT where a value is not in `date_format`."""
    timestamps = pd.to_datetime(values, format=date_format, errors="coerce", utc=True)
    return timestamps.tz_localize(None).to_numpy("datetime64[s]", copy=True)


def is_time_format(date_format: str) -> bool:
    """Return whether the format is a time of day without a date."""
    return date_format.startswith(("%H", "%I"))
