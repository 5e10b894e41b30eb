"""The results that the Python API returns, which also predict and export."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from ..results.results import Results
from . import PathLike

if TYPE_CHECKING:
    import numpy as np

    from ..export.loaded_model import LoadedModel


class ModelResults(Results):
    """Results with the sweep's model: its ensemble, or else its winner. `rows` is a DataFrame, an array or a path."""

    @property
    def classes(self) -> list[Any]:
        """The labels, in the order of the columns of `predict_proba`. Empty for regression."""
        return list(self.metadata.data.classes) if self.metadata.data else []

    def predict(self, rows: Any) -> np.ndarray:
        """Return [row] labels, or values in the target's units."""
        return self._model.predict_rows(rows)["prediction"].to_numpy(copy=True)

    def predict_proba(self, rows: Any) -> np.ndarray:
        """Return [row, class] probabilities."""
        if self.metadata.data and not self.classes:
            raise InputError(f"{self.name} is a regression, so it has no probabilities; use predict")
        return self._model.predict_rows(rows).iloc[:, 1:].to_numpy(copy=True)

    def export(self, output_directory: PathLike, format: str | None = None) -> Path:
        """Save the model to a new or empty directory, and return its path. `format` is as in `sweeper export`."""
        from ..export.bundle import export_model
        from ..export.formats import get_default_format, get_writer

        export_model(self, path := Path(output_directory).expanduser(), get_writer(format or get_default_format(self)))
        return path

    @cached_property
    def _model(self) -> LoadedModel:
        from ..export.loaded_model import LoadedModel
        from ..export.stored_model import read_stored_model

        return LoadedModel(self.name, read_stored_model(self))
