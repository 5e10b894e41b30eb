"""Scores a model's predictions on the validation and test splits, for the final evaluation."""

from __future__ import annotations

from typing import Any

import numpy as np

from .combined_model import CombinedModel, select_output
from .ensemble import Predictions
from .inference import TrainedModel
from .interface import Problem, Split
from .metrics import METRICS, compute_pseudovalues, list_all_metrics
from .objective import DEFAULT_THRESHOLD, THRESHOLD_METRIC_NAMES
from .probability_curves import compute_probability_curves
from .threshold import fit_threshold, predict_classes

_MAX_RESIDUAL_COUNT = 2000
_MAX_OUTPUT_ROW_COUNT, _MAX_OUTPUT_VALUE_COUNT = 100_000, 2_000_000
"""The limits of the sample of validation outputs that the journal stores."""
_MIN_ADAPTATION_ROW_COUNT, _ADAPTATION_POSITIVE_COUNT = 2000, 100
"""The size of the sample that a threshold is adapted on, and its expected rows of the rare class if that needs more."""


class Evaluator:
    """Holds the held-out splits. Its results have the fields of the journal's `ModelEvaluation`.

    They also have `validation_outputs`: the indices of a sample of the validation rows, and the outputs for those.
    """

    def __init__(self, problem: Problem, train_y: np.ndarray, validation: Split, test: Split | None) -> None:
        self.problem, self.train_y, self.validation, self.test = problem, train_y, validation, test

    def evaluate_candidate(self, model: TrainedModel, threshold: float | None) -> dict[str, Any]:
        """Return the evaluation of one candidate's model. A `threshold` of None is fitted."""
        predictions = model.predict_split(self.validation, out_of_fold=True)
        evaluation = self.evaluate_validation(CombinedModel([model], [1]), predictions, threshold)
        if self.test:
            predictions = model.predict_split(self.test)
            evaluation["test"] = self.evaluate_split("test", self.test[1], predictions, evaluation["threshold"])
        return evaluation

    def evaluate_validation(
        self, model: CombinedModel, predictions: Predictions, threshold: float | None = None
    ) -> dict[str, Any]:
        """Return the fields that follow from the out-of-fold `predictions`. A `threshold` of None is fitted."""
        problem, y = self.problem, self.validation[1]
        if problem.class_count != 2:
            threshold = DEFAULT_THRESHOLD
        elif threshold is None:
            row_weights = problem.row_weights.get("validation")
            threshold = fit_threshold(predictions.probabilities[0, 1], y, problem.objective.metric_name, row_weights)
        if problem.folds and threshold != DEFAULT_THRESHOLD:
            threshold = self._adapt_threshold(model, threshold)
        fields = {"threshold": threshold, "validation": self.evaluate_split("validation", y, predictions, threshold)}
        if threshold != DEFAULT_THRESHOLD:
            fields["validation_at_default"] = self.evaluate_split("validation", y, predictions, DEFAULT_THRESHOLD)
        rows = self.sample_output_rows()
        output = select_output(predictions.prediction[0], predictions.probabilities[0].T)
        return fields | {"validation_outputs": (rows, output[rows])}

    def evaluate_split(
        self, split_name: str, y: np.ndarray, predictions: Predictions, threshold: float
    ) -> dict[str, Any]:
        """Return all metrics and their baselines, the pseudovalues, and the confusion matrix or residuals."""
        problem = self.problem
        if threshold != DEFAULT_THRESHOLD:
            predictions = predictions._replace(
                prediction=predict_classes(predictions.probabilities[0].T, threshold)[None]
            )
        evaluation: dict[str, Any] = {
            "rows": len(y),
            "metrics": self._compute_metrics(split_name, y, predictions),
            "baseline": self._compute_baseline_metrics(split_name, y),
            "samples": compute_pseudovalues(problem.objective.metric_name, predictions, y, problem, split_name)[
                0
            ].tolist(),
        }
        prediction = predictions.prediction[0]
        if problem.class_count:
            class_count, row_weights = problem.class_count, problem.row_weights.get(split_name)
            cell_indices = y * class_count + prediction.astype(np.int64)
            weights_by_name = {"confusion": None} | ({} if row_weights is None else {"weighted_confusion": row_weights})
            for name, weights in weights_by_name.items():
                evaluation[name] = np.bincount(cell_indices, weights, class_count**2).reshape(class_count, -1).tolist()
            probabilities = predictions.probabilities[0].T
            return evaluation | compute_probability_curves(probabilities, y, problem.positive_class, row_weights)
        subsample = slice(None, None, -(-len(y) // _MAX_RESIDUAL_COUNT))
        return evaluation | {
            name: (values[subsample].astype(np.float64) * problem.target_scale + problem.target_center).tolist()
            for name, values in (("actual", y), ("predicted", prediction))
        }

    def sample_output_rows(self) -> np.ndarray | slice:
        """Return the indices of the validation rows whose outputs are stored."""
        max_row_count = min(_MAX_OUTPUT_ROW_COUNT, _MAX_OUTPUT_VALUE_COUNT // max(1, self.problem.class_count))
        return self.sample_validation_rows(max_row_count)[0]

    def sample_validation_rows(self, max_row_count: int) -> tuple[np.ndarray | slice, np.ndarray, np.ndarray | None]:
        """Return the indices, targets and weights of a fixed sample of the validation rows."""
        y, row_weights = self.validation[1], self.problem.row_weights.get("validation")
        rows: np.ndarray | slice = slice(None)
        if len(y) > max_row_count:
            rows = np.sort(np.random.default_rng(0).choice(len(y), max_row_count, replace=False))
        return rows, y[rows], None if row_weights is None else row_weights[rows]

    def _adapt_threshold(self, model: CombinedModel, threshold: float) -> float:
        """Return a threshold at which the mean of all folds predicts the rare class at least as often as it occurs.

        That mean is less extreme than an out-of-fold prediction, and for a weak model may never reach `threshold`.
        A threshold that maximizes a metric is unchanged, since the mean has trained on these rows' targets.
        """
        metric_name = self.problem.objective.metric_name
        if metric_name in THRESHOLD_METRIC_NAMES:
            return threshold
        positive_count = max(1, int(np.count_nonzero(self.validation[1] == self.problem.positive_class)))
        row_count = _ADAPTATION_POSITIVE_COUNT * len(self.validation[1]) // positive_count
        rows, y, row_weights = self.sample_validation_rows(max(_MIN_ADAPTATION_ROW_COUNT, row_count))
        _, probabilities = model.predict(self.validation[0][rows])
        mean_threshold = fit_threshold(probabilities[:, 1], y, metric_name, row_weights)
        if mean_threshold == DEFAULT_THRESHOLD:
            return threshold
        return min(threshold, mean_threshold) if self.problem.positive_class else max(threshold, mean_threshold)

    @np.errstate(all="ignore")
    def _compute_metrics(self, split_name: str, y: np.ndarray, predictions: Predictions) -> dict[str, float]:
        problem, row_weights = self.problem, self.problem.row_weights.get(split_name)
        scores = {
            name: METRICS[name](predictions, y, problem, row_weights).item() for name in list_all_metrics(problem)
        }
        return {name: score for name, score in scores.items() if np.isfinite(score)}

    def _compute_baseline_metrics(self, split_name: str, y: np.ndarray) -> dict[str, float]:
        """Return the metrics, except the loss, of always predicting the most frequent class or the training mean."""
        class_count, row_weights = self.problem.class_count, self.problem.row_weights.get("train")
        if class_count:
            constant = np.bincount(self.train_y, row_weights).argmax()
        else:
            constant = np.average(self.train_y, weights=row_weights)
        prediction = np.full((1, len(y)), float(constant))
        probabilities = np.broadcast_to(np.float32(1), (1, class_count, len(y)))
        return self._compute_metrics(split_name, y, Predictions(prediction * np.nan, prediction, probabilities))
