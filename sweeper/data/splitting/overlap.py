"""Compares a validation or test file with the rows of the other files."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sweeper.data.raw_dataset import RawDataset, RawSplit
from sweeper.data.split_summary import Decision, SplitSummary
from sweeper.data.splitting.dependence import MIN_Z_SCORE, Partition
from sweeper.data.splitting.duplicates import (
    has_few_combinations,
    has_identifying_feature,
    hash_features,
    hash_shuffled_features,
)
from sweeper.data.splitting.grouping import NO_GROUP, detect_entity
from sweeper.data.splitting.near_duplicates import find_near_duplicates
from sweeper.data.splitting.table import Column, Table, build_table, parse_column
from sweeper.errors import InputError

MAX_INCIDENTAL_SHARE = 0.02
"""Detected overlap up to this fraction of a file is reported but not refused."""


class Overlap(NamedTuple):
    """The rows that a held-out split shares with another split."""

    is_shared: np.ndarray
    """[held-out row] mask."""
    relation: str
    """Completes "N of the test rows ... training rows"."""
    is_leak: bool
    column: str | None = None
    remedy: str = ""


def check_overlap(
    raw_dataset: RawDataset, summary: SplitSummary, splits: dict[str, RawSplit], target: Column
) -> tuple[list[Decision], np.ndarray]:
    """Compare the last of `splits`, keyed by name, with the others. `target` covers them all, in order.

    Returns the decisions, and [row] keys that are equal for the last split's dependent rows.
    Raises InputError if test rows also train or validate.
    """
    *reference_names, name = splits
    held_out = splits[name]
    table = build_table(raw_dataset, list(splits.values()), target)
    start = table.row_count - len(held_out)
    keys, overlaps = _find_overlaps(raw_dataset, summary, table, list(splits.values()), start)
    decisions = []
    for overlap in overlaps:
        if not (shared_count := np.count_nonzero(overlap.is_shared)):
            continue
        text = (
            f"{shared_count:,} of the {len(held_out):,} {name} rows {overlap.relation} "
            f"{' or '.join(reference_names)} rows"
        )
        if overlap.is_leak and name == "test":
            raise InputError(
                f"{held_out.path}: {text}, first row {held_out.get_row_number(int(overlap.is_shared.argmax()))}, "
                "so the test score would not hold on new rows. Remove them from one file, or put all rows in "
                f"data.source and set data.validation and data.test to fractions.{overlap.remedy}"
            )
        effect = f"which inflates the {name} score" if overlap.is_leak else "as new rows can be expected to"
        decisions.append(Decision("overlap", overlap.column, f"{text}, {effect}."))
        break
    return decisions, keys[start:]


def _find_overlaps(
    raw_dataset: RawDataset, summary: SplitSummary, table: Table, splits: Sequence[RawSplit], start: int
) -> tuple[np.ndarray, list[Overlap]]:
    """Return [row] group keys, and the overlaps of the rows from `start` with those before, worst first."""
    feature_hashes, group_setting = hash_features(table), raw_dataset.source.group
    has_combinations = any(decision.kind == "few_combinations" for decision in summary.decisions)
    overlaps = [] if has_combinations else [_compare_exactly(table, feature_hashes, start, group_setting)]
    keys = np.arange(table.row_count) if has_combinations else feature_hashes
    if group_setting == NO_GROUP:
        return keys, overlaps

    remedy = " If new rows will be related to known rows in the same way, set data.group: none."
    group_name = summary.group
    if group_setting is None and group_name not in table.sample_columns:
        entity = detect_entity(raw_dataset, table, summary.time)
        group_name = entity.name if entity else None
    if group_name is not None:
        values = parse_column(raw_dataset, splits, group_name).values
        keys = Partition(values, has_placeholders=group_setting is None).groups
        relation = f"share a value of {group_name!r} with"
    elif not has_combinations and (duplicates := find_near_duplicates(table, feature_hashes)):
        keys, relation = duplicates.keys, "are near-duplicates of"
    else:
        return keys, overlaps
    is_shared = np.isin(keys[start:], keys[:start])
    is_leak = group_setting is not None or (summary.time is None and is_shared.mean() > MAX_INCIDENTAL_SHARE)
    overlaps.append(Overlap(is_shared, relation, bool(is_leak), group_name, remedy))
    return keys, sorted(overlaps, key=lambda overlap: not overlap.is_leak)


def _compare_exactly(table: Table, hashes: np.ndarray, start: int, group_setting: str | None) -> Overlap:
    """Equal rows are a leak unless the reference rows repeat each other as often, and harmlessly."""
    is_shared, relation = np.isin(hashes[start:], hashes[:start]), "have the same features as"
    if not is_shared.any() or has_few_combinations(table, hashes):
        return Overlap(is_shared, relation, is_leak=False)
    counts = np.unique_counts(hashes[:start]).counts
    chance_share = 0.0
    if not has_identifying_feature(table, len(counts)):
        shuffled_hashes = hash_shuffled_features(table)
        chance_share = float(np.isin(shuffled_hashes[start:], shuffled_hashes[:start]).mean())
    # A new row matches one of the reference rows about as often as one of them matches another.
    expected_share = max(counts[counts > 1].sum() / start, chance_share)
    standard_error = np.sqrt(expected_share * (1 - expected_share) / len(is_shared))
    if is_shared.mean() > expected_share + MIN_Z_SCORE * standard_error:
        return Overlap(is_shared, relation, is_leak=True)
    is_leak = group_setting != NO_GROUP and is_shared.mean() > MAX_INCIDENTAL_SHARE + 2 * chance_share
    remedy = " If equal rows are independent observations, set data.group: none."
    return Overlap(is_shared, relation, bool(is_leak), remedy=remedy)
