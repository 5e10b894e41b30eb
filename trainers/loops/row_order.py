"""Detects rows that a loop reshuffles in each epoch. Their order depends on every earlier epoch's draws."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from .variables import walk_objects

_SAMPLED_COLUMN_COUNT = 32


def compute_row_signatures(variables: Mapping[str, Any], state: dict[str, Any]) -> dict[str, np.ndarray]:
    """Return one number per row of each list, array, tensor and data frame in `variables` but not in `state`."""
    signatures_by_id: dict[int, np.ndarray | None] = {id(value): None for _, value in walk_objects({"state": state})}
    signatures = {}
    for path, value in list(walk_objects(variables)):
        if id(value) not in signatures_by_id:
            signatures_by_id[id(value)] = None
            with suppress(TypeError, ValueError, RuntimeError):  # no rows, or no arithmetic on their type
                signatures_by_id[id(value)] = _compute_signature(value)
        if (signature := signatures_by_id[id(value)]) is not None:
            signatures[path] = signature
    return signatures


def is_reordered(before: np.ndarray, after: np.ndarray) -> bool:
    """Return whether two row signatures hold the same rows in a different order."""
    return not np.array_equal(before, after, equal_nan=True) and np.array_equal(
        np.sort(before), np.sort(after), equal_nan=True
    )


def _compute_signature(value: Any) -> np.ndarray | None:
    torch, pandas = sys.modules.get("torch"), sys.modules.get("pandas")
    if type(value) is list or (type(value) is np.ndarray and value.dtype == object and value.ndim == 1):
        return np.fromiter(map(id, value), np.uint64, len(value))
    if type(value) is np.ndarray and value.dtype.kind in "SU" and value.ndim == 1:
        return np.fromiter(map(hash, value), np.int64, len(value))
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            return _sample_columns(value).sum(1)
    if torch and type(value) is torch.Tensor:
        return _sample_columns(value.detach()).sum(1).cpu().real.double().numpy()
    if pandas and type(value) in (pandas.DataFrame, pandas.Series):
        columns = pandas.DataFrame(value).iloc[:, :4]
        return pandas.util.hash_pandas_object(columns, index=False).to_numpy()
    return None


def _sample_columns(array: Any) -> Any:
    rows = array.reshape(len(array), -1)
    return rows[:, :: max(1, rows.shape[1] // _SAMPLED_COLUMN_COUNT)]
