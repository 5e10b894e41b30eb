"""Describe the sweep's model: its test score, its ensemble and its decision threshold."""

from typing import Any

from trainers.objective import DEFAULT_THRESHOLD, THRESHOLD_METRIC_NAMES

from ...store.evaluation_records import EnsembleEvaluation, ModelEvaluation
from ..analysis.sweep_analysis import SweepAnalysis
from ..formatting import SummaryLine, format_count, format_list, format_number


def summarize_ensemble(analysis: SweepAnalysis) -> list[SummaryLine]:
    """Return the lines on the ensemble and its scores. Empty if the sweep has none."""
    if (ensemble := analysis.ensemble) is None:
        is_pending = analysis.spec.ensemble and analysis.best
        text = "Not selected yet; that happens when a run ends. Until then the model is the best candidate's."
        return [SummaryLine("Ensemble", text)] if is_pending else []
    pool = f"the best {format_count(ensemble.pool_size, 'fit').removeprefix('1 ')}"
    members = format_list(f"{member.key.candidate_id} {member.weight:.0%}" for member in ensemble.members)
    score = format_number(analysis.get_validation_score(ensemble))
    rows = _describe_validation_rows(analysis)
    return [
        SummaryLine("Ensemble", f"The sweep's model, {len(ensemble.members)} of {pool}: {members}"),
        SummaryLine("Score", f"{analysis.metric} {score}; optimistic, since it was selected on these {rows}."),
        *summarize_evaluation(analysis, ensemble),
    ]


def summarize_evaluation(analysis: SweepAnalysis, evaluation: ModelEvaluation | None) -> list[SummaryLine]:
    """Return the lines on one model's test score and threshold, and a warning if it predicts only one class."""
    if evaluation is None:
        return []
    lines = [
        SummaryLine("Test", _describe_test_score(analysis, evaluation)),
        SummaryLine("Decision", _describe_threshold(analysis, evaluation)),
    ]
    if evaluation is analysis.model_evaluation:
        lines.append(SummaryLine("Warning", _describe_constant_prediction(analysis, evaluation)))
    return [line for line in lines if line.text]


def describe_tester_metrics(analysis: SweepAnalysis) -> str:
    """Return what the user's `tester` returned for the winner. Empty if it has not run."""
    if analysis.tester_metrics is None:
        return ""
    metrics, data = analysis.tester_metrics, analysis.metadata.data
    text = ", ".join(f"{name} {format_number(value)}" for name, value in metrics.items()) or "No finite metric"
    rows = f" on {format_count(data.row_counts['test'], 'row')}" if data else ""
    return f"{text}{rows}, by your tester{', as the mean over the folds' if analysis.spec.folds else ''}."


def get_threshold_entry(analysis: SweepAnalysis, evaluation: ModelEvaluation | None) -> dict[str, Any] | None:
    """Return the less frequent of two classes, and the probability above which it is predicted."""
    data = analysis.metadata.data
    if not (evaluation and data and len(data.classes) == 2):
        return None
    probability = evaluation.threshold if data.positive_class else 1 - evaluation.threshold
    return {"class": data.classes[data.positive_class], "probability": probability}


def list_member_entries(analysis: SweepAnalysis, ensemble: EnsembleEvaluation) -> list[dict[str, Any]]:
    """Return each member's candidate id, seed and weight."""
    return [
        {"id": member.key.candidate_id, "seed": analysis.spec.get_seed(member.key.replicate), "weight": member.weight}
        for member in ensemble.members
    ]


def describe_baseline(analysis: SweepAnalysis) -> str:
    """Return a phrase that names the constant baseline of the sweep's task."""
    data = analysis.metadata.data
    return f"always answering the {'commonest class' if data and data.classes else 'mean'}"


def _describe_validation_rows(analysis: SweepAnalysis) -> str:
    return "out-of-fold rows" if analysis.spec.folds else "validation rows"


def _describe_test_score(analysis: SweepAnalysis, evaluation: ModelEvaluation) -> str:
    if not (split := evaluation.test):
        return ""
    name, metrics, baseline_metrics = analysis.metadata.objective.metric_name, split["metrics"], split["baseline"]
    if name not in metrics:
        return f"{name} is not defined on the {format_count(split['rows'], 'test row')}."
    text = f"{name} {format_number(metrics[name])}"
    if interval := analysis.compute_test_interval(evaluation):
        text += f" ({interval.level:.0%} interval {format_number(interval.low)} to {format_number(interval.high)})"
    text += f" on {format_count(split['rows'], 'row')}"
    if name not in baseline_metrics:  # a constant prediction has no meaningful loss
        name = "accuracy" if "accuracy" in baseline_metrics else "rmse"
        text += f", and {name} {format_number(metrics[name])}" if name in metrics else ""
    return f"{text}; {describe_baseline(analysis)} gives {format_number(baseline_metrics[name])}."


def _describe_threshold(analysis: SweepAnalysis, evaluation: ModelEvaluation) -> str:
    if not (evaluation.validation_at_default and (entry := get_threshold_entry(analysis, evaluation))):
        return ""
    name, rows = analysis.metadata.objective.metric_name, _describe_validation_rows(analysis)
    text = f"Class {entry['class']!r} is predicted above a threshold of {entry['probability']:.3g}"
    if name not in THRESHOLD_METRIC_NAMES:
        return f"{text}, which is about as often as it occurs."
    default_score = format_number(evaluation.validation_at_default["metrics"][name])
    score = format_number(analysis.get_validation_score(evaluation))
    return f"{text}, fitted on the {rows}: {analysis.metric} {score}, against {default_score} at {DEFAULT_THRESHOLD}."


def _describe_constant_prediction(analysis: SweepAnalysis, evaluation: ModelEvaluation) -> str:
    split, data = evaluation.test or evaluation.validation, analysis.metadata.data
    confusion = split.get("confusion", ())
    predicted_indices = [index for index, column in enumerate(zip(*confusion, strict=True)) if any(column)]
    if not data or len(predicted_indices) != 1 or sum(map(any, confusion)) < 2:
        return ""
    rows = format_count(split["rows"], "test row" if evaluation.test else "validation row")
    text = f"The model predicts only {data.classes[predicted_indices[0]]!r} on the {rows}."
    if analysis.metric == "val_accuracy":
        return f"{text} If the other classes matter, set `metric: val_balanced_accuracy`."
    return f"{text} Use its probabilities, or sweep `class_weight`."
