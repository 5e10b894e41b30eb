"""Selects an ensemble from a pool of trained models on the validation rows, and only then tests it."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .combined_model import CombinedModel, decode_output, select_output
from .ensemble import Predictions
from .ensemble_selection import combine_outputs, fit_temperature, select_ensemble
from .evaluation import Evaluator
from .inference import TrainedModel
from .objective import DEFAULT_THRESHOLD
from .targets import TargetScaler

_MAX_SELECTION_ROW_COUNT = 100_000
_MAX_TEMPERATURE_VALUE_COUNT = 2_000_000
_MAX_CACHE_BYTES = 2**28
"""Outputs beyond this are computed again if their model is selected."""
_REDUCED_POOL_FRACTION = 1 / 3
_MAX_DEFICIT_Z_SCORE = 2.0
"""Selection minimizes a loss, which can favor calibrated candidates over those that lead in the ranking metric.

An ensemble that trails the winner is therefore selected again from the reduced pool. If that one trails by this many
standard errors, it is replaced by the winner.
"""


class EnsembleEvaluator:
    """`pool` is ranked, best first. Its models join the selection in order, until `timeout_seconds` have passed."""

    def __init__(self, evaluator: Evaluator, pool: Sequence[TrainedModel], timeout_seconds: float = math.inf) -> None:
        self._evaluator, self._problem, self._pool = evaluator, evaluator.problem, pool
        self._deadline = time.monotonic() + timeout_seconds
        self._cached_outputs: dict[int, np.ndarray] = {}

    def evaluate_ensemble(self, winner_validation: dict[str, Any]) -> dict[str, Any]:
        """Return a model's evaluation, with its `temperature` and its `weights` for a prefix of the pool."""
        weights = self._select_weights(self._generate_outputs())
        model, evaluation = self._fit_model(weights)
        if self._trails_winner(evaluation["validation"], winner_validation, 0):
            count = math.ceil(len(weights) * _REDUCED_POOL_FRACTION)
            weights = np.pad(self._select_weights(map(self._get_output, range(count))), (0, len(weights) - count))
            model, evaluation = self._fit_model(weights)
        if self._trails_winner(evaluation["validation"], winner_validation, _MAX_DEFICIT_Z_SCORE):
            weights = np.eye(len(weights))[0]
            model, evaluation = self._fit_model(weights)
        if self._evaluator.test:
            x, y = self._evaluator.test
            output = select_output(*model.predict(x))
            if not self._problem.class_count:
                output = (output - self._problem.target_center) / self._problem.target_scale
            predictions = self._build_predictions(output, y)
            evaluation["test"] = self._evaluator.evaluate_split("test", y, predictions, model.threshold)
        return evaluation | {"weights": weights.tolist(), "temperature": model.temperature}

    def _select_weights(self, outputs: Iterator[np.ndarray]) -> np.ndarray:
        rows, y, row_weights = self._evaluator.sample_validation_rows(_MAX_SELECTION_ROW_COUNT)
        return select_ensemble(
            (output[rows] for output in outputs), y, self._problem.objective.metric_name, row_weights
        )

    def _generate_outputs(self) -> Iterator[np.ndarray]:
        for index in range(len(self._pool)):
            yield self._get_output(index)
            if time.monotonic() > self._deadline:
                return

    def _get_output(self, index: int) -> np.ndarray:
        """Return a model's probabilities [row, class] or values [row] for the validation rows, out of fold."""
        if (output := self._cached_outputs.get(index)) is None:
            predictions = self._pool[index].predict_split(self._evaluator.validation, out_of_fold=True)
            output = select_output(predictions.prediction[0], predictions.probabilities[0].T)
            if output.nbytes * (len(self._cached_outputs) + 1) <= _MAX_CACHE_BYTES:
                self._cached_outputs[index] = output
        return output

    def _fit_model(self, pool_weights: np.ndarray) -> tuple[CombinedModel, dict[str, Any]]:
        """Return the model of these weights with a fitted temperature and threshold, and its validation fields."""
        indices = np.flatnonzero(pool_weights).tolist()
        weights, temperature = pool_weights[indices].tolist(), 1.0
        output = combine_outputs(map(self._get_output, indices), weights)
        if class_count := self._problem.class_count:
            rows, y, row_weights = self._evaluator.sample_validation_rows(_MAX_TEMPERATURE_VALUE_COUNT // class_count)
            temperature = fit_temperature(output[rows], y, row_weights)
            output = combine_outputs([output], [1], temperature)
        model = CombinedModel([self._pool[index] for index in indices], weights, temperature)
        predictions = self._build_predictions(output, self._evaluator.validation[1])
        evaluation = self._evaluator.evaluate_validation(model, predictions)
        return model._replace(threshold=evaluation["threshold"]), evaluation

    @np.errstate(all="ignore")
    def _build_predictions(self, output: np.ndarray, y: np.ndarray) -> Predictions:
        """Return `output` with the losses of the winner's loss function, so that the two can be compared."""
        problem, head = self._problem, self._pool[0].head
        prediction, probabilities = decode_output(output, DEFAULT_THRESHOLD)
        if problem.class_count:
            z = head.loss.inverse_activation(probabilities.T[None, -head.output_count :])
        else:
            scaler = TargetScaler.fit(problem, self._evaluator.train_y)
            z, y = scaler.encode_targets(prediction)[None, None], scaler.encode_targets(y)
        return Predictions(head.loss.value(z, head.encode_targets(y, z.dtype)), prediction[None], probabilities.T[None])

    def _trails_winner(self, validation: dict[str, Any], winner_validation: dict[str, Any], z_score: float) -> bool:
        """Return whether it trails by over `z_score` standard errors, from the paired jackknife pseudovalues."""
        deficits = self._problem.objective.sign * (np.array(winner_validation["samples"]) - validation["samples"])
        if not len(deficits):
            return False
        return not deficits.mean() <= z_score * deficits.std(ddof=1) / math.sqrt(len(deficits)) + 1e-9
