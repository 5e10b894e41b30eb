"""Decides which rows depend on each other and must stay in one split."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np

from sweeper.data.raw_dataset import RawDataset
from sweeper.data.split_summary import Decision
from sweeper.data.splitting.column_names import has_entity_name
from sweeper.data.splitting.dependence import Partition, count_distinct, merge_groups
from sweeper.data.splitting.duplicates import has_few_combinations, hash_features
from sweeper.data.splitting.entities import Entity, find_entity
from sweeper.data.splitting.near_duplicates import find_near_duplicates
from sweeper.data.splitting.table import Table, parse_column
from sweeper.errors import InputError

NO_GROUP = "none"


@dataclass(frozen=True)
class Grouping:
    """Which rows must stay in one split, and the decisions that led there."""

    keys: np.ndarray
    """[row] integers, equal for dependent rows."""
    decisions: list[Decision] = field(default_factory=list)
    entity: Entity | None = None
    is_inexact: bool = False
    """Whether a group can hold rows with different features."""
    is_enforced: bool = True
    """False for groups that recur over time: they share jackknife folds but not splits."""


def find_groups(
    raw_dataset: RawDataset,
    table: Table,
    time_name: str | None,
    sequence_names: Collection[str],
    can_enforce: Callable[[np.ndarray], bool],
) -> Grouping:
    """Return the groups given by `data.group`, or else by an entity column or by duplicate rows.

    `can_enforce(keys)` says whether detected groups are compatible with the split by time.
    """
    group_setting = raw_dataset.source.group
    if group_setting not in (None, NO_GROUP):
        return _group_by_setting(raw_dataset, table, str(group_setting))
    entity = detect_entity(raw_dataset, table, time_name, sequence_names) if group_setting is None else None
    if entity is None:
        table = table.exclude_features(list(sequence_names))
        grouping = _group_duplicates(table, include_near_duplicates=group_setting is None)
        if can_enforce(grouping.keys):
            return grouping
        text = "Equal or almost equal rows recur throughout the period, so only time decides their split."
        return Grouping(grouping.keys, [Decision("near_duplicates", None, text)], is_enforced=False)

    partition = Partition(table.read_column(entity.name).values)
    if not can_enforce(partition.groups):
        text = (
            f"The entities in {entity.name!r} recur throughout the period, so the scores are those of later rows "
            f"of known entities. `data.group: {entity.name}` scores only new ones."
        )
        return Grouping(partition.groups, [Decision("group", entity.name, text)], is_enforced=False)
    text = (
        f"{entity.name!r} identifies {len(partition.sizes):,} entities with repeated rows. Each stays in one split, "
        f"and {_list_names(entity)} not trained on. `data.group: none` splits by row."
    )
    keys = _add_duplicates(table.exclude_features([entity.name, *entity.nested_names]), partition.groups)
    return Grouping(keys, [Decision("group", entity.name, text)], entity, is_inexact=True)


def detect_entity(
    raw_dataset: RawDataset, table: Table, time_name: str | None, sequence_names: Collection[str] = ()
) -> Entity | None:
    """Return the entity column, unless it is the time, the weight, a declared number or the only feature."""
    if not raw_dataset.is_table:
        return None
    ignored_names = {
        name
        for name, column in table.sample_columns.items()
        if name in (time_name, raw_dataset.weight_name)
        or (raw_dataset.source.columns and column.is_integer and raw_dataset.is_declared(name))
    }
    entity = find_entity(table, ignored_names, sequence_names)
    if entity is None or not set(table.feature_names) - {entity.name, *entity.nested_names}:
        return None
    is_numeric_feature = entity.name in table.feature_names and table.sample_columns[entity.name].kind == "number"
    may_be_attribute = is_numeric_feature and not has_entity_name(entity.name)
    return None if may_be_attribute and _is_attribute_of_duplicates(table, entity.name) else entity


def _is_attribute_of_duplicates(table: Table, name: str) -> bool:
    """Return whether duplicate rows explain the repeats of column `name`, and it does not number them."""
    column = table.read_column(name)
    keys = _group_duplicates(table.exclude_features([name]), include_near_duplicates=True).keys
    first_indices = np.unique(keys, return_index=True)[1]
    is_counter = column.is_consecutive and len(column.distinct_values) >= 0.98 * len(first_indices)
    if is_counter or not 0.9 * len(column.distinct_values) <= len(first_indices) < table.row_count:
        return False
    partition = Partition(column.values[first_indices])
    return partition.measure_correlation(table.target.take(first_indices), is_ordered=True) < 0.2


def find_setting_column(raw_dataset: RawDataset, key: str, name: str) -> str:
    """Return the column that setting `key` names. Raises InputError if it is absent, the target or nested."""
    name = raw_dataset.find_column(key, name)
    if name == raw_dataset.main.target:
        raise InputError(f"{raw_dataset.main.path}: {name!r} is data.target, so it cannot also be {key}.")
    if raw_dataset.get_column_type(name) == "unsupported":
        raise InputError(f"{raw_dataset.main.path}: {key} names {name!r}, which holds lists, records or bytes.")
    return name


def _group_by_setting(raw_dataset: RawDataset, table: Table, group_setting: str) -> Grouping:
    name = find_setting_column(raw_dataset, "data.group", group_setting)
    partition = Partition(parse_column(raw_dataset, [raw_dataset.main], name).values, has_placeholders=False)
    if not len(partition.sizes):
        raise InputError(f"{raw_dataset.main.path}: data.group names {name!r}, which is empty in every row.")
    text = f"Each of the {len(partition.sizes):,} values of {name!r} stays in one split, and it is not trained on."
    if missing_count := table.row_count - len(partition.known_indices):
        text += f" The {missing_count:,} rows without a value are split by row."
    keys = _add_duplicates(table.exclude_features([name]), partition.groups)
    return Grouping(keys, [Decision("group", name, text)], Entity(name, []), is_inexact=True)


def _add_duplicates(table: Table, groups: np.ndarray) -> np.ndarray:
    """Merge entities that share identical rows, unless chance collisions chain many of them together."""
    feature_hashes = hash_features(table)
    if count_distinct(feature_hashes) == table.row_count:
        return groups
    merged_groups = merge_groups(groups, feature_hashes)
    max_size = max(int(np.bincount(groups).max()), table.row_count // 50)
    is_chained = np.bincount(merged_groups).max() > max_size
    return groups if is_chained else merged_groups


def _group_duplicates(table: Table, include_near_duplicates: bool) -> Grouping:
    feature_hashes = hash_features(table)
    distinct_count = count_distinct(feature_hashes)
    if has_few_combinations(table, feature_hashes):
        text = (
            f"The {table.row_count:,} rows hold only {distinct_count:,} combinations of features, which new "
            "rows will repeat, so they are split by row."
        )
        return Grouping(np.arange(table.row_count), [Decision("few_combinations", None, text)])
    if include_near_duplicates and (duplicates := find_near_duplicates(table, feature_hashes)):
        keys = merge_groups(duplicates.keys, feature_hashes)
        sizes = np.bincount(keys)
        text = (
            f"{sizes[sizes > 1].sum():,} rows form {np.count_nonzero(sizes > 1):,} groups of near-duplicates "
            f"that {duplicates.description}. Each stays in one split; `data.group: none` splits by row."
        )
        return Grouping(keys, [Decision("near_duplicates", duplicates.column, text)], is_inexact=True)
    if distinct_count == table.row_count:
        return Grouping(feature_hashes)
    duplicate_count = table.row_count - distinct_count
    subject = "1 row repeats" if duplicate_count == 1 else f"{duplicate_count:,} rows repeat"
    text = f"{subject} another row's features; equal rows stay in one split."
    return Grouping(feature_hashes, [Decision("duplicates", None, text)])


def _list_names(entity: Entity) -> str:
    if not entity.nested_names:
        return "the column is"
    return f"it and {', '.join(map(repr, entity.nested_names))} are"
