"""The commands that manage local or cluster sweeps: list, status, logs, stop and delete."""

import json
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from .app import AddressOption, SweepNameArgument, WorkspaceOption, app, open_sweep_directory

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command("list")
def list_sweeps(as_json: JsonOption = False, workspace: WorkspaceOption = None, address: AddressOption = None) -> None:
    """List the sweeps, newest first.

    Example: sweeper list --address http://127.0.0.1:8265
    """
    from ..terminal.output import create_console
    from ..terminal.status_view import build_sweep_table

    if address is None:
        summaries = _make_operation_caller(workspace, None)("overview")
    else:
        from ..cluster.status_reader import fetch_summaries

        summaries = fetch_summaries(address)
    if as_json:
        print(json.dumps(summaries))
    elif summaries:
        create_console().print(build_sweep_table(summaries), soft_wrap=False)
    else:
        print("No sweeps yet" + ("" if address else "; to list a cluster's sweeps, add --address"))


@app.command("status")
def show_status(
    name: SweepNameArgument,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
    address: AddressOption = None,
) -> None:
    """Show a sweep's state and progress.

    Example: sweeper status digits
    """
    from ..terminal.status_view import format_status

    if address is None:
        from ..results.results import Results

        with open_sweep_directory(name, workspace, None) as sweep_directory:
            summary = Results(sweep_directory).summarize_status()
    else:
        from ..cluster.status_reader import fetch_summary

        summary = fetch_summary(address, name)
    print(json.dumps(summary) if as_json else format_status(summary, format_command("logs", name, address)))


@app.command("logs")
def show_logs(
    name: SweepNameArgument,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Stream the log until the sweep ends.")] = False,
    workspace: WorkspaceOption = None,
    address: AddressOption = None,
) -> None:
    """Show the output of Ray and of your code, and the errors of failed candidates.

    Example: sweeper logs digits --follow
    """
    from ..terminal.output import sanitize_text

    call_operation, offset = _make_operation_caller(workspace, address), 0
    while True:
        log = call_operation("log", name=name, start=offset)
        print(sanitize_text(log["text"]), end="", flush=True)
        if not (follow and log["running"]):
            break
        offset = log["end"]
        time.sleep(3 if address else 0.5)
    for label, error in log["failed"]:
        print(sanitize_text(f"\nFailed, {label}:\n{error}"))


@app.command("stop")
def stop_sweep(name: SweepNameArgument, workspace: WorkspaceOption = None, address: AddressOption = None) -> None:
    """Stop a running sweep and keep its progress. Run or submit it again to resume.

    Example: sweeper stop digits
    """
    from ..terminal.output import sanitize_text

    sweep = _make_operation_caller(workspace, address)("stop", name=name)
    state = sweep["state"] if sweep["signalled"] else f"was not running: {sweep['state']}"
    print(sanitize_text(f"{name} {state}, with {sweep['done']:,} of {sweep['total']:,} candidates done"))


@app.command("delete")
def delete_sweep(
    name: SweepNameArgument,
    yes: Annotated[bool, typer.Option("--yes", help="Skip the confirmation prompt.")] = False,
    workspace: WorkspaceOption = None,
    address: AddressOption = None,
) -> None:
    """Delete a sweep's results, models and log, and mark its MLflow runs deleted.

    Example: sweeper delete digits
    """
    from ..store.workspace import Workspace
    from ..terminal.output import sanitize_text

    call_operation = _make_operation_caller(workspace, address)
    if not yes:
        location = address or Workspace.from_path(workspace).find_sweep_directory(name).workspace.path
        typer.confirm(sanitize_text(f"Delete {name} from {location}, with its results and models?"), abort=True)
    mlflow_warning = call_operation("delete", name=name)
    print(sanitize_text(f"Deleted {name}" + (f"\n{mlflow_warning}" if mlflow_warning else "")))


def format_command(command: str, name: str, address: str | None) -> str:
    """Return the shell-quoted command line that runs `sweeper <command>` on sweep `name`."""
    options = ["--address", address] if address else []
    arguments = [*options, "--", name] if name.startswith("-") else [name, *options]
    return shlex.join(["sweeper", command, *arguments])


def _make_operation_caller(workspace: Path | None, address: str | None) -> Callable[..., Any]:
    """Return a function that runs a named operation on the cluster at `address`, or else on the local `workspace`."""
    if address is not None:
        from ..cluster.client import ClusterClient

        return ClusterClient(address).call_operation
    from ..cluster.operations import OPERATIONS
    from ..store.workspace import Workspace

    return lambda operation, **arguments: OPERATIONS[operation](Workspace.from_path(workspace), None, **arguments)
