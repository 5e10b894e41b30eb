"""Fits the features of category columns on the training rows, within a memory budget."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sweeper.data.target_encoding import MAX_INFERRED_CLASSES, factorize_labels
from trainers.interface import Fold

MAX_CATEGORIES = 1000
MIN_INDICATORS = 64
"""A column may have this many indicator features whatever the budgets."""
MAX_COLUMN_VALUES = 20_000_000
MAX_TABLE_VALUES = 32_000_000
"""Budgets for training rows × indicator features, of one column and of all."""
MAX_EFFECT_CATEGORIES = 20_000
MIN_EFFECT_Z_SCORE = 4.0


def fit_categories(
    keys_by_name: dict[str, Any], labels: np.ndarray, folds: Sequence[Fold] = ()
) -> dict[str, dict[str, Any]]:
    """Return the fitted keys of each column, given its Categorical of training rows.

    The most frequent categories get an indicator feature each. If the table exceeds its budget, the widest
    columns get fewer, and "effects" represent all of their categories. Each of `folds` gets its own effects.
    """
    column_limit = int(np.clip(MAX_COLUMN_VALUES // len(labels), MIN_INDICATORS, MAX_CATEGORIES))
    rankings = {name: _rank_categories(keys) for name, keys in keys_by_name.items()}
    widths = np.array([len(ranking) for ranking in rankings.values()])
    limit = column_limit
    while limit > MIN_INDICATORS and np.minimum(widths, limit).sum() * len(labels) > MAX_TABLE_VALUES:
        limit -= 1

    fitted: dict[str, dict[str, Any]] = {}
    for name, ranking in rankings.items():
        fitted[name] = {"categories": sorted(ranking[:limit])}
        if limit < min(column_limit, len(ranking)):
            categories = fitted[name]["categories"] + sorted(ranking[limit:MAX_EFFECT_CATEGORIES])
            codes = keys_by_name[name].set_categories(categories).codes
            effects = _fit_fold_effects(codes, labels, folds) if folds else _fit_effects(codes, labels)
            if effects["effects"]:
                fitted[name] = {"categories": categories, "indicator_count": limit, **effects}
    return fitted


def _rank_categories(keys: Any) -> list[str]:
    """Return the keys that occur, the most frequent first."""
    counts = dict(zip(keys.categories.tolist(), np.bincount(keys.codes).tolist(), strict=False))
    return sorted((key for key, count in counts.items() if count), key=lambda key: (-counts[key], key))


def _fit_effects(codes: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Return "effects" [output][category], without the outputs that do not depend on the category."""
    labels, codes = labels[codes >= 0], codes[codes >= 0]
    effects = (_estimate_effect(codes, output, int(codes.max()) + 1) for output in _compute_outputs(labels))
    return {"effects": list(filter(None, effects))}


def _fit_fold_effects(codes: np.ndarray, labels: np.ndarray, folds: Sequence[Fold]) -> dict[str, Any]:
    """Return "effects" [index][category], and "fold_effects" [fold][output], which holds indices into it.

    Each fold's effects are fitted on its training rows. An output that does not depend on the category there gets
    the zeros at index 0, so that not even a fold's input width depends on its own targets.
    """
    outputs, category_count = _compute_outputs(labels), int(codes.max()) + 1
    effects, fold_effects = [[0.0] * category_count], []
    for fold in folds:
        rows = fold.train_indices[codes[fold.train_indices] >= 0]
        indices = []
        for output in outputs:
            effect = _estimate_effect(codes[rows], output[rows], category_count)
            indices.append(len(effects) if effect else 0)
            effects += [effect] if effect else []
        fold_effects.append(indices)
    return {"effects": effects, "fold_effects": fold_effects}


def _estimate_effect(codes: np.ndarray, output: np.ndarray, category_count: int) -> list[float] | None:
    """Return [category] the mean standardized output, shrunk towards 0 by empirical Bayes; 0 without rows.

    Returns None unless a one-way ANOVA finds that the output depends on the category, because the means of
    noise would predict the training labels and nothing else.
    """
    present_codes = np.flatnonzero(all_counts := np.bincount(codes, minlength=category_count))
    counts = all_counts[present_codes]
    between_count, within_count = len(counts) - 1, len(codes) - len(counts)
    if between_count < 1 or not within_count:
        return None
    output = (output - output.mean()) / (output.std() or 1.0)
    means = np.bincount(codes, output, category_count) / np.maximum(all_counts, 1)
    between_variance = (all_counts * means**2).sum() / between_count
    within_variance = ((output - means[codes]) ** 2).sum() / within_count
    threshold = 1 + MIN_EFFECT_Z_SCORE * np.sqrt(2 / between_count + 2 / within_count)
    if not between_variance > threshold * within_variance:
        return None
    effect_variance = (between_variance - within_variance) / counts.mean()
    means[present_codes] = means[present_codes] * counts / (counts + within_variance / effect_variance)
    return means.round(4).tolist()


def _compute_outputs(labels: np.ndarray) -> list[np.ndarray]:
    """Return a regression target itself, or indicators of the most frequent classes."""
    distinct, codes = factorize_labels(labels)
    if labels.dtype.kind in "iuf" and len(distinct) > MAX_INFERRED_CLASSES:
        return [labels.astype(np.float64)]
    class_indices = np.argsort(-np.bincount(codes), kind="stable")[: 1 if len(distinct) == 2 else MAX_INFERRED_CLASSES]
    return [(codes == index).astype(np.float64) for index in class_indices]
