"""The data layer's output: encoded arrays, and the metadata of their encoding and split."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np

from sweeper.data.row_identity import RowIdentity
from sweeper.data.split_summary import SplitSummary
from trainers.interface import Fold

Task = Literal["classification", "regression"]
TargetTransform = Literal["log", "log1p"]


class Rows(NamedTuple):
    """One split. x: float32 [rows, features], C-contiguous.

    y: [rows]; int64 indices into `Dataset.classes`, or float32 (target − center) / scale.
    """

    x: np.ndarray
    y: np.ndarray


class RawRows(NamedTuple):
    """One split of a table before encoding, in the order of its `Rows`. The index is the file's row number."""

    x: Any
    """A DataFrame."""
    y: Any
    """A Series of the original labels or values."""

    def hash_cells(self) -> list[np.ndarray]:
        """Return a hash of the column names and types, and one of each row."""
        from pandas.util import hash_pandas_object

        header = np.frombuffer(json.dumps([[name, str(dtype)] for name, dtype in self.x.dtypes.items()]).encode(), "u1")
        return [header, hash_pandas_object(self.x.astype("str"), index=False).to_numpy()]


@dataclass(frozen=True)
class Dataset:
    """The encoded splits, with the schema and the target encoding that produced them."""

    task: Task
    train: Rows
    """With `folds`: every row outside the test split."""
    validation: Rows
    """With `folds`: the rows that have an out-of-fold prediction, which is `train` itself except with `data.time`."""
    test: Rows | None
    input_shape: tuple[int, ...]
    """One row as a user's model sees it: (features,), or (channels, height, width) for images."""
    encoding: dict[str, Any]
    """JSON that `sweeper.data.encoding.encode` needs to turn new raw rows into x."""
    classes: list[Any] = field(default_factory=list)
    """The original labels, as JSON values."""
    target_center: float = 0.0
    target_scale: float = 1.0
    columns: list[tuple[str, str]] = field(default_factory=list)
    """For tables: each column's name, and how it was read or why it was left out."""
    notes: list[str] = field(default_factory=list)
    """Remarks on the task and the classes for `check`, one sentence each."""
    split: SplitSummary = field(default_factory=SplitSummary)
    jackknife_folds: dict[str, np.ndarray] = field(default_factory=dict)
    """Jackknife fold indices [row] for "validation" and "test", where rows of that split are dependent."""
    folds: list[Fold] = field(default_factory=list)
    fold_features: list[list[int]] = field(default_factory=list)
    """This and the next two are the fields of `trainers.interface.Problem`."""
    row_weights: dict[str, np.ndarray] = field(default_factory=dict)
    target_transform: TargetTransform | None = None
    weight_name: str | None = None
    """The column of `row_weights`."""
    raw_rows: dict[str, RawRows] = field(default_factory=dict)
    """For "train", "validation" and "test" of a table, if `Source.keeps_raw_rows`."""
    has_raw_inputs: bool = False
    """Whether training reads `raw_rows`, so that they are part of the fingerprint."""
    row_identity: RowIdentity | None = None
    validation_row_ids: np.ndarray | None = None
    """[row]; see `identify_validation_rows`."""

    @property
    def max_training_row_count(self) -> int:
        """The most rows that one network trains on."""
        return max((len(fold.train_indices) for fold in self.folds), default=len(self.train.y))

    def count_numeric_features(self) -> int:
        """Return the number of inputs that have more than two distinct values in the training rows."""
        x = self.train.x
        is_numeric = ((x > x.min(0)) & (x < x.max(0))).any(0)
        return int(max((is_numeric[features].sum() for features in self.fold_features), default=is_numeric.sum()))

    @property
    def positive_class(self) -> int:
        """Of two classes, the index of the less frequent one in the training rows. Otherwise, or in a tie, 1."""
        return 0 if len(self.classes) == 2 and self.train.y.mean() > 0.5 else 1

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the training and validation data. Candidate ids break ties, so it omits test rows."""
        metadata: list[Any] = [self.task, self.input_shape, self.classes, self.target_center, self.target_scale]
        # Fits store their score on each validation fold, so a group or time column must not change unnoticed.
        has_split_column = self.split.group is not None or self.split.time is not None
        jackknife_folds = self._get_folds("validation") if has_split_column else []
        arrays = [*self.train, *(() if self.validation is self.train else self.validation), *jackknife_folds]
        if self.folds or self.row_weights or self.target_transform:  # otherwise stored sweeps keep their hash
            metadata += [len(self.folds), self.fold_features, self.target_transform]
            arrays += [*chain.from_iterable(self.folds), *self._get_weights("train"), *self._get_weights("validation")]
        if self.has_raw_inputs:
            metadata.append(self.compute_raw_fingerprint("train", "validation"))
        return _compute_digest(metadata, *arrays)

    @cached_property
    def test_fingerprint(self) -> str:
        """A hash of the test rows, their folds and their weights."""
        return _compute_digest(None, *(self.test or ()), *self._get_folds("test"), *self._get_weights("test"))

    def compute_raw_fingerprint(self, *split_names: str) -> str:
        """Return a hash of these splits' `raw_rows`, which can differ where the encoded rows do not."""
        raw_splits = [self.raw_rows[name] for name in split_names if name in self.raw_rows]
        return _compute_digest(None, *chain.from_iterable(split.hash_cells() for split in raw_splits))

    def _get_weights(self, split_name: str) -> list[np.ndarray]:
        return [self.row_weights[split_name]] if split_name in self.row_weights else []

    def _get_folds(self, split_name: str) -> list[np.ndarray]:
        return [self.jackknife_folds[split_name]] if split_name in self.jackknife_folds else []


def _compute_digest(metadata: Any, *arrays: np.ndarray) -> str:
    digest = hashlib.sha256(json.dumps([metadata, [array.shape for array in arrays]]).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]
