"""Formats the status summaries of `list` and `status`. It imports no numerical library, so both start quickly."""

import time
from typing import TYPE_CHECKING

from rich.table import Table

from ..mlflow_links import format_link_hint
from ..results.formatting import format_count, format_counts
from .output import build_table, format_duration, sanitize_text

if TYPE_CHECKING:
    from ..store.status_index import StatusSummary


def format_state_line(summary: StatusSummary) -> str:
    """Return the sweep's name, state, duration and candidate counts in one line."""
    state, duration = summary["state"], ""
    if summary["ended"] and state == "finished":
        duration = f" in {format_duration(summary['ended'] - summary['started'])}"
    reason = f" ({summary['reason']})" if summary["reason"] else ""
    return sanitize_text(f"{summary['name']} {state}{duration}{reason}: {format_counts(summary['counts'])}")


def format_status(summary: StatusSummary, logs_command: str) -> str:
    """Return the output of `sweeper status`."""
    lines = [format_state_line(summary)]
    if summary["owner"]:
        lines.append(f"Owner: {summary['owner']}")
    if summary["state"] == "running":
        elapsed = format_duration(max(0, time.time() - summary["started"]))
        lines.append(f"Started {elapsed} ago; {format_count(summary['epochs'], 'epoch')} trained")
    if summary["best"] is not None:
        lines.append(f"Best: {summary['metric']} {summary['best']:.5g} with {summary['best_label']}")
    if "failed" in summary["counts"]:
        lines.append(f"For the failures: {logs_command}")
    if summary["link"]:
        lines.append(f"MLflow{format_link_hint(summary['link'])}: {summary['link']}")
    return sanitize_text("\n".join(lines))


def build_sweep_table(summaries: list[StatusSummary]) -> Table:
    """Return the table of `sweeper list`. It has an Owner column only if a sweep has an owner."""
    rows = [
        {
            "Name": summary["name"],
            "Owner": summary["owner"] or "",
            "State": summary["state"],
            "Done": f"{summary['done']:,}/{summary['total']:,}" if "total" in summary else summary["reason"],
            "Best": "" if summary.get("best") is None else f"{summary['metric']} {summary['best']:.5g}",
            "Started": time.strftime("%F %R", time.localtime(summary["started"])) if summary["started"] else "",
        }
        for summary in summaries
    ]
    headers = [header for header in rows[0] if header != "Owner" or any(row["Owner"] for row in rows)]
    return build_table(headers, [[row[header] for header in headers] for row in rows])
