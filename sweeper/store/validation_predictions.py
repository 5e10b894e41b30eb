"""The record of the sweep's model's output for each validation row, which `compare` reads."""

import base64
from typing import Self

import numpy as np

from trainers.pack_state import deserialize_arrays, serialize_arrays

from ..data.dataset import Dataset
from .records import JournalDocument


class ValidationPredictions(JournalDocument):
    """Written with each `FinalEvaluation`. Format 1 has none."""

    DOCUMENT_KEY = "ValidationPredictions"

    evaluation_key: str
    pool_hash: str | None
    """That of the ensemble, or None if the outputs are the winner's."""
    content: str
    """The result of `select_row_arrays`, as base64 safetensors."""

    @classmethod
    def from_arrays(cls, evaluation_key: str, pool_hash: str | None, arrays: dict[str, np.ndarray]) -> Self:
        """Return the record of `arrays`."""
        content = base64.b64encode(serialize_arrays(arrays)).decode()
        return cls(evaluation_key=evaluation_key, pool_hash=pool_hash, content=content)

    def decode_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays that `from_arrays` received."""
        return deserialize_arrays(base64.b64decode(self.content))


def select_row_arrays(dataset: Dataset, rows: np.ndarray | slice, output: np.ndarray) -> dict[str, np.ndarray]:
    """Return the `output`, `id` and `y` of the validation `rows`, and their `weight` and `jackknife_fold` if any.

    `output` is the probabilities [row, class] of `rows`, or their predictions [row] in the units of y.
    """
    arrays = {
        "id": dataset.validation_row_ids,
        "y": dataset.validation.y,
        "weight": dataset.row_weights.get("validation"),
        "jackknife_fold": dataset.jackknife_folds.get("validation"),
    }
    selected = {name: array[rows] for name, array in arrays.items() if array is not None}
    return selected | {"output": output.astype(np.float32)}
