"""Runs a request on a cluster, and fetches results from one."""

import weakref
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from ..cluster.client import ClusterClient
from ..cluster.journal_snapshot import open_snapshot
from ..cluster.submission_archive import SubmissionArchive, build_archive
from ..data.readers.in_memory import serialize_rows
from ..data.source import PLACEHOLDERS
from ..driver.events import Event, EventListener, NoteEvent, ProgressEvent
from ..planning.sweep_builder import prepare_sweep
from ..spec.sweep_spec import SweepSpec
from ..store.sweep_reference import SweepId
from ..store.workspace import Workspace
from .model_results import ModelResults
from .request import DEFAULT_NAME, SweepRequest, format_overrides


def run_on_cluster(
    request: SweepRequest,
    workspace: Workspace,
    address: str,
    listener: EventListener,
    record_name: Callable[[str], None],
) -> None:
    """Submit the sweep and wait until it ends. A KeyboardInterrupt stops it."""
    spec, document = request.load_spec(is_remote=True)
    name, name_overrides = spec.name, []
    if request.in_memory_rows:
        sweep = prepare_sweep(spec, document, request.in_memory_rows)  # reports invalid rows before the upload
        if isinstance(request.sweep, str) and document.content.get("name") is None:
            name = f"{name}-{sweep.metadata.context_hash[:8]}"  # on a cluster, an owner's equal names are one sweep
            name_overrides = [f"name={name}"]
    archive, client = build_request_archive(request, spec, workspace, name_overrides), ClusterClient(address)
    client.check_resources(spec.resources)
    for note in archive.list_notes():
        listener(NoteEvent(text=note))
    job_id = client.submit_sweep(name, archive.content)
    record_name(SweepId(name, client.owner).qualified_name)
    try:
        for message in client.stream_messages(name, job_id):
            if isinstance(message, Event):
                listener(message)
    except KeyboardInterrupt:
        # Only a sweep that has started can be stopped. The stream begins with the job's first message.
        if any(isinstance(message, ProgressEvent) for message in client.stream_messages(name, job_id)):
            client.call_operation("stop", name=name)
        raise


def build_request_archive(
    request: SweepRequest, spec: SweepSpec, workspace: Workspace, overrides: list[str]
) -> SubmissionArchive:
    """Return the archive of `request`, in which files replace its dict and its in-memory rows."""
    generated_files, file_names = {}, {}
    if isinstance(sweep_path := request.sweep, str):
        sweep_path = spec.base_directory / f"{DEFAULT_NAME}.yaml"
        generated_files[sweep_path] = str(request.sweep).encode()
    for key, placeholder in PLACEHOLDERS.items():
        if placeholder in request.in_memory_rows:
            suffix, content = serialize_rows(placeholder, request.in_memory_rows[placeholder])
            file_names[key] = f"sweeper-{placeholder.strip('<>')}{suffix}"
            generated_files[Path(spec.resolve_path(file_names[key]))] = content
    overrides = [*request.overrides, *format_overrides("data", file_names), *overrides]
    return build_archive(sweep_path, overrides, spec, workspace, generated_files)


def fetch_results(address: str, name: str, candidate: str | None) -> ModelResults:
    """Return the results of a cluster's sweep. They read a temporary copy of its journal, which lives as long."""
    with ExitStack() as cleanup:
        snapshot = ClusterClient(address).fetch_snapshot(name, candidate or "best")
        results = ModelResults(cleanup.enter_context(open_snapshot(name, snapshot)), candidate)
        weakref.finalize(results, cleanup.pop_all().close)
    return results
