"""Build the document of `results --json`. Its keys are a documented contract."""

import math
from dataclasses import asdict
from typing import Any

from ...store.evaluation_records import EnsembleEvaluation, ModelEvaluation
from ..analysis.pareto import COST_NAMES, CostName, list_cost_points, select_pareto_front
from ..analysis.sweep_analysis import SweepAnalysis
from ..ranking import CandidateResult
from .advice import build_advice_entry
from .classification import build_classification_entry
from .model_summary import get_threshold_entry, list_member_entries


def build_json_document(analysis: SweepAnalysis) -> dict[str, Any]:
    """Return the sweep's state, winner, ensemble, ties, advice and candidates as JSON values."""
    ties = analysis.ties
    ties_entry = ties and {
        "level": ties.level,
        "compared": ties.compared_count,
        "seeds": ties.seed_count,
        "folds": ties.fold_count,
        "ids": [candidate.id for candidate in ties.candidates],
        "cheapest": ties.cheapest.id,
    }
    return {
        "name": analysis.name,
        "state": analysis.state,
        "reason": analysis.status.reason,
        "metric": analysis.metric,
        "goal": analysis.goal,
        "scoring": analysis.metadata.get_scoring_settings(),
        "split": analysis.split and asdict(analysis.split),
        "best": analysis.best
        and _build_candidate_entry(analysis, analysis.best) | _build_evaluation_fields(analysis, analysis.evaluation),
        "ensemble": analysis.ensemble and _build_ensemble_entry(analysis, analysis.ensemble),
        "classification": build_classification_entry(analysis),
        "pareto": {cost_name: _build_pareto_entries(analysis, cost_name) for cost_name in COST_NAMES},
        "test_evaluations": analysis.test_evaluation_count,
        "ties": ties_entry,
        "advice": build_advice_entry(analysis),
        "candidates": [_build_candidate_entry(analysis, candidate) for candidate in analysis.candidates],
    }


def _build_pareto_entries(analysis: SweepAnalysis, cost_name: CostName) -> list[dict[str, Any]]:
    front = select_pareto_front(analysis.metadata, list_cost_points(analysis.metadata, analysis.candidates, cost_name))
    return [{"id": point.candidate.id, "score": point.score, cost_name: point.cost} for point in front]


def _build_evaluation_fields(analysis: SweepAnalysis, evaluation: ModelEvaluation | None) -> dict[str, Any]:
    test_split, interval = evaluation.test if evaluation else None, analysis.compute_test_interval(evaluation)
    return {
        "test": test_split["metrics"] if test_split else analysis.tester_metrics,
        "test_interval": interval and asdict(interval),
        "test_baseline": test_split and test_split["baseline"],
        "threshold": get_threshold_entry(analysis, evaluation),
    }


def _build_ensemble_entry(analysis: SweepAnalysis, ensemble: EnsembleEvaluation) -> dict[str, Any]:
    return {
        "members": list_member_entries(analysis, ensemble),
        "pool_size": ensemble.pool_size,
        "temperature": ensemble.temperature,
        "score": ensemble.validation["metrics"].get(analysis.metadata.objective.metric_name),
        **_build_evaluation_fields(analysis, ensemble),
    }


def _build_candidate_entry(analysis: SweepAnalysis, candidate: CandidateResult) -> dict[str, Any]:
    keys = ("id", "params", "state", "score", "epoch", "scores", "spread")
    entry = {key: getattr(candidate, key) for key in keys} | {"tied": analysis.is_tied(candidate)}
    extra_metrics = candidate.best_fit.summary.get("metrics", {}) if candidate.best_fit else {}
    entry |= {name: value if math.isfinite(value) else None for name, value in extra_metrics.items()}
    return entry | ({"error": candidate.error} if candidate.error else {})
