"""Hyperparameter sweeps that train many configurations as one stacked network."""

from typing import TYPE_CHECKING, Any

from .api import compare, results_of, run
from .errors import InputError, SweeperError

if TYPE_CHECKING:
    from .api.estimators import SweepClassifier, SweepRegressor

__all__ = ["InputError", "SweepClassifier", "SweepRegressor", "SweeperError", "compare", "results_of", "run"]


def __getattr__(name: str) -> Any:
    """Import the estimators on first use, because scikit-learn takes a second to import."""
    if name in ("SweepClassifier", "SweepRegressor"):
        from .api import estimators

        return getattr(estimators, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
