"""One file with the status summary of every sweep in a head's workspace, which clients read without starting a job."""

import json
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock

StatusSummary = dict[str, Any]
_LOCK_TIMEOUT_SECONDS = 300.0


class StatusIndex:
    """A cache of the journals: JSON with sweeper's `version`, and the summaries in `sweeps`, by directory name.

    A failed write deletes the file, because a stale one would be read as current.
    """

    def __init__(self, workspace_path: Path) -> None:
        self.path = workspace_path / "status.json"
        self._lock = filelock.FileLock(workspace_path / "status.lock")

    def rebuild_entries(self, summarize_sweeps: Callable[[], dict[str, StatusSummary]]) -> None:
        """Create or replace the index. `summarize_sweeps` runs under the lock, so that no later update is lost."""
        self._write_entries(summarize_sweeps, _LOCK_TIMEOUT_SECONDS)

    def update_entry(self, directory_name: str, summary: StatusSummary | None, is_blocking: bool = True) -> None:
        """Update these keys of one sweep's entry, or remove it for None. Does nothing without an index."""

        def merge_entry() -> dict[str, StatusSummary]:
            summaries = json.loads(self.path.read_bytes())["sweeps"]
            entry = summaries.pop(directory_name, {})
            return summaries if summary is None else summaries | {directory_name: entry | summary}

        if self.path.exists():
            self._write_entries(merge_entry, _LOCK_TIMEOUT_SECONDS if is_blocking else 0)

    def _write_entries(self, get_summaries: Callable[[], dict[str, StatusSummary]], timeout_seconds: float) -> None:
        try:
            with self._lock.acquire(timeout_seconds):
                document = {"version": version("sweeper-tune"), "sweeps": get_summaries()}
                (temporary_path := self.path.with_suffix(".new")).write_text(json.dumps(document))
                temporary_path.replace(self.path)
        except (OSError, ValueError) as error:
            if timeout_seconds or not isinstance(error, filelock.Timeout):
                with suppress(OSError):
                    self.path.unlink()
