"""The inputs and outputs of a trainer. Importing this module does not import torch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from .objective import Objective, ScoreRecord

Params = dict[str, Any]
Split = tuple[np.ndarray, np.ndarray]
"""x: float [rows, features]. y: [rows], class indices or a standardized target."""

PARAM_DEFAULTS: Params = {
    "weight_decay": 0.01, "beta2": 0.999, "schedule": "constant", "warmup": 0.0, "label_smoothing": 0.0,
    "class_weight": None, "scaling": "standard", "bins": 0, "frequencies": 0, "frequency_scale": 1.0,
}  # fmt: skip
"""The values of the parameters that a candidate may lack."""


class Fold(NamedTuple):
    """One fold of a cross-validation. The folds' `validation_indices` partition the validation split."""

    train_indices: np.ndarray
    """The rows of the training split that the fold's networks train on, in the order that `train_size` truncates."""
    validation_indices: np.ndarray
    """The rows of the validation split that the fold's networks predict."""


@dataclass(frozen=True)
class Problem:
    """The task and objective that all candidates of a sweep share."""

    metric: str
    goal: Literal["min", "max"]
    input_shape: tuple[int, ...] = ()
    class_count: int = 0
    """0 for regression."""
    target_center: float = 0.0
    target_scale: float = 1.0
    positive_class: int = 1
    """Of two classes, the less frequent one in the training rows."""
    target_transform: Literal["log", "log1p"] | None = None
    """The function of the target that networks are fitted to. It requires a `target_center` of 0."""
    fold_features: Sequence[Sequence[int]] = ()
    """For each fold, the columns of x that are its networks' inputs. Empty if every fold uses all columns."""
    folds: Sequence[Fold] = field(default=(), compare=False)
    """Empty without cross-validation: the networks then train on all training rows, and predict all validation rows."""
    row_weights: dict[str, np.ndarray] = field(default_factory=dict, compare=False)
    """Float32 weights [row] for "train", "validation" and "test", if the rows are weighted."""
    jackknife_folds: dict[str, np.ndarray] = field(default_factory=dict, compare=False)
    """Jackknife fold indices [row] for "validation" and "test", where rows of that split are dependent."""

    @classmethod
    def from_json(cls, stored: dict[str, Any], **extra_fields: Any) -> Problem:
        """Return the problem that `stored` describes. Its keys are those of an export's model.json."""
        fields: dict[str, Any] = stored | {"input_shape": tuple(stored.get("input_shape", ()))}
        class_count = fields.pop("classes")
        return cls(class_count=class_count, **fields, **extra_fields)

    @property
    def objective(self) -> Objective:
        """The ranking metric and its direction."""
        return Objective(self.metric, self.goal)


@dataclass
class FitRequest:
    """A request to train one fit, which is one candidate on one seed, from `epoch` to `target_epoch`."""

    params: Params
    target_epoch: int
    epoch: int = 0
    best_history: list[ScoreRecord] = field(default_factory=list)
    """See `FitTracker.best_history`."""
    checkpoint: bytes | None = None
    best_weights: bytes | None = None
    user_arguments: Params = field(default_factory=dict)
    """User-defined parameters, passed to the model's constructor or to the loop."""
    network_key: int | None = None
    """Requests with the same key differ only in how they are scored, and share their networks."""
    stack_index: int = 0
    """Requests with the same index have the same shape and epoch, and train together."""
    candidate_id: str = ""
    is_continuable: bool = False
    """Whether a candidate with more `epochs` could continue from the checkpoint of its last epoch."""


@dataclass
class FitUpdate:
    """A fit's progress since its last update. It holds both curve and state, so that they are always consistent."""

    request_index: int
    """The index of the fit in the trainer's requests."""
    state: Literal["running", "finished", "diverged", "failed"]
    epoch: int
    best_history: list[ScoreRecord]
    curve: list[tuple[int, dict[str, float]]]
    training_seconds: float = 0.0
    checkpoint: bytes | None = None
    best_weights: bytes | None = None
    """None if the best epoch is unchanged since the last update. For a user's loop, its archived output files."""
    summary: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    replaces_curve: bool = False
    """Whether `curve` starts at the first epoch of a new run, and the stored curve is of an earlier run."""


class Trainer(Protocol):
    """Trains fit requests with the built-in loop or a user-defined one."""

    @property
    def is_done(self) -> bool:
        """Whether every fit has ended or reached its target epoch."""

    def train_until_report(self, should_report: Callable[[], bool]) -> list[FitUpdate]:
        """Train at least one epoch, and more until `should_report` returns True. Return the fits' updates."""


class PackTooLargeError(Exception):
    """Raised before any training. The fits must be resubmitted in packs of at most `member_limit` members."""

    def __init__(self, member_limit: int) -> None:
        super().__init__(member_limit)
        self.member_limit = member_limit


def count_optimizer_moments(member_params: Sequence[Params]) -> int:
    """Return the number of moment tensors that the optimizer keeps per weight tensor of the pack."""
    return int(any(params["momentum"] for params in member_params)) if member_params[0]["optimizer"] == "sgd" else 2
