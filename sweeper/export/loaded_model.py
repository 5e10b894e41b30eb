"""A model that predicts in this process, and can be pickled without its workspace."""

import os
import shutil
import tempfile
import weakref
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..data.prediction_input import encode_in_memory_rows, read_prediction_input
from ..errors import SweeperError
from ..runtime.predictor import Predictor
from .stored_model import StoredModel, write_files


class LoadedModel:
    """`name` is the sweep's, for messages."""

    def __init__(self, name: str, stored_model: StoredModel) -> None:
        self._name, self.stored_model = name, stored_model

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._name, self.stored_model)

    def predict_rows(self, rows: Any) -> pd.DataFrame:
        """Return the outputs of `Predictor.predict` for a DataFrame, an array or a file. Raises InputError."""
        encoding = self.stored_model.description["encoding"]
        if isinstance(rows, str | os.PathLike):
            return self.predict_encoded(read_prediction_input(os.fspath(rows), encoding).x)
        return self.predict_encoded(encode_in_memory_rows(rows, encoding))

    def predict_encoded(self, x: np.ndarray) -> pd.DataFrame:
        """Return the same for encoded rows, float32 [rows, features]."""
        try:
            return self._predictor.predict_encoded(x)
        except Exception as error:  # the user's module can raise anything
            from trainers.user_code import format_user_traceback

            raise SweeperError(f"the model of {self._name} failed:\n{format_user_traceback(error)}") from error

    @cached_property
    def _predictor(self) -> Predictor:
        model, code_directory = self.stored_model, Path(os.devnull)
        if model.code_files:
            code_directory = Path(tempfile.mkdtemp(prefix="sweeper-model-"))
            weakref.finalize(self, shutil.rmtree, code_directory, ignore_errors=True)
            write_files(code_directory, model.code_files)
        return Predictor(model.description, model.weights, code_directory)
