"""Assigns groups of rows to the training, validation and test splits, and to jackknife folds."""

from typing import NamedTuple

import numpy as np

from sweeper.data.splitting.table import Column

TRAIN, VALIDATION, TEST, UNUSED = range(4)
FOLD_COUNT = 20


class Fractions(NamedTuple):
    """The shares of the source's rows to hold out; 0 for a split that has its own file or no rows."""

    validation: float
    test: float

    def assign_positions(self, positions: np.ndarray) -> np.ndarray:
        """Return the split of each position in [0, 1]."""
        return np.digitize(positions, [1 - self.validation - self.test, 1 - self.test])

    @property
    def required_splits(self) -> list[int]:
        return [TRAIN, *(split for split, share in zip((VALIDATION, TEST), self, strict=True) if share)]


def assign_stratified(target: Column, keys: np.ndarray, fractions: Fractions) -> np.ndarray:
    """Return [row] splits for shuffled rows, stratified by the class or target band of each group's first row."""
    _, first_indices, groups, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    if target.kind == "category":
        _, training_indices, strata = np.unique(target.values, return_index=True, return_inverse=True)
    else:
        band_count = int(np.clip(len(sizes) // 20, 1, 50))
        strata = target.values.argsort(kind="stable").argsort() * band_count // len(keys)
        training_indices = np.zeros(1, int)
    splits = fractions.assign_positions(_compute_positions(first_indices, sizes, strata[first_indices]))
    splits[groups[training_indices]] = TRAIN  # every class needs a training row
    return splits[groups]


def assign_entities(target: Column, keys: np.ndarray, fractions: Fractions, random: np.random.Generator) -> np.ndarray:
    """Return [row] splits for shuffled rows whose groups may be few, large and of mixed classes."""
    _, first_indices, groups, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    # The order of first appearance would put large groups first, and so in the training split.
    priorities = random.permutation(len(sizes))[first_indices.argsort().argsort()]
    if target.kind == "category":
        strata = target.codes[first_indices]
        strata = np.where(np.bincount(strata)[strata] >= 5, strata + 1, 0)  # smaller strata would all train
    else:
        strata = compute_target_bands(target, groups, priorities)
    splits = fractions.assign_positions(_compute_positions(priorities, sizes, strata))
    for split in fractions.required_splits:
        if split not in splits and (group_counts := np.bincount(splits)).max() > 1:
            donors = np.flatnonzero(splits == group_counts.argmax())
            splits[donors[np.lexsort((priorities[donors], sizes[donors]))[0]]] = split
    if target.kind == "category":  # every class needs a training row
        for class_code in np.setdiff1d(target.codes, target.codes[splits[groups] == TRAIN]):
            splits[groups[np.argmax(target.codes == class_code)]] = TRAIN
    return splits[groups]


def assign_by_time(times: np.ndarray, keys: np.ndarray, fractions: Fractions) -> np.ndarray:
    """Return [row] splits in time order. Equal times and equal keys never span two splits.

    A group belongs to the period in which it starts. Its rows in later periods are UNUSED.
    """
    start_times = compute_start_times(times, keys)
    distinct_times, time_indices, counts = np.unique(start_times, return_inverse=True, return_counts=True)
    splits = fractions.assign_positions((counts.cumsum() - counts / 2) / len(times))
    required_splits = fractions.required_splits
    if len(counts) >= len(required_splits) and not np.isin(required_splits, splits).all():
        splits[:] = TRAIN  # a few uneven periods: hold out the last ones whole
        splits[len(counts) - len(required_splits) :] = required_splits
    periods = splits[np.searchsorted(distinct_times, times, "right") - 1]
    return np.where(periods == splits[time_indices], periods, UNUSED)


def compute_target_bands(target: Column, groups: np.ndarray, priorities: np.ndarray) -> np.ndarray:
    """Return [group] quantile bands of the mean rank of a numeric target. `priorities` [group] break ties."""
    mean_ranks = np.bincount(groups, target.ranks) / np.bincount(groups)
    band_count = int(np.clip(len(priorities) // 20, 1, 50))
    return np.lexsort((priorities, mean_ranks)).argsort() * band_count // len(priorities)


def compute_start_times(times: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return [row] the earliest time among the rows with the same key."""
    groups = np.unique(keys, return_inverse=True)[1]
    start_times = np.full(groups.max() + 1, np.inf)
    np.minimum.at(start_times, groups, times)
    return start_times[groups]


def assign_folds(keys: np.ndarray) -> np.ndarray:
    """Return [row] fold indices that deal out groups in order of first appearance."""
    _, first_indices, groups = np.unique(keys, return_index=True, return_inverse=True)
    # With few repeats, a row keeps the fold of an ungrouped split, so stored fold scores stay paired with new ones.
    has_few_repeats = len(first_indices) >= max(0.8 * len(keys), 5 * FOLD_COUNT)
    ordinals = first_indices if has_few_repeats else first_indices.argsort().argsort()
    return (ordinals % FOLD_COUNT).astype(np.uint8)[groups]


def assign_time_folds(times: np.ndarray) -> np.ndarray:
    """Return [row] fold indices of equally many consecutive rows in time order."""
    ranks = times.argsort(kind="stable").argsort()
    return (ranks * min(FOLD_COUNT, len(times)) // len(times)).astype(np.uint8)


def compute_effective_size(keys: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return Kish's effective sample size, for rows that are identical within each group."""
    group_weights = np.bincount(np.unique(keys, return_inverse=True)[1], weights)
    return float(group_weights.sum() ** 2 / np.square(group_weights).sum())


def _compute_positions(priorities: np.ndarray, sizes: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return each group's midpoint in [0, 1] among its stratum's rows, with groups in order of priority."""
    order = np.lexsort((priorities, strata))
    totals = np.bincount(strata, weights=sizes)
    starts = totals.cumsum() - totals
    positions = np.empty(len(sizes))
    positions[order] = (sizes[order].cumsum() - sizes[order] / 2 - starts[strata[order]]) / totals[strata[order]]
    return positions
