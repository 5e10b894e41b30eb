"""Fits an encoding on the training rows, and applies it to a split."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from sweeper.data.category_fitting import fit_categories
from sweeper.data.filesystem import add_path_to_errors
from sweeper.data.limits import check_column_count, check_value_count
from sweeper.data.raw_dataset import RawDataset, RawSplit
from sweeper.errors import InputError
from sweeper.runtime.encoding import count_features, encode_rows
from sweeper.runtime.schema import NUMBER_FORMAT, ColumnSchema, Encoding
from trainers.interface import Fold

MAX_TRAINING_Z_SCORE = 10
"""Scales are chosen so that no standardized training value exceeds this."""
DATE_PERIOD_DAYS = (365.2425, 7, 1)

_INFERRED_EXCLUSIONS = ("an id", "free text", "a row number")


def fit_encoding(
    raw_dataset: RawDataset, train: RawSplit, folds: Sequence[Fold] = ()
) -> tuple[Encoding, list[tuple[str, str]]]:
    """Return the encoding fitted on `train`, and (name, description) of each table column but the target."""
    if raw_dataset.is_table:
        return _fit_table(raw_dataset, train, folds)
    if raw_dataset.encoding:
        return raw_dataset.encoding, []
    return _fit_vector(train) if train.all_rows.ndim == 2 else _fit_array(train), []


def encode_split(encoding: Encoding, split: RawSplit) -> np.ndarray:
    """Return float32 [rows, features]. Raises InputError."""
    check_value_count(split.path, len(split) * count_features(encoding))
    with add_path_to_errors(split.path):
        return encode_rows(encoding, split.all_rows, split.row_indices)


def get_input_shape(encoding: Encoding, x: np.ndarray) -> tuple[int, ...]:
    """Return the shape of one encoded row: (features,), or (channels, height, width) for images."""
    if encoding["kind"] != "array":
        return x.shape[1:]
    shape = tuple(encoding["shape"])
    if encoding.get("channels_last"):
        return (shape[-1], *shape[:-1])
    return (1, *shape) if len(shape) == 2 else shape


def list_fold_features(encoding: Encoding) -> list[list[int]]:
    """Return each fold's feature indices, or none if no feature is fitted per fold."""
    columns = encoding.get("columns", ())
    fold_count = max((len(column.get("fold_effects", ())) for column in columns), default=0)
    fold_features: list[list[int]] = [[] for _ in range(fold_count)]
    start = 0
    for column in columns if fold_count else ():
        end = start + count_features({"kind": "table", "columns": [column]})
        effects_start = end - len(column.get("effects", ()))
        for features, effect_indices in zip(fold_features, column.get("fold_effects", [[]] * fold_count), strict=True):
            features += [*range(start, effects_start), *(effects_start + index for index in effect_indices)]
        start = end
    return fold_features


def _fit_table(
    raw_dataset: RawDataset, train: RawSplit, folds: Sequence[Fold]
) -> tuple[Encoding, list[tuple[str, str]]]:
    columns, descriptions, keys_by_name = {}, {}, {}
    for name, schema in raw_dataset.column_schemas.items():
        if reason := schema.get("reason"):
            remedy = "; data.columns can keep it" if reason.startswith(_INFERRED_EXCLUSIONS) else ""
            descriptions[name] = f"left out: {reason}{remedy}"
            continue
        descriptions[name] = "left out: constant in the training rows"
        values = raw_dataset.parse_column(name, train)
        if schema["kind"] == "category":
            if np.ptp(values.codes):
                keys_by_name[name] = values
        elif fitted := _fit_numeric_column(values, schema["kind"]):
            columns[name] = {"name": name, **schema, **fitted}
            descriptions[name] = _describe_numeric_column(columns[name], values)
    for name, fitted in fit_categories(keys_by_name, train.labels, folds).items():
        columns[name] = {"name": name, **raw_dataset.column_schemas[name], **fitted}
        descriptions[name] = _describe_category_column(columns[name], keys_by_name[name])
    if not columns:
        reasons = "; ".join(f"{name!r} is {text}" for name, text in list(descriptions.items())[:10])
        raise InputError(f"{train.path}: no column is left to learn from: {reasons or 'it has only the target'}.")

    names = [name for name in descriptions if name in columns]
    if not raw_dataset.source.keeps_column_order:
        names.sort(key=_get_name_sort_key)
    encoding = {"kind": "table", "columns": [columns[name] for name in names]}
    return encoding | {"file_options": raw_dataset.file_options}, list(descriptions.items())


def _get_name_sort_key(name: str) -> tuple[str, str]:
    """Ignore case, and compare digits by value: x2 precedes X10."""
    return re.sub(r"\d+", lambda match: match[0].zfill(12), name.casefold()), name


def _fit_vector(train: RawSplit) -> Encoding:
    """Scale flat rows column by column."""
    import pandas as pd

    from sweeper.runtime.number_parsing import parse_numbers

    width = train.all_rows.shape[1]
    check_column_count(train.path, width)
    columns = []
    for index in range(width):
        column = {"name": str(index), "kind": "number", **NUMBER_FORMAT}
        cells = pd.Series(train.all_rows[train.row_indices, index], train.row_indices + 1, name=index)
        with add_path_to_errors(train.path):
            values = parse_numbers(column, cells)
        constant = float(np.nan_to_num(values[0]))
        fitted = _fit_numeric_column(values, "number") or {"center": constant, "scale": 1.0, "fill": constant}
        columns.append(column | fitted)
    return {"kind": "vector", "shape": [width], "columns": columns}


def _fit_array(train: RawSplit) -> Encoding:
    """Scale images and other arrays as a whole, which preserves their structure."""
    shape = list(train.all_rows.shape[1:])
    channels_last = len(shape) == 3 and shape[2] <= 4 < shape[0]
    scaling = {"center": 0.0, "scale": 255.0}
    if train.all_rows.dtype != np.uint8:
        values = train.rows
        values = values[np.isfinite(values)]
        if values.size:
            scaling = {"center": float(values.mean(dtype=float)), "scale": float(values.std(dtype=float)) or 1.0}
    return {"kind": "array", "shape": shape, "channels_last": channels_last, **scaling}


def _fit_numeric_column(values: np.ndarray, kind: str) -> dict[str, Any] | None:
    """Return the fitted keys, or None for a constant column."""
    present = values[~np.isnan(values)]
    has_missing = len(present) < len(values)
    if not len(present) or (present.min() == present.max() and not has_missing):
        return None
    median = float(np.median(present))
    fitted: dict[str, Any] = {**_fit_scaling(present), "fill": median, "gaps": has_missing}

    # Outliers compress the other standardized values to nearly one; an asinh-scaled copy separates them.
    distances = np.abs(present[present != median] - median)
    max_distance, factor = distances.max(initial=0), 1.5 * MAX_TRAINING_Z_SCORE
    # The count is a necessary condition, and faster than the median.
    may_have_tail = 0 < len(distances) <= 2 * np.count_nonzero(factor * distances < max_distance)
    if may_have_tail and max_distance > factor * (spread := float(np.median(distances))):
        fitted["tail"] = {"spread": spread, **_fit_scaling(np.arcsinh((present - median) / spread))}
    if kind == "date":
        fitted["periods"] = [
            period for period in DATE_PERIOD_DAYS if np.ptp(present) > period and np.ptp(present % period) > 1e-6
        ]
    return fitted


def _fit_scaling(values: np.ndarray) -> dict[str, float]:
    if values.min() == values.max():
        return {"center": float(values[0]), "scale": 1.0}
    center = float(values.mean())
    scale = max(float(values.std()), float(np.abs(values - center).max()) / MAX_TRAINING_Z_SCORE)
    return {"center": center, "scale": scale or 1.0}


def _describe_category_column(column: ColumnSchema, keys: Any) -> str:
    category_count, distinct_count = len(column["categories"]), len(keys.unique())
    parts = [f"{category_count:,} categories"]
    if distinct_count > category_count:
        parts.append(f"the most frequent of {distinct_count:,}")
    if "effects" in column:
        parts.append(f"as target means and {column['indicator_count']:,} indicators")
    if "" in column["categories"]:
        parts.append("one of them for missing values")
    return ", ".join(parts)


def _describe_numeric_column(column: ColumnSchema, values: np.ndarray) -> str:
    parts = [f"{column['kind']} in {column['unit']}" if column.get("unit") else column["kind"]]
    if column.get("has_bounds"):
        parts.append("<x and >x read as x")
    if "%y" in column.get("format", ""):
        parts.append(f"two-digit years read as {column['first_year']} to {column['first_year'] + 99}")
    if "tail" in column:
        parts.append("heavy-tailed")
    if column["gaps"]:
        parts.append(f"missing in {np.isnan(values).sum():,} training rows")
    return ", ".join(parts)
