import os

import mlflow
import numpy as np
import pytest

from sweeper.errors import InputError, SweeperError
from tests.support import run_inline
from tests.tracking.support import (
    delete_runs,
    run_export,
    search_candidate_runs,
    synchronize,
)


def test_each_export_registers_version_and_alias(client, sweep, tmp_path):
    results = run_inline(sweep, tmp_path)
    synchronize(results.directory, is_live=True)
    os.environ.pop("MLFLOW_TRACKING_URI", None)  # the default is the store that has the sweep's runs
    last_candidate_id = results.candidates[-1].id
    assert "version 1 of ring" in run_export(results, "--register", "ring")
    output = run_export(results, "--register", "ring", "--alias", "champion", "--candidate", last_candidate_id[:6])
    assert f"models:/ring@champion with MLFLOW_TRACKING_URI={client.tracking_uri}" in output
    version = client.get_model_version_by_alias("ring", "champion")
    assert (int(version.version), version.run_id) == (
        2,
        search_candidate_runs(client, results.name)[-1].info.run_id,
    )

    os.environ["MLFLOW_TRACKING_URI"] = client.tracking_uri
    assert delete_runs(results.directory) is None  # the version outlives its sweep
    model = mlflow.pyfunc.load_model("models:/ring@champion")
    assert model.metadata.metadata["candidate"] == last_candidate_id
    assert len(model.predict(np.zeros((3, 2)))) == 3


def test_summary_and_registry_hold_the_ensemble_only_while_it_is_enabled(embedded_client, sweep, tmp_path):
    for is_enabled in (False, True, False):
        results = run_inline(sweep | {"ensemble": is_enabled}, tmp_path)
        synchronize(results.directory)
        experiment_id = embedded_client.get_experiment_by_name(results.name).experiment_id
        [summary] = embedded_client.search_runs([experiment_id], "tags.`sweeper.summary` = 'true'")
        model_path = embedded_client.download_artifacts(summary.info.run_id, "model")
        assert ("ensemble" in mlflow.models.Model.load(model_path).metadata) == is_enabled
        assert ({f"ensemble_{results.metric}", "winner_test_loss"} <= summary.data.metrics.keys()) == is_enabled
        assert summary.data.metrics["test_loss"] == results.test["loss"]
        if is_enabled:
            assert "Registered the ensemble" in run_export(results, "--register", "ring")
            assert embedded_client.get_model_version("ring", "1").run_id == summary.info.run_id


def test_invalid_name_or_alias_registers_nothing(embedded_client, sweep, tmp_path):
    results = run_inline(sweep, tmp_path)
    for arguments in (
        ["--alias=a"],
        ["--register=m", "--alias=latest"],
        ["--register=m", "--alias=a b"],
        ["--register=a/b"],
    ):
        with pytest.raises(InputError):
            run_export(results, *arguments)
    assert not embedded_client.search_registered_models()


def test_unreachable_server_is_reported_without_credentials(tcp_proxy, sweep, tmp_path):
    results, tcp_proxy.is_up = run_inline(sweep, tmp_path), False
    os.environ["MLFLOW_TRACKING_URI"] = f"http://ada:s3cret@{tcp_proxy.host}"
    with pytest.raises(SweeperError, match=f"cannot register 'm' in MLflow at http://{tcp_proxy.host}:") as error_info:
        run_export(results, "--register=m")
    assert "s3cret" not in str(error_info.value)
