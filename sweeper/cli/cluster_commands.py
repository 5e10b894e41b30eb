"""The commands that start sweeps on a cluster: submit, resume and the hidden job entrypoint."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from .app import OverridesOption, SweepFileArgument, app
from .management_commands import format_command

if TYPE_CHECKING:
    from rich.console import Console

    from ..cluster.client import ClusterClient
    from ..cluster.messages import ResultResponse
    from ..planning.sweep_builder import PreparedSweep

_DEFAULT_ADDRESS = "http://127.0.0.1:8265"
_LINK_TIMEOUT_SECONDS = 15.0

ClusterAddressOption = Annotated[str, typer.Option("--address", help="The URL of the cluster's job server.")]


@app.command("submit")
def submit_sweep(
    file: SweepFileArgument,
    overrides: OverridesOption = None,
    wait: Annotated[bool, typer.Option("--wait", help="Show progress and exit with the same code as `run`.")] = False,
    address: ClusterAddressOption = _DEFAULT_ADDRESS,
) -> None:
    """Submit a sweep and the files that it references to a cluster. Submit it again to resume or extend it.

    Example: sweeper submit sweep.yaml --wait
    """
    from ..cluster.client import ClusterClient
    from ..cluster.submission_archive import build_archive
    from ..planning.sweep_builder import prepare_sweep
    from ..spec.loader import load_spec
    from ..store.workspace import Workspace
    from ..terminal.output import create_console, sanitize_text

    spec, document = load_spec(file, overrides or (), is_remote=True)
    archive, console = build_archive(file, overrides or (), spec, Workspace.from_path()), create_console()
    # Validate locally, unless the data is remote or would have to be downloaded.
    if not archive.remote_paths and not (spec.data and spec.data.source == "mnist"):
        prepare_sweep(spec, document)
    client = ClusterClient(address)
    client.check_resources(spec.resources)
    for note in archive.list_notes():
        console.print(sanitize_text(note))
    job_id = client.submit_sweep(spec.name, archive.content)
    try:
        (_wait_for_completion if wait else _wait_for_start)(console, client, spec.name, job_id)
    except KeyboardInterrupt:
        console.print(
            sanitize_text(f"The sweep keeps running. To stop it: {format_command('stop', spec.name, address)}")
        )
        raise typer.Exit(1) from None


@app.command("resume")
def resume_sweeps(address: ClusterAddressOption = _DEFAULT_ADDRESS) -> None:
    """Resume the sweeps that a restart of the head node interrupted. The compose cluster does this automatically.

    Example: sweeper resume --address http://127.0.0.1:8265
    """
    from ..cluster.client import ClusterClient
    from ..store.sweep_reference import SweepId
    from ..terminal.output import sanitize_text

    client = ClusterClient(address)
    sweep_ids = [SweepId(*fields) for fields in client.call_operation("unfinished")]
    lines = [f"Resuming {sweep_id.qualified_name} as the job {client.resume_sweep(sweep_id)}" for sweep_id in sweep_ids]
    print(sanitize_text("\n".join(lines) or "No sweep needs resuming"))


@app.command("on-head", hidden=True)
def run_head_job() -> None:
    """Handle a job request on a cluster's head node. This is the entrypoint of every sweeper job.

    Example: sweeper on-head
    """
    from ..cluster.job_entrypoint import handle_job_request

    def describe_sweep(sweep: PreparedSweep) -> list[str]:
        from ..terminal.plan_summary import summarize_sweep  # lazy: RPC jobs do not need it

        return summarize_sweep(sweep)

    raise typer.Exit(handle_job_request(describe_sweep))


def _wait_for_start(console: Console, client: ClusterClient, name: str, job_id: str) -> None:
    """Wait until the head has accepted the sweep and MLflow has a page for it, then print the job id and the link."""
    from ..cluster.messages import AcceptedResponse, ResultResponse
    from ..driver.events import LinkEvent, NoteEvent
    from ..terminal.output import sanitize_text

    link_line, deadline = f"Ray: {client.jobs_client.address}/#/jobs/{job_id}", float("inf")
    for message in client.stream_messages(name, job_id):
        if isinstance(message, NoteEvent):
            console.print(sanitize_text(message.text))
        elif isinstance(message, AcceptedResponse) and message.mlflow_url:
            link_line, deadline = f"MLflow: {message.mlflow_url}", time.monotonic() + _LINK_TIMEOUT_SECONDS
        elif isinstance(message, AcceptedResponse):
            break
        elif isinstance(message, LinkEvent):
            link_line, deadline = f"MLflow: {message.address}", 0
        elif isinstance(message, ResultResponse) and not message.value:
            return _print_final_results(console, client, name, message)
        if time.monotonic() > deadline:
            break
    status_command = format_command("status", name, client.jobs_client.address)
    return console.print(
        sanitize_text(f"Submitted as the job {job_id}\n{link_line}\nTo show its status: {status_command}")
    )


def _wait_for_completion(console: Console, client: ClusterClient, name: str, job_id: str) -> None:
    """Show progress until the job ends, then print its results."""
    from ..cluster.messages import ResultResponse
    from ..driver.events import Event
    from ..terminal.progress_view import ProgressView

    with ProgressView(console) as view:
        for message in client.stream_messages(name, job_id):
            if isinstance(message, Event):
                view(message)
            elif isinstance(message, ResultResponse):
                response = message
    _print_final_results(console, client, name, response)


def _print_final_results(console: Console, client: ClusterClient, name: str, response: ResultResponse) -> None:
    """Print the leaderboard, and exit with code 1 unless the sweep succeeded."""
    from ..cluster.journal_snapshot import open_snapshot
    from ..results.results import Results
    from ..terminal.leaderboard import print_results

    with open_snapshot(name, response.snapshot or client.fetch_snapshot(name, None)) as sweep_directory:
        print_results(console, Results(sweep_directory))
    if not response.value:
        raise typer.Exit(1)
