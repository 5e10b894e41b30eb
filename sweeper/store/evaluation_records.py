"""The records of the final evaluation: the winner's model and the ensemble."""

from typing import Any

from pydantic import BaseModel

from trainers.objective import DEFAULT_THRESHOLD

from ..json_keys import pin_json_keys
from .records import FitKey, JournalDocument


class ModelEvaluation(BaseModel):
    """The evaluation of one model on the validation and test splits.

    A split has `rows`, `metrics`, `baseline` (the metrics of predicting the majority class or the
    mean), `samples` as in `Fit.summary`, and `confusion` [actual][predicted] or `actual` and `predicted`.
    For classes, except in format 1, it also has the fields of `compute_probability_curves`, and with row weights
    `weighted_confusion`.
    """

    threshold: float = DEFAULT_THRESHOLD
    """Of two classes, the second is predicted where its probability exceeds this. The splits are evaluated with it."""
    validation: dict[str, Any]
    validation_at_default: dict[str, Any] | None = None
    """The validation split at the default threshold, if `threshold` differs from that."""
    test: dict[str, Any] | None = None


class EnsembleMember(BaseModel):
    """A fit, and the weight of its predictions."""

    key: FitKey
    weight: float


class EnsembleEvaluation(ModelEvaluation):
    """An ensemble and its scores."""

    pool_hash: str
    """Identifies the fits that it was selected from; see `compute_pool_hash`."""
    pool_size: int
    members: list[EnsembleMember]
    """By descending weight."""
    temperature: float


class FinalEvaluation(JournalDocument, ModelEvaluation):
    """The evaluation of the winner's model, and of the ensemble that was selected with it."""

    model_config = pin_json_keys(evaluation_key="of")

    DOCUMENT_KEY = "Exam"

    evaluation_key: str
    """Identifies the weights and the test rows; see `CandidateResult.get_evaluation_key`."""
    ensemble: EnsembleEvaluation | None = None
    test_evaluation_count: int | None = None
    """How often the workspace had scored these test rows, including this time. None without any, and if unknown."""


class TesterEvaluation(JournalDocument):
    """The metrics that the user's `tester` returned for the winner."""

    DOCUMENT_KEY = "TesterEvaluation"

    evaluation_key: str
    """See `CandidateResult.get_tester_key`."""
    metrics: dict[str, float]
    test_evaluation_count: int | None = None
    """As in `FinalEvaluation`."""
