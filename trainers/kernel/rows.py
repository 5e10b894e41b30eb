"""A split in the form that the kernel reads."""

from __future__ import annotations

import numpy as np

from ..inputs import NetworkInputs
from .layout import pad_array
from .records import Rows, pack_records

_MAX_SPARSE_DENSITY = 0.4
"""The fraction of nonzero entries below which skipping a column's zeros is faster than multiplying them."""
_MIN_SPARSE_COLUMN_COUNT = 16
_DENSITY_SAMPLE_ROWS = 1024
_BLOCK_ENTRY_COUNT = 2**20


class KernelRows:
    """The rows of `inputs`, divided into dense and sparse columns. If all are dense, x is not copied."""

    def __init__(self, inputs: NetworkInputs, allow_sparse: bool = True) -> None:
        self.inputs = inputs
        x = np.ascontiguousarray(inputs.x, np.float32)
        is_sparse = _find_sparse_columns(x) if allow_sparse else np.zeros(x.shape[1], bool)
        dense_columns, sparse_columns = np.flatnonzero(~is_sparse), np.flatnonzero(is_sparse)
        entry_counts, entry_columns, entry_values = _compress_rows(x, is_sparse)
        self.max_entry_count = int(entry_counts.max(initial=0))
        self.record = Rows(
            x=x,
            feature_count=x.shape[1],
            dense_values=x.take(dense_columns, 1) if len(sparse_columns) else x,
            dense_columns=pad_array(dense_columns, np.int32),
            dense_count=len(dense_columns),
            sparse_columns=sparse_columns.astype(np.int32),
            sparse_count=len(sparse_columns),
            entry_starts=np.concatenate([[0], entry_counts.cumsum()]),
            entry_columns=pad_array(entry_columns, np.int32),
            entry_values=pad_array(entry_values, np.float32),
            numeric_indices=np.ascontiguousarray(inputs.numeric_indices, np.int64),
            bin_positions=np.ascontiguousarray(inputs.bin_positions, np.float32),
            bin_counts=np.ascontiguousarray(inputs.bin_counts, np.int64),
            bin_means=np.ascontiguousarray(inputs.bin_means, np.float32),
            binned_count=len(inputs.bin_counts),
        )
        self.packed_record = pack_records([self.record])


def _find_sparse_columns(x: np.ndarray) -> np.ndarray:
    sample = x[:: max(1, len(x) // _DENSITY_SAMPLE_ROWS)]
    is_sparse = np.count_nonzero(sample, axis=0) < _MAX_SPARSE_DENSITY * len(sample)
    return is_sparse & (is_sparse.sum() >= _MIN_SPARSE_COLUMN_COUNT)


def _compress_rows(x: np.ndarray, is_sparse: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's number of nonzero entries in the sparse columns, and the entries' columns and values."""
    if not is_sparse.any():
        return np.zeros(len(x), np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32)
    blocks, block_rows = [], max(1, _BLOCK_ENTRY_COUNT // x.shape[1])
    for start in range(0, len(x), block_rows):
        block = x[start : start + block_rows]
        positions = np.flatnonzero((block != 0) & is_sparse)
        row_starts = np.arange(len(block) + 1) * x.shape[1]
        counts = np.diff(positions.searchsorted(row_starts))
        blocks.append((counts, (positions - row_starts[:-1].repeat(counts)).astype(np.int32), block.take(positions)))
    counts, columns, values = map(np.concatenate, zip(*blocks, strict=True))
    return counts, columns, values
