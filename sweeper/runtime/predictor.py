"""Predicts from raw rows, in `sweeper predict` and in an exported model alike."""

from __future__ import annotations

import json
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .code_scope import CodeScope
from .encoding import encode_rows
from .schema import upgrade_encoding

CHUNK_ROW_COUNT = 20_000


class Predictor:
    """A model with its schema. `description` is the content of an export's model.json."""

    def __init__(
        self,
        description: dict[str, Any],
        weights: list[bytes],
        code_directory: Path,
        trainers_package: str = "trainers",
    ) -> None:
        self._description = description
        self._encoding = upgrade_encoding(description["encoding"])
        code_directory = code_directory.absolute()
        self._scope: AbstractContextManager[None] = nullcontext()
        if description["entry"]:
            self._scope = CodeScope(code_directory, description["entry"][0], description["working_directory"])
        serving = import_module(f"{trainers_package}.serving")
        with self._scope:
            self._network = serving.load_network(description, weights, code_directory)

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Return `prediction`, and for classes each `probability_<label>`, for a DataFrame or an array."""
        predictions = self.predict_encoded(encode_rows(self._encoding, model_input))
        return predictions.set_axis(model_input.index) if isinstance(model_input, pd.DataFrame) else predictions

    def get_raw_model(self) -> Predictor:
        """Return this predictor, for MLflow's method of this name."""
        return self

    def predict_encoded(self, x: np.ndarray) -> pd.DataFrame:
        """Return the same for encoded rows, float32 [rows, features]."""
        with self._scope:
            chunks = [
                self._network(x[start : start + CHUNK_ROW_COUNT]) for start in range(0, len(x) or 1, CHUNK_ROW_COUNT)
            ]
        predictions, probabilities = (np.concatenate(arrays) for arrays in zip(*chunks, strict=True))
        if classes := self._description["classes"]:
            predictions = pd.Series(classes).to_numpy(object if isinstance(classes[0], str) else None)[predictions]
        return pd.DataFrame(dict(zip(self._description["outputs"], [predictions, *probabilities.T], strict=True)))


def _load_pyfunc(data_path: str) -> Predictor:
    """Return the predictor of an export's data directory. `mlflow.pyfunc.load_model` calls this."""
    from .signature_hooks import install_hooks  # imports MLflow

    directory = Path(data_path)
    install_hooks(directory.parent)
    description = json.loads((directory / "model.json").read_text("utf-8"))
    weights = [
        (directory / f"weights-{index}.safetensors").read_bytes() for index in range(len(description["members"]))
    ]
    return Predictor(description, weights, directory / "user_code", f"{__package__}.trainers")
