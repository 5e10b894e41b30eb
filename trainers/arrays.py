"""The few operations that numpy and torch name differently, so that all other formulas serve both.

Importing this module does not import torch.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

type Array = Any
"""A numpy array or a torch tensor."""
type Arrays = dict[str, Array]
type Device = Any
"""A torch device or its name. None stands for numpy."""


def get_namespace(array: Array) -> Any:
    """Return numpy or torch, whichever `array` belongs to."""
    if isinstance(array, np.ndarray | np.generic):
        return np
    import torch

    return torch


def get_device(array: Array) -> Device:
    """Return the device of a tensor, or None for a numpy array."""
    return None if isinstance(array, np.ndarray) else array.device


def to_device(array: np.ndarray, device: Device) -> Array:
    """Return `array` on `device`. On the host, the result shares its memory."""
    if device is None:
        return array
    import torch

    if array.flags.writeable:
        return torch.from_numpy(array).to(device)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # it is shared and never written
        return torch.from_numpy(array).to(device)


def to_numpy(array: Array) -> np.ndarray:
    """Return `array` on the host."""
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def make_indices(values: Any, reference: Array) -> Array:
    """Return the integers `values` as an int64 array beside `reference`."""
    return to_device(np.asarray(values, np.int64), get_device(reference))


def cast_array(array: Array, dtype: Any) -> Array:
    """Return `array` with `dtype`, which belongs to the same library."""
    return array.astype(dtype, copy=False) if isinstance(array, np.ndarray | np.generic) else array.to(dtype)


def take_indices(array: Array, indices: Array, axis: int = 0) -> Array:
    """Return a contiguous copy of the entries at `indices` along `axis`."""
    return array.take(indices, axis) if isinstance(array, np.ndarray) else array.index_select(axis, indices)


def apply_sigmoid(z: Array) -> Array:
    """Return 1 / (1 + exp(−z))."""
    return 1 / (1 + np.exp(-z)) if isinstance(z, np.ndarray) else z.sigmoid()


def apply_softmax(z: Array) -> Array:
    """Return the softmax along axis 1."""
    if not isinstance(z, np.ndarray):
        return z.softmax(1)
    exponentials = np.exp(z - z.max(1, keepdims=True))
    exponentials /= exponentials.sum(1, keepdims=True)
    return exponentials


def sum_by_index(indices: Array, values: Array, size: int) -> Array:
    """Return float64 [row, size]: for each row of `indices` and `values`, the sum of the values of each index."""
    if not isinstance(values, np.ndarray):
        return values.new_zeros(len(values), size).double().scatter_add_(1, indices, values.double())
    offsets = size * np.arange(len(values))[:, None]
    return np.bincount((indices + offsets).ravel(), values.ravel(), size * len(values)).reshape(-1, size)


def sort_rows(values: Array) -> Array:
    """Return values [row, entry] with each row in ascending order."""
    return np.sort(values) if isinstance(values, np.ndarray) else values.sort().values


def gather_rows(values: Array, indices: Array) -> Array:
    """Return values[row, indices[row, entry]]."""
    return np.take_along_axis(values, indices, 1) if isinstance(values, np.ndarray) else values.gather(1, indices)


def search_sorted_rows(sorted_values: Array, queries: Array, side: Literal["left", "right"]) -> Array:
    """Return `searchsorted` of each row of `queries` in the same row of `sorted_values`."""
    if isinstance(queries, np.ndarray):
        return np.stack([row.searchsorted(query, side) for row, query in zip(sorted_values, queries, strict=True)])
    return get_namespace(queries).searchsorted(sorted_values, queries, side=side)


def interpolate_columns(x: Array, knots: Sequence[np.ndarray], values: Sequence[np.ndarray]) -> Array:
    """Return `np.interp` of each column of x [row, column], with that column's `knots` and `values`."""
    if isinstance(x, np.ndarray):
        result = np.empty(x.shape, x.dtype)
        for column, table in enumerate(zip(knots, values, strict=True)):
            result[:, column] = np.interp(x[:, column], *table)
        return result
    # ONNX has no searchsorted, so this is a binary search in tables that are padded with their last entry.
    step_count = (max(map(len, knots)) - 1).bit_length()
    knot_table, value_table = (
        np.stack([np.pad(row, (0, 2**step_count + 1 - len(row)), "edge") for row in rows]).astype(np.float64)
        for rows in (knots, values)
    )
    widths = np.diff(knot_table)
    starts, widths, offsets, rises = (
        to_device(table.astype(np.float32).ravel(), x.device)
        for table in (knot_table[:, :-1], np.where(widths > 0, widths, 1), value_table[:, :-1], np.diff(value_table))
    )
    indices = make_indices(np.arange(len(knots)) * 2**step_count, x).expand(x.shape)
    for step in reversed(range(step_count)):
        indices = get_namespace(x).where(starts[indices + 2**step] <= x, indices + 2**step, indices)
    return offsets[indices] + ((x - starts[indices]) / widths[indices]).clip(0, 1) * rises[indices]
