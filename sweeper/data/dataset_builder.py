"""From a raw dataset to arrays: split, fit the encoders on the training rows, encode."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from sweeper.data.dataset import Dataset, Rows, TargetTransform
from sweeper.data.encoder_fitting import encode_split, fit_encoding, get_input_shape, list_fold_features
from sweeper.data.raw_dataset import RawDataset
from sweeper.data.raw_rows import select_raw_rows
from sweeper.data.readers import read_dataset, release_memory
from sweeper.data.row_checksums import identify_validation_rows
from sweeper.data.row_weights import read_row_weights
from sweeper.data.source import Source
from sweeper.data.split_summary import Decision
from sweeper.data.splits import analyze_held_out, split_dataset
from sweeper.data.target_encoding import TargetEncoder, choose_target_transform, infer_task
from sweeper.errors import InputError


def load_dataset(source: Source, seed: int) -> Dataset:
    """Read and build `source`. Raises InputError for invalid data, and SweeperError for a failed download."""
    dataset = build_dataset(read_dataset(source, seed), seed)
    if dataset.columns:
        release_memory()
    return dataset


def read_raw_split(source: Source, seed: int, part: Literal["validation", "test"]) -> tuple[Any, np.ndarray]:
    """Return the raw rows and original labels of a split of `load_dataset(source, seed)`, in its order."""
    raw_dataset = read_dataset(source, seed)
    task, _ = infer_task(raw_dataset.main, raw_dataset.task)
    raw_split = split_dataset(raw_dataset, task, seed).parts.get(part)
    if raw_split is None:
        raise InputError(f"{source.source}: there are no test rows.")
    rows = raw_split.rows
    return rows.drop(columns=raw_split.target) if raw_dataset.is_table else rows, raw_split.labels


def build_dataset(raw_dataset: RawDataset, seed: int) -> Dataset:
    """Split and encode `raw_dataset`. Raises InputError."""
    task, notes = infer_task(raw_dataset.main, raw_dataset.task)
    splits = split_dataset(raw_dataset, task, seed)
    parts, train = splits.parts, splits.parts["training"]
    weights = read_row_weights(raw_dataset, parts, splits.folds)
    transform = choose_target_transform(raw_dataset, task)
    target = TargetEncoder.fit(train, task, is_centered=transform is None)
    encoding, columns = fit_encoding(splits.raw_dataset, train, splits.folds)
    fold_features = list_fold_features(encoding)
    if raw_dataset.is_table:
        main = raw_dataset.main
        role = f"target: {len(target.classes):,} classes" if target.classes else "target: a number"
        columns.insert(main.all_rows.columns.get_loc(main.target), (main.target, role))

    rows: dict[str, Rows] = {}
    for name, part in parts.items():
        is_encoded = part is train and "training" in rows
        rows[name] = rows["training"] if is_encoded else Rows(encode_split(encoding, part), target.encode(part))
    summary, jackknife_folds = analyze_held_out(splits, task, {name: part.y for name, part in rows.items()}, weights)
    row_identity, validation_row_ids = identify_validation_rows(raw_dataset, parts["validation"])
    return Dataset(
        task=task,
        train=rows["training"],
        validation=rows["validation"],
        test=rows.get("test"),
        input_shape=(len(fold_features[0]),) if fold_features else get_input_shape(encoding, rows["training"].x),
        encoding=encoding,
        classes=target.classes,
        target_center=target.center,
        target_scale=target.scale,
        columns=columns,
        notes=notes + target.get_notes(rows["validation"].y),
        split=replace(summary, decisions=[*summary.decisions, *_describe_objective(raw_dataset, transform)]),
        jackknife_folds=jackknife_folds,
        folds=splits.folds,
        fold_features=fold_features,
        row_weights={"train" if name == "training" else name: values for name, values in weights.items()},
        target_transform=transform,
        weight_name=raw_dataset.weight_name,
        row_identity=row_identity,
        validation_row_ids=validation_row_ids,
        raw_rows=select_raw_rows(raw_dataset, parts)
        if raw_dataset.is_table and raw_dataset.source.keeps_raw_rows
        else {},
    )


def _describe_objective(raw_dataset: RawDataset, transform: TargetTransform | None) -> list[Decision]:
    decisions = []
    if (name := raw_dataset.weight_name) is not None:
        decisions.append(Decision("weight", name, f"Rows are weighted by {name!r}, in training and in every score."))
    if transform:
        name = raw_dataset.main.target
        text = (
            f"The networks fit log({'1 + ' if transform == 'log1p' else ''}{name}). "
            "Predictions, and scores other than the loss, are in the target's units."
        )
        decisions.append(Decision("target_transform", name, text))
    return decisions
