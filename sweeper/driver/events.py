"""The events that a driver sends to its listener, locally or through the log of a cluster job."""

from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel

from ..json_keys import pin_json_keys


class NoteEvent(BaseModel):
    """A message for the user."""

    kind: Literal["note"] = "note"
    text: str


class LinkEvent(BaseModel):
    """The address of the sweep's leaderboard in MLflow."""

    kind: Literal["link"] = "link"
    address: str


class FailureEvent(BaseModel):
    """The label and traceback of a candidate that has failed."""

    kind: Literal["failure"] = "failure"
    label: str
    error: str


class ProgressEvent(BaseModel):
    """Candidate counts, the best score so far, and the estimated remaining time."""

    model_config = pin_json_keys(remaining_seconds="seconds_left")

    kind: Literal["progress"] = "progress"
    done: int
    running: int
    total: int
    fraction: float
    """The completed fraction of the epochs that the sweep is expected to train."""
    best: str | None = None
    remaining_seconds: float | None = None


Event = NoteEvent | LinkEvent | FailureEvent | ProgressEvent
EventListener = Callable[[Event], None]
