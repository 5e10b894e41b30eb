"""The SQL for logged models in the workspace's store.

Gain: the sync worker need not import MLflow, which takes 2.3 s of CPU time.
Fallback: `sinks.client.ClientSink`, for any other schema revision.
"""

import math
import uuid

from ..entities import LoggedModel, ModelLinks
from .sqlite_tables import SqliteTables, get_timestamp

_PENDING_STATUS, _READY_STATUS = 1, 2
_MODELS_TABLE = """logged_models (model_id, experiment_id, name, artifact_location, creation_timestamp_ms,
    last_updated_timestamp_ms, status, lifecycle_stage, source_run_id)"""
_METRICS_TABLE = """logged_model_metrics (model_id, experiment_id, run_id, metric_name, metric_value,
    metric_timestamp_ms, metric_step)"""
_OUTPUTS_TABLE = "inputs (input_uuid, source_type, source_id, destination_type, destination_id)"


def generate_model_id() -> str:
    """Return a new id in MLflow's format."""
    return f"m-{uuid.uuid4().hex}"


class ModelTables(SqliteTables):
    """The tables of an SQLite store including its logged models, inside a transaction that the caller commits."""

    def list_models(self, experiment_id: str) -> list[LoggedModel]:
        """Return the active logged models."""
        rows = self._execute(
            "SELECT model_id, source_run_id, status FROM logged_models "
            "WHERE experiment_id = ? AND lifecycle_stage = 'active'",
            [experiment_id],
        ).fetchall()
        tags_query = "SELECT tag_key, tag_value FROM logged_model_tags WHERE model_id = ?"
        return [
            LoggedModel(model_id, run_id, dict(self._execute(tags_query, [model_id])), status == _READY_STATUS)
            for model_id, run_id, status in rows
        ]

    def create_model(
        self, experiment_id: str, model: LoggedModel, name: str, artifact_uri: str, params: dict[str, str]
    ) -> None:
        """Insert a pending model."""
        now = get_timestamp()
        row = (model.id, experiment_id, name, artifact_uri, now, now, _PENDING_STATUS, "active", model.source_run_id)
        self._insert_rows(_MODELS_TABLE, [row])
        self._insert_rows(
            "logged_model_params (model_id, experiment_id, param_key, param_value)",
            [(model.id, experiment_id, *param) for param in params.items()],
        )
        self.set_model_tags(experiment_id, model.id, model.tags)

    def complete_model(self, experiment_id: str, model_id: str, links: ModelLinks) -> None:
        """Insert the model's metrics and its runs' outputs, and mark it ready."""
        self._insert_rows(
            _METRICS_TABLE,
            [
                (model_id, experiment_id, links.metrics_run_id, key, None if math.isnan(value) else value, time, step)
                for key, value, time, step in links.metrics
            ],
        )
        self._insert_rows(
            _OUTPUTS_TABLE,
            [(uuid.uuid4().hex, "RUN_OUTPUT", run_id, "MODEL_OUTPUT", model_id) for run_id in links.output_run_ids],
        )
        self._execute("UPDATE logged_models SET status = ? WHERE model_id = ?", [_READY_STATUS, model_id])

    def set_model_tags(self, experiment_id: str, model_id: str, tags: dict[str, str]) -> None:
        """Add or replace tags of a model."""
        self._cursor.executemany(
            "REPLACE INTO logged_model_tags (model_id, experiment_id, tag_key, tag_value) VALUES (?, ?, ?, ?)",
            [(model_id, experiment_id, *tag) for tag in tags.items()],
        )

    def delete_model(self, model_id: str) -> None:
        """Mark a model deleted."""
        self._execute(
            "UPDATE logged_models SET lifecycle_stage = 'deleted', last_updated_timestamp_ms = ? WHERE model_id = ?",
            [get_timestamp(), model_id],
        )
