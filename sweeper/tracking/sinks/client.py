"""The sink for any MLflow store. It uses MLflow's public client, and is the fallback of the other sinks."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from mlflow import MlflowClient, MlflowException
from mlflow.entities import LoggedModelOutput, LoggedModelStatus, Metric, Param, RunTag

from ...mlflow_links import get_registry_uri
from ...store.workspace import Workspace
from ..embedded_store import get_artifact_root, is_embedded_uri
from ..entities import CURSOR_TAG, Experiment, LoggedModel, ModelLinks, Run, RunUpdate, select_sweeper_tags
from ..migration import check_store_schemas
from ..mlflow_internals.http_client import enable_rate_limit_retries

_REQUIRED_ENVIRONMENT = {
    # `create_run` is not idempotent, so the sync worker retries instead, after listing the stored runs.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_ENABLE_ASYNC_LOGGING": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
_DEFAULT_TIMEOUT_ENVIRONMENT = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "15", "PGCONNECT_TIMEOUT": "10"}
_PAGE_SIZE = 500
_MAX_PARAMS_AND_TAGS_PER_REQUEST = 100
_MAX_ENTITIES_PER_REQUEST = 1000


class ClientSink:
    """Implements Sink with three or more requests per run."""

    batch_size = 10

    def __init__(self, uri: str, workspace: Workspace) -> None:
        # By default the client would write the embedded store's artifacts to the working directory.
        self._artifact_root = get_artifact_root(workspace).as_uri() if is_embedded_uri(workspace, uri) else None
        os.environ.update(_DEFAULT_TIMEOUT_ENVIRONMENT | dict(os.environ) | _REQUIRED_ENVIRONMENT)
        enable_rate_limit_retries()
        logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # its warnings quote the URI's credentials
        check_store_schemas(uri)
        self.client = MlflowClient(uri, get_registry_uri(uri))

    def find_experiment(self, name: str) -> Experiment | None:
        if (experiment := self.client.get_experiment_by_name(name)) is None:
            return None
        return Experiment(experiment.experiment_id, experiment.tags, experiment.lifecycle_stage != "active")

    def create_experiment(self, name: str) -> Experiment:
        return Experiment(self.client.create_experiment(name, self._artifact_root), {}, is_new=True)

    def set_experiment_tags(self, experiment_id: str, tags: dict[str, str]) -> None:
        for key, value in tags.items():
            self.client.set_experiment_tag(experiment_id, key, value)

    def rename_and_delete_experiment(self, experiment: Experiment, new_name: str) -> None:
        if experiment.is_deleted:  # only an active experiment can be renamed
            self.client.restore_experiment(experiment.id)
        self.client.rename_experiment(experiment.id, new_name)
        self.client.delete_experiment(experiment.id)

    def list_runs(self, experiment_id: str, filter_string: str = "") -> list[Run]:
        runs_by_id, page_token = {}, None  # by id, because pages shift when other clients add runs
        while True:
            page = self.client.search_runs(
                [experiment_id], filter_string, max_results=_PAGE_SIZE, page_token=page_token
            )
            for run in page:
                tags = select_sweeper_tags(run.data.tags)
                runs_by_id[run.info.run_id] = Run(run.info.run_id, run.info.run_name or "", run.info.status, tags)
            if not (page_token := page.token):
                return list(runs_by_id.values())

    def get_latest_metrics(self, run: Run) -> dict[str, float]:
        return self.client.get_run(run.id).data.metrics

    def write_runs(self, experiment_id: str, updates: Sequence[RunUpdate]) -> None:
        for update in updates:
            run = update.run if update.run.id else self._create_run(experiment_id, update)
            self._log_batch(run.id, update)
            for key in update.removed_tag_keys:
                self.client.delete_tag(run.id, key)
            if run.name != update.name:
                self.client.update_run(run.id, name=update.name)
            if run.status != update.status:
                self.client.set_terminated(run.id, update.status, update.ended)
            update.mark_written(run.id)

    def delete_runs(self, runs: Sequence[Run]) -> None:
        for run in runs:
            if run.status == "RUNNING":
                self.client.set_terminated(run.id, "KILLED")
            self.client.delete_run(run.id)

    def upload_artifacts(self, experiment_id: str, run: Run, directory: Path) -> None:
        self.client.log_artifacts(run.id, str(directory))

    def list_models(self, experiment_id: str) -> list[LoggedModel] | None:
        models_by_id, page_token = {}, None
        while True:
            try:
                page = self.client.search_logged_models([experiment_id], page_token=page_token)
            except MlflowException as error:
                if error.error_code == "ENDPOINT_NOT_FOUND":  # MLflow 2
                    return None
                raise
            for model in page:
                is_ready = model.status == LoggedModelStatus.READY
                models_by_id[model.model_id] = LoggedModel(model.model_id, model.source_run_id, model.tags, is_ready)
            if not (page_token := page.token):
                return list(models_by_id.values())

    def create_model(
        self, experiment_id: str, name: str, source_run_id: str | None, tags: dict[str, str], params: dict[str, str]
    ) -> str:
        return self.client.create_logged_model(experiment_id, name, source_run_id, tags, params).model_id

    def complete_model(self, experiment_id: str, model_id: str, directory: Path, links: ModelLinks) -> None:
        self.client.log_model_artifacts(model_id, str(directory))
        if links.metrics:
            self.client.log_batch(links.metrics_run_id, [Metric(*point, model_id=model_id) for point in links.metrics])
        for run_id in links.output_run_ids:
            outputs = self.client.get_run(run_id).outputs
            if not outputs or all(output.model_id != model_id for output in outputs.model_outputs):
                self.client.log_outputs(run_id, [LoggedModelOutput(model_id, 0)])
        self.client.finalize_logged_model(model_id, "READY")

    def set_model_tags(self, experiment_id: str, model_id: str, tags: dict[str, str]) -> None:
        self.client.set_logged_model_tags(model_id, tags)

    def delete_model(self, model_id: str) -> None:
        self.client.delete_logged_model(model_id)

    def _create_run(self, experiment_id: str, update: RunUpdate) -> Run:
        """Create the run with the tags that identify it, but without the cursor: it has no metrics yet."""
        tags = {key: value for key, value in update.tags.items() if key != CURSOR_TAG}
        return Run(self.client.create_run(experiment_id, update.started, tags, update.name).info.run_id, update.name)

    def _log_batch(self, run_id: str, update: RunUpdate) -> None:
        metrics = [Metric(*metric) for metric in update.metrics]
        params = [Param(*param) for param in update.params.items()]
        tags = [RunTag(key, value) for key, value in update.changed_tags.items() if update.run.id or key == CURSOR_TAG]
        pair_count = len(params) + len(tags)
        if pair_count > _MAX_PARAMS_AND_TAGS_PER_REQUEST or pair_count + len(metrics) > _MAX_ENTITIES_PER_REQUEST:
            # The client would split the batch, and send the cursor before the metrics.
            self.client.log_batch(run_id, metrics, params)
            metrics, params = [], []
        self.client.log_batch(run_id, metrics, params, tags)
