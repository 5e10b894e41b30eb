"""The workspace operations behind the commands. Arguments and results are serializable, so each can run on a head."""

import os
import re
import shutil
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from ..errors import InputError, SweeperError
from ..results.results import Results
from ..spec.settings import ResourceSettings
from ..store.status_index import StatusIndex, StatusSummary
from ..store.sweep_reference import SweepId
from ..store.workspace import SweepDirectory, Workspace
from . import journal_snapshot
from .messages import JournalSnapshot
from .submission_store import SubmissionStore

_MAX_LOG_BYTES = 4 * 2**20
_STOP_TIMEOUT_SECONDS = 30.0
"""How long a signaled driver may wait for MLflow."""


def list_sweeps(workspace: Workspace, caller: str | None) -> list[StatusSummary]:
    """Return each sweep's status summary, newest first. Rebuild the status index if the workspace has one."""
    get_summaries, index = cache(lambda: summarize_sweeps(workspace)), StatusIndex(workspace.path)
    if index.path.exists():
        index.rebuild_entries(get_summaries)
    return sorted(get_summaries().values(), key=lambda summary: -summary["started"])


def summarize_sweeps(workspace: Workspace) -> dict[str, StatusSummary]:
    """Return each sweep's status summary, by directory name. An unreadable journal gets the state "unreadable"."""
    summaries = {}
    for sweep_directory in workspace.list_sweep_directories():
        name = sweep_directory.path.name
        try:
            if sweep_directory.load_metadata():
                summaries[name] = Results(sweep_directory).summarize_status()
        except SweeperError as error:
            summaries[name] = {"name": name, "owner": None, "state": "unreadable", "reason": str(error), "started": 0}
    return summaries


def snapshot_sweep(workspace: Workspace, caller: str | None, name: str, candidate: str | None) -> JournalSnapshot:
    """Return a snapshot of sweep `name`, with weights only for `candidate`."""
    return journal_snapshot.create_snapshot(workspace.find_sweep_directory(name, caller), candidate)


def read_log(workspace: Workspace, caller: str | None, name: str, start: int) -> dict[str, Any]:
    """Return the log from byte offset `start`, limited to its last 4 MiB, and the errors of failed candidates."""
    results, text, end = Results(workspace.find_sweep_directory(name, caller)), "", start
    with suppress(FileNotFoundError), results.directory.log_file.open("rb") as file:
        file.seek(offset := max(start, file.seek(0, os.SEEK_END) - _MAX_LOG_BYTES))
        text, end = file.read().decode(errors="replace"), file.tell()
        text = f"[{offset - start:,} earlier bytes are in {file.name}]\n" * (offset > start) + text
    failures = [
        [candidate.format_label(results.spec.swept_names), candidate.error]
        for candidate in results.candidates
        if candidate.state == "failed"
    ]
    return {"text": text, "end": end, "running": results.state == "running", "failed": failures}


def stop_sweep(workspace: Workspace, caller: str | None, name: str) -> dict[str, Any]:
    """Signal the sweep's driver, wait until it has exited and return the sweep's status summary."""
    sweep_directory = workspace.find_sweep_directory(name, caller, is_modifying=True)
    SubmissionStore(sweep_directory).clear_resumable()
    if driver := _find_driver_process(sweep_directory, name):
        with suppress(OSError):  # a full disk
            sweep_directory.stop_reason_file.write_text("by `sweeper stop`" + (f" from {caller}" if caller else ""))
    for _ in range(2):  # a second signal ends the wait for MLflow
        with suppress(psutil.NoSuchProcess):
            if driver:
                driver.send_signal(signal.SIGTERM)  # psutil raises if the process id was reused
        if _wait_until(_STOP_TIMEOUT_SECONDS, lambda: not sweep_directory.has_active_driver()):
            return Results(sweep_directory).summarize_status() | {"signalled": driver is not None}
    raise SweeperError(f"the driver of {name} received SIGTERM but has not exited; see `sweeper logs`")


def delete_sweep(workspace: Workspace, caller: str | None, name: str) -> str | None:
    """Delete sweep `name` and mark its MLflow runs deleted. Return a warning if any remain, else None."""
    from ..tracking.deletion import delete_sweep

    def delete_files() -> None:
        shutil.rmtree(sweep_directory.path)
        StatusIndex(workspace.path).update_entry(sweep_directory.path.name, None)

    sweep_directory = workspace.find_sweep_directory(name, caller, is_modifying=True)
    if sweep_directory.has_active_driver():
        raise InputError(f"{name} is running; `sweeper stop` it first")
    with sweep_directory.acquire_driver_lock(name):
        return delete_sweep(sweep_directory, delete_files)


def list_resumable_sweeps(workspace: Workspace, caller: str | None) -> list[SweepId]:
    """Return every owner's submitted sweeps that have not ended, were not stopped by a user and have no driver."""
    sweep_ids = []
    for sweep_directory in workspace.list_sweep_directories():
        if SubmissionStore(sweep_directory).get_resumable_directory() and not sweep_directory.has_active_driver():
            with suppress(SweeperError):  # an unreadable journal, which `list` shows
                sweep_ids += [metadata.sweep_id] if (metadata := sweep_directory.load_metadata()) else []
    return sweep_ids


def check_resources(workspace: Workspace, caller: str | None, resources: dict[str, float | None]) -> None:
    """Raise InputError if this cluster cannot provide `resources`, even by scaling up."""
    from ..engine.autoscaling import check_cluster_can_provide

    check_cluster_can_provide(ResourceSettings.model_validate(resources))


OPERATIONS: dict[str, Callable[..., Any]] = {
    "overview": list_sweeps,
    "copy": snapshot_sweep,
    "log": read_log,
    "stop": stop_sweep,
    "delete": delete_sweep,
    "check_resources": check_resources,
    "unfinished": list_resumable_sweeps,
}
"""The keys are the RPC names that clients send to the head. `caller` is the client's owner, or None locally."""


def _find_driver_process(sweep_directory: SweepDirectory, name: str) -> psutil.Process | None:
    """Return the active driver's process, or None if there is none.

    The process must have this journal open, because the recorded process id can be that of an earlier driver.
    """
    deadline = time.monotonic() + 5
    while sweep_directory.has_active_driver():
        with sweep_directory.open_journal() as journal:
            driver_description = sweep_directory.read_status(journal).driver
        match = re.fullmatch(r"process (\d+) on (.*)", driver_description)
        if match and match[2] == socket.gethostname():
            with suppress(psutil.Error):
                process = psutil.Process(int(match[1]))
                if sweep_directory.journal_file.resolve() in (Path(file.path) for file in process.open_files()):
                    return process
        if time.monotonic() > deadline:
            raise SweeperError(f"{name} runs as {driver_description}, which this user cannot signal from here")
        time.sleep(0.1)
    return None


def _wait_until(timeout_seconds: float, condition: Callable[[], bool]) -> bool:
    """Poll `condition` and return whether it became true within `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (is_met := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return is_met
