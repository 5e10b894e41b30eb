"""The `data.weight` column: reading and validating it."""

from collections.abc import Sequence

import numpy as np

from sweeper.data.raw_dataset import RawDataset, RawSplit
from sweeper.errors import InputError
from sweeper.runtime.schema import match_names
from trainers.interface import Fold

MAX_ROW_WEIGHT = 1e12
"""Keeps weighted sums far from the range limit of float32."""


def read_row_weights(
    raw_dataset: RawDataset, parts: dict[str, RawSplit], folds: Sequence[Fold]
) -> dict[str, np.ndarray]:
    """Return the float32 [row] weights of each part, or none without `data.weight`. Raises InputError."""
    if (name := raw_dataset.weight_name) is None:
        return {}
    weights = {split_name: _read_split_weights(raw_dataset, part, name) for split_name, part in parts.items()}
    subsets = [(parts[split_name].path, f"{split_name} row", values) for split_name, values in weights.items()]
    subsets += [
        (raw_dataset.main.path, f"training row of fold {number}", weights["training"][fold.train_indices])
        for number, fold in enumerate(folds, 1)
    ]
    for path, description, values in subsets:
        if not values.any():
            raise InputError(
                f"{path}: data.weight {name!r} is 0 in every {description}. "
                "Remove the rows of weight 0, or give them a weight."
            )
    return weights


def _read_split_weights(raw_dataset: RawDataset, split: RawSplit, name: str) -> np.ndarray:
    if not match_names([name], split.all_rows.columns):
        raise InputError(
            f"{split.path}: data.weight needs the column {name!r}, which this file lacks. "
            "Add it, with 1 in every row for equal weights."
        )
    values = raw_dataset.parse_column(name, split)
    invalid_indices = np.flatnonzero(~((values >= 0) & (values <= MAX_ROW_WEIGHT)))
    if len(invalid_indices):
        index = int(invalid_indices[split.row_indices[invalid_indices].argmin()])
        value_text = "missing" if np.isnan(values[index]) else f"{values[index]:g}"
        raise InputError(
            f"{split.path}: column {name!r}, row {split.get_row_number(index)}: data.weight must be a number from 0 "
            f"to {MAX_ROW_WEIGHT:g}, but is {value_text}. Correct or remove the row."
        )
    return values.astype(np.float32)
