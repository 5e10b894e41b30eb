"""Experiments, runs, run updates and logged models, and the tags that sweeper stores on them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

TAG_PREFIX = "sweeper."
CANDIDATE_TAG = "sweeper.candidate"
SUMMARY_TAG = "sweeper.summary"
WINNER_TAG = "sweeper.winner"
ENSEMBLE_TAG = "sweeper.ensemble"
"""The pool hash of the ensemble that is a summary run's model."""
ENSEMBLE_MEMBERS_TAG = "sweeper.ensemble_members"
"""Each member's candidate id and weight, as `ID 35%, ID 20%`."""
ENSEMBLE_WEIGHT_TAG = "sweeper.ensemble_weight"
IS_WINNER_TAG = "sweeper.is_winner"
MODEL_TAG = "sweeper.model"
"""The URI of the sweep's logged model."""
CONTEXT_HASH_TAG = "sweeper.lineage"
STATE_TAG = "sweeper.state"
ERROR_TAG = "sweeper.error"
OWNER_TAG = "sweeper.owner"
"""The id of the only sweep directory that may change or delete the run."""
CURRENT_TAG = "sweeper.current"
"""Whether the run belongs to the sweep as it was last started."""
ORDER_TAG = "sweeper.order"
"""A sort key for the leaderboard's order."""
CURSOR_TAG = "sweeper.mirrored"
"""How much of the journal the run contains. It is stored on the run, so the two cannot disagree."""
SUMMARY_RUN_TAG, WINNER_RUN_TAG = "sweeper.summary_run", "sweeper.winner_run"
"""The ids of the runs that link to a logged model."""
DIGEST_TAG = "sweeper.digest"
"""A hash of a logged model's files."""
MODEL_VERSIONS_TAG = "mlflow.modelVersions"
"""The registered versions of a logged model, as JSON."""
DESCRIPTION_TAG = "mlflow.note.content"
USER_TAG = "mlflow.user"

OPEN_STATUSES = ("SCHEDULED", "RUNNING")

Metric = tuple[str, float, int, int]
"""Key, value, timestamp and step."""


class Experiment(NamedTuple):
    """An experiment as it is stored."""

    id: str
    tags: dict[str, str]
    is_deleted: bool = False
    is_new: bool = False
    """Whether this process created it."""


class LoggedModel(NamedTuple):
    """A logged model as it is stored."""

    id: str
    source_run_id: str | None
    tags: dict[str, str]
    is_ready: bool

    @property
    def uri(self) -> str:
        return f"models:/{self.id}"


class ModelLinks(NamedTuple):
    """A logged model's relations to runs."""

    output_run_ids: list[str]
    metrics_run_id: str = ""
    metrics: Sequence[Metric] = ()
    """Points of that run that are also the model's."""


@dataclass
class Run:
    """A run as it is stored. The field names are part of the bulk protocol."""

    id: str = ""
    """Empty until the run is written."""
    name: str = ""
    status: str = "RUNNING"
    tags: dict[str, str] = field(default_factory=dict)
    """Only the tags that start with TAG_PREFIX."""


@dataclass
class RunUpdate:
    """The target state of a run; writing it is idempotent. The field names are part of the bulk protocol."""

    run: Run
    name: str
    status: str
    started: int
    """Milliseconds. Used only to create the run."""
    ended: int | None
    """Milliseconds. Used only when the status changes."""
    tags: dict[str, str]
    """The complete set of tags that start with TAG_PREFIX. Other tags are written, and never read or removed."""
    params: dict[str, str] = field(default_factory=dict)
    metrics: list[Metric] = field(default_factory=list)

    @property
    def changed_tags(self) -> dict[str, str]:
        return {key: value for key, value in self.tags.items() if self.run.tags.get(key) != value}

    @property
    def removed_tag_keys(self) -> list[str]:
        return [key for key in self.run.tags if key not in self.tags]

    @property
    def is_empty(self) -> bool:
        return (self.name, self.status, self.tags) == (self.run.name, self.run.status, self.run.tags)

    def mark_written(self, run_id: str) -> None:
        """Record in `run` that the store has applied this update to the run `run_id`."""
        self.run.id, self.run.name, self.run.status = run_id, self.name, self.status
        self.run.tags = select_sweeper_tags(self.tags)


def select_sweeper_tags(tags: dict[str, str]) -> dict[str, str]:
    """Return the tags that start with TAG_PREFIX."""
    return {key: value for key, value in tags.items() if key.startswith(TAG_PREFIX)}
