"""The sweep's logged model, through every sink, read back with MLflow's own client."""

import os
import shutil

import mlflow
import numpy as np
import pandas as pd
import pytest
import requests

from sweeper.export.loaded_model import LoadedModel
from sweeper.export.stored_model import read_stored_model
from sweeper.store.workspace import Workspace
from sweeper.tracking.sinks.factory import open_sink
from sweeper.tracking.synchronizer import MlflowSynchronizer
from tests.support import run_inline
from tests.tracking.proxies import RejectingProxy
from tests.tracking.support import (
    assert_synchronized,
    delete_runs,
    get_summary_run,
    run_and_synchronize,
    run_export,
    run_mlflow_server,
    search_candidate_runs,
    search_models,
    search_runs,
    synchronize,
    train_partially,
)

POINTS = np.random.default_rng(0).normal(size=(5, 2))
EXTENDED = pytest.mark.extended
parametrize_clients = pytest.mark.parametrize(
    "client",
    ["embedded_client", pytest.param("rest_client", marks=EXTENDED), pytest.param("bulk_client", marks=EXTENDED)],
    indirect=True,
)


def with_learning_rates(sweep, *learning_rates):
    return sweep | {"metric": "val_loss", "sweep": {"learning_rate": list(learning_rates)}}


def predict_points(results):
    return LoadedModel(results.name, read_stored_model(results)).predict_rows(POINTS)


def load_model(client, uri):
    os.environ["MLFLOW_TRACKING_URI"] = client.tracking_uri
    return mlflow.pyfunc.load_model(uri)


def get_output_ids(run):
    return [output.model_id for output in run.outputs.model_outputs]


def test_model_is_linked_from_winner_and_predicts(client, sweep, tmp_path):
    results = run_and_synchronize(with_learning_rates(sweep, 1e-4, 0.3), tmp_path)
    (model,), summary_run = search_models(client, results.name), get_summary_run(client, results.name)
    winner_run, other_run = search_candidate_runs(client, results.name)
    assert (model.status, model.source_run_id, model.params) == (
        "READY",
        winner_run.info.run_id,
        winner_run.data.params,
    )
    assert {metric.key: metric.value for metric in model.metrics} == summary_run.data.metrics
    assert summary_run.data.metrics["test_loss"] == results.test["loss"]
    assert [get_output_ids(run) for run in (winner_run, summary_run, other_run)] == [[model.model_id]] * 2 + [[]]
    assert winner_run.data.tags.items() >= {"sweeper.is_winner": "true", "sweeper.model": model.model_uri}.items()
    assert "sweeper.is_winner" not in other_run.data.tags

    assert load_model(client, model.model_uri).model_id == model.model_id
    for uri in (model.model_uri, *(f"runs:/{run.info.run_id}/model" for run in (summary_run, winner_run))):
        pd.testing.assert_frame_equal(load_model(client, uri).predict(POINTS), predict_points(results))


@parametrize_clients
def test_model_is_kept_until_winner_changes(client, sweep, tmp_path):
    def run_and_get_model(*learning_rates, **settings):
        results = run_and_synchronize(with_learning_rates(sweep, *learning_rates) | settings, tmp_path)
        (model,) = search_models(client, results.name)
        (winner_run,) = search_runs(client, results.name, "tags.`sweeper.is_winner` = 'true'")
        assert_synchronized(client, results)
        assert (model.source_run_id, model.tags["sweeper.candidate"]) == (winner_run.info.run_id, results.best.id)
        return model.model_id

    initial_id = run_and_get_model(1e-3)
    assert run_and_get_model(1e-3) == run_and_get_model(1e-3, 1e-6) == initial_id
    extended_id = run_and_get_model(1e-3, 1e-6, 0.3)
    assert extended_id != initial_id
    client.delete_logged_model(extended_id)
    restored_id = run_and_get_model(1e-3, 1e-6, 0.3)
    assert len({extended_id, restored_id, run_and_get_model(0.3, seed=1)}) == 3


def test_winner_mark_is_removed_while_new_candidates_train(embedded_client, sweep, tmp_path, report_every_epoch):
    def get_marks():
        description = embedded_client.get_experiment_by_name(sweep["name"]).tags["mlflow.note.content"]
        names = [run.info.run_name for run in search_runs(embedded_client, sweep["name"])]
        return "Winner" in description, sum(name.startswith("winner ") for name in names)

    synchronize(run_and_synchronize(with_learning_rates(sweep, 1e-3), tmp_path).directory, is_live=True)
    assert get_marks() == (True, 1)
    runner = train_partially(with_learning_rates(sweep, 1e-3, 0.3), tmp_path)
    synchronize(runner.directory, is_live=True)
    runner.close_worker()
    assert get_marks() == (False, 0)


@parametrize_clients
def test_registered_model_is_the_logged_one_and_outlives_its_replacement(client, sweep, tmp_path):
    results = run_and_synchronize(with_learning_rates(sweep, 1e-3), tmp_path)
    run_export(results, "--register", "first-winner")
    (model,) = search_models(client, results.name)
    version = client.get_model_version("first-winner", "1")
    assert version.source == model.model_uri
    expected = predict_points(results)

    run_and_synchronize(with_learning_rates(sweep, 1e-3, 0.3), tmp_path)
    current_flags = {each.model_id: each.tags["sweeper.current"] for each in search_models(client, results.name)}
    assert (current_flags.pop(model.model_id), list(current_flags.values())) == ("false", ["true"])
    registered_model = load_model(client, f"models:/first-winner/{version.version}")
    pd.testing.assert_frame_equal(registered_model.predict(POINTS), expected)


@parametrize_clients
def test_model_is_deleted_with_sweep(client, sweep, tmp_path):
    results = run_and_synchronize(with_learning_rates(sweep, 0.1), tmp_path)
    (model,) = search_models(client, results.name)
    assert delete_runs(results.directory) is None
    with pytest.raises(mlflow.MlflowException, match="not found"):
        client.get_logged_model(model.model_id)


@EXTENDED
def test_workspace_changes_only_its_own_model(bulk_client, sweep, tmp_path):
    def get_model_ids():
        return {model.model_id for model in search_models(bulk_client, sweep["name"])}

    first_directory, second_directory = tmp_path / "first", tmp_path / "second"
    run_and_synchronize(with_learning_rates(sweep, 1e-3), first_directory)
    first_ids = get_model_ids()
    for learning_rates in ([1e-3], [1e-3, 0.3]):
        results = run_and_synchronize(with_learning_rates(sweep, *learning_rates), second_directory)
        assert (first_ids < get_model_ids(), len(get_model_ids())) == (True, 2)
    assert delete_runs(results.directory) is None
    assert get_model_ids() == first_ids

    shutil.copytree(first_directory, tmp_path / "moved")  # as between file systems, which changes the owner id
    shutil.rmtree(first_directory)
    synchronize(Workspace(tmp_path / "moved/.sweeper").get_sweep_directory(sweep["name"]))
    assert get_model_ids() == first_ids
    run_and_synchronize(with_learning_rates(sweep, 1e-3, 0.3), tmp_path / "moved")
    assert (first_ids & get_model_ids(), len(get_model_ids())) == (set(), 1)


@EXTENDED
@pytest.mark.parametrize(
    "method_name", ["create_logged_model", "log_model_artifacts", "log_outputs", "finalize_logged_model"]
)
def test_lost_response_creates_no_duplicate_model(rest_client, sweep, tmp_path, method_name):
    results = run_inline(with_learning_rates(sweep, 0.1), tmp_path)
    sink = open_sink(results.directory.workspace)
    send = getattr(sink.client, method_name)

    def send_and_lose_response(*arguments):
        send(*arguments)
        raise ConnectionError

    setattr(sink.client, method_name, send_and_lose_response)
    list((synchronizer := MlflowSynchronizer(results.directory, sink)).sync_runs(is_live=False))
    with pytest.raises(ConnectionError):
        synchronizer.sync_summary()
    (interrupted_model,) = search_models(rest_client, results.name)
    synchronize(results.directory)
    (model,) = search_models(rest_client, results.name)
    assert (model.model_id, model.status) == (interrupted_model.model_id, "READY")
    assert [get_output_ids(run) for run in search_runs(rest_client, results.name)] == [[model.model_id]] * 2


@EXTENDED
def test_server_without_logged_models_gets_runs(rest_client, server, sweep, tmp_path):
    with RejectingProxy(server, lambda _: "logged-models" in proxy.last_path, status=404) as proxy:
        os.environ["MLFLOW_TRACKING_URI"] = proxy.url
        results = run_and_synchronize(with_learning_rates(sweep, 0.1), tmp_path)
    assert not search_models(rest_client, results.name)
    assert rest_client.list_artifacts(get_summary_run(rest_client, results.name).info.run_id, "model")


@EXTENDED
def test_logged_model_is_served(embedded_client, sweep, tmp_path):
    results = run_and_synchronize(with_learning_rates(sweep, 0.1), tmp_path)
    (model,) = search_models(embedded_client, results.name)
    arguments = ["models", "serve", "--model-uri", model.model_uri, "--env-manager=local"]
    with run_mlflow_server(arguments, tmp_path, MLFLOW_TRACKING_URI=embedded_client.tracking_uri) as url:
        response = requests.post(f"{url}/invocations", json={"inputs": POINTS.tolist()}, timeout=120)
    pd.testing.assert_frame_equal(pd.DataFrame(response.json()["predictions"]), predict_points(results))
