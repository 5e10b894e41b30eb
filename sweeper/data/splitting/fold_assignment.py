"""Assigns groups of rows to the folds of a cross-validation."""

import heapq

import numpy as np

from sweeper.data.splitting.assignment import compute_start_times, compute_target_bands
from sweeper.data.splitting.table import Column

NOT_VALIDATED = -1
INITIAL_TRAINING_FRACTION = 0.5
"""With `data.time`: the earliest fraction of the rows, which every fold trains on and none validates."""


def assign_stratified_folds(
    target: Column, keys: np.ndarray, fold_count: int, random: np.random.Generator
) -> np.ndarray:
    """Return [row] folds that keep equal `keys` together, and balance the rows of each class or target band.

    A group of mixed classes is stratified by its rarest one. No fold is empty if there are `fold_count` groups.
    """
    _, first_indices, groups, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    priorities = random.permutation(len(sizes))[first_indices.argsort().argsort()]  # independent of the keys' values
    if target.kind == "category":
        frequency_ranks = np.bincount(target.codes).argsort(kind="stable").argsort()
        strata = np.full(len(sizes), len(frequency_ranks))
        np.minimum.at(strata, groups, frequency_ranks[target.codes])
    else:
        strata = compute_target_bands(target, groups, priorities)

    # In each stratum, the largest remaining group goes to the fold with the fewest rows of that stratum.
    order = np.lexsort((priorities, -sizes, strata))
    folds, fold_sizes = np.empty(len(sizes), np.int64), np.zeros(fold_count)
    for stratum_groups in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        heap = [(0, size, fold) for fold, size in enumerate(fold_sizes.tolist())]
        heapq.heapify(heap)
        stratum_folds = []
        for size in sizes[stratum_groups].tolist():
            row_count, earlier_row_count, fold = heap[0]
            heapq.heapreplace(heap, (row_count + size, earlier_row_count, fold))
            stratum_folds.append(fold)
        folds[stratum_groups] = stratum_folds
        fold_sizes += np.bincount(stratum_folds, sizes[stratum_groups], fold_count)
    return folds[groups]


def assign_forward_folds(times: np.ndarray, keys: np.ndarray, fold_count: int) -> np.ndarray:
    """Return [row] folds of consecutive periods, and NOT_VALIDATED for the initial period.

    A group belongs to the period in which it starts. Needs more than `fold_count` distinct start times.
    """
    _, time_indices, counts = np.unique(compute_start_times(times, keys), return_inverse=True, return_counts=True)
    positions, offsets = (counts.cumsum() - counts / 2) / len(times), np.arange(fold_count)
    starts = np.searchsorted(positions, np.linspace(INITIAL_TRAINING_FRACTION, 1, fold_count, endpoint=False))
    # Each period, the initial one too, gets at least one distinct time.
    starts = offsets + np.clip(np.maximum.accumulate(starts - offsets), 1, len(counts) - fold_count)
    return np.searchsorted(starts, time_indices, "right") - 1
