"""What is stored about a finished fit, computed from its best epoch's weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .arrays import Arrays, to_device, to_numpy
from .cross_validation import CrossValidation
from .ensemble import Ensemble, Predictions
from .metrics import METRICS, PROBABILITY_METRIC_NAMES, compute_pseudovalues, score_rows
from .threshold import fit_threshold
from .training_data import TrainingData
from .training_loop import TrainingLoop


def summarize_fits(
    data: TrainingData, folds: CrossValidation, ensembles: Sequence[Ensemble], weights: Arrays
) -> list[dict[str, Any]]:
    """Return each fit's summary. `weights` holds the members of `ensembles` one after another."""
    problem, metric_name, y = data.problem, data.problem.objective.metric_name, data.validation[1]
    stacked_ensembles, stop = [], 0
    for ensemble in ensembles:
        members = list(range(stop, stop := stop + len(ensemble.member_indices)))
        stacked_ensembles.append(ensemble._replace(member_indices=members))
    with_probabilities = problem.class_count == 2 or metric_name in PROBABILITY_METRIC_NAMES
    predictions = folds.predict_validation_rows(stacked_ensembles, with_probabilities, weights)
    samples = compute_pseudovalues(metric_name, predictions, to_device(y, data.device), problem)
    weight_count = sum(math.prod(weights[name].shape[1:]) for name in folds.trainable_names)
    summaries = [
        {"samples": values, "weights": weight_count * len(ensemble.member_indices)}
        for ensemble, values in zip(ensembles, samples.tolist(), strict=True)
    ]
    if problem.folds:
        for summary, scores in zip(summaries, _score_folds(data, predictions).tolist(), strict=True):
            summary["fold_scores"] = [score if math.isfinite(score) else None for score in scores]
    if problem.class_count == 2:
        row_weights = problem.row_weights.get("validation")
        for summary, probabilities in zip(summaries, to_numpy(predictions.probabilities[:, 1]), strict=True):
            summary["threshold"] = fit_threshold(probabilities, y, metric_name, row_weights)
    for summary, ensemble in zip(summaries, stacked_ensembles, strict=True):
        if len(members := ensemble.member_indices) > 1 and not problem.folds:
            bag_weights = {name: array[members[0] : members[-1] + 1] for name, array in weights.items()}
            ensemble = ensemble._replace(member_indices=list(range(len(members))))
            summary |= _score_out_of_bag(data, folds.loops[0], ensemble, bag_weights)
    return summaries


@np.errstate(all="ignore")
def _score_folds(data: TrainingData, predictions: Predictions) -> np.ndarray:
    """Return the ranking metric [ensemble, fold] of the out-of-fold `predictions`."""
    problem, y = data.problem, to_device(data.validation[1], data.device)
    scores = [
        score_rows(problem.objective.metric_name, predictions, y, problem, "validation", fold.validation_indices)
        for fold in problem.folds
    ]
    return np.stack(scores, 1)


def _score_out_of_bag(data: TrainingData, loop: TrainingLoop, ensemble: Ensemble, weights: Arrays) -> dict[str, Any]:
    """Score each training row with the members whose bootstrap sample excludes it."""
    predictions, row_indices = loop.predict_out_of_bag(ensemble, weights)
    if not len(row_indices):
        return {}
    metric_name = "accuracy" if data.problem.class_count else "rmse"
    row_weights = data.problem.row_weights.get("train")
    row_weights = None if row_weights is None else to_device(row_weights[row_indices], data.device)
    y = to_device(data.train[1][row_indices], data.device)
    return {"metrics": {f"oob_{metric_name}": METRICS[metric_name](predictions, y, data.problem, row_weights).item()}}
