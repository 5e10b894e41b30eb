"""Tells copied rows from independent rows that are equal because the features have few combinations."""

import numpy as np

from sweeper.data.splitting.dependence import count_distinct
from sweeper.data.splitting.table import Table, hash_rows


def hash_features(table: Table) -> np.ndarray:
    """Return [row] keys, equal where all features are equal. Without features, every row is distinct."""
    if not table.feature_names:
        return np.arange(table.row_count)
    return hash_rows(map(table.read_column, table.feature_names), table.row_count)


def hash_shuffled_features(table: Table) -> np.ndarray:
    """Return `hash_features` after shuffling each column separately, which leaves only chance collisions."""
    random = np.random.default_rng(0)
    columns = (table.read_column(n).take(random.permutation(table.row_count)) for n in table.feature_names)
    return hash_rows(columns, table.row_count)


def has_identifying_feature(table: Table, combination_count: int) -> bool:
    """Return whether one fine-grained feature distinguishes most combinations, so shuffling proves nothing."""
    return any(
        len(column.distinct_values)
        > max(
            min(combination_count, len(column.values)) / 2,
            100 if column.kind == "category" or column.is_integer else 30,
        )
        for column in table.sample_features
    )


def has_few_combinations(table: Table, feature_hashes: np.ndarray) -> bool:
    """Return whether most rows repeat only because new rows, too, would repeat them."""
    combination_count = count_distinct(feature_hashes)
    rows_per_combination = table.row_count / combination_count
    if rows_per_combination >= 100:
        return True
    if rows_per_combination < 1.5 or has_identifying_feature(table, combination_count):
        return False
    if rows_per_combination >= 20:
        return True
    return count_distinct(hash_shuffled_features(table)) <= 1.25 * combination_count
