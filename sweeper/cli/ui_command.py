"""The command that opens a sweep in MLflow's UI."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import InputError
from ..mlflow_links import UI_PORT, build_chart_link, get_local_url, get_server_url, parse_server_url
from .app import AddressOption, WorkspaceOption, app, open_sweep_directory

if TYPE_CHECKING:
    from ..store.workspace import Workspace


@app.command("ui")
def open_ui(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Default: the sweep that was started last.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1; 0 selects a free port.")] = UI_PORT,
    browser: Annotated[bool, typer.Option(help="Open the leaderboard in a browser.")] = True,
    workspace: WorkspaceOption = None,
    address: AddressOption = None,
) -> None:
    """Open MLflow on a sweep's leaderboard. Serves the workspace's store until Ctrl-C.

    Example: sweeper ui digits
    """
    from ..store.workspace import Workspace
    from ..terminal.output import sanitize_text
    from ..tracking.sync_process import SyncProcess
    from ..tracking.ui_server import create_listener, open_store, serve_ui

    if address and name is None:
        raise InputError("--address needs a sweep NAME; `sweeper list --address` lists those on the cluster")
    name = _find_latest_sweep_name(Workspace.from_path(workspace)) if name is None else name
    with open_sweep_directory(name, workspace, address) as sweep_directory:
        is_remote = address or get_server_url() or parse_server_url(sweep_directory.read_mlflow_link())
        if not is_remote:
            open_store(sweep_directory.workspace)  # here, so that the user sees a migration's message
        can_sync = not address and (get_server_url() or not is_remote) and not sweep_directory.has_active_driver()
        # After a crash, an outage or the store's deletion, MLflow lacks part of the journal.
        if can_sync and (failure_message := SyncProcess(sweep_directory).wait()):
            print(sanitize_text(failure_message), file=sys.stderr)
        link = sweep_directory.read_mlflow_link()
    if link is None:
        raise InputError(f"{name} has no MLflow experiment yet")
    if is_remote:
        _show_links(link, browser)
        return
    with create_listener(port) as listener:
        link = link.replace(get_local_url(), get_local_url(listener.getsockname()[1]))
        serve_ui(sweep_directory.workspace, listener, lambda: _show_links(link, browser, "\nServing until Ctrl-C."))


def _find_latest_sweep_name(workspace: Workspace) -> str:
    from ..store.records import SweepMetadata, SweepStatus

    sweeps = []
    for sweep_directory in workspace.list_sweep_directories():
        with sweep_directory.open_journal() as journal:
            if (metadata := journal.read_document(SweepMetadata)) and (status := journal.read_document(SweepStatus)):
                sweeps.append((status.start_time, metadata.spec.name))
    if not sweeps:
        raise InputError(f"there are no sweeps in {workspace.path}; `sweeper run` creates one")
    return max(sweeps)[1]


def _show_links(link: str, open_browser: bool, suffix: str = "") -> None:
    import threading
    import webbrowser

    from ..terminal.output import sanitize_text

    print(sanitize_text(f"Leaderboard: {link}\nCharts: {build_chart_link(link)}{suffix}"), flush=True)
    # Without a desktop, `webbrowser` would start a text browser in this terminal.
    has_desktop = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys()
    if open_browser and has_desktop and sys.stdout.isatty():
        threading.Thread(target=webbrowser.open, args=[link]).start()  # it can block until the browser exits
