"""Partitions of rows, and how similar a column is within their groups."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from sweeper.data.splitting.column_names import has_category_name
from sweeper.data.splitting.table import Column, Table

MAX_COMPARED_FEATURES = 30
MIN_Z_SCORE = 4
"""A correlation within this many standard errors of zero is reported as zero."""
PLACEHOLDER_SIZE_FACTOR = 50
"""A key on this many times the median number of rows, such as 0 or "guest", means "unknown"."""


class Partition:
    """Rows grouped by equal keys. A missing or placeholder key leaves its rows in groups of one."""

    def __init__(self, keys: np.ndarray, has_placeholders: bool = True) -> None:
        distinct_keys, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
        is_unknown = np.isnan(distinct_keys)
        if has_placeholders:
            is_unknown |= counts >= max(PLACEHOLDER_SIZE_FACTOR * np.median(counts), 0.02 * len(keys))
        self.known_indices = np.flatnonzero(~is_unknown[codes])
        self.sizes = counts[~is_unknown]
        """[group] row counts of the known keys, in key order."""
        self.groups = np.where(
            is_unknown[codes], len(self.sizes) + np.arange(len(keys)), (np.cumsum(~is_unknown) - 1)[codes]
        )
        """[row] group indices, not consecutive."""

    @property
    def repeated_share(self) -> float:
        """The fraction of rows that share their key."""
        return float(self.sizes[self.sizes > 1].sum() / len(self.groups))

    @cached_property
    def typical_size(self) -> float:
        """The size of the median row's group, among rows with a known key."""
        return float(np.median(self.sizes.repeat(self.sizes))) if len(self.sizes) else 0.0

    def measure_correlation(self, column: Column, is_ordered: bool = False) -> float:
        """Return the intraclass correlation of `column`: 1 if constant within groups, 0 if not significant.

        It is 1 minus the ratio of the mean distance within groups to that between random rows. With
        `is_ordered`, rows of adjacent keys also serve as the reference, so a smooth trend counts as zero.
        """
        pair_count = int((self.sizes - 1).sum())
        if not pair_count:
            return 0.0
        rows, same_group, next_group, random_rows = self._pairs
        references = (random_rows, next_group) if is_ordered else (random_rows,)
        distances = min((_compute_distances(column, rows, other) for other in references), key=np.sum)
        if np.count_nonzero(distances) < MIN_Z_SCORE**2:
            return 0.0
        correlation = float(1 - _compute_distances(column, rows, same_group).sum() / distances.sum())
        return correlation if correlation * np.sqrt(pair_count) >= MIN_Z_SCORE else 0.0

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, ...]:
        """The rows of repeated keys, and for each a row of the same key, of the next key and of any key."""
        random = np.random.default_rng(0)
        shuffled = random.permutation(self.known_indices)
        order = shuffled[self.groups[shuffled].argsort(kind="stable")]
        groups, starts = self.groups[order], self.sizes.cumsum() - self.sizes
        offsets = np.arange(len(order)) - starts[groups]
        next_groups = np.where(groups + 1 < len(self.sizes), groups + 1, groups - 1)
        is_repeated = self.sizes[groups] > 1
        partners = (order[starts[g] + (offsets + 1) % self.sizes[g]][is_repeated] for g in (groups, next_groups))
        return order[is_repeated], *partners, random.permutation(order[is_repeated])


def measure_serial_correlation(target: Column, column: Column) -> float:
    """Return how well adjacent values of `column` predict `target`: 1 if perfectly, about 0 if not at all."""
    shuffled = np.random.default_rng(0).permutation(len(column.values))
    order = shuffled[column.codes[shuffled].argsort(kind="stable")]
    reference = _compute_distances(target, shuffled[:-1], shuffled[1:]).sum()
    distance = _compute_distances(target, order[:-1], order[1:]).sum()
    if target.kind == "category":  # sorted classes still have boundaries
        distance -= len(target.distinct_values) - 1
    return float(1 - distance / reference) if reference else 0.0


def is_category_attribute(table: Table, name: str) -> bool:
    """Return whether a category determines column `name`, as a product does its price, or a city its latitude."""
    column = replace(table.sample_columns[name], kind="category")  # values must be equal, not only close
    return any(
        Partition(other.values).measure_correlation(column) >= 0.99
        for other in table.sample_features
        if has_category_name(other.name) and other.name != name
    )


def merge_groups(*partitions: np.ndarray) -> np.ndarray:
    """Return [row] indices of the finest groups that keep together every group of each [row] key array."""
    row_indices = np.arange(len(partitions[0]))
    representatives = []
    for keys in partitions:
        _, first_indices, codes = np.unique(keys, return_index=True, return_inverse=True)
        representatives.append(first_indices[codes])
    return find_components(len(row_indices), np.tile(row_indices, len(partitions)), np.concatenate(representatives))


def find_components(node_count: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return [node] component indices of the undirected graph with these edges."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(sources), bool), (sources, targets)), shape=(node_count, node_count))
    return csgraph.connected_components(graph, directed=False)[1]


def count_distinct(keys: np.ndarray) -> int:
    """Return the number of distinct integer keys."""
    return int(np.count_nonzero(np.diff(np.sort(keys)))) + bool(len(keys))


def _compute_distances(column: Column, rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
    if column.kind == "category":
        return column.codes[rows] != column.codes[other_rows]
    return np.square(column.ranks[rows] - column.ranks[other_rows])
