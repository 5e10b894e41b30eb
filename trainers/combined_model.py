"""The model that is tested and served: one or more candidates' models, with a temperature and a threshold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .arrays import Array
from .ensemble_selection import combine_outputs
from .inference import TrainedModel
from .objective import DEFAULT_THRESHOLD
from .threshold import predict_classes


class CombinedModel(NamedTuple):
    """The weighted mean of `members`."""

    members: Sequence[TrainedModel]
    weights: Sequence[float]
    temperature: float = 1.0
    threshold: float = DEFAULT_THRESHOLD

    def predict(self, x: Array) -> tuple[Array, Array]:
        """Return class indices or values in the target's units [row], and probabilities [row, class]."""
        if (len(self.members), self.temperature, self.threshold) == (1, 1, DEFAULT_THRESHOLD):
            return self.members[0].predict(x)  # it decides on logits, which have fewer ties than probabilities
        outputs = (select_output(*member.predict(x)) for member in self.members)
        return decode_output(combine_outputs(outputs, self.weights, self.temperature), self.threshold)


def select_output(prediction: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return what an ensemble averages: the probabilities [row, class], or regression values [row]."""
    return probabilities if probabilities.shape[1] else prediction


def decode_output(output: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the prediction [row] and the probabilities [row, class] for a result of `select_output`."""
    return (predict_classes(output, threshold), output) if output.ndim == 2 else (output, output[:, None][:, :0])
