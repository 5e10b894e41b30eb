"""The record types of the journal."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel

from trainers.objective import DEFAULT_THRESHOLD, Objective, ScoreRecord

from ..data.dataset import TargetTransform
from ..data.row_identity import RowIdentity
from ..data.split_summary import SplitSummary
from ..json_keys import pin_json_keys
from ..spec.candidates import split_params
from ..spec.sweep_spec import SweepSpec
from ..spec.trainer_type import TrainerType
from .sweep_reference import SweepId

FitState = Literal["pending", "running", "finished", "pruned", "diverged", "failed"]
FAILURE_STATES: tuple[FitState, ...] = ("failed", "diverged")
ACTIVE_STATES: tuple[FitState, ...] = ("pending", "running")


class FitKey(NamedTuple):
    """Identifies a fit."""

    candidate_id: str
    replicate: int
    """The index of its seed; see `SweepSpec.get_seed`."""
    fold: int = 0
    """0 for a fit that is scored on all validation rows."""


class Proposal(NamedTuple):
    """A candidate as a sampler proposed it."""

    id: str
    params: dict[str, Any]
    point: dict[str, Any]
    """The swept values as the search chose them, before defaults and normalization."""
    batch_index: int = 0


@dataclass
class Fit:
    """The training state of one candidate on one seed."""

    candidate_id: str
    replicate: int
    fold: int = 0
    state: FitState = "pending"
    epoch: int = 0
    """Epochs trained so far."""
    best_history: list[ScoreRecord] = field(default_factory=list)
    """One record per improvement of the score, so the last is the best."""
    training_seconds: float = 0.0
    """Its fraction of its packs' training time."""
    summary: dict[str, Any] = field(default_factory=dict)
    """Set when the built-in loop finishes: `weights`, their count; `samples`, the best epoch's score on each fold
    of the validation rows (jackknife pseudo-values, paired across candidates); for bags, out-of-bag `metrics`;
    for two classes, the decision `threshold`; with `folds`, also for a `trainer`, `fold_scores`.
    Before that, `has_unsaved_state` marks a module whose checkpoint
    omits an attribute that training changes.
    For a command, `replaced_runs`: the `epoch` and `best_history` of each run that a restart has replaced."""
    error: str | None = None
    revision: int = 0
    """A journal-wide counter that increases with every write, for incremental reads."""

    @property
    def key(self) -> FitKey:
        """The fit's primary key."""
        return FitKey(self.candidate_id, self.replicate, self.fold)

    @property
    def threshold(self) -> float | None:
        """The decision threshold of its best weights. None until it has finished; the default in format 1."""
        return self.summary.get("threshold", DEFAULT_THRESHOLD) if self.state == "finished" else None

    @property
    def fold_scores(self) -> dict[int, float]:
        """The best epoch's score on each cross-validation fold where it is defined, by fold index."""
        return {index: score for index, score in enumerate(self.summary.get("fold_scores", ())) if score is not None}

    def get_rung_history(self, rung: int) -> list[ScoreRecord]:
        """Return the `best_history` of the first run that reached `rung`, so that a restart changes no promotion."""
        for epoch, history in self.summary.get("replaced_runs", ()):
            if epoch >= rung:
                return [ScoreRecord(*record) for record in history]
        return self.best_history

    @property
    def is_terminal(self) -> bool:
        """Whether the fit can never train again. A pruned fit can be resumed."""
        return self.state in ("finished", *FAILURE_STATES)


class EpochMetrics(NamedTuple):
    """One point of a fit's learning curve."""

    epoch: int
    timestamp: int
    """Milliseconds; never changes once written."""
    metrics: dict[str, float]


class ProjectFile(NamedTuple):
    """A file that the user's code consists of, read, listed (a directory) or wrote."""

    role: Literal["code", "input", "listing", "output"]
    path: str
    """Relative to the code's root for `code`, and to the project directory otherwise."""
    digest: str = ""
    """The content's SHA-256, or a listing's names as JSON."""
    content: bytes | None = None
    """Set only for writing."""


class JournalDocument(BaseModel):
    """A singleton record, stored as JSON under DOCUMENT_KEY."""

    DOCUMENT_KEY: ClassVar[str]


class SweepOrigin(BaseModel):
    """Where a sweep was defined."""

    requested_name: str
    is_named: bool
    """Whether the name was set explicitly."""
    file_name: str | None
    """None for a dict or standard input."""
    directory: str = "."
    """The project directory, relative to the workspace."""


class DatasetMetadata(BaseModel):
    """The properties of a dataset, without its rows."""

    model_config = pin_json_keys(row_counts="rows")

    task: Literal["classification", "regression"]
    row_counts: dict[str, int]
    """By split: train, validation and test. With `folds`, the validation rows are also training rows."""
    input_shape: tuple[int, ...]
    classes: list[Any]
    target_center: float
    target_scale: float
    encoding: dict[str, Any]
    fingerprint: str
    test_fingerprint: str
    split: SplitSummary = SplitSummary()
    numeric_feature_count: int = 0
    """The inputs with more than two distinct values. Counted only for a sweep with `bins` or `frequencies`."""
    positive_class: int = 1
    fold_features: list[list[int]] = []
    target_transform: TargetTransform | None = None
    weight_name: str | None = None
    max_training_row_count: int | None = None
    """The most rows that one network trains on. Format 1 did not store it."""
    row_identity: RowIdentity | None = None
    """None in format 1."""


class SweepMetadata(JournalDocument):
    """The sweep's configuration at its most recent start."""

    model_config = pin_json_keys(
        trainer_type="kind",
        context_hash="lineage",
        search_hash="search",
        candidate_count="planned",
        entry_point="entry",
        base_context_hash="base_lineage",
    )

    DOCUMENT_KEY = "Header"

    spec: SweepSpec
    trainer_type: TrainerType
    context_hash: str
    """A hash of the data, the user's code, the seed and the metric. Scores are comparable only if it is equal."""
    search_hash: str
    """Identifies the sequence of proposals that this sweep file generates."""
    candidate_count: int
    """The total, including candidates not yet proposed."""
    metric: str
    goal: Literal["min", "max"]
    data: DatasetMetadata | None
    entry_point: tuple[str, str] | None = None
    """The user's file, relative to the code's root, and the name in it."""
    base_context_hash: str | None = None
    """The context hash without the input files read at run time. Format 1 has neither this nor `origin`."""
    origin: SweepOrigin | None = None
    versions: dict[str, str] = {}
    tester_hash: str | None = None
    """A hash of the `tester`'s code, and of the raw rows if it reads them."""
    owner: str | None = None
    """The person who submitted the sweep to a cluster."""

    @property
    def sweep_id(self) -> SweepId:
        """The sweep's name and owner."""
        return SweepId(self.spec.name, self.owner)

    @property
    def objective(self) -> Objective:
        """The metric and the goal that rank the candidates."""
        return Objective(self.metric, self.goal)

    def get_scoring_settings(self) -> dict[str, Any]:
        """Return the settings that define the scores besides the metric, each None if it is not set."""
        data, fold_count = self.data, self.spec.folds
        return {
            "folds": fold_count,
            "out_of_fold_rows": data.row_counts["validation"] if data and fold_count else None,
            "weight": data and data.weight_name,
            "target_transform": data and data.target_transform,
        }

    def split_params(self, params: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return a candidate's parameters that sweeper reads, and the arguments that the user's code receives."""
        return split_params(self.trainer_type, params, self.spec.extension_names)

    def get_problem_json(self) -> dict[str, Any]:
        """Return the argument of `trainers.interface.Problem.from_json`."""
        names = {"input_shape", "target_center", "target_scale", "target_transform", "fold_features", "positive_class"}
        data_fields = self.data.model_dump(include=names, exclude_defaults=True) if self.data else {}
        class_count = len(self.data.classes) if self.data else 0
        return {"metric": self.metric, "goal": self.goal, "classes": class_count, **data_fields}


TIME_LIMIT_REASON = "it reached its time limit"


class SweepStatus(JournalDocument):
    """The state of the sweep's most recent run."""

    model_config = pin_json_keys(start_time="started", end_time="ended")

    DOCUMENT_KEY = "Status"

    state: Literal["running", "finished", "stopped", "interrupted", "failed"]
    """`stopped` by a signal or the time limit; `interrupted` when the driver died; `failed` with no winner."""
    reason: str | None = None
    driver: str = ""
    """The driver's process id and host name, as text."""
    job: str | None = None
    """The id of the driver's Ray job, on a cluster."""
    start_time: float = 0.0
    end_time: float | None = None
