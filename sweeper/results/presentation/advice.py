"""Build the advice lines. They depend only on training and validation rows."""

import math
import shlex
from typing import Any

from ...spec.candidates import format_label
from ..analysis.sweep_analysis import SweepAnalysis
from ..formatting import SummaryLine, format_count, format_list, format_number
from .model_summary import describe_baseline


def build_advice(analysis: SweepAnalysis) -> list[SummaryLine]:
    """Return a line for each topic that applies: Baseline, Mattered, Fit, Edges and Next."""
    if analysis.best is None:
        if not any(candidate.state == "diverged" for candidate in analysis.candidates):
            return []
        uses_builtin_loop = analysis.metadata.trainer_type.uses_builtin_loop
        parameters = "learning_rate, momentum or init_scale" if uses_builtin_loop else "learning rate"
        return [SummaryLine("Next", f"Try a lower {parameters}.")]
    lines = [
        SummaryLine("Baseline", _compare_with_baseline(analysis)),
        SummaryLine("Mattered", _describe_importance(analysis)),
        SummaryLine("Fit", analysis.diagnosis.text if analysis.diagnosis else ""),
        SummaryLine("Edges", _describe_edges(analysis)),
    ]
    if analysis.state == "finished" and analysis.has_signal:
        command = f"sweeper refine {'-- ' if analysis.name.startswith('-') else ''}{shlex.quote(analysis.name)}"
        lines.append(SummaryLine("Next", f"`{command}` writes a follow-up sweep around the winner."))
    return [line for line in lines if line.text]


def build_advice_entry(analysis: SweepAnalysis) -> dict[str, Any]:
    """Return the advice as JSON values. It has exactly the findings that the lines state."""
    importance = analysis.importance
    fractions = {effect.names: effect.variance_fraction for effect in importance.list_significant_effects()}
    return {
        "lines": [line._asdict() for line in build_advice(analysis)],
        "importance": {name: fractions.get((name,), 0.0) for name in importance.verdicts},
        "interactions": [{"names": [*names], "importance": value} for names, value in fractions.items() if names[1:]],
        "effects": importance.verdicts,
        "fit": analysis.diagnosis and analysis.diagnosis.kind,
        "edges": analysis.edges,
    }


def _compare_with_baseline(analysis: SweepAnalysis) -> str:
    if not (analysis.evaluation and analysis.best) or analysis.best.score is None:
        return ""
    objective, split = analysis.metadata.objective, analysis.evaluation.validation
    baseline_score = split["baseline"].get(objective.metric_name)
    text = f"The winner is no better than {describe_baseline(analysis)}"
    if baseline_score is not None:
        text += f", which has {analysis.metric} {format_number(baseline_score)}"
    rows = format_count(split["rows"], "validation row")
    if not analysis.has_signal:
        return (
            f"{text}, as far as {rows} can tell. The inputs may not predict the target, "
            "or training may have failed for every candidate."
        )
    has_threshold = analysis.evaluation.validation_at_default is not None
    score = analysis.get_validation_score(analysis.evaluation) if has_threshold else analysis.best.score
    is_ahead = baseline_score is None or (score - baseline_score) * objective.sign > 1e-9
    return "" if is_ahead else f"{text} on the {rows}."


def _describe_importance(analysis: SweepAnalysis) -> str:
    """Name every swept parameter once: with its effect, as negligible, or as unknown."""
    importance = analysis.importance
    if len(analysis.candidates) < 2 or not analysis.has_signal:
        return ""
    sentences = []
    if effects := importance.list_significant_effects():
        if len(importance.parameter_levels) == 1:
            scores = [score for score in importance.scores.tolist() if not math.isnan(score)]
            score_range = f"{format_number(min(scores))} to {format_number(max(scores))}"
            sentences.append(f"Only {effects[0].names[0]} varied; scores ran from {score_range}.")
        else:
            (names, share), *others = [
                (
                    " with ".join(effect.names),
                    f"{effect.variance_fraction:.0%}" if effect.variance_fraction >= 0.005 else "under 1%",
                )
                for effect in effects
            ]
            phrases = [f"{names} explains {share} of the variance in score", *map(" ".join, others)]
            sentences.append(f"{_format_all(phrases)}.")
    if negligible_names := importance.list_parameters("negligible"):
        sentences.append(f"No effect above {importance.tolerance:.2g}: {_format_all(negligible_names)}.")
    if unknown_names := importance.list_parameters("unknown"):
        sentences.append(f"These scores cannot tell for {_format_all(unknown_names)}.")
        if importance.needs_replicates:
            sentences.append("`replicates: 3` measures their noise.")
    if importance.epoch:
        sentences.append(f"That is after {format_count(importance.epoch, 'epoch')}, before any was pruned.")
    return " ".join(sentences)


def _describe_edges(analysis: SweepAnalysis) -> str:
    assert analysis.best is not None
    edges, importance, params = analysis.edges, analysis.importance, analysis.best.params
    names = sorted(analysis.searched_ranges, key=importance.get_variance_fraction, reverse=True)
    phrases = []
    for boundary, position in (("highest", "top"), ("lowest", "bottom")):
        if labels := [format_label(params, [name]) for name in names if edges.get(name) == boundary]:
            phrases.append(f"{format_list(labels)} {'is' if len(labels) == 1 else 'are'} at the {position}")
    sentences = [f"{', and '.join(phrases)} of what was tried. Better values may lie beyond."] if phrases else []
    uncertain_labels = [
        format_label(params, [name])
        for name in names
        if analysis.searched_ranges[name].boundary
        and name not in edges
        and (importance.verdicts.get(name) == "clear" or importance.needs_replicates)
    ]
    if uncertain_labels and analysis.state == "finished":
        verb = "is at an end of its range" if len(uncertain_labels) == 1 else "are at the ends of their ranges"
        sentences.append(f"{format_list(uncertain_labels)} {verb}, but that may be chance.")
    return " ".join(sentences)


def _format_all(items: list[str]) -> str:
    return format_list(items, len(items))
