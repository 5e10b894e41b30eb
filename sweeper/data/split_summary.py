"""The record of how a dataset was split, which the journal stores and every output shows."""

from dataclasses import dataclass, field
from typing import Literal

DecisionKind = Literal[
    "group",
    "time",
    "folds",
    "weight",
    "target_transform",
    "duplicates",
    "near_duplicates",
    "few_combinations",
    "sequence_number",
    "target_leak",
    "dominant_column",
    "overlap",
]
SCORING_KINDS: tuple[DecisionKind, ...] = ("folds", "weight", "target_transform")


@dataclass(frozen=True)
class Decision:
    """One finding about the data, and its effect on the split or the features."""

    kind: DecisionKind
    column: str | None
    text: str


@dataclass(frozen=True)
class SplitSummary:
    """How rows were assigned to the training, validation and test splits."""

    group: str | None = None
    """The column whose equal values are in one split."""
    time: str | None = None
    """The column whose latest rows are held out."""
    decisions: list[Decision] = field(default_factory=list)
    effective_rows: dict[str, float] = field(default_factory=dict)
    """For each held-out split with dependent or weighted rows: its effective sample size."""
