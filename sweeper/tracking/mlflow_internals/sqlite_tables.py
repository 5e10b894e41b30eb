"""The remaining SQL for the workspace's store: experiments, deletion and artifact locations.

Gain: the sync worker need not import MLflow, which takes 2.3 s of CPU time.
Reason: MLflow has no call that changes an artifact location.
Fallback: `sinks.client.ClientSink`, for any other schema revision.
"""

import math
import re
import sqlite3
import time
from pathlib import Path

from ..entities import Experiment
from .run_tables import RunTables

_ARTIFACT_URI_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
)


class SqliteTables(RunTables):
    """The run and experiment tables of an SQLite store, inside a transaction that the caller commits."""

    def find_experiment(self, name: str) -> Experiment | None:
        """Return the active or deleted experiment named `name`, if there is one."""
        query = "SELECT experiment_id, lifecycle_stage FROM experiments WHERE name = ? AND workspace = 'default'"
        if not (row := self._execute(query, [name]).fetchone()):
            return None
        experiment_id, stage = row
        tags = self._execute("SELECT key, value FROM experiment_tags WHERE experiment_id = ?", [experiment_id])
        return Experiment(str(experiment_id), dict(tags), stage != "active")

    def create_experiment(self, name: str, artifact_root: Path) -> str:
        """Create an experiment with its artifacts under `artifact_root`, and return its id."""
        experiment_id = self._execute(
            "INSERT INTO experiments (name, lifecycle_stage, creation_time, last_update_time) "
            "VALUES (?, 'active', ?, ?)",
            [name, get_timestamp(), get_timestamp()],
        ).lastrowid
        self._execute(
            "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
            [(artifact_root / str(experiment_id)).as_uri(), experiment_id],
        )
        return str(experiment_id)

    def set_experiment_tags(self, experiment_id: str, tags: dict[str, str]) -> None:
        """Add or replace tags of an experiment."""
        self._cursor.executemany(
            "REPLACE INTO experiment_tags (key, value, experiment_id) VALUES (?, ?, ?)",
            [(*tag, experiment_id) for tag in tags.items()],
        )

    def rename_and_delete_experiment(self, experiment_id: str, new_name: str) -> None:
        """Rename an experiment, and mark it, its runs and its logged models deleted."""
        self._execute(
            "UPDATE experiments SET name = ?, lifecycle_stage = 'deleted', last_update_time = ? "
            "WHERE experiment_id = ?",
            [new_name, get_timestamp(), experiment_id],
        )
        self._execute(
            "UPDATE runs SET lifecycle_stage = 'deleted', deleted_time = ? WHERE experiment_id = ?",
            [get_timestamp(), experiment_id],
        )
        self._execute(
            "UPDATE logged_models SET lifecycle_stage = 'deleted', last_updated_timestamp_ms = ? "
            "WHERE experiment_id = ?",
            [get_timestamp(), experiment_id],
        )

    def delete_runs(self, run_ids: list[str]) -> None:
        """Mark the runs deleted, and end those that are running."""
        self._cursor.executemany(
            "UPDATE runs SET lifecycle_stage = 'deleted', deleted_time = ?, "
            "status = replace(status, 'RUNNING', 'KILLED') WHERE run_uuid = ?",
            [(get_timestamp(), run_id) for run_id in run_ids],
        )

    def get_latest_metrics(self, run_id: str) -> dict[str, float]:
        """Return the last value of each metric of a run."""
        rows = self._execute("SELECT key, value, is_nan FROM latest_metrics WHERE run_uuid = ?", [run_id])
        return {key: math.nan if is_nan else value for key, value, is_nan in rows}


def relocate_artifacts(connection: sqlite3.Connection, artifact_root: Path) -> None:
    """Rewrite the URIs under the store's previous artifact roots to `artifact_root`. Writes nothing if none exist."""
    root_uri = artifact_root.as_uri()
    previous_root = re.compile(rf"^file:.*/{re.escape(artifact_root.name)}(?=/|$)")
    with connection:
        for table, column in _ARTIFACT_URI_COLUMNS:
            rows = connection.execute(
                f"SELECT rowid, {column} FROM {table} WHERE {column} LIKE 'file:%' AND instr({column}, ?) != 1",
                [root_uri],
            ).fetchall()
            if changes := [
                (root_uri + uri[match.end() :], row_id) for row_id, uri in rows if (match := previous_root.match(uri))
            ]:
                connection.executemany(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", changes)


def get_timestamp() -> int:
    """Return the time in milliseconds."""
    return int(time.time() * 1000)
