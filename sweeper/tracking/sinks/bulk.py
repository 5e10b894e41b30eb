"""The sink for `mlflow server --app-name sweeper`. Runs use the bulk routes; the rest uses MLflow's client."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from ...store.workspace import Workspace
from .. import bulk_protocol
from ..entities import Run, RunUpdate
from ..mlflow_internals.http_client import read_response, send_request
from ..mlflow_internals.run_tables import assign_run_ids
from .client import ClientSink


class BulkSink(ClientSink):
    """Implements Sink with one request per batch of runs."""

    batch_size = 250

    def __init__(self, uri: str, workspace: Workspace) -> None:
        super().__init__(uri, workspace)
        self._uri = uri

    def is_supported(self) -> bool:
        """Return whether the server has the bulk routes. If it has disabled them, print its reason."""
        response = send_request(self._uri, "GET", bulk_protocol.BASE_PATH)
        if response.status_code >= 500:
            # An outage is not a missing route: probe again once a standard request has succeeded.
            self.client.search_experiments(max_results=1)
            response = send_request(self._uri, "GET", bulk_protocol.BASE_PATH)
        if response.text.startswith(bulk_protocol.UNSUPPORTED_PREFIX):
            print(response.text, file=sys.stderr, flush=True)
        return response.text == bulk_protocol.SUPPORTED_RESPONSE

    def list_runs(self, experiment_id: str, filter_string: str = "") -> list[Run]:
        if filter_string:
            return super().list_runs(experiment_id, filter_string)
        return bulk_protocol.ListRunsResponse.model_validate_json(self._call_runs_route("GET", experiment_id)).runs

    def write_runs(self, experiment_id: str, updates: Sequence[RunUpdate]) -> None:
        limit = bulk_protocol.MAX_POINT_COUNT
        super().write_runs(experiment_id, [update for update in updates if len(update.metrics) > limit])
        for batch in _split_by_point_count([update for update in updates if len(update.metrics) <= limit]):
            updates_by_id = assign_run_ids(batch)
            body = bulk_protocol.WriteRunsRequest(by_run=updates_by_id).model_dump_json().encode()
            self._call_runs_route("PUT", experiment_id, data=body)
            for run_id, update in updates_by_id.items():
                update.mark_written(run_id)

    def _call_runs_route(self, method: str, experiment_id: str, **options: Any) -> bytes:
        path = bulk_protocol.build_runs_path(experiment_id)
        return read_response(send_request(self._uri, method, path, **options), path)


def _split_by_point_count(updates: Sequence[RunUpdate]) -> Iterator[list[RunUpdate]]:
    batch: list[RunUpdate] = []
    point_count = 0
    for update in updates:
        if point_count + len(update.metrics) > bulk_protocol.MAX_POINT_COUNT:
            yield batch
            batch, point_count = [], 0
        batch.append(update)
        point_count += len(update.metrics)
    if batch:
        yield batch
