"""Divides the rows outside the test split into the folds of a cross-validation."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sweeper.data.raw_dataset import RawDataset, RawSplit
from sweeper.data.split_summary import Decision
from sweeper.data.splitting.assignment import compute_start_times
from sweeper.data.splitting.dependence import count_distinct
from sweeper.data.splitting.fold_assignment import NOT_VALIDATED, assign_forward_folds, assign_stratified_folds
from sweeper.data.splitting.grouping import Grouping
from sweeper.data.splitting.table import Column
from sweeper.data.splitting.timeline import Timeline
from sweeper.errors import InputError
from trainers.interface import Fold


class CrossValidation(NamedTuple):
    """The folds of the training split."""

    folds: list[Fold]
    validation: RawSplit
    """The rows with an out-of-fold prediction: the training split itself, except with `data.time`."""
    decision: Decision


def build_cross_validation(
    train: RawSplit, target: Column, grouping: Grouping, timeline: Timeline | None, fold_count: int, seed: int
) -> CrossValidation:
    """Return the folds of `train`. `target`, `grouping` and `timeline` cover all source rows. Raises InputError."""
    rows, random = train.row_indices, np.random.default_rng([seed, fold_count])
    keys, target = grouping.keys[rows] if grouping.is_enforced else rows, target.take(rows)
    if timeline:
        times = timeline.times[rows]
        _check_period_count(train, timeline, grouping, len(np.unique(compute_start_times(times, keys))), fold_count)
        row_folds = assign_forward_folds(times, keys, fold_count)
        start_times = [times[row_folds == fold].min() for fold in range(fold_count)]
        training_masks = [times < start_time for start_time in start_times]
        validation = train.take(np.flatnonzero(row_folds != NOT_VALIDATED))
        text = (
            f"Scores are out of fold over {fold_count} folds and {len(validation):,} rows. The folds are consecutive "
            f"periods of {timeline.name!r} from {timeline.format_time(start_times[0])}, and each trains only on "
            f"earlier rows: {training_masks[0].sum():,} to {training_masks[-1].sum():,}."
        )
    else:
        _check_group_count(train, grouping, count_distinct(keys), fold_count)
        row_folds = assign_stratified_folds(target, keys, fold_count, random)
        training_masks = [row_folds != fold for fold in range(fold_count)]
        validation = train
        text = f"Scores are out of fold over {fold_count} folds and {len(train):,} rows, all outside the test split."

    order, validation_folds = random.permutation(len(train)), row_folds[row_folds != NOT_VALIDATED]
    folds = [
        Fold(order[mask[order]], np.flatnonzero(validation_folds == fold)) for fold, mask in enumerate(training_masks)
    ]
    _check_training_targets(train, target, folds)
    return CrossValidation(
        folds, validation, Decision("folds", None, text + _describe_rare_classes(train, target, folds))
    )


def append_validation_arrays(raw_dataset: RawDataset, validation: RawSplit) -> RawDataset:
    """Return the dataset with the source's own validation arrays appended to its rows. Raises InputError."""
    main = raw_dataset.main
    shape, validation_shape = main.all_rows.shape[1:], validation.all_rows.shape[1:]
    if np.prod(shape) != np.prod(validation_shape):
        raise InputError(f"{main.path}: the validation rows must have the shape {shape}, not {validation_shape}.")
    rows = np.concatenate([main.all_rows, validation.all_rows.reshape(-1, *shape)])
    labels = np.concatenate([main.all_labels, validation.all_labels])
    return replace(raw_dataset, main=RawSplit.from_rows(main.path, rows, labels, main.target))


def _check_group_count(train: RawSplit, grouping: Grouping, group_count: int, fold_count: int) -> None:
    if group_count >= fold_count:
        return
    units, remedy = "distinct rows", "add rows"
    if grouping.entity:
        units, remedy = f"groups of {grouping.entity.name!r}", "set data.group to a finer column or none"
    raise InputError(
        f"{train.path}: folds: {fold_count} needs {fold_count} {units} outside the test split, but there are "
        f"{group_count}. Lower or remove folds, or {remedy}."
    )


def _check_period_count(
    train: RawSplit, timeline: Timeline, grouping: Grouping, time_count: int, fold_count: int
) -> None:
    if time_count <= fold_count:
        condition = f" at which a group of {grouping.entity.name!r} starts" if grouping.entity else ""
        raise InputError(
            f"{train.path}: folds: {fold_count} needs {fold_count + 1} distinct values of data.time {timeline.name!r}"
            f"{condition} outside the test split, but there are {time_count}. Lower or remove folds."
        )


def _check_training_targets(train: RawSplit, target: Column, folds: list[Fold]) -> None:
    for number, fold in enumerate(folds, 1):
        if not np.ptp(target.values[fold.train_indices]):
            raise InputError(
                f"{train.path}: the target {train.target!r} is '{train.labels[fold.train_indices[0]]}' in every "
                f"training row of fold {number}, so there is nothing to learn. Add rows with other targets, or "
                "remove folds."
            )


def _describe_rare_classes(train: RawSplit, target: Column, folds: list[Fold]) -> str:
    """Return a sentence on the classes that some fold does not train on, if there are any."""
    if target.kind != "category":
        return ""
    _, first_indices = np.unique(target.codes, return_index=True)
    counts = [np.bincount(target.codes[fold.train_indices], minlength=len(first_indices)) for fold in folds]
    labels = train.labels[first_indices[np.min(counts, axis=0) == 0]].tolist()
    if not labels:
        return ""
    others = f" and {len(labels) - 10:,} more" if len(labels) > 10 else ""
    return (
        f" A fold has no training row of the class {', '.join(map(repr, labels[:10]))}{others}, "
        "so it cannot predict it."
    )
