"""The sink for the workspace's store. It uses SQL and does not import MLflow."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from ...store.workspace import Workspace
from ..embedded_store import connect_database, get_artifact_root
from ..entities import Experiment, LoggedModel, ModelLinks, Run, RunUpdate
from ..mlflow_internals.model_tables import ModelTables, generate_model_id
from ..mlflow_internals.run_tables import assign_run_ids
from ..mlflow_internals.schema_snapshot import has_supported_schema


class EmbeddedSink:
    """Implements Sink with one transaction per call."""

    batch_size = 250

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._artifact_root = workspace, get_artifact_root(workspace)

    def find_experiment(self, name: str) -> Experiment | None:
        with self._open_transaction() as tables:
            return tables.find_experiment(name)

    def create_experiment(self, name: str) -> Experiment:
        with self._open_transaction() as tables:
            return Experiment(tables.create_experiment(name, self._artifact_root), {}, is_new=True)

    def set_experiment_tags(self, experiment_id: str, tags: dict[str, str]) -> None:
        with self._open_transaction() as tables:
            tables.set_experiment_tags(experiment_id, tags)

    def rename_and_delete_experiment(self, experiment: Experiment, new_name: str) -> None:
        with self._open_transaction() as tables:
            tables.rename_and_delete_experiment(experiment.id, new_name)

    def list_runs(self, experiment_id: str) -> list[Run]:
        with self._open_transaction() as tables:
            return tables.list_runs(experiment_id)

    def get_latest_metrics(self, run: Run) -> dict[str, float]:
        with self._open_transaction() as tables:
            return tables.get_latest_metrics(run.id)

    def write_runs(self, experiment_id: str, updates: Sequence[RunUpdate]) -> None:
        updates_by_id, root_uri = assign_run_ids(updates), (self._artifact_root / experiment_id).as_uri()
        with self._open_transaction() as tables:
            tables.write_runs(experiment_id, updates_by_id, lambda run_id: f"{root_uri}/{run_id}/artifacts")
        for run_id, update in updates_by_id.items():
            update.mark_written(run_id)

    def delete_runs(self, runs: Sequence[Run]) -> None:
        with self._open_transaction() as tables:
            tables.delete_runs([run.id for run in runs])

    def upload_artifacts(self, experiment_id: str, run: Run, directory: Path) -> None:
        shutil.copytree(directory, self._artifact_root / experiment_id / run.id / "artifacts", dirs_exist_ok=True)

    def list_models(self, experiment_id: str) -> list[LoggedModel]:
        with self._open_transaction() as tables:
            return tables.list_models(experiment_id)

    def create_model(
        self, experiment_id: str, name: str, source_run_id: str | None, tags: dict[str, str], params: dict[str, str]
    ) -> str:
        model = LoggedModel(generate_model_id(), source_run_id, tags, is_ready=False)
        artifact_uri = self._get_model_directory(experiment_id, model.id).as_uri()
        with self._open_transaction() as tables:
            tables.create_model(experiment_id, model, name, artifact_uri, params)
        return model.id

    def complete_model(self, experiment_id: str, model_id: str, directory: Path, links: ModelLinks) -> None:
        shutil.copytree(directory, self._get_model_directory(experiment_id, model_id), dirs_exist_ok=True)
        with self._open_transaction() as tables:
            tables.complete_model(experiment_id, model_id, links)

    def set_model_tags(self, experiment_id: str, model_id: str, tags: dict[str, str]) -> None:
        with self._open_transaction() as tables:
            tables.set_model_tags(experiment_id, model_id, tags)

    def delete_model(self, model_id: str) -> None:
        with self._open_transaction() as tables:
            tables.delete_model(model_id)

    def _get_model_directory(self, experiment_id: str, model_id: str) -> Path:
        return self._artifact_root / experiment_id / "models" / model_id / "artifacts"

    @contextmanager
    def _open_transaction(self) -> Iterator[ModelTables]:
        """Use a new connection each time, to detect a store that was deleted or replaced."""
        with closing(connect_database(self._workspace)) as connection, connection:
            connection.execute("PRAGMA cache_size = -65536")
            connection.execute("BEGIN IMMEDIATE")
            if not has_supported_schema(connection):
                raise LookupError("its schema is from another version of MLflow")
            yield ModelTables(connection.cursor())
