"""The cluster client. A request is a Ray job, so it works with any Ray cluster that has sweeper installed."""

import math
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from ..driver.events import NoteEvent, ProgressEvent
from ..engine.jobs_api import ClusterUnavailableError, JobsClient, JobState, get_last_line
from ..errors import SweeperError
from ..store.sweep_reference import SweepId, get_current_owner
from .messages import (
    ENTRYPOINT,
    OPERATION_JOB_PREFIX,
    OPERATION_RETENTION_SECONDS,
    JobRequest,
    JournalSnapshot,
    Message,
    ResultResponse,
    decode_messages,
    get_sweep_job_prefix,
    raise_if_error,
)

if TYPE_CHECKING:
    from ..spec.settings import ResourceSettings

_OPERATION_TIMEOUT_SECONDS = 300.0
_RECONNECT_TIMEOUT_SECONDS = 300.0
_MAX_DELETED_JOB_COUNT = 50


class ClusterClient:
    """Submits sweeps to the cluster at `address`, and runs operations on its head node."""

    def __init__(self, address: str) -> None:
        self.owner, self.jobs_client = get_current_owner(), JobsClient(address)

    def call_operation(self, operation: str, **arguments: Any) -> Any:
        """Run the entry `operation` of `OPERATIONS` on the head's workspace and return its result."""
        job_id = self._submit_request(operation, arguments, self.owner)
        self._delete_old_operation_jobs(job_id)
        deadline = time.monotonic() + _OPERATION_TIMEOUT_SECONDS
        while not (state := self.jobs_client.get_job_state(job_id)).is_terminal:
            if time.monotonic() > deadline:
                raise SweeperError(
                    f"job {job_id} on {self.jobs_client.address} timed out after {_OPERATION_TIMEOUT_SECONDS:.0f} s"
                )
            time.sleep(0.1)
        logs = self.jobs_client.get_job_logs(job_id)
        for message in map(raise_if_error, decode_messages(logs)):
            if isinstance(message, ResultResponse):
                return message.value
        raise self._build_job_error(state, logs)

    def fetch_snapshot(self, name: str, candidate: str | None) -> JournalSnapshot:
        """Return a snapshot of sweep `name`, with weights only for `candidate`: an id prefix, "best" or None."""
        return JournalSnapshot.model_validate(self.call_operation("copy", name=name, candidate=candidate))

    def check_resources(self, resources: ResourceSettings) -> None:
        """Raise InputError if the cluster cannot provide `resources`. Only the head can query the autoscaler."""
        from ..engine.resource_allocation import has_slot

        if not has_slot(self.jobs_client.list_nodes(), resources):
            self.call_operation("check_resources", resources=resources.model_dump())

    def submit_sweep(self, name: str, archive: bytes) -> str:
        """Upload `archive`, start the job that runs sweep `name` and return the job id."""
        return self._submit_request("submit", {"name": name}, self.owner, archive)

    def resume_sweep(self, sweep_id: SweepId) -> str:
        """Start a job that resumes a sweep from its files on the head, and return the job id."""
        return self._submit_request("resume", {"name": sweep_id.name}, sweep_id.owner)

    def stream_messages(self, name: str, job_id: str) -> Iterator[Message | None]:
        """Yield the job's messages through its ResultResponse, and None after each poll.

        After a lost connection or a head restart, continues with the job that runs sweep `name` then.
        """
        while True:
            try:
                yield from self._poll_messages(job_id)
                return
            except ClusterUnavailableError as connection_error:
                yield NoteEvent(text=f"Lost the connection; waiting for the cluster: {connection_error}")
                job_id = self._wait_for_reconnect(name, job_id, connection_error)

    def _submit_request(
        self, action: str, arguments: dict[str, Any], owner: str | None, archive: bytes | None = None
    ) -> str:
        request = JobRequest(version=version("sweeper-tune"), action=action, arguments=arguments, owner=owner)
        prefix, metadata = OPERATION_JOB_PREFIX, {"sweeper": request.model_dump_json()}
        if action in ("submit", "resume"):
            prefix = get_sweep_job_prefix(sweep_id := SweepId(arguments["name"], owner))
            metadata["sweep"] = sweep_id.qualified_name  # for Ray's dashboard
        self.jobs_client.submit_job(job_id := prefix + secrets.token_hex(6), ENTRYPOINT, metadata, archive)
        return job_id

    def _delete_old_operation_jobs(self, current_job_id: str) -> None:
        """Delete the records of earlier operations, which Ray keeps indefinitely, while the current one starts."""
        with suppress(ClusterUnavailableError):  # another client has deleted one
            states = [
                state for state in self.jobs_client.list_job_states() if state.id.startswith(OPERATION_JOB_PREFIX)
            ]
            now = next((state.start_time for state in states if state.id == current_job_id), 0)
            expiry_time = now - 1000 * OPERATION_RETENTION_SECONDS
            old_states = [state for state in states if state.end_time and state.end_time < expiry_time]
            for state in old_states[:_MAX_DELETED_JOB_COUNT]:
                self.jobs_client.delete_job(state.id)

    def _poll_messages(self, job_id: str) -> Iterator[Message | None]:
        offset, start_time, is_idle, remaining_seconds = 0, time.monotonic(), True, math.inf
        while True:
            # Read the state before the logs, so that a terminal job's logs are complete. Skip it while output arrives.
            state = self.jobs_client.get_job_state(job_id) if is_idle else None
            logs = self.jobs_client.get_job_logs(job_id)
            for message in decode_messages(logs[offset:]):
                yield raise_if_error(message)
                if isinstance(message, ResultResponse):
                    return
                if isinstance(message, ProgressEvent):
                    remaining_seconds = math.inf if message.remaining_seconds is None else message.remaining_seconds
            last_line_end = logs.rfind("\n") + 1
            offset, is_idle = max(offset, last_line_end), last_line_end <= offset
            if state and state.is_terminal:
                raise self._build_job_error(state, logs)
            yield None
            # Polling costs CPU time on the head, so the interval is short only near the start and the end.
            time.sleep(min(2, 0.25 + min(time.monotonic() - start_time, 5 * remaining_seconds) / 15) + len(logs) / 1e6)

    def _wait_for_reconnect(self, name: str, job_id: str, connection_error: ClusterUnavailableError) -> str:
        """Wait for the cluster. Return `job_id` if only the connection failed, else the id of the resuming job."""
        deadline = time.monotonic() + _RECONNECT_TIMEOUT_SECONDS
        job_prefix = get_sweep_job_prefix(SweepId(name, self.owner))
        while time.monotonic() < deadline:
            time.sleep(2)
            with suppress(ClusterUnavailableError):
                states = self.jobs_client.list_job_states()
                if sweep_jobs := [state for state in states if state.id.startswith(job_prefix)]:
                    return max(
                        sweep_jobs, key=lambda state: (not state.is_terminal, state.id == job_id, state.start_time)
                    ).id
        raise connection_error

    def _build_job_error(self, state: JobState, logs: str) -> SweeperError:
        """Return the error for a job that ended without a response."""
        cause = get_last_line(logs) if "exit code" in state.message else get_last_line(state.message)
        if "No module named sweeper" in cause or "python: not found" in cause:
            return SweeperError(f"sweeper is not installed for `python` on the cluster's head ({cause})")
        if not cause or cause.startswith("sweeper: "):
            cause = state.message.partition(",")[0]
        return SweeperError(f"the job {state.id} on {self.jobs_client.address} ended without a response: {cause}")
