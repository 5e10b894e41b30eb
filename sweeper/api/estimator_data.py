"""Converts the arguments of an estimator's `fit` into rows and the `data` section of a sweep."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..data.column_types import ColumnOptions
from ..data.labels import infer_target_schema, parse_labels
from ..data.readers.in_memory import find_unused_name
from ..data.source import InMemoryRows
from ..errors import InputError


class TrainingRows(NamedTuple):
    """The rows of `fit`, and the keys under `data` that name their columns."""

    rows: InMemoryRows
    settings: dict[str, Any]


def build_training_rows(x: pd.DataFrame | np.ndarray, y: np.ndarray, groups: Any, sample_weight: Any) -> TrainingRows:
    """Return one table with the target, the groups and the weights; for an array without those two, (x, y).

    In a table, an array's columns are declared as numbers, so that none is left out as an id or as a target leak.
    """
    extra_columns = {("target", "y"): y, ("group", "groups"): groups, ("weight", "sample_weight"): sample_weight}
    if isinstance(x, np.ndarray) and groups is None and sample_weight is None:
        return TrainingRows((x, y), {})
    if x.ndim > 2:
        raise InputError(f"groups and sample_weight require X with 2 dimensions, not the shape {x.shape}")
    frame = x.reset_index(drop=True) if isinstance(x, pd.DataFrame) else name_columns(x)
    settings: dict[str, Any] = {} if isinstance(x, pd.DataFrame) else {"columns": dict.fromkeys(frame, "number")}
    for (key, argument_name), values in extra_columns.items():
        if values is None:
            continue
        if (values := np.asarray(values)).shape != (len(frame),):
            raise InputError(
                f"{argument_name} must hold one value for each of the {len(frame):,} rows of X, "
                f"but has the shape {values.shape}"
            )
        if key == "group":
            values = _encode_groups(values)
        elif key == "weight" and not np.any(values):
            raise InputError("sample_weight is zero in every row, so there is nothing to learn")
        settings[key] = find_unused_name(argument_name, frame)
        frame = pd.concat([frame, pd.DataFrame({settings[key]: values})], axis=1)
    return TrainingRows(frame, settings)


def _encode_groups(groups: np.ndarray) -> np.ndarray:
    """Return [row] integers, so that no group is merged with another spelling or read as missing, as "NA" would be."""
    codes = pd.factorize(groups)[0]
    if (codes < 0).any():
        raise InputError(f"groups is missing in row {codes.argmin() + 1}; give that row a group of its own")
    return codes


def name_columns(x: np.ndarray | pd.DataFrame) -> pd.DataFrame:
    """Return [row, column] values as a DataFrame with scikit-learn's default names x0, x1, …."""
    return pd.DataFrame(x, copy=False).set_axis([f"x{index}" for index in range(x.shape[1])], axis=1)


def select_sweep_labels(classes: np.ndarray) -> np.ndarray:
    """Return the label that the sweep sees for each of the sorted `classes`, in the same order.

    It is the class's index where reading a table would change labels, as by merging "a" and "A" or refusing "NA".
    """
    if classes.dtype.kind in "iub":
        return classes
    cells = pd.Series(classes.tolist())
    try:
        labels = parse_labels(infer_target_schema(cells, ColumnOptions(is_typed=True), "classification"), cells)
    except ValueError:
        return np.arange(len(classes))
    is_unchanged = labels.dtype == object and labels.tolist() == classes.tolist()
    return labels if is_unchanged else np.arange(len(classes))
