"""Turns raw rows into a network's input, in training and in prediction alike."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .schema import ColumnSchema, Encoding, match_names

MAX_STANDARDIZED_VALUE = 100.0
"""Ten times the largest standardized training value."""
ARRAY_CHUNK_VALUES = 131_072


def encode_rows(encoding: Encoding, rows: Any, row_indices: np.ndarray | None = None) -> np.ndarray:
    """Return float32 [rows, features] for a DataFrame or an array, or for its `row_indices`.

    Raises a ValueError for a missing column or an invalid cell. It names a DataFrame's row by its index, and
    an array's by its position counting from 1.
    """
    if encoding["kind"] != "table":
        rows = _reshape_rows(encoding["shape"], rows)
    if encoding["kind"] == "array":
        return _encode_array(encoding, rows, np.arange(len(rows)) if row_indices is None else row_indices)
    import pandas as pd

    from .value_parsing import parse_column

    frame = pd.DataFrame(rows, copy=False)
    if encoding["kind"] == "vector":
        frame.index += 1
    names = find_columns([column["name"] for column in encoding["columns"]], frame.columns)
    x = np.zeros((len(frame if row_indices is None else row_indices), count_features(encoding)), np.float32)
    start = 0
    for column in encoding["columns"]:
        cells = frame[names[column["name"]]]
        if cells.ndim > 1:
            raise ValueError(f"two columns are named {column['name']!r}")
        values = parse_column(column, cells if row_indices is None else cells.take(row_indices))
        features = x[:, start : (start := start + _count_column_features(column))]
        if column["kind"] == "category":
            _write_category_features(column, values, features)
        else:
            for index, feature in enumerate(_compute_numeric_features(column, values)):
                features[:, index] = feature
    return x


def find_columns(expected_names: list[str], actual_names: Any) -> dict[str, Any]:
    """Map each expected name to its actual name. Raises a ValueError that lists the missing columns."""
    matches = match_names(expected_names, actual_names)
    if missing_names := [repr(name) for name in expected_names if name not in matches]:
        raise ValueError(f"the model needs the column {', '.join(missing_names)}, which these rows lack")
    return matches


def count_features(encoding: Encoding) -> int:
    """Return the width of an encoded row."""
    if encoding["kind"] == "array":
        return math.prod(encoding["shape"])
    return sum(map(_count_column_features, encoding["columns"]))


def list_feature_columns(encoding: Encoding) -> list[str] | None:
    """Return the name of the column that each feature is computed from. None for an array's values."""
    if encoding["kind"] == "array":
        return None
    return [column["name"] for column in encoding["columns"] for _ in range(_count_column_features(column))]


def reorder_columns(encoding: Encoding, names: list[str]) -> tuple[Encoding, np.ndarray]:
    """Return the encoding with its columns in the order of `names`, and each feature's previous index."""
    columns = {column["name"]: column for column in encoding["columns"]}
    ends = np.cumsum([*map(_count_column_features, columns.values())])
    indices = dict(zip(columns, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    reordered = encoding | {"columns": [columns[name] for name in names]}
    return reordered, np.concatenate([indices[name] for name in names])


def _count_column_features(column: ColumnSchema) -> int:
    if column["kind"] == "category":
        return column.get("indicator_count", len(column["categories"])) + len(column.get("effects", ()))
    return 1 + ("tail" in column) + 2 * len(column.get("periods", ())) + bool(column.get("gaps"))


def _write_category_features(column: ColumnSchema, keys: Any, features: np.ndarray) -> None:
    """Write the indicators and then the effects into zeroed `features`. An unseen category leaves zeros."""
    codes = keys.set_categories(column["categories"]).codes
    indicator_count = column.get("indicator_count", len(column["categories"]))
    (row_indices,) = np.nonzero((codes >= 0) & (codes < indicator_count))
    features[row_indices, codes[row_indices]] = 1
    for index, effects in enumerate(column.get("effects", ()), indicator_count):
        features[:, index] = np.append(effects, 0)[codes]


def _compute_numeric_features(column: ColumnSchema, values: np.ndarray) -> Iterator[np.ndarray]:
    missing_mask = np.isnan(values)
    values = np.where(missing_mask, column["fill"], values)
    yield _standardize_values(values, column)
    if tail := column.get("tail"):
        yield _standardize_values(np.arcsinh((values - column["fill"]) / tail["spread"]), tail)
    for period in column.get("periods", ()):
        angle = 2 * np.pi * values / period
        yield np.sin(angle) * ~missing_mask
        yield np.cos(angle) * ~missing_mask
    if column.get("gaps"):
        yield missing_mask


def _standardize_values(values: np.ndarray, scaling: dict[str, Any]) -> np.ndarray:
    standardized = (values - scaling["center"]) / scaling["scale"]
    return np.clip(standardized, -MAX_STANDARDIZED_VALUE, MAX_STANDARDIZED_VALUE)


def _reshape_rows(shape: list[int], rows: Any) -> np.ndarray:
    """Return [rows, *shape] from rows that are flat or have that shape."""
    values = np.asarray(rows)
    sizes = [size for size in values.shape[1:] if size != 1]
    if sizes not in ([size for size in shape if size != 1], [math.prod(shape)]):
        raise ValueError(f"the model needs rows of shape {tuple(shape)}, not {values.shape[1:]}")
    return values.reshape(len(values), *shape)


def _encode_array(encoding: Encoding, rows: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
    """Encode in chunks, which bounds the size of the float64 copy."""
    if encoding.get("channels_last"):
        rows = np.moveaxis(rows, -1, 1)
    x = np.empty((len(row_indices), count_features(encoding)), np.float32)
    chunk_size = math.ceil(ARRAY_CHUNK_VALUES / x.shape[1])
    for start in range(0, len(x), chunk_size):
        chunk = slice(start, start + chunk_size)
        values = rows[row_indices[chunk]].reshape(-1, x.shape[1]).astype(np.float64)
        values -= encoding["center"]
        values /= encoding["scale"]
        x[chunk] = values
        if not (is_finite := np.isfinite(x[chunk])).all():
            row, index = np.argwhere(~is_finite)[0]
            raise ValueError(f"row {row_indices[start + row] + 1}, value {index + 1} is missing or infinite")
    return x
