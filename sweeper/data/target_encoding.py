"""Infers the task, and encodes labels as the numbers that a network trains on."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sweeper.data.category_formats import infer_category_format
from sweeper.data.dataset import TargetTransform, Task
from sweeper.data.limits import MAX_CLASSES
from sweeper.data.raw_dataset import RawDataset, RawSplit
from sweeper.errors import InputError
from sweeper.runtime.categories import compute_category_keys, parse_float
from sweeper.runtime.schema import MISSING_LABEL_MARKERS

MAX_INFERRED_CLASSES = 20


def get_label_codes(split: RawSplit) -> np.ndarray:
    """Return each row's index into the sorted distinct labels of `split`."""
    return factorize_labels(split.labels)[1]


def factorize_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct labels, and each row's index into them."""
    if labels.dtype != object:
        return np.unique(labels, return_inverse=True)
    import pandas as pd

    codes, distinct = pd.factorize(labels, sort=True)  # hashing is faster than sorting Python strings
    return distinct, codes


def validate_labels(split: RawSplit) -> RawSplit:
    """Return `split` with whole-number labels as integers. Raises InputError for missing or infinite ones."""
    labels = split.all_labels
    if labels.dtype == object:  # a table's text, which `parse_labels` has checked against data.missing
        return split
    if labels.dtype.kind == "U":
        is_invalid = np.isin(labels, [text for text in np.unique(labels) if text.lower() in MISSING_LABEL_MARKERS])
    else:
        is_invalid = ~(np.abs(labels.astype(np.float64)) < 1e150)
    if is_invalid.any():
        index, other_count = int(is_invalid.argmax()), is_invalid.sum() - 1
        problem = "missing" if labels.dtype.kind == "U" or np.isnan(labels[index]) else "infinite or too large"
        others = f", as in {other_count:,} more rows" if other_count else ""
        raise InputError(
            f"{split.describe_label_location(index)}: the target is {problem}{others}: '{labels[index]}'. "
            "Correct or remove the row."
        )
    if labels.dtype.kind == "f" and (labels % 1 == 0).all() and float(np.abs(labels).max()) < 2**53:
        return replace(split, all_labels=labels.astype(np.int64))
    return split


def infer_task(split: RawSplit, configured_task: Task | None) -> tuple[Task, list[str]]:
    """Return the task, and a note if it was inferred from labels that also allow the other."""
    labels = split.labels
    distinct = factorize_labels(labels)[0]
    subject = f"{split.path}: the target {split.target!r}"
    if len(distinct) < 2:
        raise InputError(f"{subject} is {distinct.tolist()[0]!r} in every row, so there is nothing to learn.")
    if configured_task == "regression" and labels.dtype.kind not in "iufb":
        raise InputError(
            f"{split.describe_label_location(0)}: {labels[0]!s} is text, and regression needs numbers. "
            "Remove data.task."
        )

    has_few_values = len(distinct) <= min(MAX_INFERRED_CLASSES, len(labels) / 3)
    is_integer, is_numeric = labels.dtype.kind in "iu", labels.dtype.kind in "iuf"
    task = configured_task or ("classification" if not is_numeric or (is_integer and has_few_values) else "regression")
    if task == "classification" and len(distinct) > min(MAX_CLASSES, max(2, len(labels) / 2)):
        raise InputError(
            f"{subject} has {len(distinct):,} different values in {len(labels):,} rows, too many for classes "
            f"(at most {MAX_CLASSES:,}, and half the rows). Check data.target and data.task."
        )
    is_numeric_text = labels.dtype == object and np.isfinite([*map(parse_float, distinct)]).all()
    if configured_task or not (is_integer or is_numeric_text) or len(distinct) == 2:
        return task, []
    other_task = "regression" if task == "classification" else "classification"
    content = "whole numbers" if is_integer else "codes that look like numbers"
    return task, [
        f"The target {split.target!r} holds {len(distinct):,} different {content}, so the task is {task}; "
        f"`task: {other_task}` under `data` changes that."
    ]


def choose_target_transform(raw_dataset: RawDataset, task: Task) -> TargetTransform | None:
    """Return the function that implements `data.target_transform`, if it is set. Raises InputError."""
    main = raw_dataset.main
    if raw_dataset.source.target_transform is None:
        return None
    if task == "classification":
        can_regress = raw_dataset.task is None and main.all_labels.dtype.kind in "iuf"
        raise InputError(
            f"{main.path}: data.target_transform requires regression, but the target {main.target!r} holds classes. "
            f"Remove it{', or set data.task: regression' if can_regress else ''}."
        )
    has_zeros = False
    for split in (main, raw_dataset.validation, raw_dataset.test):
        if not isinstance(split, RawSplit) or (labels := split.labels).dtype.kind not in "iufb":
            continue
        if (labels < 0).any():
            index = int((labels < 0).argmax())
            raise InputError(
                f"{split.describe_label_location(index)}: data.target_transform: log requires targets of 0 or more, "
                f"not {labels[index]:g}. Correct the row, or remove data.target_transform."
            )
        has_zeros |= split is not raw_dataset.test and not labels.all()  # a test file must not affect training
    return "log1p" if has_zeros else "log"


@dataclass(frozen=True)
class TargetEncoder:
    """Maps labels to class indices, or standardizes a regression target."""

    classes: list[Any] = field(default_factory=list)
    center: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit(cls, train: RawSplit, task: Task, is_centered: bool = True) -> TargetEncoder:
        """Return the encoder of the labels of `train`."""
        if task == "classification":
            return cls(factorize_labels(train.labels)[0].tolist())
        values = train.labels.astype(np.float64)
        return cls([], float(values.mean()) if is_centered else 0.0, float(values.std()) or 1.0)

    def encode(self, split: RawSplit) -> np.ndarray:
        """Return int64 class indices or float32 standardized values. Raises InputError for an unknown class."""
        labels = split.labels
        if not self.classes:
            if labels.dtype.kind not in "iufb":
                raise InputError(f"{split.path}: the target {split.target!r} must hold numbers.")
            return ((labels.astype(np.float64) - self.center) / self.scale).astype(np.float32)

        distinct, codes = factorize_labels(labels)
        y = np.array(self._find_classes(distinct.tolist(), labels.dtype != object), np.int64)[codes]
        if (y < 0).any():
            index = int(y.argmin())
            raise InputError(
                f"{split.describe_label_location(index)}: no training row has the class '{labels[index]}'. "
                "Correct the label, or add training rows of that class."
            )
        return y

    def get_notes(self, validation_y: np.ndarray) -> list[str]:
        """Return a note that names the classes without a validation row, if there are any."""
        if not self.classes:
            return []
        absent = np.flatnonzero(np.bincount(validation_y, minlength=len(self.classes)) == 0)
        if not len(absent):
            return []
        names = ", ".join(repr(self.classes[index]) for index in absent[:10])
        others = f" and {len(absent) - 10:,} more" if len(absent) > 10 else ""
        return [f"No validation row has the class {names}{others}, so the score does not cover it."]

    def _find_classes(self, labels: list[Any], matches_keys: bool) -> list[int]:
        """Return each label's class index, or -1.

        With `matches_keys`, 1 matches "01" or True, as another .npz file can type it. A table's text labels
        already have the source's spelling.
        """
        indices = {label: index for index, label in enumerate(self.classes)}
        if not matches_keys:
            return [indices.get(label, -1) for label in labels]
        schema = {"kind": "category", "missing": []} | infer_category_format(dict.fromkeys(self.classes, 1))
        key_indices = {key: index for index, key in enumerate(compute_category_keys(schema, self.classes))}
        keys = compute_category_keys(schema, labels)
        return [indices.get(label, key_indices.get(key, -1)) for label, key in zip(labels, keys, strict=True)]
