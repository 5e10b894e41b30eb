"""The protocol between a client and a job on the head: a request in the job's metadata, JSON lines in its logs."""

import hashlib
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from ..driver.events import Event
from ..errors import InputError, SweeperError
from ..json_keys import pin_json_keys
from ..store.sweep_reference import SweepId

ENTRYPOINT = "exec python -P -m sweeper on-head"
"""A shell runs this, so it contains no user text: the request is in the job's metadata. With -P, no file in the
job's working directory can shadow an installed package."""
OPERATION_JOB_PREFIX = "sweeper-ask-"
OPERATION_RETENTION_SECONDS = 300.0
"""How long a client has to read the response of an operation, before a later one deletes its job and log."""
_MESSAGE_PREFIX = "sweeper: "


class JobRequest(BaseModel):
    """The action that a job performs, with its arguments and the client's sweeper version."""

    version: str
    action: str
    """`submit`, `resume`, or a key of `operations.OPERATIONS`."""
    arguments: dict[str, Any]
    owner: str | None = None
    """The caller; for `resume`, the sweep's owner."""


class AcceptedResponse(BaseModel):
    """The sweep has started."""

    model_config = pin_json_keys(mlflow_url="mlflow")

    kind: Literal["accepted"] = "accepted"
    mlflow_url: str | None
    """The browser URL of the cluster's MLflow server, or None if it has none."""


class JournalSnapshot(BaseModel):
    """A compressed, base64-encoded copy of a sweep's journal; see `journal_snapshot`."""

    model_config = pin_json_keys(mlflow_link="link", has_active_driver="driven")

    journal: str
    mlflow_link: str | None
    """None if the cluster has no MLflow server: a browser cannot open a store on the head's disk."""
    has_active_driver: bool


class ResultResponse(BaseModel):
    """A job's last message: the operation's return value, or whether the sweep succeeded."""

    model_config = pin_json_keys(snapshot="folder")

    kind: Literal["answer"] = "answer"
    value: Any
    snapshot: JournalSnapshot | None = None
    """The snapshot of a sweep that has ended, if it is small. It saves the client a second job."""


class ErrorResponse(BaseModel):
    """A job's error message, and the exit code that the client uses."""

    kind: Literal["refusal"] = "refusal"
    text: str
    exit_code: int


Message = Event | AcceptedResponse | ResultResponse | ErrorResponse
_MESSAGE_ADAPTER = TypeAdapter[Message](Annotated[Message, Field(discriminator="kind")])


def get_sweep_job_prefix(sweep_id: SweepId) -> str:
    """Return the id prefix of the jobs that run a sweep."""
    return f"sweeper-{hashlib.sha256(sweep_id.qualified_name.encode()).hexdigest()[:8]}-"


def encode_message(message: Message) -> str:
    """Return `message` as a prefixed JSON line."""
    return f"\n{_MESSAGE_PREFIX}{message.model_dump_json()}\n"


def decode_messages(output: str) -> Iterator[Message]:
    """Yield the messages in a job's `output`, skipping other lines and an incomplete last line."""
    for line in output.split("\n")[:-1]:
        if line.startswith(_MESSAGE_PREFIX + "{"):
            yield _MESSAGE_ADAPTER.validate_json(line.removeprefix(_MESSAGE_PREFIX))


def raise_if_error(message: Message) -> Message:
    """Return `message`, or raise the exception that it describes."""
    if isinstance(message, ErrorResponse):
        raise (InputError if message.exit_code == InputError.exit_code else SweeperError)(message.text)
    return message
