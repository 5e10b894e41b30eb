"""Finds groups of rows that are almost equal and share their target, where no column identifies them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from heapq import nlargest
from itertools import chain, islice

import numpy as np

from sweeper.data.splitting.column_names import has_category_name
from sweeper.data.splitting.dependence import MAX_COMPARED_FEATURES, Partition, find_components, is_category_attribute
from sweeper.data.splitting.table import TIME_NAME, Column, Table, hash_column, hash_rows

MIN_REPEATED_SHARE = 0.03
ROUNDING_RADIUS, MIN_NOISY_SHARE = 1e-4, 0.12
"""Beyond this many standard deviations, real measurements hold a few percent of almost equal rows."""
MAX_GROUP_SIZE = 30
MAX_DISTANCE_COLUMNS = 12
QUERY_COUNT, NEIGHBOR_COUNT = 256, 64


@dataclass(frozen=True)
class NearDuplicates:
    """Groups of almost equal rows, and in what they agree."""

    keys: np.ndarray
    """[row], equal within a group."""
    description: str
    """What the rows of a group have in common."""
    column: str | None = None
    is_ordered: bool = False
    """Whether the keys are measurements, so that adjacent keys can be similar without being related."""


def find_near_duplicates(table: Table, feature_hashes: np.ndarray) -> NearDuplicates | None:
    """Return the first grouping under which enough distinct rows repeat each other's target, or None."""
    distinct_indices = np.sort(np.unique(feature_hashes, return_index=True)[1])
    sample_indices = np.sort(np.unique(feature_hashes[table.sample_indices], return_index=True)[1])
    features, sample_target = table.sample_features, table.sample_target
    if len(sample_indices) < len(table.sample_indices):  # exact duplicates are no evidence of inexact ones
        features = [column.take(sample_indices) for column in features]
        sample_target = sample_target.take(sample_indices)
    features.sort(key=lambda column: -len(column.distinct_values))
    if len(sample_indices) < 20:
        return None
    for candidate in chain(
        _group_by_other_columns(table, features),
        _group_by_distance(table, features),
        _group_by_shared_value(table, features, sample_target),
    ):
        partition = Partition(candidate.keys[distinct_indices])
        if _is_duplication(partition, table.target.take(distinct_indices), candidate.is_ordered):
            return replace(candidate, keys=Partition(candidate.keys).groups)
    return None


def _is_duplication(partition: Partition, target: Column, is_ordered: bool) -> bool:
    # Similar rows have similar numeric targets anyway, and so do equal measurements.
    min_correlation = 0.3 if target.kind == "category" else 0.8
    return (
        partition.repeated_share >= (0.5 if is_ordered else MIN_REPEATED_SHARE)
        and partition.typical_size <= MAX_GROUP_SIZE
        and len(partition.sizes) >= (100 if is_ordered else 20)
        and partition.measure_correlation(target, is_ordered) >= min_correlation
    )


def _group_by_other_columns(table: Table, features: list[Column]) -> Iterator[NearDuplicates]:
    """Yield rows that are equal but for a few columns, such as a load time and a batch number."""
    if len(features) < 3:
        return
    row_count = len(features[0].values)
    varying = [c for c in features if c.kind == "date" or len(c.distinct_values) > row_count / 2]
    all_hashes, best_pair_count = hash_rows(features, row_count), 0
    best_ignored: list[Column] = []
    for base in ([], varying) if 0 < len(varying) <= min(3, len(features) / 2) else ([],):
        base_hashes = all_hashes - hash_rows(base, row_count)
        pair_counts = {c: _count_pairs(base_hashes - hash_column(c)) for c in features if c not in base}
        for extra in [[], *([column] for column in nlargest(3, pair_counts, key=pair_counts.__getitem__))]:
            hashes, ignored = base_hashes - hash_rows(extra, row_count), base + extra
            key_columns = [column for column in features if column not in ignored]
            pair_count = _count_pairs(hashes)
            if pair_count > 1.5 * best_pair_count and _is_isolated(hashes, key_columns, table.sample_fraction):
                best_pair_count, best_ignored = pair_count, ignored
    if names := [column.name for column in best_ignored]:
        keys = hash_rows((table.read_column(n) for n in table.feature_names if n not in names), table.row_count)
        yield NearDuplicates(keys, f"differ only in {' and '.join(map(repr, sorted(names)))}", names[0])


def _is_isolated(hashes: np.ndarray, key_columns: list[Column], sample_fraction: float) -> bool:
    """Return whether equal `hashes` are too frequent for chance, and nearly equal rows are rarer."""
    pair_count, row_count = _count_pairs(hashes), len(hashes)
    if len(key_columns) < 2 or pair_count < MIN_REPEATED_SHARE * sample_fraction * row_count / 2:
        return False
    match_probabilities = [np.square(np.bincount(column.codes) / row_count).sum() for column in key_columns]
    chance_pair_count = float(np.prod(match_probabilities)) * row_count**2 / 2
    strongest_columns = [key_columns[index] for index in np.argsort(match_probabilities)[:3]]
    return pair_count >= 2 * chance_pair_count and all(
        _count_pairs(hashes - hash_column(column)) <= 1.5 * pair_count for column in strongest_columns
    )


def _count_pairs(keys: np.ndarray) -> int:
    counts = np.unique_counts(keys).counts
    return int((counts * (counts - 1)).sum() // 2)


def _group_by_distance(table: Table, features: list[Column]) -> Iterator[NearDuplicates]:
    """Yield rows whose continuous features are much closer to each other than to any other row."""
    columns = list(islice(filter(_is_continuous, features), MAX_DISTANCE_COLUMNS))
    if not columns:
        return
    scalings = [(np.nanmean(column.values), np.nanstd(column.values)) for column in columns]

    def standardize_columns(columns: Iterator[Column]) -> np.ndarray:
        scaled = ((c.values - mean) / scale for c, (mean, scale) in zip(columns, scalings, strict=True))
        return np.column_stack([np.nan_to_num(values, nan=-3) for values in scaled])

    # Rounded values coincide by chance, so a radius below the rounding step proves nothing.
    resolution = min(np.median(np.diff(c.distinct_values)) / s for c, (_, s) in zip(columns, scalings, strict=True))
    radius = _find_radius(standardize_columns(iter(columns)), max(1e-6, resolution), table.sample_fraction)
    if radius is None:
        return
    from scipy.spatial import KDTree

    points = standardize_columns(table.read_column(column.name) for column in columns)
    point_hashes = hash_rows((Column(str(i), "number", v) for i, v in enumerate(points.T)), len(points))
    _, first_indices, codes = np.unique(point_hashes, return_index=True, return_inverse=True)
    points = points[first_indices]  # a tree cannot separate equal points
    tree = KDTree(points, balanced_tree=False)
    neighbors = tree.query(points[tree.indices], k=8, distance_upper_bound=radius)[1]
    sources, ranks = np.nonzero(neighbors < len(points))
    components = find_components(len(points), tree.indices[sources], neighbors[sources, ranks])
    partition = Partition(components[codes][table.sample_indices])
    compared = table.sample_features[:MAX_COMPARED_FEATURES]
    if np.mean([partition.measure_correlation(column) >= 0.9 for column in compared]) >= 0.5:
        yield NearDuplicates(components[codes], "have almost equal features")


def _is_continuous(column: Column) -> bool:
    """Return whether `column` holds fractional measurements with no dominant value."""
    return bool(
        column.kind == "number"
        and not column.is_integer
        and len(column.distinct_values) >= 20
        and np.bincount(column.codes).max() <= len(column.values) / 2
        and np.nanstd(column.values) > 0  # tiny values underflow
        and not TIME_NAME.search(column.name)
    )


def _find_radius(points: np.ndarray, min_radius: float, sample_fraction: float) -> float | None:
    """Return a radius that holds neighbors while a much larger one holds hardly more. points: [row, column]."""
    query_indices = np.random.default_rng(0).permutation(len(points))[:QUERY_COUNT]
    neighbor_count, norms = min(NEIGHBOR_COUNT, len(points) - 1), np.square(points).sum(1)
    nearest = []
    for chunk in np.array_split(query_indices, 8):
        squared = norms - 2 * points[chunk] @ points.T
        squared[np.arange(len(chunk)), chunk] = np.inf
        nearest.append(np.partition(squared, neighbor_count - 1)[:, :neighbor_count] + norms[chunk, None])
    distances = np.sort(np.sqrt(np.concatenate(nearest).clip(0)))
    distances = distances[distances[:, -1] > min_radius]  # a default value that many rows hold
    if not len(distances):
        return None

    radii = min_radius * 1.2 ** np.arange(90)
    gap_factor = max(2, 16 ** (1 / points.shape[1]))  # multiplies the neighbors of a uniform density by 16
    counts, outer_counts = np.searchsorted(np.sort(distances, None), [radii, gap_factor * radii])
    hit_counts = np.searchsorted(np.sort(distances[:, 0]), radii)
    min_shares = np.where(radii <= ROUNDING_RADIUS, MIN_REPEATED_SHARE, MIN_NOISY_SHARE)
    min_hits = np.maximum(8, min_shares * sample_fraction * len(distances))
    is_gap = (outer_counts <= 1.2 * counts) & (hit_counts >= min_hits) & (counts <= distances.size / 2)
    if not is_gap.any():
        return None
    return float(radii[is_gap & (counts == counts[is_gap].max())][0] * np.sqrt(gap_factor))


def _group_by_shared_value(table: Table, features: list[Column], target: Column) -> Iterator[NearDuplicates]:
    """Yield rows that share a fine-grained measurement, such as the income of an unnamed customer."""
    for column in features:
        is_repeated = 100 <= len(column.distinct_values) <= (1 - table.sample_fraction / 5) * len(column.values)
        if (
            column.kind == "number"
            and is_repeated
            and not TIME_NAME.search(column.name)
            and not has_category_name(column.name)
            and Partition(column.values).measure_correlation(target, is_ordered=True) >= 0.3
            and not is_category_attribute(table, column.name)
        ):
            keys = table.read_column(column.name).values
            yield NearDuplicates(keys, f"share a value of {column.name!r}", column.name, is_ordered=True)
