"""Describe a classifier by class: precision and recall, its threshold and its calibration."""

from typing import Any

import numpy as np

from ...store.evaluation_records import ModelEvaluation
from ..analysis.sweep_analysis import SweepAnalysis
from .model_summary import get_threshold_entry


def build_classification_entry(analysis: SweepAnalysis) -> dict[str, Any] | None:
    """Return the JSON entry of the sweep's model on the test rows, or else the validation rows."""
    evaluation, data = analysis.model_evaluation, analysis.metadata.data
    if not (evaluation and data and data.classes):
        return None
    split = evaluation.test or evaluation.validation
    confusion = np.array(split.get("weighted_confusion", split["confusion"]), float)
    class_entries = [
        {
            "class": label,
            "rows": sum(counts),
            "precision": _compute_ratio(correct, predicted),
            "recall": _compute_ratio(correct, actual),
            "f1": _compute_ratio(2 * correct, predicted + actual),
        }
        for label, counts, correct, predicted, actual in zip(
            data.classes, split["confusion"], confusion.diagonal(), confusion.sum(0), confusion.sum(1), strict=True
        )
    ]
    return {
        "split": "test" if evaluation.test else "validation",
        "rows": split["rows"],
        "classes": class_entries,
        "threshold": get_threshold_entry(analysis, evaluation),
        "precision_recall": split.get("precision_recall"),
        "calibration": _build_calibration_entry(evaluation),
    }


def _build_calibration_entry(evaluation: ModelEvaluation) -> dict[str, Any] | None:
    if not (bins := (evaluation.test or evaluation.validation).get("calibration")):
        return None
    error = sum(entry["fraction"] * abs(entry["frequency"] - entry["probability"]) for entry in bins)
    return {"error": error, "bins": bins}


def _compute_ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None
