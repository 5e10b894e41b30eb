"""Reads a table's target column as labels: numbers, booleans or text."""

import numpy as np
import pandas as pd
import pyarrow as pa

from sweeper.data.category_formats import infer_category_format
from sweeper.data.column_types import ColumnOptions
from sweeper.data.dataset import Task
from sweeper.data.number_formats import DistinctValues, check_invalid_numbers, infer_number_format, is_symbol
from sweeper.data.target_encoding import MAX_INFERRED_CLASSES
from sweeper.runtime.categories import compute_category_keys, parse_float
from sweeper.runtime.number_parsing import mask_missing, parse_numbers
from sweeper.runtime.schema import (
    MISSING_FEATURE_MARKERS,
    MISSING_LABEL_MARKERS,
    NUMBER_FORMAT,
    ColumnSchema,
    check_cells,
    get_missing_markers,
)
from sweeper.runtime.value_parsing import parse_categories


def infer_target_schema(cells: pd.Series, options: ColumnOptions, task: Task | None) -> ColumnSchema:
    """Return the "kind" and format of the target. Raises ValueError.

    A category's "labels" map each key to its most frequent spelling.
    """
    cells = _decode_integers(cells)
    number_schema = {"kind": "number", **NUMBER_FORMAT, "decimal": options.decimal, "missing": options.missing}
    if cells.dtype.kind in "iufb":
        return number_schema | {"kind": "boolean" if cells.dtype.kind == "b" else "number"}
    if cells.dtype == object or cells.dtype.kind in "mM":
        raise ValueError(f"the target {cells.name!r} must hold numbers, text or booleans")
    label_schema = {
        "kind": "category",
        "missing": sorted(MISSING_LABEL_MARKERS) if options.missing is None else options.missing,
    }
    _check_missing_labels(cells, get_missing_markers(label_schema))
    # "None" and "-" are missing among numbers, unless data.missing omits them, and classes among text.
    values = DistinctValues.from_cells(cells, () if options.missing is not None else MISSING_FEATURE_MARKERS)
    if len(values.text) and values.are_booleans and values.counts.sum() == len(cells):
        return number_schema | {"kind": "boolean"}

    is_text = options.is_typed or not len(values.text) or values.are_zero_padded or values.are_long_integers
    if task == "regression" or not is_text:
        inference = infer_number_format(values, options.decimal)
        if task == "regression" or (task is None and inference.is_mostly_valid):
            check_invalid_numbers(cells, inference)
        number_schema |= inference.number_format
        if not len(inference.invalid_text) and not _are_class_names(values, number_schema, task):
            return number_schema

    labels, counts = DistinctValues.from_cells(cells, ())
    label_counts = dict(zip(labels.to_pylist(), counts.tolist(), strict=True))
    label_schema |= infer_category_format(label_counts)
    spellings = sorted(label_counts, key=lambda label: (label_counts[label], label))
    return label_schema | {"labels": dict(zip(compute_category_keys(label_schema, spellings), spellings, strict=True))}


def parse_labels(target: ColumnSchema, cells: pd.Series) -> np.ndarray:
    """Return the labels of the source or of a held-out file. Raises ValueError for a missing or invalid one.

    Text has dtype object, because a fixed-width array would repeat the longest label's size in every row.
    """
    if target["kind"] == "category":
        _check_missing_labels(cells, get_missing_markers(target))
        keys = parse_categories(target, cells)
        labels = np.array([target["labels"].get(key) for key in keys.categories], object)[keys.codes]
        is_unknown = pd.isna(labels)  # `TargetEncoder.encode` reports these
        labels[is_unknown] = cells[is_unknown].astype("str").str.strip()
        return labels
    cells = _decode_integers(cells)
    values = parse_numbers(target, cells)
    _check_missing_mask(cells, np.isnan(values))
    if target["kind"] == "boolean" and np.isin(values, (0, 1)).all():
        return values.astype(bool)
    return cells.to_numpy() if cells.dtype.kind in "iuf" else values


def _decode_integers(cells: pd.Series) -> pd.Series:
    """Return a Categorical of integers as numbers, so that its labels are predicted as numbers."""
    if isinstance(cells.dtype, pd.CategoricalDtype) and cells.cat.categories.dtype.kind in "iu":
        return cells.astype(float if cells.hasnans else cells.cat.categories.dtype)
    return cells


def _are_class_names(values: DistinctValues, number_schema: ColumnSchema, task: Task | None) -> bool:
    """Return whether labels that all parse as numbers must stay text, because parsing loses information."""
    if task == "regression" or (task is None and len(values.text) > MAX_INFERRED_CLASSES):
        return False
    unit = number_schema["unit"]
    if (unit and not is_symbol(unit)) or number_schema["has_bounds"]:  # such as "1 star"
        return True
    text = values.text.to_pylist()
    numbers = parse_numbers(number_schema | {"missing": None}, pd.Series(text, dtype="str"))
    if len(np.unique(numbers)) < len({label.lower() for label in text}):  # such as 3.1 and 3.10
        return True
    is_reproducible = [
        np.isnan(parse_float(label)) or parse_float(label) % 1 == 0 or label[-1] != "0" for label in text
    ]
    return task == "classification" and not all(is_reproducible)  # 3.10 would be predicted as 3.1


def _check_missing_labels(cells: pd.Series, missing_markers: frozenset[str]) -> None:
    text = mask_missing(pa.array(cells.astype("str").array), missing_markers)
    _check_missing_mask(cells, text.is_null().to_numpy(zero_copy_only=False))


def _check_missing_mask(cells: pd.Series, missing_mask: np.ndarray) -> None:
    if not missing_mask.any():
        return
    cells = cells.astype("str").fillna("")
    other_count = missing_mask.sum() - 1
    problem = f"means that the target is missing{f', as in {other_count:,} more rows' if other_count else ''}"
    remedy = "Correct or remove the row"
    if cells.iloc[missing_mask.argmax()].strip():
        remedy += ". If it is a class, set data.missing to a list without it, such as `missing: []`"
    check_cells(cells, missing_mask, f"{problem}. {remedy}")
