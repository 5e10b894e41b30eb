"""Finds the column that identifies an entity, such as a customer or a patient, from its statistics."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from sweeper.data.splitting.column_names import has_category_name, has_entity_name, has_id_name
from sweeper.data.splitting.dependence import (
    MAX_COMPARED_FEATURES,
    MIN_Z_SCORE,
    Partition,
    count_distinct,
    is_category_attribute,
)
from sweeper.data.splitting.table import TIME_NAME, Column, Table

MIN_ENTITY_COUNT = 20
MANY_ENTITIES = 100
SMALL_GROUP_SIZE, LARGE_GROUP_SIZE = 20, 100


@dataclass(frozen=True)
class Entity:
    """The identifying column, and the other identifiers whose values each belong to one entity."""

    name: str
    nested_names: list[str]


def find_entity(table: Table, ignored_names: Collection[str], sequence_names: Collection[str]) -> Entity | None:
    """Return the identifier that best explains the target, or None if every column is an ordinary feature."""
    matches: list[tuple[float, str, Partition]] = []
    numeric_feature_names = set()
    for name, sample in table.sample_columns.items():
        is_nominal = (
            sample.kind == "category" or name in sequence_names or (sample.is_integer and has_entity_name(name))
        )
        if name in ignored_names or not _is_candidate(table, sample, is_nominal):
            continue
        column = table.read_column(name)
        partition = Partition(column.values)
        if not is_nominal and name in table.feature_names:
            if not _is_numeric_code(column, table.target) or is_category_attribute(table, name):
                continue
            numeric_feature_names.add(name)
        if (correlation := _score_entity(table, name, partition, is_nominal)) is not None:
            matches.append((correlation, name, partition))
    # A number may be an attribute of the entity, so it is the identifier only if nothing else is.
    matches = [match for match in matches if match[1] not in numeric_feature_names] or matches
    if not matches:
        return None
    # Of a customer and the customer's accounts, the coarser partition keeps both in one split.
    best_correlation = max(correlation for correlation, _, _ in matches)
    _, name, partition = min(
        (match for match in matches if match[0] >= best_correlation - 0.05),
        key=lambda match: count_distinct(match[2].groups) * (0.9 if has_id_name(match[1]) else 1),
    )
    nested_names = [
        other_name
        for _, other_name, other in matches
        if other_name not in (name, *numeric_feature_names) and _is_nested(other, partition)
    ]
    return Entity(name, nested_names)


def _is_candidate(table: Table, sample: Column, is_nominal: bool) -> bool:
    """Screen a column on the sample, so that few are read whole."""
    distinct_count = len(sample.distinct_values)
    if not MIN_ENTITY_COUNT <= distinct_count < np.count_nonzero(~np.isnan(sample.values)):
        return False
    if not is_nominal and (not sample.is_integer or TIME_NAME.search(sample.name)):
        return False
    partition = Partition(sample.values)
    return bool(
        has_id_name(sample.name)
        or partition.measure_correlation(table.sample_target, not is_nominal)
        or _has_clustered_features(table, sample.name, partition, is_nominal)
    )


def _score_entity(table: Table, name: str, partition: Partition, is_nominal: bool) -> float | None:
    """Return the target's intraclass correlation if the groups are entities, else None.

    The fewer and larger the groups, the more they resemble a category, and the more evidence is required.
    """
    group_count, size = len(partition.sizes), partition.typical_size
    if group_count < MIN_ENTITY_COUNT or partition.repeated_share < 0.05:
        return None
    correlation = partition.measure_correlation(table.target, not is_nominal)
    is_id = has_id_name(name)
    is_clustered = _has_clustered_features(table, name, Partition(table.sample_columns[name].values), is_nominal)
    has_many_small_groups = group_count >= MANY_ENTITIES and size <= SMALL_GROUP_SIZE
    if partition.repeated_share < 0.5:
        is_entity = correlation >= 0.97 or (is_id and size <= SMALL_GROUP_SIZE)
    elif has_category_name(name):
        if has_many_small_groups:
            is_entity = correlation >= (0.5 if is_clustered else 0.9)
        else:
            is_entity = is_clustered and correlation >= 0.95
    elif has_entity_name(name) and (is_clustered or correlation > 0):
        is_entity = True
    elif size >= LARGE_GROUP_SIZE:
        is_entity = correlation >= 0.5 if is_clustered else correlation >= 0.95 and group_count >= 2 * size
    elif has_many_small_groups:
        is_entity = is_id or is_clustered or correlation >= (0.1 if is_nominal else 0.3)
    else:
        min_correlation = 0.5 if group_count >= 4 * size else 0.9 if group_count >= 2 * size else np.inf
        if is_clustered:
            min_correlation = 0 if is_id or group_count >= MANY_ENTITIES else 0.5
        is_entity = correlation >= min_correlation or (is_id and group_count >= 8 * size and correlation > 0)
    return correlation if is_entity else None


def _has_clustered_features(table: Table, name: str, partition: Partition, is_nominal: bool) -> bool:
    """Return whether most other features, and at least two, are similar within the sample's groups."""
    features = [column for column in table.sample_features if column.name != name][:MAX_COMPARED_FEATURES]
    similar_count = sum(partition.measure_correlation(column, not is_nominal) >= 0.5 for column in features)
    return similar_count >= max(2, len(features) / 2)


def _is_numeric_code(column: Column, target: Column) -> bool:
    """Return whether integers look assigned, not measured: evenly spread, with no trend in the target."""
    values = column.distinct_values
    value_range = values[-1] - values[0]
    is_file_ordered = (np.diff(column.values) >= 0).all()
    if column.is_consecutive and is_file_ordered:
        return True
    uniform_distance = np.abs((values - values[0]) / value_range - np.linspace(0, 1, len(values))).max()
    is_uniform = uniform_distance < 0.02 + 2 / np.sqrt(len(values))
    trend_z_score = abs(np.corrcoef(column.ranks, target.ranks)[0, 1]) * np.sqrt(len(values))
    is_code = column.is_consecutive or (is_uniform and (is_file_ordered or np.median(values) >= 1_000))
    return bool(is_code and trend_z_score < MIN_Z_SCORE)


def _is_nested(inner: Partition, outer: Partition) -> bool:
    outer_of_inner = np.zeros(inner.groups.max() + 1, outer.groups.dtype)
    outer_of_inner[inner.groups] = outer.groups
    return bool((outer_of_inner[inner.groups] == outer.groups).mean() >= 0.9)
