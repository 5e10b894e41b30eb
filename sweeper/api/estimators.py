"""scikit-learn estimators whose `fit` runs a sweep and keeps its model."""

import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import FitFailedWarning
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ..data.dataset import Task
from ..data.prediction_input import encode_in_memory_rows
from ..data.readers.in_memory import as_dataframe
from ..errors import InputError
from ..export.loaded_model import LoadedModel
from ..export.stored_model import read_stored_model
from ..platform_support import check_platform
from . import Backend, PathLike
from .estimator_data import build_training_rows, name_columns, select_sweep_labels
from .estimator_sweep import build_cv_results, build_estimator_request
from .launcher import SweepLauncher
from .model_results import ModelResults

_ARRAY_CHECKS: dict[str, Any] = {"ensure_all_finite": "allow-nan", "allow_nd": True}


class EstimatorInputError(InputError, ValueError):
    """An InputError that is also the ValueError that scikit-learn's callers expect."""


class _SweepEstimator(BaseEstimator):
    """Parameters
    ----------
    search_space : dict or list of dicts, optional
        A sweep file's `sweep` section. By default, the sweep is the one that `sweeper init` writes for the data.
    fixed : dict, optional
        Parameters with one value each. They replace those of the search space.
    candidates : int, optional
        Draw this many candidates at random. By default, a `search_space` is a grid.
    folds : int, optional
        The number of folds; by default 5. The model averages their networks, so nothing is refitted.
    metric : str, optional
        The metric that ranks the candidates, such as "val_auc".
    time_limit : str or float, optional
        A duration such as "10m", or seconds.
    ensemble : bool, optional
        Predict with a weighted mean of the best candidates. By default, only without a `search_space`.
    settings : dict, optional
        Any other keys of a sweep file, such as {"halving": True, "data": {"time": "date"}}.
    random_state : int, RandomState or None
        The sweep's seed.
    n_jobs : int, optional
        The number of cores in this process; -1 means all.
    backend : "in_process" or "ray"
    address : str, optional
        The URL of a cluster's job server, to run the sweep there.
    workspace : path, optional
        Store the sweep there, so that it can be resumed. By default, no file remains.
    verbose : bool
        Show the plan, the progress and the results.

    Attributes
    ----------
    best_params_, best_score_, best_index_, cv_results_
        As in `GridSearchCV`. Scores are out of fold, and negated if lower is better.
    sweep_ : dict
        The content of an equivalent sweep file.
    notes_ : list of str
        The plan: how the rows were split, and which columns were left out.
    results_ : Results or None
        The sweep's results, if it has a `workspace` or an `address`.
    """

    _task: ClassVar[Task]

    def __init__(
        self,
        search_space: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        *,
        fixed: Mapping[str, Any] | None = None,
        candidates: int | None = None,
        folds: int | None = None,
        metric: str | None = None,
        time_limit: str | float | None = None,
        ensemble: bool | None = None,
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
        backend: Backend = "in_process",
        address: str | None = None,
        workspace: PathLike | None = None,
        verbose: bool = False,
    ) -> None:
        self.search_space, self.fixed, self.candidates = search_space, fixed, candidates
        self.folds, self.metric, self.time_limit = folds, metric, time_limit
        self.ensemble, self.settings, self.random_state = ensemble, settings, random_state
        self.n_jobs, self.backend, self.address = n_jobs, backend, address
        self.workspace, self.verbose = workspace, verbose

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Run the sweep on a DataFrame or an array. Rows with equal `groups` stay in one fold.

        A KeyboardInterrupt is raised again, and leaves the estimator fitted with the best candidate so far.
        """
        check_platform()
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)  # a failed fit must not leave the previous model with new classes
        if y is None:
            raise EstimatorInputError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        x = self._validate_rows(X, reset=True)
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        check_consistent_length(x, y)
        if (is_missing := pd.isna(y)).any():
            raise EstimatorInputError(f"y is missing in row {is_missing.argmax() + 1}; correct or remove the row")
        with _raise_value_errors(), ExitStack() as cleanup:
            workspace = self.workspace or cleanup.enter_context(tempfile.TemporaryDirectory(prefix="sweeper-fit-"))
            launcher = SweepLauncher(workspace, self.backend, self.n_jobs, self.address, not self.verbose)
            rows = build_training_rows(x, self._encode_target(y), groups, sample_weight)
            request = build_estimator_request(self.get_params(deep=False), rows, self._task, self._draw_seed())
            try:
                self._store_results(launcher.run_request(request), launcher.notes)
            except KeyboardInterrupt as interrupt:
                if not (self.workspace or self.address):
                    interrupt.__notes__ = []  # they name the temporary workspace
                if launcher.results and launcher.results.best:
                    self._store_results(launcher.results, launcher.notes)
                    interrupt.add_note("The estimator is fitted with the best candidate so far.")
                raise
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags

    def _encode_target(self, y: np.ndarray) -> np.ndarray:
        return y.astype(np.float64)

    def _draw_seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def _validate_rows(self, X: Any, reset: bool) -> pd.DataFrame | np.ndarray:
        """Return a DataFrame with named columns if `fit` got one with names or text, and otherwise an array."""
        frame = as_dataframe(X)
        has_names = frame is not None and any(isinstance(name, str) for name in frame.columns)
        if reset:
            self._reads_table = frame is not None and (
                has_names or any(dtype.kind not in "iufb" for dtype in frame.dtypes)
            )
        if not self._reads_table:
            return validate_data(self, X, reset=reset, ensure_min_samples=2 if reset else 1, **_ARRAY_CHECKS)
        if frame is None:
            frame = pd.DataFrame(check_array(X, dtype=None, ensure_all_finite=False)).infer_objects()
        validate_data(self, frame, reset=reset, skip_check_array=True)
        return (
            frame.set_axis(self.feature_names_in_, axis=1)
            if hasattr(self, "feature_names_in_")
            else name_columns(frame)
        )

    def _store_results(self, results: ModelResults, notes: list[str]) -> None:
        self.cv_results_ = build_cv_results(results)
        self.best_index_ = 0
        self.best_params_ = dict(self.cv_results_["params"][0])
        self.best_score_ = float(self.cv_results_["mean_test_score"][0])
        self.sweep_, self.notes_ = results.spec.to_dict(), notes
        self.results_ = results if self.workspace or self.address else None
        self.model_ = LoadedModel(results.name, read_stored_model(results))
        if failures := [candidate for candidate in results.candidates if candidate.state == "failed"]:
            message = f"{len(failures)} of {len(results.candidates)} candidates failed; the first:\n{failures[0].error}"
            warnings.warn(message, FitFailedWarning, stacklevel=3)

    def _predict_outputs(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        x = self._validate_rows(X, reset=False)
        with _raise_value_errors():
            rows = name_columns(x) if isinstance(x, np.ndarray) and x.ndim == 2 else x
            description = self.model_.stored_model.description
            encoded = encode_in_memory_rows(rows, description["encoding"])
            # In float32, the rounding of a row's prediction depends on the number of rows.
            return self.model_.predict_encoded(encoded if description["entry"] else encoded.astype(np.float64))


class SweepClassifier(ClassifierMixin, _SweepEstimator):
    __doc__ = f"A classifier that sweeps neural networks and keeps the best.\n\n{_SweepEstimator.__doc__}"
    _task = "classification"

    def predict(self, X: Any) -> np.ndarray:
        """Return [row] labels. Of two classes, they are chosen at the sweep's decision threshold."""
        labels = self._predict_outputs(X)["prediction"]
        return self.classes_[pd.Index(self.model_.stored_model.description["classes"]).get_indexer(labels)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return [row, class] probabilities, in the order of `classes_`."""
        probabilities = self._predict_outputs(X).iloc[:, 1:].to_numpy(np.float64)
        return probabilities / probabilities.sum(axis=1, keepdims=True)  # the sums of float32 are inexact

    def _encode_target(self, y: np.ndarray) -> np.ndarray:
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"y has only one class, {self.classes_.tolist()[0]!r}, so there is nothing to learn")
        return select_sweep_labels(self.classes_)[indices]


class SweepRegressor(RegressorMixin, _SweepEstimator):
    __doc__ = f"A regressor that sweeps neural networks and keeps the best.\n\n{_SweepEstimator.__doc__}"
    _task = "regression"

    def predict(self, X: Any) -> np.ndarray:
        """Return [row] values in the target's units."""
        return self._predict_outputs(X)["prediction"].to_numpy(np.float64, copy=True)


@contextmanager
def _raise_value_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise EstimatorInputError(str(error)).with_traceback(error.__traceback__) from error.__cause__
