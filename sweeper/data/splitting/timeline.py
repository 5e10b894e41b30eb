"""The `data.time` column: reading it, and describing the periods that it divides."""

from typing import NamedTuple

import numpy as np

from sweeper.data.raw_dataset import RawDataset, RawSplit
from sweeper.data.split_summary import Decision
from sweeper.data.splitting.assignment import UNUSED, Fractions, assign_by_time
from sweeper.data.splitting.grouping import find_setting_column
from sweeper.errors import InputError

MAX_UNUSED_SHARE = 0.2
"""Detected groups constrain a split by time only if that leaves at most this fraction of the rows unused."""


class Timeline(NamedTuple):
    """The rows' times, by which `data.time` splits them."""

    name: str
    is_date: bool
    times: np.ndarray
    """[row] of the source: days since 1970, or the column's numbers."""

    def can_enforce(self, keys: np.ndarray, fractions: Fractions) -> bool:
        """Return whether the groups in `keys` are short-lived enough to stay in one period each."""
        splits = assign_by_time(self.times, keys, fractions)
        return bool(np.isin(fractions.required_splits, splits).all() and (splits == UNUSED).mean() <= MAX_UNUSED_SHARE)

    def format_time(self, time: float) -> str:
        """Return `time` in ISO 8601 or as a number."""
        if not self.is_date:
            return f"{time:.15g}"
        return str(np.datetime64(round(time * 86_400), "s")).removesuffix("T00:00:00").replace("T", " ")


def read_timeline(raw_dataset: RawDataset) -> Timeline | None:
    """Return the column that `data.time` names, if set. Raises InputError unless every row has a time."""
    if raw_dataset.source.time is None:
        return None
    name = find_setting_column(raw_dataset, "data.time", raw_dataset.source.time)
    if (column_type := raw_dataset.get_column_type(name)) not in ("date", "number"):
        raise InputError(
            f"{raw_dataset.main.path}: data.time names {name!r}, which is read as a {column_type} and has no "
            f"order. Name a column of dates or numbers, or declare data.columns: {{{name!r}: date}}."
        )
    return Timeline(name, column_type == "date", read_times(raw_dataset, raw_dataset.main, name))


def read_times(raw_dataset: RawDataset, split: RawSplit, name: str) -> np.ndarray:
    """Return the [row] values of time column `name`. Raises InputError if one is missing."""
    times = raw_dataset.parse_column(name, split)
    if (is_missing := np.isnan(times)).any():
        raise InputError(
            f"{split.path}: column {name!r}, row {split.get_row_number(int(is_missing.argmax()))}: data.time is "
            f"missing, in {is_missing.sum():,} of {len(times):,} rows. Fill in or remove those rows."
        )
    return times


def describe_periods(timeline: Timeline, split_times: dict[str, np.ndarray], unused_count: int) -> Decision:
    """Return the decision that lists each split's period. Raises InputError if test rows precede training."""
    periods = ", ".join(
        f"{name} {timeline.format_time(times.min())} to {timeline.format_time(times.max())}"
        for name, times in split_times.items()
    )
    if "test" in split_times and split_times["test"].min() < split_times["training"].max():
        raise InputError(
            f"data.time is {timeline.name!r}, but the data.test file has rows that precede training rows: "
            f"{periods}. Remove those rows, set data.test to a fraction, or remove data.time."
        )
    text = f"Rows are split by {timeline.name!r}: {periods}."
    if unused_count:
        text += f" {unused_count:,} rows are unused, because their group starts in an earlier period."
    return Decision("time", timeline.name, text)
