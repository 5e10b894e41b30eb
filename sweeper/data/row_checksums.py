"""Identifies the validation rows by their raw cells, so that sweeps with other encodings or splits can be compared."""

import zlib
from typing import Any

import numpy as np

from sweeper.data.raw_dataset import RawDataset, RawSplit
from sweeper.data.row_identity import RowIdentity, RowSource

_MAX_ARRAY_VALUE_COUNT = 2**22
"""The checksum of a larger array covers evenly spaced rows."""
_TYPE_SAMPLE_SIZE = 100


def identify_validation_rows(raw_dataset: RawDataset, validation: RawSplit) -> tuple[RowIdentity, np.ndarray]:
    """Return the identity of `validation`, a split of `raw_dataset`, and its row ids [row].

    An id counts from the end of the sources, so appending validation arrays to the training arrays keeps their ids.
    """
    files: list[Any] = [raw_dataset.main, raw_dataset.validation]
    files = [file for file in files if getattr(file, "all_rows", None) is validation.all_rows][:1] or files
    row_ids = len(validation.all_labels) - 1 - validation.row_indices.astype(np.int64)
    return RowIdentity([_describe_source(file) for file in files], zlib.crc32(np.sort(row_ids).data)), row_ids


def _describe_source(file: RawSplit) -> RowSource:
    rows = file.all_rows
    if isinstance(rows, np.ndarray):
        checksums = {"x": _compute_number_checksum(rows[:: -(-rows.size // _MAX_ARRAY_VALUE_COUNT) or 1])}
    else:
        checksums = {name: _compute_column_checksum(cells) for name, cells in rows.items() if name != file.target}
    return RowSource(len(rows), file.target, _compute_column_checksum(file.all_labels), checksums)


def _compute_column_checksum(cells: Any) -> int:
    """Return a checksum that is independent of the column's declared type, and of the spelling of its categories."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "iuf":
        return _compute_number_checksum(cells)
    import pandas as pd

    if cells.dtype.kind in "iuf":
        return _compute_number_checksum(cells.to_numpy(np.float64, na_value=np.nan))
    if isinstance(cells, pd.Series) and cells.dtype == object:  # such as lists, which are not hashable
        cells = cells.map(str)
    codes, values = pd.factorize(cells, use_na_sentinel=False)

    def parse_numbers(count: int) -> np.ndarray:
        texts = pd.Series(list(map(str, np.asarray(values[:count], object))))
        return pd.to_numeric(texts, errors="coerce").to_numpy(np.float64, na_value=np.nan)

    is_numeric = np.isfinite(parse_numbers(_TYPE_SAMPLE_SIZE)).mean() >= 0.5
    return _compute_number_checksum(parse_numbers(len(values))[codes] if is_numeric else codes)


@np.errstate(over="ignore")
def _compute_number_checksum(values: np.ndarray) -> int:
    numbers = values.astype(np.float32, order="C")
    numbers[np.isnan(numbers)] = np.nan  # NaN has several bit patterns
    return zlib.crc32(numbers.data)
