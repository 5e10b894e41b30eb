"""Divides a raw dataset into training, validation and test rows that match how the model will be used."""

from dataclasses import dataclass, field, replace

import numpy as np

from sweeper.data.cross_validation import append_validation_arrays, build_cross_validation
from sweeper.data.dataset import Task
from sweeper.data.raw_dataset import RawDataset, RawSplit
from sweeper.data.split_summary import Decision, SplitSummary
from sweeper.data.splitting import assignment
from sweeper.data.splitting.assignment import TEST, TRAIN, UNUSED, VALIDATION, Fractions
from sweeper.data.splitting.dependence import count_distinct
from sweeper.data.splitting.grouping import Grouping, find_groups
from sweeper.data.splitting.overlap import check_overlap
from sweeper.data.splitting.screening import check_target_leaks, describe_sequence_number, find_sequence_numbers
from sweeper.data.splitting.table import Column, build_table
from sweeper.data.splitting.timeline import Timeline, describe_periods, read_timeline, read_times
from sweeper.data.target_encoding import factorize_labels
from sweeper.errors import InputError
from trainers.interface import Fold

SPLIT_NAMES = ("training", "validation", "test")


@dataclass(frozen=True)
class Splits:
    """The raw rows of each split, with the record of how they were assigned."""

    raw_dataset: RawDataset
    """Without the features that the split excludes."""
    parts: dict[str, RawSplit]
    """By SPLIT_NAMES; "test" is absent if there are no test rows."""
    summary: SplitSummary
    keys: np.ndarray
    """[source row] integers, equal for dependent rows."""
    folds: list[Fold] = field(default_factory=list)
    """With `folds`, "training" is every row outside the test split, and "validation" is a subset of it."""


def split_dataset(raw_dataset: RawDataset, task: Task, seed: int) -> Splits:
    """Assign the source's rows to splits. Raises InputError for a leaking column or an empty split."""
    main, fractions, timeline = raw_dataset.main, _get_fractions(raw_dataset), read_timeline(raw_dataset)
    if raw_dataset.is_ordered:
        order = np.arange(len(main))
        grouping, indices = Grouping(order), fractions.assign_positions((order + 0.5) / len(main))
    else:
        target = _build_target(main.labels, task)
        raw_dataset, grouping = _analyze_rows(raw_dataset, target, timeline, fractions)
        random = np.random.default_rng(seed)
        order = random.permutation(len(main))
        keys = grouping.keys[order] if grouping.is_enforced else order
        if timeline:
            indices = assignment.assign_by_time(timeline.times[order], keys, fractions)
        elif grouping.is_inexact:
            indices = assignment.assign_entities(target.take(order), keys, fractions, random)
        else:
            indices = assignment.assign_stratified(target.take(order), keys, fractions)

    fold_count = raw_dataset.source.fold_count
    if fold_count:  # only now, so that the test rows are those of the holdout split
        indices = _merge_validation_rows(indices, timeline.times[order] if timeline else None)
        if isinstance(raw_dataset.validation, RawSplit):
            raw_dataset = append_validation_arrays(raw_dataset, raw_dataset.validation)
            grouping = _regroup_rows(raw_dataset, task, fractions)
            added_rows = np.arange(len(main), len(raw_dataset.main))
            repeats_test_row = np.isin(grouping.keys[added_rows], grouping.keys[order[indices == TEST]])
            order, indices = np.append(order, added_rows), np.append(indices, np.where(repeats_test_row, UNUSED, TRAIN))
            main = raw_dataset.main

    parts = {}
    for index, name in enumerate(SPLIT_NAMES):
        if fold_count and index == VALIDATION:
            continue
        if index in fractions.required_splits:
            parts[name] = main.take(order[indices == index])
            if not len(parts[name]):
                raise _build_empty_split_error(main, name, grouping, timeline)
        elif isinstance(held_out := getattr(raw_dataset, name), RawSplit):
            parts[name] = held_out
    decisions = grouping.decisions
    if timeline:
        split_times = {name: read_times(raw_dataset, part, timeline.name) for name, part in parts.items()}
        decisions = [describe_periods(timeline, split_times, int(np.sum(indices == UNUSED))), *decisions]
    folds: list[Fold] = []
    if fold_count:
        train, target = parts.pop("training"), _build_target(main.labels, task)
        folds, validation, decision = build_cross_validation(train, target, grouping, timeline, fold_count, seed)
        parts, decisions = {"training": train, "validation": validation, **parts}, [decision, *decisions]
    group_name, time_name = (column.name if column else None for column in (grouping.entity, timeline))
    return Splits(raw_dataset, parts, SplitSummary(group_name, time_name, decisions), grouping.keys, folds)


def analyze_held_out(
    splits: Splits, task: Task, labels: dict[str, np.ndarray], weights: dict[str, np.ndarray]
) -> tuple[SplitSummary, dict[str, np.ndarray]]:
    """Return the complete summary, and jackknife fold indices [row] for held-out splits with dependent rows.

    `labels` has each part's encoded target, and `weights` its row weights, if any.
    Raises InputError if test rows also train or validate.
    """
    raw_dataset, summary = splits.raw_dataset, splits.summary
    decisions, effective_rows, jackknife_folds = list(summary.decisions), {}, {}
    for index, (name, part) in list(enumerate(splits.parts.items()))[1:]:
        is_from_source = part.all_rows is raw_dataset.main.all_rows
        keys = splits.keys[part.row_indices] if is_from_source else np.arange(len(part))
        compared = {n: p for n, p in list(splits.parts.items())[:index] if p.all_rows is not part.all_rows}
        if splits.folds:  # its rows are also training rows
            compared.pop("validation", None)
        # The files of a published benchmark, such as MNIST, are used as they are.
        if compared and (not raw_dataset.is_ordered or isinstance(getattr(raw_dataset.source, name), str)):
            if name == "test":
                _check_distinct_files(part, compared)
            compared[name] = part
            target = _build_target(np.concatenate([labels[n] for n in compared]), task)
            overlaps, file_keys = check_overlap(raw_dataset, summary, compared, target)
            decisions += overlaps
            keys = keys if is_from_source else file_keys
        effective_size = assignment.compute_effective_size(keys)
        if summary.time is not None and effective_size > 0.9 * len(keys):
            jackknife_folds[name] = assignment.assign_time_folds(read_times(raw_dataset, part, summary.time))
        elif effective_size < len(keys):
            jackknife_folds[name] = assignment.assign_folds(keys)
        if name in weights:
            effective_rows[name] = assignment.compute_effective_size(keys, weights[name])
        elif name in jackknife_folds:
            effective_rows[name] = effective_size
    return replace(summary, decisions=decisions, effective_rows=effective_rows), jackknife_folds


def _analyze_rows(
    raw_dataset: RawDataset, target: Column, timeline: Timeline | None, fractions: Fractions
) -> tuple[RawDataset, Grouping]:
    """Return the dataset without identifying columns, and the groups with all decisions on rows and columns."""
    table, time_name = (build_table(raw_dataset, [raw_dataset.main], target), timeline.name if timeline else None)
    sequence_names = find_sequence_numbers(raw_dataset, table, time_name)
    grouping = find_groups(
        raw_dataset,
        table,
        time_name,
        sequence_names,
        lambda keys: timeline is None or count_distinct(keys) == len(keys) or timeline.can_enforce(keys, fractions),
    )
    reasons = dict.fromkeys(sequence_names, "a sequence number that follows the target")
    if entity := grouping.entity:
        reasons |= dict.fromkeys(entity.nested_names, f"an id within {entity.name!r}")
        reasons[entity.name] = "the group column"
    decisions: list[Decision] = list(grouping.decisions)
    for name, reason in reasons.items():
        if name in table.feature_names:
            raw_dataset = raw_dataset.exclude_column(name, reason)
            if not entity or name not in (entity.name, *entity.nested_names):
                decisions.append(describe_sequence_number(name))
    decisions += check_target_leaks(raw_dataset, table.exclude_features([*reasons, *filter(None, [time_name])]))
    return raw_dataset, replace(grouping, decisions=decisions)


def _merge_validation_rows(indices: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """Return [row] splits in which every row outside the test split trains, unless it lies in the test period."""
    is_test = indices == TEST
    is_late = times >= times[is_test].min(initial=np.inf) if times is not None else False
    return np.where(is_test, TEST, np.where(is_late, UNUSED, TRAIN))


def _regroup_rows(raw_dataset: RawDataset, task: Task, fractions: Fractions) -> Grouping:
    """Return the groups of an array source to which rows were appended."""
    if raw_dataset.is_ordered:
        return Grouping(np.arange(len(raw_dataset.main)))
    return _analyze_rows(raw_dataset, _build_target(raw_dataset.main.labels, task), None, fractions)[1]


def _build_target(labels: np.ndarray, task: Task) -> Column:
    if task == "regression":
        return Column("target", "number", labels.astype(np.float64))
    return Column("target", "category", factorize_labels(labels)[1].astype(np.float64))


def _get_fractions(raw_dataset: RawDataset) -> Fractions:
    held_out = (raw_dataset.validation, raw_dataset.test)
    fractions = Fractions(*(0.0 if isinstance(part, RawSplit) else part for part in held_out))
    if raw_dataset.source.fold_count and not sum(fractions) < 1:  # the folds need no validation fraction
        fractions = fractions._replace(validation=0.0)
    if min(fractions) < 0 or not sum(fractions) < 1:
        raise InputError(
            f"data.validation ({fractions.validation:g}) and data.test ({fractions.test:g}) must be fractions "
            "that add up to less than 1, so that rows are left to train on."
        )
    if raw_dataset.validation == 0:
        raise InputError("data.validation must be above 0: candidates are ranked on the validation rows.")
    return fractions


def _check_distinct_files(test: RawSplit, other_parts: dict[str, RawSplit]) -> None:
    """Refuse a test file with the content of another split's file, however few combinations it has."""
    for name, part in other_parts.items():
        rows, test_rows = part.all_rows, test.all_rows
        if np.array_equal(rows, test_rows) if isinstance(rows, np.ndarray) else rows.equals(test_rows):
            raise InputError(
                f"{test.path}: data.test holds the same rows as the {name} file {part.path}, so the test "
                "score would not hold on new rows. Give data.test another file, a fraction, or 0 for no test rows."
            )


def _build_empty_split_error(main: RawSplit, name: str, grouping: Grouping, timeline: Timeline | None) -> InputError:
    group_count, remedy = count_distinct(grouping.keys), "Add rows, change the fractions"
    cause = f"{len(main):,} rows, {group_count:,} of them distinct,"
    if entity := grouping.entity:
        cause, remedy = (f"{group_count:,} groups of {entity.name!r}", "Set data.group to a finer column or none")
    if timeline and entity:
        cause += f", each in the period of {timeline.name!r} in which it starts,"
    elif timeline:
        cause = f"{len(np.unique(timeline.times)):,} distinct values of data.time {timeline.name!r}"
    return InputError(
        f"{main.path}: {cause} leave no {name} rows. {remedy}, or give data.validation and data.test files."
    )
