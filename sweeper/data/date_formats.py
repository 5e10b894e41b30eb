"""Infers the date format of a text column, from all of its rows."""

import re
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sweeper.data.number_formats import MIN_VALID_FRACTION
from sweeper.runtime.schema import DATE_FORMAT, ColumnSchema, check_cells
from sweeper.runtime.value_parsing import convert_timestamps, parse_timestamps

MIN_PARTIAL_DATE_COUNT = 13
"""Fewer distinct months or times of day are categories, unless the column is declared a date."""
MAX_TWO_DIGIT_YEAR = 2049
MAX_TWO_DIGIT_BIRTH_YEAR = 2029

_BIRTH_NAME_PATTERN = re.compile(r"(?i)birth|born|(^|[\W_])dob($|[\W_])")
_DAY_FORMATS = [
    *(
        separator.join((*order, year))
        for order in (("%d", "%m"), ("%m", "%d"))
        for separator in "/-"
        for year in ("%Y", "%y")
    ),
    *("%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
    *("%d%b%Y", "%b %d %Y", "%a, %d %b %Y", "%A, %B %d, %Y"),
]
_TIME_FORMATS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p"]


def _add_times(day_formats: list[str]) -> list[str]:
    return [f"{day} {time}".strip() for day in day_formats for time in ("", *_TIME_FORMATS)]


_FULL_FORMATS = [*_add_times(_DAY_FORMATS), "%a %b %d %H:%M:%S %Y"]
# Versions, seasons and ratios can look like these, so they apply only if they read every value.
_PARTIAL_FORMATS = [
    *_add_times(["%d.%m.%y", "%Y.%m.%d"]),
    *("%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%Y"),
    *_TIME_FORMATS,
]
_DIGIT_FORMATS = ["%Y", "%Y%m%d"]


def infer_date_format(cells: pd.Series, distinct: pa.Array, *, is_declared: bool) -> ColumnSchema | None:
    """Return the format of the `distinct` values of `cells`, or None if they are not dates.

    Raises ValueError if no value determines the order of day and month.
    """
    text = pd.Index(distinct.to_pandas())
    # The smallest and largest values, unlike the first ones, do not depend on the row order.
    sample = [
        value.removesuffix(" UTC").removesuffix(" GMT")
        for select in (pc.bottom_k_unstable, pc.top_k_unstable)
        for value in distinct.take(select(distinct, 5)).to_pylist()
    ]
    if not any(re.search(r"\d", value) for value in sample):
        return None
    candidates = _filter_formats(_FULL_FORMATS, sample)
    if any(re.match(r"\d{4}-\d\d-\d\d", value) for value in sample):
        candidates.insert(0, "ISO8601")
    formats = _select_formats(text, candidates, 1e-9 if is_declared else MIN_VALID_FRACTION)
    if not formats and (is_declared or len(text) >= MIN_PARTIAL_DATE_COUNT):
        candidates = _filter_formats(_PARTIAL_FORMATS + (_DIGIT_FORMATS if is_declared else []), sample)
        formats = _select_formats(text, candidates, 1e-9 if is_declared else 1)[:1]
    if len(formats) > 1:
        check_cells(
            cells,
            cells.astype("str").str.strip().isin(text).to_numpy(),
            "is ambiguous: the day or the month can be first. Write dates as 2024-01-31, make the column a "
            "category in data.columns, or list it in data.drop",
        )
    if not formats:
        return None
    return {"format": formats[0], "first_year": _infer_first_year(str(cells.name), text, formats[0])}


def _filter_formats(formats: list[str], sample: list[str]) -> list[str]:
    return [date_format for date_format in formats if any(_is_valid(value, date_format) for value in sample)]


def _is_valid(value: str, date_format: str) -> bool:
    if value.count(":") != date_format.count(":") or value.count("/") != date_format.count("/"):
        return False  # strptime compiles a regular expression for each format, which is slow
    try:
        return bool(datetime.strptime(value, date_format))
    except ValueError:
        return False


def _select_formats(text: pd.Index, candidates: list[str], min_fraction: float) -> list[str]:
    """Return the formats that read the most values, one for each different result."""
    results = {name: parse_timestamps(text, name, DATE_FORMAT["first_year"]) for name in candidates}
    fractions = {name: 1 - np.isnat(timestamps).mean() for name, timestamps in results.items()}
    formats: dict[bytes, str] = {}
    for name, fraction in fractions.items():
        if fraction == max(min_fraction, *fractions.values()):
            formats.setdefault(results[name].tobytes(), name)
    return list(formats.values())


def _infer_first_year(name: str, text: pd.Index, date_format: str) -> int:
    """Return the start of the century in which the column's two-digit years span the fewest years."""
    if "%y" not in date_format:
        return DATE_FORMAT["first_year"]
    dates = pd.DatetimeIndex(convert_timestamps(text, date_format)).dropna()
    years = np.unique(dates.year % 100) if len(dates) else np.zeros(1, int)
    gaps = np.diff(years, append=years[0] + 100)
    max_year = MAX_TWO_DIGIT_BIRTH_YEAR if _BIRTH_NAME_PATTERN.search(name) else MAX_TWO_DIGIT_YEAR
    last_years = max_year - (max_year - years) % 100
    index = np.lexsort((last_years, gaps))[-1]
    return int(min(last_years[index] + gaps[index] // 2, max_year)) - 99
