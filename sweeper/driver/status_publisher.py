"""Keeps a running sweep's entry in the workspace's status index current."""

import time

from ..results.presentation.status_summary import summarize_status
from ..store.records import SweepStatus
from ..store.status_index import StatusIndex
from ..store.workspace import SweepDirectory
from .sweep_state import SweepState


class StatusPublisher:
    """Writes the summary from the driver's memory. It does nothing in a workspace without an index."""

    def __init__(self, sweep_directory: SweepDirectory, sweep_state: SweepState) -> None:
        self._sweep_directory, self._sweep_state = sweep_directory, sweep_state
        self._index, self._next_publish_time = StatusIndex(sweep_directory.workspace.path), 0.0

    def publish_status(self, status: SweepStatus, is_blocking: bool = True) -> None:
        """Write the summary. Without `is_blocking`, skip it if another process is writing the index."""
        if self._index.path.exists():
            candidates, link = self._sweep_state.rank_candidates(), self._sweep_directory.read_mlflow_link()
            summary = summarize_status(self._sweep_state.metadata, status, candidates, link)
            self._index.update_entry(self._sweep_directory.path.name, summary, is_blocking)

    def publish_status_if_due(self, status: SweepStatus) -> None:
        """Write the summary at most once a second, and for at most 2% of the time."""
        if (start_time := time.monotonic()) >= self._next_publish_time:
            self.publish_status(status, is_blocking=False)
            self._next_publish_time = start_time + max(1.0, 50 * (time.monotonic() - start_time))
