"""Compares two sweeps: selects the metric and the shared rows, and states the limits of the result."""

import math
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from trainers.interface import Problem
from trainers.metrics import list_all_metrics

from ..errors import InputError
from ..results.analysis.confidence_interval import ConfidenceInterval
from ..results.formatting import format_count, format_list
from ..results.presentation.summary import summarize_winner
from ..results.results import Results
from ..spec.parameters import METRIC_GOALS
from ..store.records import DatasetMetadata
from .paired_difference import (
    Difference,
    ModelOutput,
    compute_paired_difference,
    compute_seed_difference,
    select_better_model,
)
from .row_checks import build_mismatch_error, check_same_data
from .summary import ComparedModel, Comparison
from .validation_rows import load_validation_rows


def compare_sweeps(a: Results, b: Results, metric: str | None = None) -> Comparison:
    """Return the comparison of two sweeps' models in `metric`, by default that of `a`. Raises InputError."""
    if a.name == b.name:
        a, b = copy(a), copy(b)
        has_distinct_owners = a.metadata.owner and b.metadata.owner and a.metadata.owner != b.metadata.owner
        for results, side in ((a, "A"), (b, "B")):
            results.name = (
                f"{results.metadata.owner}/{results.name}" if has_distinct_owners else f"{results.name} ({side})"
            )
    for results in (a, b):
        if not results.best:
            raise InputError(f"{results.name} has no winner to compare. {summarize_winner(results)[0].text}")
        if results.requested:
            raise InputError(f"compare takes a sweep's model, but the results of {results.name} name a candidate")
    if (data_a := a.metadata.data) and (data_b := b.metadata.data) and data_a.task != data_b.task:
        raise build_mismatch_error((a.name, b.name), f"their tasks are {data_a.task} and {data_b.task}")
    has_row_scores = all(results.metadata.trainer_type.produces_model for results in (a, b))
    return _compare_rows(a, b, metric) if has_row_scores else _compare_seeds(a, b, metric)


def _compare_rows(a: Results, b: Results, requested_metric: str | None) -> Comparison:
    names, notes = (a.name, b.name), list[str]()
    problems = [Problem.from_json(results.metadata.get_problem_json()) for results in (a, b)]
    metric = _select_metric(a, b, problems[0], requested_metric, notes)
    rows = [load_validation_rows(results) for results in (a, b)]
    check_same_data(names, rows[0].identity, rows[1].identity)
    shared_ids, *indices = np.intersect1d(rows[0].arrays["id"], rows[1].arrays["id"], return_indices=True)
    if not len(shared_ids):
        raise build_mismatch_error(
            names, "no row validates both. Give them the same seed and data.validation, or folds"
        )
    shared = [{name: array[at] for name, array in side.arrays.items()} for side, at in zip(rows, indices, strict=True)]
    datasets: list[Any] = [a.metadata.data, b.metadata.data]
    row_counts = [data.row_counts["validation"] for data in datasets]
    if len(shared_ids) < max(row_counts):
        notes.append(
            f"{a.name} has {row_counts[0]:,} validation rows and {b.name} {row_counts[1]:,}. "
            "Both scores are on the shared ones, so they can differ from those of `sweeper results`."
        )
    if datasets[0].classes == datasets[1].classes:
        problems[1] = replace(problems[1], positive_class=problems[0].positive_class)
    weights = shared[0].get("weight")
    if not np.array_equal(weights, shared[1].get("weight")):  # type: ignore[arg-type]
        weights = None
        notes.append("The sweeps weight their rows differently, so both scores are unweighted.")
    if len({(data.split.group, data.split.time) for data in datasets}) > 1:
        notes.append(
            "The sweeps differ in their group or time column. "
            "A model that trained on rows related to the validation rows scores too well."
        )
    # The sweep with the stronger dependence between its rows defines the jackknife folds.
    fractions = list(map(_get_effective_fraction, datasets))
    fold_sides = [side for side in np.argsort(fractions, kind="stable") if "jackknife_fold" in shared[side]]
    folds = shared[fold_sides[0]]["jackknife_fold"] if fold_sides else None
    models = [
        ModelOutput(problem, arrays["output"], arrays["y"], side.threshold)
        for problem, arrays, side in zip(problems, shared, rows, strict=True)
    ]
    difference = compute_paired_difference(metric.removeprefix("val_"), models, weights, folds, min(fractions))
    if not all(map(math.isfinite, difference.scores)):
        raise InputError(f"{metric} is not defined on the {format_count(len(shared_ids), 'shared validation row')}")
    if difference.margin is None:
        notes.append("An interval needs at least three shared rows, or groups of dependent rows.")
    else:
        units = "rows" if folds is None else "rows, in whole groups or periods"
        notes.append(f"The interval covers the sampling of the {units}, but not the noise of training on another seed.")
    resampled = "rows" if folds is None else "groups"
    return _build_comparison(a, b, metric, METRIC_GOALS[metric], difference, resampled, len(shared_ids), notes)


def _select_metric(a: Results, b: Results, problem: Problem, requested_metric: str | None, notes: list[str]) -> str:
    """Return the metric to compare, and append the reason for a default to `notes`."""
    # A regression's loss is in units that depend on the sweep's loss function and target transform.
    metrics = [f"val_{name}" for name in list_all_metrics(problem) if problem.class_count or name != "loss"]
    if requested_metric is None:
        metric = next((metric for metric in (a.metric, b.metric) if metric in metrics), metrics[0])
    elif (metric := f"val_{requested_metric.removeprefix('val_')}") not in metrics:
        raise InputError(f"metric must be one of {', '.join(metrics)}, not {requested_metric!r}")
    if a.metric != b.metric:
        notes.append(
            f"{a.name} is ranked by {a.metric} and {b.name} by {b.metric}. "
            "A model has an advantage in its own metric; --metric selects another."
        )
    if metric == "val_loss":
        notes.append("val_loss is the log loss of the predicted probabilities, whichever loss trained them.")
    elif requested_metric is None and metric != a.metric:
        notes.append(f"The scale of a regression's val_loss depends on the sweep, so this is {metric}.")
    return metric


def _get_effective_fraction(data: DatasetMetadata) -> float:
    row_count = data.row_counts["validation"]
    return data.split.effective_rows.get("validation", row_count) / row_count


def _compare_seeds(a: Results, b: Results, requested_metric: str | None) -> Comparison:
    """Compare the reported scores of sweeps of which at least one runs a `trainer` or a `command`."""
    subject = format_list(results.name for results in (a, b) if not results.metadata.trainer_type.produces_model)
    cause = f"The code of {subject} reports no score per row"
    if a.metadata.objective != b.metadata.objective:
        raise InputError(
            f"cannot compare {a.name} ({a.goal} {a.metric}) and {b.name} ({b.goal} {b.metric}). "
            f"{cause}, so both need the same metric and goal"
        )
    if requested_metric is not None and a.metric not in (requested_metric, f"val_{requested_metric}"):
        raise InputError(f"{cause}, so the metric can only be {a.metric}, not {requested_metric!r}")
    notes = [] if _check_same_validation_rows(a, b) else ["sweeper cannot check that both scored the same rows."]
    scores = [
        [results.get_validation_score(results.ensemble)] if results.ensemble else results.best.scores
        for results in (a, b)
        if results.best
    ]
    difference = compute_seed_difference(*scores)
    if difference.margin is None:
        notes.append(f"{cause}, so an interval needs two winners whose scores vary over seeds: set `replicates: 5`.")
    else:
        notes.append(f"{cause}, so the interval covers the noise of the seeds, but not the sampling of the rows.")
    return _build_comparison(a, b, a.metric, a.goal, difference, "seeds", None, notes)


def _check_same_validation_rows(a: Results, b: Results) -> bool:
    """Return whether the sweeps are known to have the same validation rows. Raises InputError if those differ."""
    if not ((data_a := a.metadata.data) and (data_b := b.metadata.data)):
        return False
    names = a.name, b.name
    if not (data_a.row_identity and data_b.row_identity):
        if data_a.fingerprint != data_b.fingerprint:
            raise build_mismatch_error(names, "their data fingerprints differ. Run both again to record their rows")
        return True
    check_same_data(names, data_a.row_identity, data_b.row_identity)
    if data_a.row_identity.validation_checksum != data_b.row_identity.validation_checksum:
        raise build_mismatch_error(
            names,
            "they validate on other rows of the data, and a `trainer` or `command` reports no score per row. "
            "Give them the same seed, folds and data.validation",
        )
    if data_a.weight_name != data_b.weight_name:
        raise build_mismatch_error(names, "they have another data.weight")
    return True


def _build_comparison(
    a: Results,
    b: Results,
    metric: str,
    goal: Any,
    difference: Difference,
    resampled: Any,
    row_count: int | None,
    notes: list[str],
) -> Comparison:
    models = [_describe_model(results, score) for results, score in zip((a, b), difference.scores, strict=True)]
    center, margin = models[0].score - models[1].score, difference.margin
    interval = better = None
    if margin is not None:
        interval = ConfidenceInterval(metric, center - margin, center + margin)
        better = select_better_model(center if goal == "max" else -center, margin, list(map(_count_contenders, (a, b))))
    state_notes = [
        f"{results.name} is {results.state}, so its model is the best so far."
        for results in (a, b)
        if results.state != "finished"
    ]
    selections = (f"{results.name} from {_describe_selection(results)}" for results in (a, b))
    selection_note = (
        f"Both scores are optimistic, since each model was selected on its validation rows: {' and '.join(selections)}."
        " The interval does not correct for that, which favors the larger search."
    )
    notes = [*state_notes, *notes, selection_note]
    return Comparison(models[0], models[1], metric, goal, interval, better, resampled, row_count, notes)


def _count_contenders(results: Results) -> int:
    """Return the number of candidates that other validation rows or seeds could have made the sweep's model."""
    count = len(results.ties.candidates) if results.ties else _count_scored_candidates(results)
    return max(count, results.ensemble.pool_size if results.ensemble else 1)


def _count_scored_candidates(results: Results) -> int:
    return sum(candidate.score is not None for candidate in results.candidates)


def _describe_model(results: Results, score: float) -> ComparedModel:
    if results.ensemble:
        member_ids = [member.key.candidate_id for member in results.ensemble.members]
        return ComparedModel(results.name, results.state, "ensemble", member_ids, score)
    return ComparedModel(results.name, results.state, "winner", [results.candidates[0].id], score)


def _describe_selection(results: Results) -> str:
    candidates = format_count(_count_scored_candidates(results), "candidate")
    return f"the epochs of {candidates}{' (as an ensemble)' if results.ensemble else ''}"
