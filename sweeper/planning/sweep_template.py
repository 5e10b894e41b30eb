"""Writes the initial sweep file for a data source."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..data.dataset_builder import build_dataset
from ..data.raw_dataset import RawDataset, RawSplit
from ..data.readers import read_dataset
from ..data.readers.formats import COMPRESSION_SUFFIXES
from ..data.source import Source
from ..data.splitting.leakage import TargetLeakError
from ..errors import InputError
from ..spec.sweep_spec import resolve_path
from ..spec.yaml_document import parse_document
from .template_recipe import DataProfile, Recipe, build_recipe, list_split_options
from .transform_pilot import should_log_transform

_MAX_TIME_SUGGESTIONS = 3
_RARE_CLASS_FRACTION = 0.1
_COMMENT_COLUMN = 30


def write_sweep_template(source: str, target: str | None, output_path: Path | None) -> Path:
    """Write a sweep file for `source` and return its path. Raises InputError if the file exists."""
    resolved_source = resolve_path(Path.cwd(), source)
    source_path = Path(source)
    if source_path.suffix.lower() in COMPRESSION_SUFFIXES:
        source_path = source_path.with_suffix("")
    output_path = output_path or Path(f"{source_path.stem}.yaml")
    data_source = Source(resolved_source, target)
    if os.path.isabs(resolved_source):
        resolved_source = os.path.relpath(resolved_source, output_path.absolute().parent)
    lines = _format_sweep(data_source, resolved_source)
    try:
        with output_path.open("x", encoding="utf-8") as file:
            file.write("".join(f"{line}\n" for line in lines))
    except FileExistsError:
        raise InputError(f"{output_path} already exists; choose another path with --output") from None
    return output_path


def build_sweep_content(source: Source) -> dict[str, Any]:
    """Return the content of the file that `write_sweep_template` writes, under the settings that `source` has."""
    return parse_document("\n".join(_format_sweep(source, source.source)), "init").content


def _format_sweep(source: Source, configured_path: str) -> list[str]:
    """Return the lines of the sweep file. `configured_path` is its `data.source`."""
    try:
        raw_dataset, dataset = _load_with_split(source)
    except TargetLeakError as error:
        raw_dataset, dataset = _load_with_split(replace(source, drop=(*source.drop, *error.column_names)))
    return [
        "# `sweeper check` shows how the data is read, and `sweeper run` sweeps it.",
        "data:",
        f"  source: {_quote_string(configured_path)}",
        *_format_data_settings(raw_dataset, dataset),
        "",
        _format_metric(dataset),
        *_format_recipe(build_recipe(DataProfile.from_dataset(dataset)), len(dataset.folds)),
    ]


def _load_with_split(source: Source) -> tuple[RawDataset, Dataset]:
    """Return the data under the first split that it allows. The raw dataset's `source` has that split's settings."""
    raw_dataset = read_dataset(source, seed=0)
    has_own_split = raw_dataset.is_ordered or any(
        isinstance(part, RawSplit) for part in (raw_dataset.validation, raw_dataset.test)
    )
    has_own_split |= bool(source.fold_count or source.validation)
    for fold_count, fraction in [] if has_own_split else list_split_options(len(raw_dataset.main)):
        test = fraction if source.test is None else source.test
        split_source = replace(source, fold_count=fold_count, test=test, validation=None if fold_count else fraction)
        split_raw_dataset = replace(
            raw_dataset,
            source=split_source,
            validation=fraction if fraction and not fold_count else raw_dataset.validation,
            test=fraction if source.test is None and fraction else raw_dataset.test,
        )
        try:
            return split_raw_dataset, build_dataset(split_raw_dataset, seed=0)
        except TargetLeakError:
            raise
        except InputError:  # too few rows or groups for this split; the default split raises any other error again
            continue
    return raw_dataset, build_dataset(raw_dataset, seed=0)


def _format_data_settings(raw_dataset: RawDataset, dataset: Dataset) -> list[str]:
    """Return the lines of the `data` section that follow its source."""
    source, lines = raw_dataset.source, []
    if source.target:
        lines += [f"  target: {_quote_string(source.target)}", f"  task: {dataset.task}"]
    if source.drop:
        lines.append(_add_comment(f"  drop: [{', '.join(map(_quote_string, source.drop))}]", "these leak the target"))
    held_out = [part for part in (raw_dataset.validation, raw_dataset.test) if isinstance(part, RawSplit)]
    if should_log_transform(dataset, np.concatenate([part.labels for part in (raw_dataset.main, *held_out)])):
        lines.append(_add_comment("  target_transform: log", "the target is skewed; scores stay in its units"))
    if source.validation:
        lines.append(_add_comment(f"  validation: {source.validation}", "the fraction of the rows that ranks"))
    if source.test:
        lines.append(_add_comment(f"  test: {source.test}", "held out for the final score; 0 trains on every row"))
    if dataset.split.group is not None:
        setting = f"  # group: {_quote_string(dataset.split.group)}"
        lines.append(_add_comment(setting, "detected: each value stays in one split; or none"))
    date_names = [column["name"] for column in dataset.encoding.get("columns", ()) if column["kind"] == "date"]
    return lines + [
        _add_comment(f"  # time: {_quote_string(name)}", "to predict the future: validate and test on the latest rows")
        for name in date_names[:_MAX_TIME_SUGGESTIONS]
    ]


def _format_metric(dataset: Dataset) -> str:
    if not dataset.classes:
        return _add_comment("metric: val_rmse", "or val_mae, val_r2")
    class_fractions = np.bincount(dataset.validation.y, minlength=len(dataset.classes)) / len(dataset.validation.y)
    if len(dataset.classes) == 2 and class_fractions.all():
        if class_fractions.min() < _RARE_CLASS_FRACTION:
            return _add_comment("metric: val_average_precision", "of the rare class; or val_f1, val_auc, val_loss")
        return _add_comment("metric: val_auc", "or val_accuracy, val_f1, val_loss")
    if len(dataset.input_shape) > 1 and class_fractions.max() < 2 * class_fractions.min():
        return _add_comment("metric: val_accuracy", "or val_loss, val_f1")
    return _add_comment("metric: val_loss", "log loss; or val_accuracy, val_balanced_accuracy, val_f1")


def _format_recipe(recipe: Recipe, fold_count: int) -> list[str]:
    """Return the lines that follow the metric."""
    lines = [_add_comment(f"folds: {fold_count}", "score out of fold, and average the networks")] if fold_count else []
    lines += [
        _add_comment("ensemble: true", "the model is a weighted mean of the best candidates"),
        "# time_limit: 10m",
        "",
        _add_comment("fixed:", "one value each"),
        *(f"  {name}: {_format_value(value)}" for name, value in recipe.fixed.items()),
        "",
        _add_comment("sweep:", "each block's combinations train; add a value and run again to extend"),
    ]
    for description, block in recipe.blocks.items():
        lines.append(f"  # {description}")
        for index, (name, axis) in enumerate(block.items()):
            value = axis[0] if isinstance(axis, list) and len(axis) == 1 and name != "hidden" else axis
            lines.append(f"  {' ' if index else '-'} {name}: {_format_value(value)}")
    return lines


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _add_comment(setting: str, comment: str) -> str:
    return f"{setting:<{_COMMENT_COLUMN}}  # {comment}"


def _quote_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
