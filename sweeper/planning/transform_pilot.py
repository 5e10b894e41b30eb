"""Decides by a quick cross-validated fit whether `init` sets `data.target_transform: log`."""

import numpy as np

from ..data.dataset import Dataset

_MAX_ROW_COUNT, _MAX_INPUT_COUNT, _RANDOM_FEATURE_COUNT, _FOLD_COUNT = 5000, 200, 200, 5
_RIDGE_PENALTIES = (0.1, 1.0, 10.0, 100.0, 1000.0)
_MIN_SKEWNESS = 1.0
_MAX_ERROR_RATIO = 0.98
"""The largest ratio of the RMSE with the transform to that without it at which the transform is chosen."""
_MAX_NEGATIVE_FRACTION, _MAX_ERROR_RATIO_IF_NEGATIVE = 0.01, 1.1
"""The ratio that applies instead if more than this fraction of the predictions is negative without the transform."""


def should_log_transform(dataset: Dataset, labels: np.ndarray) -> bool:
    """Return whether the logarithm of a skewed regression target validates better than the target.

    `labels` are those of all source rows. They decide only whether the transform is valid.
    """
    if dataset.classes or labels.min() < 0:
        return False
    random = np.random.default_rng(0)
    row_indices = random.permutation(len(dataset.train.y))[:_MAX_ROW_COUNT]
    y = dataset.train.y[row_indices].astype(np.float64) * dataset.target_scale + dataset.target_center
    y = y.clip(labels.min())  # float32 rounding can make a small target negative
    if len(y) < 2 * _FOLD_COUNT or np.mean((y - y.mean()) ** 3) <= _MIN_SKEWNESS * y.std() ** 3:
        return False
    offset = 0 if labels.all() else 1
    targets = np.stack([y, np.log(y + offset)], axis=1)
    plain, logarithms = _predict_out_of_fold(_build_features(dataset.train.x[row_indices], targets, random), targets)
    transformed = np.exp(logarithms.clip(max=targets[:, 1].max())) - offset
    plain_errors, transformed_errors = (np.linalg.norm(predictions - y, axis=1) for predictions in (plain, transformed))
    predicts_negative = np.mean(plain[plain_errors.argmin()] < 0) > _MAX_NEGATIVE_FRACTION
    max_ratio = _MAX_ERROR_RATIO_IF_NEGATIVE if predicts_negative else _MAX_ERROR_RATIO
    return bool(transformed_errors.min() < max_ratio * plain_errors.min())


def _build_features(x: np.ndarray, targets: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return [row, feature]: the inputs that correlate most with the logarithm, and random ReLU units of them."""
    x = np.arcsinh(x.astype(np.float64))
    x -= x.mean(0)
    correlations = np.abs(targets[:, 1] @ x) / np.linalg.norm(x, axis=0).clip(1e-12)
    x = x[:, np.argsort(-correlations, kind="stable")[:_MAX_INPUT_COUNT]]
    projections = x @ random.normal(size=(x.shape[1], _RANDOM_FEATURE_COUNT))
    units = projections / projections.std(0).clip(1e-12) + random.normal(size=_RANDOM_FEATURE_COUNT)
    return np.hstack([x, 0.3 * units.clip(0)])


def _predict_out_of_fold(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return ridge regression's predictions [target, penalty, row] for `targets` [row, target]."""
    predictions = np.empty((targets.shape[1], len(_RIDGE_PENALTIES), len(targets)))
    for fold in range(_FOLD_COUNT):
        is_held_out = np.arange(len(targets)) % _FOLD_COUNT == fold
        centered = features - features[~is_held_out].mean(0)
        x, target_means = centered[~is_held_out], targets[~is_held_out].mean(0)
        gram, moments = x.T @ x, x.T @ (targets[~is_held_out] - target_means)
        for index, penalty in enumerate(_RIDGE_PENALTIES):
            weights = np.linalg.solve(gram + penalty * np.eye(len(gram)), moments)
            predictions[:, index, is_held_out] = (centered[is_held_out] @ weights + target_means).T
    return predictions
