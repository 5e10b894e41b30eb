"""Bulk reads and writes of MLflow's run tables, in SQL that SQLite and Postgres both accept.

Gain: MLflow's API has no call that spans runs. On SQLite, 100 runs of 90 points take 0.05 s of CPU time, against
3.2 s through the client.
Fallback: `sinks.client.ClientSink`, for any other schema revision or database.
"""

import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..entities import TAG_PREFIX, USER_TAG, Run, RunUpdate

_RUNS_TABLE = """runs (run_uuid, name, status, start_time, end_time, artifact_uri, experiment_id,
    user_id, source_type, source_name, entry_point_name, source_version, lifecycle_stage)"""
_CONSTANT_RUN_VALUES = ("UNKNOWN", "", "", "", "active")
_ON_RUN_CONFLICT = """(run_uuid) DO UPDATE SET name = excluded.name, status = excluded.status,
    end_time = CASE WHEN runs.status = excluded.status THEN runs.end_time ELSE excluded.end_time END"""
_KEY_VALUE_COLUMNS = "(key, value, run_uuid)"
_ON_TAG_CONFLICT = "(key, run_uuid) DO UPDATE SET value = excluded.value"
_METRIC_COLUMNS = "(key, value, timestamp, step, is_nan, run_uuid)"
_ON_LATEST_METRIC_CONFLICT = """(key, run_uuid) DO UPDATE
SET value = excluded.value, timestamp = excluded.timestamp, step = excluded.step, is_nan = excluded.is_nan
WHERE excluded.step >= latest_metrics.step"""


def assign_run_ids(updates: Sequence[RunUpdate]) -> dict[str, RunUpdate]:
    """Return the updates by run id, with a new id for each run that has none."""
    return {update.run.id or uuid.uuid4().hex: update for update in updates}


class RunTables:
    """The run tables of an SQLite store, inside a transaction that the caller commits."""

    def __init__(self, cursor: Any) -> None:
        self._cursor = cursor

    def list_runs(self, experiment_id: str) -> list[Run]:
        """Return the active runs. It is one query, so a concurrently created run never lacks its tags."""
        runs: dict[str, Run] = {}
        for run_id, name, status, key, value in self._execute(
            "SELECT run_uuid, name, status, key, value FROM runs LEFT JOIN tags USING (run_uuid) "
            "WHERE experiment_id = ? AND lifecycle_stage = 'active'",
            [experiment_id],
        ):
            if run_id not in runs:
                runs[run_id] = Run(run_id, name or "", status)
            if key and key.startswith(TAG_PREFIX):
                runs[run_id].tags[key] = value
        return list(runs.values())

    def write_runs(
        self, experiment_id: str, updates: Mapping[str, RunUpdate], get_artifact_uri: Callable[[str], str]
    ) -> None:
        """Apply `updates`, which are keyed by run id. `get_artifact_uri` maps a new run's id to its artifact URI."""
        stage = self._execute("SELECT lifecycle_stage FROM experiments WHERE experiment_id = ?", [experiment_id])
        if stage.fetchall() != [("active",)]:
            raise LookupError(f"experiment {experiment_id} has been deleted")
        run_rows: list[tuple] = []
        param_rows, tag_rows, metric_rows = [], [], []
        for run_id, update in updates.items():
            values = (update.name, update.status, update.started, update.ended, get_artifact_uri(run_id))
            run_rows.append(
                (run_id, *values, experiment_id, update.tags.get(USER_TAG, "unknown"), *_CONSTANT_RUN_VALUES)
            )
            param_rows += [(*param, run_id) for param in update.params.items()]
            tag_rows += [(*tag, run_id) for tag in update.changed_tags.items()]
            if update.name != update.run.name:
                tag_rows.append(("mlflow.runName", update.name, run_id))
            metric_rows += [
                (key, 0.0, timestamp, step, True, run_id)
                if math.isnan(value)
                else (key, value, timestamp, step, False, run_id)
                for key, value, timestamp, step in update.metrics
            ]
        latest_metric_rows = list({(row[0], row[-1]): row for row in metric_rows}.values())
        self._insert_rows(_RUNS_TABLE, run_rows, _ON_RUN_CONFLICT)
        self._insert_rows(f"params {_KEY_VALUE_COLUMNS}", param_rows)
        self._insert_rows(f"metrics {_METRIC_COLUMNS}", metric_rows)
        self._insert_rows(f"latest_metrics {_METRIC_COLUMNS}", latest_metric_rows, _ON_LATEST_METRIC_CONFLICT)
        self._insert_rows(f"tags {_KEY_VALUE_COLUMNS}", tag_rows, _ON_TAG_CONFLICT)
        for run_id, update in updates.items():
            for key in update.removed_tag_keys:
                self._execute("DELETE FROM tags WHERE key = ? AND run_uuid = ?", [key, run_id])

    def _execute(self, statement: str, values: Sequence[object]) -> Any:
        return self._cursor.execute(statement, values)

    def _insert_rows(self, table: str, rows: Sequence[tuple], on_conflict: str = "DO NOTHING") -> None:
        if rows:
            placeholders = ", ".join("?" * len(rows[0]))
            self._cursor.executemany(f"INSERT INTO {table} VALUES ({placeholders}) ON CONFLICT {on_conflict}", rows)


class PostgresRunTables(RunTables):
    """The run tables of a Postgres store, through psycopg2."""

    def _execute(self, statement: str, values: Sequence[object]) -> Any:
        self._cursor.execute(statement.replace("?", "%s"), values)
        return self._cursor

    def _insert_rows(self, table: str, rows: Sequence[tuple], on_conflict: str = "DO NOTHING") -> None:
        from psycopg2.extras import execute_values

        execute_values(self._cursor, f"INSERT INTO {table} VALUES %s ON CONFLICT {on_conflict}", rows, page_size=1000)
