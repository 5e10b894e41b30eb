"""Infers each column's type and format, and which columns are excluded from training."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sweeper.data.category_formats import infer_category_format
from sweeper.data.date_formats import infer_date_format
from sweeper.data.number_formats import DistinctValues, check_invalid_numbers, infer_number_format
from sweeper.runtime.number_parsing import match_pattern
from sweeper.runtime.schema import (
    CATEGORY_FORMAT,
    DATE_FORMAT,
    MIN_LONG_ID,
    NUMBER_FORMAT,
    ColumnSchema,
    check_cells,
    get_missing_markers,
)

ID_NAME_PATTERN = re.compile(r"(?i:(^|[\W_])(id|uuid)$|^id[\W_])|[a-z](Id|ID)$")
_ROW_NAME_PATTERN = re.compile(r"(?i)|#|index|idx|no\.?|nr\.?|row[\W_]?(no|num|number|names?)?|unnamed: \d+")
_PANDAS_INDEX_PATTERN = re.compile(r"Unnamed: 0|__index_level_\d+__")
_TIME_NAME_PATTERN = re.compile(
    r"(?i)(^|[\W_])(second|minute|hour|day|week|month|year|age|date|time|timestamp|epoch|ts|at)s?($|[\W_])"
)


@dataclass(frozen=True)
class ColumnOptions:
    """The settings that apply to the inference of one column."""

    declared_type: str | None = None
    """From `data.columns`. A declared column is not excluded as an id, a row number or free text."""
    decimal: str | None = None
    missing: list[str] | None = None
    is_typed: bool = False
    is_time: bool = False
    """Whether it is `data.time`."""


def infer_column_schema(cells: pd.Series, options: ColumnOptions) -> ColumnSchema:
    """Return the column's "kind", its format, and a "reason" if it is excluded. Raises ValueError.

    A number's "decimal" is None if no cell determines it. `classify_integers` can still change its kind.
    """
    declared_type, dtype = options.declared_type, cells.dtype
    if cells.isna().all():
        return create_excluded_schema("empty")
    if cells.dtype == object:
        return create_excluded_schema("holds lists, records or bytes") | {"kind": "unsupported"}
    if declared_type == "category":
        return _create_category_schema(cells, options)
    if dtype.kind == "M" and declared_type != "number":
        return _create_schema("date", options)
    if dtype.kind not in "biufm" or declared_type == "date":
        return _infer_text_schema(cells, options)
    if not declared_type and dtype.kind in "iu" and _has_long_ids(cells):
        return _classify_text(cells, _count_values(cells, options), options, is_id=True)
    return _create_schema("boolean" if dtype.kind == "b" else "number", options)


def classify_integers(cells: pd.Series, values: np.ndarray, column: ColumnSchema) -> ColumnSchema:
    """Return the schema of a number column, changed if its `values` are row numbers, ids or codes."""
    values, name = values[~np.isnan(values)], str(cells.name)
    if not len(values):
        return create_excluded_schema("empty")
    if cells.dtype.kind == "m" or (cells.dtype.kind not in "iu" and (values != values.round()).any()):
        return column
    row_count, is_id = len(values), ID_NAME_PATTERN.search(name)
    is_row_name = _ROW_NAME_PATTERN.fullmatch(name) or _PANDAS_INDEX_PATTERN.fullmatch(name)
    if not (is_id or is_row_name or row_count == np.ptp(values) + 1):
        return column  # without counting the distinct values, which is slow
    distinct_count = len(pd.unique(values))
    is_consecutive = distinct_count == row_count == np.ptp(values) + 1 and row_count > 4
    # Years are consecutive too, but neither from 0 or 1 nor for hundreds of rows.
    is_counter = is_consecutive and (values.min() in (0, 1) or row_count > 300)
    has_row_name = is_row_name and distinct_count > 0.9 * row_count
    if (is_counter and not _is_time_name(name)) or has_row_name or _PANDAS_INDEX_PATTERN.fullmatch(name):
        return column | {"reason": "a row number"}
    if not is_id:
        return column
    if distinct_count > row_count / 2:
        return column | {"reason": "an id"}
    return _create_category_schema(cells, ColumnOptions(missing=column["missing"]))


def create_excluded_schema(reason: str) -> ColumnSchema:
    """Return the schema of a category column that is excluded from training."""
    return CATEGORY_FORMAT | {"kind": "category", "exact_keys": None, "reason": reason}


def _infer_text_schema(cells: pd.Series, options: ColumnOptions) -> ColumnSchema:
    declared_type, name = options.declared_type, str(cells.name)
    if cells.dtype.kind == "f":  # declared a date, such as 20240131 with missing values
        cells = cells.astype("str").str.removesuffix(".0")
    values = _count_values(cells, options)
    if not len(values.text):
        return create_excluded_schema("empty")
    if values.are_booleans and not declared_type:
        return _create_schema("boolean", options)

    is_categorical = isinstance(cells.dtype, pd.CategoricalDtype)
    is_id = bool(ID_NAME_PATTERN.search(name)) or (values.are_long_integers and not _is_time_name(name))
    is_text = (
        options.is_typed
        or is_categorical
        or values.are_zero_padded
        or values.are_colliding_codes(name)
        or (is_id and values.are_long_integers)
    )
    if declared_type == "number" or not (declared_type or is_text):
        inference = infer_number_format(values, options.decimal)
        if declared_type or (inference.is_mostly_valid and not is_id):
            check_invalid_numbers(cells, inference)
        if not len(inference.invalid_text):
            return _create_schema("number", options) | inference.number_format
    if declared_type or options.is_time or not is_categorical:
        date_format = infer_date_format(cells, values.text, is_declared=bool(declared_type) or options.is_time)
        if declared_type and not date_format:
            check_cells(
                cells,
                cells.astype("str").str.strip().isin(values.text.to_pylist()).to_numpy(),
                "is not a date in a supported format. Write dates as 2024-01-31, or declare a count of days or "
                "seconds, such as Excel's 44927, as a number in data.columns",
            )
        if date_format:
            return _create_schema("date", options) | date_format
    return _classify_text(cells, values, options, is_id=is_id)


def _classify_text(cells: pd.Series, values: DistinctValues, options: ColumnOptions, *, is_id: bool) -> ColumnSchema:
    distinct_count, row_count = len(values.text), values.counts.sum()
    if distinct_count > row_count / 2 and (distinct_count > 20 or distinct_count == len(cells) > 4):
        content = "free text" if not is_id and match_pattern(values.text, " ").any() else "an id"
        reason = f"{content}, with {distinct_count:,} different values in {row_count:,} rows"
        return create_excluded_schema(reason) | {"missing": options.missing}
    return _create_category_schema(cells, options)


def _create_category_schema(cells: pd.Series, options: ColumnOptions) -> ColumnSchema:
    column = _create_schema("category", options)
    missing_markers = get_missing_markers(column)
    counts = cells.value_counts()
    return column | infer_category_format(
        {
            value: count
            for value, count in zip(counts.index.tolist(), counts.tolist(), strict=True)
            if count and str(value).strip().lower() not in missing_markers
        }
    )


def _create_schema(kind: str, options: ColumnOptions) -> ColumnSchema:
    formats = {"date": DATE_FORMAT, "category": CATEGORY_FORMAT}
    column_format = formats.get(kind, NUMBER_FORMAT | {"decimal": options.decimal})
    return {"kind": kind} | column_format | {"missing": options.missing}


def _count_values(cells: pd.Series, options: ColumnOptions) -> DistinctValues:
    return DistinctValues.from_cells(cells, get_missing_markers(_create_schema("number", options)))


def _has_long_ids(cells: pd.Series) -> bool:
    is_long = np.abs(cells.dropna().to_numpy(np.float64)) >= MIN_LONG_ID
    return is_long.mean() > 0.5 and not _is_time_name(str(cells.name))


def _is_time_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return bool(_TIME_NAME_PATTERN.search(words)) and not ID_NAME_PATTERN.search(name)
