"""The job that runs on a cluster's head node: it runs a sweep's driver, or one operation on the workspace."""

import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..driver.events import Event, LinkEvent, NoteEvent, ProgressEvent
from ..engine.ray_internals.jobs import delete_old_job_logs, get_log_directory, read_job_context
from ..errors import InputError, SweeperError
from ..mlflow_links import get_server_url
from ..results.results import Results
from ..store.status_index import StatusIndex
from ..store.sweep_reference import SweepId
from ..store.workspace import SweepDirectory, Workspace
from . import journal_snapshot
from .messages import (
    OPERATION_JOB_PREFIX,
    OPERATION_RETENTION_SECONDS,
    AcceptedResponse,
    ErrorResponse,
    JobRequest,
    JournalSnapshot,
    Message,
    ResultResponse,
    encode_message,
    get_sweep_job_prefix,
)
from .operations import OPERATIONS, summarize_sweeps
from .status_reader import STATUS_INDEX_LINK_NAME
from .submission_store import SubmissionStore

if TYPE_CHECKING:
    from ..planning.sweep_builder import PreparedSweep

MessageSender = Callable[[Message], None]
SweepDescriber = Callable[["PreparedSweep"], list[str]]
_MAX_SNAPSHOT_EPOCHS = 50_000
_MAX_SNAPSHOT_BYTES = 4 * 2**20


def handle_job_request(describe_sweep: SweepDescriber) -> int:
    """Execute the JobRequest in the job's metadata, print the responses and return the job's exit code."""
    job_id, metadata = read_job_context()
    request = JobRequest.model_validate_json(metadata["sweeper"])
    output, output_lock = os.fdopen(os.dup(1), "w", encoding="utf-8"), threading.Lock()

    def send_message(message: Message) -> None:
        """Write to a duplicate of standard output, because the driver redirects descriptor 1 to the sweep's log."""
        with output_lock:
            print(encode_message(message), end="", file=output, flush=True)

    # Relative to the home directory, because Ray deletes the working directory when the job ends.
    workspace = Workspace.from_path(Path.home() / os.path.expanduser(os.environ.get("SWEEPER_WORKSPACE") or ".sweeper"))
    try:
        if request.version != (cluster_version := version("sweeper-tune")):
            raise SweeperError(
                f"the cluster runs sweeper {cluster_version}, and this is {request.version}: "
                "install the same version on both"
            )
        _publish_status_index(workspace)
        if request.action in OPERATIONS:
            send_message(ResultResponse(value=_run_operation(workspace, request)))
            return 0
        sweep_id, is_resuming = SweepId(request.arguments["name"], request.owner), request.action == "resume"
        results = _run_submission(workspace, sweep_id, job_id, is_resuming, describe_sweep, send_message)
    except (SweeperError, OSError) as error:
        send_message(response := ErrorResponse(text=str(error), exit_code=getattr(error, "exit_code", 1)))
        return response.exit_code
    send_message(ResultResponse(value=results.is_successful, snapshot=_create_inline_snapshot(results)))
    return 0 if results.is_successful else 1


def _publish_status_index(workspace: Workspace) -> None:
    """Rebuild the index and link it from Ray's log directory, once per Ray session."""
    link, index = get_log_directory() / STATUS_INDEX_LINK_NAME, StatusIndex(workspace.path)
    if not link.exists():
        index.rebuild_entries(lambda: summarize_sweeps(workspace))
        with suppress(OSError):  # it exists, or clients keep using jobs
            link.symlink_to(index.path)


def _run_operation(workspace: Workspace, request: JobRequest) -> Any:
    delete_old_job_logs(OPERATION_JOB_PREFIX, OPERATION_RETENTION_SECONDS)
    deleted_metadata = None
    if request.action == "delete":
        deleted_metadata = workspace.find_sweep_directory(request.arguments["name"], request.owner).load_metadata()
    value = OPERATIONS[request.action](workspace, request.owner, **request.arguments)
    if deleted_metadata:  # the logs of the sweep's jobs contain its results
        delete_old_job_logs(get_sweep_job_prefix(deleted_metadata.sweep_id), 0)
    return value


def _run_submission(
    workspace: Workspace,
    sweep_id: SweepId,
    job_id: str,
    is_resuming: bool,
    describe_sweep: SweepDescriber,
    send_message: MessageSender,
) -> Results:
    """Run a new submission, or resume the stored one, under the sweep's job lock. Return its results."""
    from ..driver.sweep_runner import run_sweep
    from ..store.records import TIME_LIMIT_REASON

    name = sweep_id.name
    sweep_directory = workspace.find_owned_directory(sweep_id) or _choose_new_directory(workspace, sweep_id)
    store = SubmissionStore(sweep_directory)
    with store.acquire_job_lock(name, job_id):
        job_directory = store.get_resumable_directory() if is_resuming else store.get_job_directory(job_id)
        sweep = job_directory and _prepare_submission(job_directory, is_resuming)
        if not job_directory or not sweep or (is_resuming and not store.get_resumable_directory()):
            raise InputError(f"{name} was stopped before it could resume")
        sweep = replace(sweep, metadata=sweep.metadata.model_copy(update={"owner": sweep_id.owner}))
        store.mark_resumable(job_directory)
        send_message(NoteEvent(text="\n".join(describe_sweep(sweep))))
        try:
            with _EventForwarder(sweep_directory, send_message) as forwarder:
                results = run_sweep(sweep, sweep_directory, forwarder, job_id)
        except SweeperError:
            store.clear_resumable()
            raise
        # `sweeper stop` clears the resumable link itself. Any other signal means that the node is shutting down.
        if results.state != "stopped" or results.status.reason == TIME_LIMIT_REASON:
            store.clear_resumable()
        # The MLflow link can be written after the driver's last update.
        StatusIndex(workspace.path).update_entry(sweep_directory.path.name, results.summarize_status())
    return results


def _choose_new_directory(workspace: Workspace, sweep_id: SweepId) -> SweepDirectory:
    """Return the directory for an owner's first submission of a name.

    It takes over a sweep of that name without an owner if it has the same data and code, so that its work is kept.
    """
    from ..planning.sweep_builder import prepare_sweep
    from ..planning.sweep_naming import has_same_context
    from .submission_archive import load_submitted_spec

    unowned_directory = workspace.find_owned_directory(SweepId(sweep_id.name))
    if unowned_directory and (metadata := unowned_directory.load_metadata()):
        with suppress(SweeperError, OSError):  # `_prepare_submission` reports it
            if has_same_context(prepare_sweep(*load_submitted_spec(Path.cwd())), metadata):
                return unowned_directory
    return workspace.get_sweep_directory(*sweep_id)


def _create_inline_snapshot(results: Results) -> JournalSnapshot | None:
    """Return a snapshot, or None if it is too large: Ray keeps a job's logs for the lifetime of the head."""
    with suppress(SweeperError, OSError, sqlite3.Error):  # a failed snapshot must not fail the sweep
        if results.summarize_status()["epochs"] <= _MAX_SNAPSHOT_EPOCHS:
            snapshot = journal_snapshot.create_snapshot(results.directory, None)
            return snapshot if len(snapshot.journal) <= _MAX_SNAPSHOT_BYTES else None
    return None


def _prepare_submission(job_directory: Path, is_resuming: bool) -> PreparedSweep:
    """Prepare the submission in `job_directory`. A new one is first copied there, and removed again if invalid."""
    from ..planning.sweep_builder import prepare_sweep
    from . import submission_archive

    try:
        if not is_resuming:
            submission_archive.persist_files(Path.cwd(), job_directory)
        return prepare_sweep(*submission_archive.load_submitted_spec(job_directory))
    except SweeperError as error:
        if not is_resuming:
            shutil.rmtree(job_directory)
        raise type(error)(submission_archive.strip_archive_paths(str(error), job_directory)) from None


class _EventForwarder:
    """Forwards the driver's events. The progress interval grows with time, because clients read the entire log."""

    def __init__(self, sweep_directory: SweepDirectory, send_message: MessageSender) -> None:
        self._sweep_directory, self._send_message = sweep_directory, send_message
        self._start_time, self._next_progress_time = time.monotonic(), 0.0
        self._last_progress: ProgressEvent | None = None
        self._closed = threading.Event()
        # The driver emits the link only after Ray has started, so this thread sends it to `submit` sooner.
        self._link_thread = threading.Thread(target=self._send_link, daemon=True)

    def __enter__(self) -> _EventForwarder:
        return self

    def __exit__(self, *_: Any) -> None:
        self._closed.set()

    def __call__(self, event: Event) -> None:
        now = time.monotonic()
        if self._link_thread.ident is None and isinstance(event, ProgressEvent):  # `status` now finds the sweep
            self._send_message(AcceptedResponse(mlflow_url=get_server_url()))
            self._link_thread.start()
        if isinstance(event, ProgressEvent):
            if event == self._last_progress or (now < self._next_progress_time and event.fraction < 1):
                return
            self._last_progress, self._next_progress_time = event, now + min((now - self._start_time) / 300, 10)
        if not isinstance(event, LinkEvent):
            self._send_message(event)

    def _send_link(self) -> None:
        while not (link := get_server_url() and self._sweep_directory.read_mlflow_link()):
            if self._closed.wait(0.1):
                return
        # A short sweep's driver has already published its last summary.
        StatusIndex(self._sweep_directory.workspace.path).update_entry(self._sweep_directory.path.name, {"link": link})
        self._send_message(LinkEvent(address=link))
