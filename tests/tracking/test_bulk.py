"""The bulk routes and their sink. `test_synchronizer.py` tests the contract that all sinks share."""

import json
import os
import random

import pytest
import requests

from sweeper.store.workspace import Workspace
from sweeper.tracking import bulk_protocol
from sweeper.tracking.entities import Run, RunUpdate
from sweeper.tracking.mlflow_internals.run_tables import assign_run_ids
from sweeper.tracking.sinks import bulk
from sweeper.tracking.sinks.bulk import BulkSink
from sweeper.tracking.sinks.factory import open_sink
from tests.support import run_inline
from tests.tracking.support import (
    assert_bulk_matches_client,
    assert_synchronized,
    run_mlflow_server,
    search_runs,
    synchronize,
)


@pytest.fixture
def sent_batches(monkeypatch):
    """The updates of each bulk request."""
    batches, send_request = [], bulk.send_request

    def record_request(uri, method, path, **options):
        if method == "PUT":
            batches.append(list(bulk_protocol.WriteRunsRequest.model_validate_json(options["data"]).by_run.values()))
        return send_request(uri, method, path, **options)

    monkeypatch.setattr(bulk, "send_request", record_request)
    return batches


def put_runs(server, experiment_id, body, **headers):
    with requests.Session() as session:
        session.trust_env = False
        return session.put(
            server + bulk_protocol.build_runs_path(experiment_id), data=body, headers=headers, timeout=120
        )


def make_update(name="one", **fields):
    return RunUpdate(Run(), name, "FINISHED", 1, 2, {"sweeper.state": "finished"}, **fields)


def serialize_updates(updates):
    return bulk_protocol.WriteRunsRequest.model_construct(by_run=updates).model_dump_json()


def test_open_sink_uses_client_for_stock_server(rest_client, tmp_path):
    assert not isinstance(open_sink(Workspace(tmp_path)), BulkSink)


def test_all_candidates_are_written_in_one_request(bulk_client, sweep, tmp_path, sent_batches):
    synchronize(run_inline(sweep, tmp_path).directory)
    assert [len(updates) for updates in sent_batches] == [4, 1, 1, 1, 1]  # the rest: the summary and the winner


@pytest.mark.parametrize("seed", range(5))
def test_write_runs_limits_request_size_and_keeps_every_point(
    bulk_client, sweep, tmp_path, sent_batches, monkeypatch, seed
):
    monkeypatch.setattr(bulk_protocol, "MAX_POINT_COUNT", 20)
    point_counts = [*random.Random(seed).choices(range(30), k=6), 20, 21]
    updates = [
        make_update(f"run {index}", metrics=[("loss", step / 7, 5, step) for step in range(point_count)])
        for index, point_count in enumerate(point_counts)
    ]
    open_sink(Workspace(tmp_path)).write_runs(bulk_client.create_experiment(sweep["name"]), updates)
    assert all(sum(len(update.metrics) for update in batch) <= 20 for batch in sent_batches)
    assert len(search_runs(bulk_client, sweep["name"])) == len(point_counts)
    for update in updates:
        stored_points = bulk_client.get_metric_history(update.run.id, "loss")
        assert (
            sorted((point.key, point.value, point.timestamp, point.step) for point in stored_points) == update.metrics
        )


def test_bulk_write_stores_same_data_as_client(bulk_client, sweep, tmp_path):
    assert_bulk_matches_client(open_sink(Workspace(tmp_path)), sweep["name"])


def test_lost_response_creates_no_duplicate(bulk_client, sweep, tmp_path, monkeypatch):
    results = run_inline(sweep, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(RunUpdate, "mark_written", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            synchronize(results.directory)
    assert len(search_runs(bulk_client, results.name)) == 4
    synchronize(results.directory)
    assert_synchronized(bulk_client, results)
    assert len(search_runs(bulk_client, results.name)) == 5


def test_invalid_requests_are_rejected_and_write_nothing(bulk_client, bulk_server, sweep):
    experiment_id, valid_updates = (
        bulk_client.create_experiment(sweep["name"]),
        assign_run_ids([make_update()]),
    )
    unknown_status = RunUpdate(Run(), "two", "ODD", 1, 2, {})
    for status, response in [
        (400, put_runs(bulk_server, experiment_id, "not JSON")),
        (400, put_runs(bulk_server, experiment_id, serialize_updates({"../../elsewhere": make_update()}))),
        (
            500,
            put_runs(
                bulk_server,
                experiment_id,
                serialize_updates(valid_updates | assign_run_ids([unknown_status])),
            ),
        ),
        (404, put_runs(bulk_server, "987654", serialize_updates(valid_updates))),
        (
            403,
            put_runs(
                bulk_server,
                experiment_id,
                serialize_updates(valid_updates),
                Origin="https://elsewhere.example",
            ),
        ),
        (
            403,
            put_runs(bulk_server, experiment_id, serialize_updates(valid_updates), Host="elsewhere.example"),
        ),
        (
            413,
            put_runs(
                bulk_server,
                experiment_id,
                serialize_updates(valid_updates) + " " * bulk_protocol.MAX_REQUEST_BYTES,
            ),
        ),
    ]:
        assert response.status_code == status, response.text
    assert not search_runs(bulk_client, sweep["name"])
    assert put_runs(bulk_server, experiment_id, serialize_updates(valid_updates)).ok
    assert len(search_runs(bulk_client, sweep["name"])) == 1


def test_request_format_is_that_of_release_72fa5de(bulk_client, bulk_server, sweep):
    run = {"id": "", "name": "", "status": "RUNNING", "tags": {}}
    update = {"run": run, "name": "one", "status": "FINISHED", "started": 1, "ended": 2, "tags": {}}
    update |= {"params": {"x": "1"}, "metrics": [["loss", 0.5, 2, 1]]}
    request = {"by_run": {"7" * 32: update}}
    assert json.loads(serialize_updates(bulk_protocol.WriteRunsRequest(**request).by_run)) == request
    assert put_runs(bulk_server, bulk_client.create_experiment(sweep["name"]), json.dumps(request)).ok
    assert bulk_client.get_run("7" * 32).data.metrics == {"loss": 0.5}


def test_server_app_omits_assistant(server, bulk_server):
    with requests.Session() as session:
        session.trust_env = False
        for url, expected_status in ((server, 200), (bulk_server, 404)):
            response = session.get(f"{url}/ajax-api/3.0/mlflow/assistant/config", timeout=120)
            assert response.status_code == expected_status


@pytest.mark.slow
def test_unsupported_store_is_reported_by_server_and_client(tmp_path, capsys):
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    options = ["--workers=1", f"--backend-store-uri={(tmp_path / 'store').as_uri()}"]
    with run_mlflow_server(options, tmp_path, "sweeper.tracking.server") as url:
        os.environ["MLFLOW_TRACKING_URI"] = url
        assert not isinstance(open_sink(Workspace(tmp_path)), BulkSink)
    for output in (capsys.readouterr().err, (tmp_path / "server.log").read_text()):
        assert "Bulk writes are disabled: the store is not a database" in output
