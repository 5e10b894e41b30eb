"""Raw rows as float64 columns that compare across files, with a bounded sample for screening."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np

from sweeper.data.raw_dataset import RawDataset, RawSplit
from sweeper.errors import InputError

MAX_SAMPLE_CELLS = 4_000_000
SAMPLE_ROW_LIMITS = (2_000, 50_000)
MAX_ARRAY_COLUMNS = 200
"""Rows of a wider array, and images, are compared only as a whole."""
TIME_NAME = re.compile(r"(?i:(^|[\W_])(day|week|month|year|hour|minute|time|timestamp|date|epoch|age)s?($|[\W_]))")

ColumnKind = Literal["number", "date", "category"]


@dataclass(frozen=True, eq=False)
class Column:
    """values: float64 [row], NaN where missing. A category's values are 53-bit hashes of its keys."""

    name: str
    kind: ColumnKind
    values: np.ndarray

    @cached_property
    def distinct_values(self) -> np.ndarray:
        """Sorted, without NaN."""
        return np.unique(self.values[~np.isnan(self.values)])

    @cached_property
    def is_integer(self) -> bool:
        return self.kind == "number" and bool((self.distinct_values % 1 == 0).all())

    @cached_property
    def is_consecutive(self) -> bool:
        """Whether the values fill their range in equal steps, with few gaps. Needs two distinct values."""
        values = self.distinct_values
        return bool(len(values) >= 0.95 * (np.ptp(values) / np.diff(values).min() + 1))

    @cached_property
    def codes(self) -> np.ndarray:
        """[row] indices into `distinct_values`; a missing value gets the index after the last."""
        return np.unique(self.values, return_inverse=True)[1]

    @cached_property
    def ranks(self) -> np.ndarray:
        """[row] mid-ranks in (0, 1)."""
        counts = np.bincount(self.codes)
        return ((counts.cumsum() - counts / 2) / len(self.codes))[self.codes]

    def take(self, row_indices: np.ndarray) -> Column:
        """Return the column of the rows at `row_indices`."""
        return replace(self, values=self.values[row_indices])


@dataclass(frozen=True)
class Table:
    """Every row's target, a sample of every column, and a reader that parses one whole column at a time."""

    target: Column
    sample_indices: np.ndarray
    """Ascending, so the sample keeps the file order."""
    sample_columns: dict[str, Column]
    """Sorted by name, so that the file's column order changes no decision."""
    feature_names: list[str]
    read_column: Callable[[str], Column]

    @property
    def row_count(self) -> int:
        return len(self.target.values)

    @property
    def sample_fraction(self) -> float:
        return len(self.sample_indices) / self.row_count

    @cached_property
    def sample_target(self) -> Column:
        return self.target.take(self.sample_indices)

    @property
    def sample_features(self) -> list[Column]:
        return [self.sample_columns[name] for name in self.feature_names]

    def exclude_features(self, names: Sequence[str]) -> Table:
        """Return a copy whose features omit `names`."""
        return replace(self, feature_names=[name for name in self.feature_names if name not in names])


def build_table(raw_dataset: RawDataset, splits: Sequence[RawSplit], target: Column) -> Table:
    """Return the rows of `splits`, concatenated. Excluded columns that cannot be parsed are omitted."""
    readable_names, feature_names = _get_column_names(raw_dataset, splits)
    row_count = len(target.values)
    sample_size = int(np.clip(MAX_SAMPLE_CELLS // max(1, len(readable_names)), *SAMPLE_ROW_LIMITS))
    is_sampled = row_count > sample_size
    sample_indices, sample_splits = np.arange(row_count), list(splits)
    if is_sampled:
        sample_indices = np.sort(np.random.default_rng(0).choice(row_count, sample_size, replace=False))
        starts = np.cumsum([0, *map(len, splits)])
        parts = np.split(sample_indices, np.searchsorted(sample_indices, starts[1:-1]))
        selections = (split.take(part - start) for split, part, start in zip(splits, parts, starts, strict=False))
        sample_splits = [RawSplit.from_rows(s.path, s.rows, s.labels, s.target) for s in selections]

    sample_columns = {}
    for name in sorted(readable_names):
        with suppress(*(() if name in feature_names else (InputError,))):
            sample_columns[name] = parse_column(raw_dataset, sample_splits, name)

    @lru_cache(maxsize=2)
    def read_column(name: str) -> Column:
        return parse_column(raw_dataset, splits, name) if is_sampled else sample_columns[name]

    return Table(target, sample_indices, sample_columns, sorted(feature_names), read_column)


def parse_column(raw_dataset: RawDataset, splits: Sequence[RawSplit], name: str) -> Column:
    """Return column `name` of `splits`, concatenated. Raises InputError if it is absent or invalid."""
    if not raw_dataset.is_table:
        arrays = [split.all_rows[split.row_indices, int(name)] if name else _hash_bytes(split) for split in splits]
        values = np.concatenate(arrays, dtype=np.float64)
        return Column(name, "number", np.where(np.abs(values) < 1e150, values, np.nan))  # encoding refuses those
    parts = [raw_dataset.parse_column(name, split) for split in splits]
    column_type = raw_dataset.get_column_type(name)
    if column_type != "category":
        return Column(name, "date" if column_type == "date" else "number", np.concatenate(parts))
    return Column(name, "category", np.concatenate([_hash_categories(part) for part in parts]))


def hash_column(column: Column) -> np.ndarray:
    """Return uint64 [row] hashes, salted with the name so that their sum over columns hashes a row."""
    # Zeros and NaNs each have several bit patterns.
    hashes = np.where(np.isnan(column.values), np.inf, column.values + 0.0).view(np.uint64)
    hashes += np.uint64(hash(column.name) % 2**64)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64's finalizer
        hashes ^= hashes >> np.uint64(shift)
        hashes *= np.uint64(multiplier)
    return hashes ^ (hashes >> np.uint64(31))


def hash_rows(columns: Iterable[Column], row_count: int) -> np.ndarray:
    """Return uint64 [row] hashes, equal where all `columns` are equal. Their order differs between processes."""
    return sum(map(hash_column, columns), np.zeros(row_count, np.uint64))


def _get_column_names(raw_dataset: RawDataset, splits: Sequence[RawSplit]) -> tuple[list[str], set[str]]:
    """Return the names of the readable columns and of the features. An array's whole row is named ""."""
    if raw_dataset.is_table:
        names = [n for n in raw_dataset.column_names if raw_dataset.get_column_type(n) != "unsupported"]
        return names, set(raw_dataset.feature_names)
    shape, *other_shapes = {split.all_rows.shape[1:] for split in splits}
    is_narrow = not other_shapes and len(shape) == 1 and shape[0] <= MAX_ARRAY_COLUMNS
    names = list(map(str, range(shape[0]))) if is_narrow else [""]
    return names, set(names)


def _hash_categories(categorical: Any) -> np.ndarray:
    """Return float64 [row] hashes of a `pandas.Categorical`'s keys, with NaN for missing values."""
    import pandas as pd

    keys = categorical.categories.to_numpy(object)
    hashes = pd.util.hash_array(keys, categorize=False) >> np.uint64(11)
    return np.where(keys == "", np.nan, hashes)[categorical.codes]


def _hash_bytes(split: RawSplit) -> np.ndarray:
    """Return a fraction [row] that identifies each row's bytes."""
    hashes = (hash(split.all_rows[index].tobytes()) for index in split.row_indices)
    return np.fromiter(hashes, np.int64, len(split)) / 2**63
