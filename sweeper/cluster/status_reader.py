"""Reads the status summaries of a cluster's sweeps, if possible without starting a job."""

import json
from contextlib import suppress
from importlib.metadata import version
from typing import TYPE_CHECKING

from ..engine.jobs_api import ClusterUnavailableError, JobsClient
from ..errors import SweeperError
from ..mlflow_links import parse_server_url
from ..store.sweep_reference import SweepId, get_current_owner, resolve_reference

if TYPE_CHECKING:
    from ..store.status_index import StatusSummary

STATUS_INDEX_LINK_NAME = "sweeper-status.json"
"""A link from the head's log directory, which Ray serves to token holders, to the workspace's `StatusIndex`."""


def fetch_summaries(address: str) -> list[StatusSummary]:
    """Return each sweep's summary, newest first. If the head's index is missing or stale, a job rebuilds it."""
    summaries = _read_current_index(JobsClient(address))
    if summaries is None:
        from .client import ClusterClient

        summaries = ClusterClient(address).call_operation("overview")
    for summary in summaries:
        if summary.get("link") and not parse_server_url(summary["link"]):
            summary["link"] = None  # a browser cannot open a store on the head's disk
    return sorted(summaries, key=lambda summary: -summary["started"])


def fetch_summary(address: str, reference: str) -> StatusSummary:
    """Return the summary of the sweep that `reference` means to the current owner."""
    summaries = {SweepId(summary["name"], summary["owner"]): summary for summary in fetch_summaries(address)}
    summary = summaries[resolve_reference(reference, summaries, get_current_owner(), f"the cluster at {address}")]
    if summary["state"] == "unreadable":
        raise SweeperError(summary["reason"])
    return summary


def _read_current_index(jobs_client: JobsClient) -> list[StatusSummary] | None:
    """Return the index's summaries, or None if another version wrote it or a running sweep's job has ended."""
    with suppress(ClusterUnavailableError, ValueError):
        index = json.loads(jobs_client.read_head_log_file(STATUS_INDEX_LINK_NAME))
        summaries = list(index["sweeps"].values())
        job_ids = [summary["job"] for summary in summaries if summary["state"] == "running"]
        if index["version"] == version("sweeper-tune") and all(
            job_id and not jobs_client.get_job_state(job_id).is_terminal for job_id in job_ids
        ):
            return summaries
    return None
