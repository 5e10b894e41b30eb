"""The compose cluster and its fault tolerance. The tests share one cluster, which is restored before each test."""

import csv
import json
import os
import stat
import time
from unittest import mock

import pytest
import requests

from sweeper.store.workspace import Workspace
from sweeper.tracking.entities import CANDIDATE_TAG
from sweeper.tracking.sinks.factory import open_sink
from tests.cluster.cluster_user import SHELL_METACHARACTER_NAME, TIMEOUT_SECONDS
from tests.cluster.scenario import CANDIDATE_COUNT, download_runs, is_sync_complete, poll_runs
from tests.support import wait_until
from tests.tracking.support import assert_bulk_matches_client

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1800)]


def test_cluster_is_private_by_default(compose):
    assert stat.S_IMODE(compose.settings_file.stat().st_mode) == 0o600
    assert (
        len({compose.settings["RAY_AUTH_TOKEN"], compose.settings["POSTGRES_PASSWORD"], compose.mlflow_password}) == 3
    )
    containers = json.loads(compose.run_command("docker", "inspect", *compose("ps", "--quiet").split()))
    assert len(containers) == 5
    port_bindings = [
        binding
        for container in containers
        for bindings in container["NetworkSettings"]["Ports"].values()
        for binding in bindings or ()
    ]
    assert [binding["HostIp"] for binding in port_bindings] == ["127.0.0.1"] * 2
    for container in containers:
        assert compose.run_command("docker", "exec", container["Id"], "id", "-u").strip() != "0"
        if container["Config"]["Labels"]["com.docker.compose.service"] == "worker":
            assert not container["Mounts"]
            assert compose.mlflow_password not in repr(container)
        assert compose.mlflow_password not in compose.run_command("docker", "top", container["Id"])
    with requests.Session() as session:
        session.trust_env = False
        assert session.get(f"{compose.address}/api/jobs/", timeout=60).status_code == 401
        assert session.get(compose.mlflow_url, timeout=60).status_code == 401


def test_health_check_returns_immediately_then_blocks_until_service_fails(compose):
    head = compose("ps", "--quiet", "head").strip()
    (container,) = json.loads(compose.run_command("docker", "inspect", head))
    health_check_command = container["Config"]["Healthcheck"]["Test"][1:4]
    script = """
        touch up; timeout 60 "$@" test -e up; echo $?
        (sleep 2; rm up) & timeout 60 "$@" test -e up; echo $?
        timeout 60 "$@" true; echo $?
    """
    exit_codes = compose.run_command(
        "docker", "run", "--rm", container["Image"], "bash", "-c", script, "-", *health_check_command
    )
    assert exit_codes.split() == ["0", "1", "0"]


def test_gpu_compose_file_adds_gpu_worker(compose):
    services = json.loads(compose("--file=docker/compose.gpu.yaml", "config", "--format=json"))["services"]
    gpu_worker = services["gpu-worker"]
    assert gpu_worker["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert (gpu_worker["command"], gpu_worker["environment"]) == tuple(
        services["worker"][key] for key in ("command", "environment")
    )


def test_s3_keys_reach_only_head_and_shell_keys_are_ignored(compose):
    def read_services(**variables):
        return json.loads(compose("config", "--format=json", **variables))["services"]

    assert "from-the-shell" not in repr(read_services(AWS_SECRET_ACCESS_KEY="from-the-shell"))
    services = read_services(SWEEPER_S3_SECRET_KEY="for-the-head")
    assert services.pop("head")["environment"]["AWS_SECRET_ACCESS_KEY"] == "for-the-head"
    assert "for-the-head" not in repr(services)


def test_postgres_bulk_write_matches_mlflow_client(compose, tmp_path):
    login = {"MLFLOW_TRACKING_USERNAME": "sweeper", "MLFLOW_TRACKING_PASSWORD": compose.mlflow_password}
    with mock.patch.dict(os.environ, login, MLFLOW_TRACKING_URI=compose.mlflow_url, no_proxy="127.0.0.1"):
        assert_bulk_matches_client(open_sink(Workspace(tmp_path)), "in bulk")


def test_sweep_of_table_on_head_is_extended_read_and_deleted_remotely(scenario, tmp_path):
    user, compose = scenario.user, scenario.compose
    rows = "".join(f"{index % 17},{index % 5},{'high' if index % 17 > 8 else 'low'}\n" for index in range(85))
    (tmp_path / "new.csv").write_text("b,a\n1,16\n1,0\n")
    compose("exec", "-T", "head", "sh", "-c", 'printf %s "$0" >/workspace/table.csv', f"a,b,level\n{rows}")
    sweep = {
        "name": SHELL_METACHARACTER_NAME,
        "data": {"source": "/workspace/table.csv", "target": "level"},
        "fixed": {"epochs": 60},
        "sweep": {"learning_rate": [0.1, 0.3]},
    }
    output = user.submit_sweep(sweep).stdout
    assert "the cluster must be able to read: /workspace/table.csv" in output
    assert f"MLflow: {compose.mlflow_url}" in output
    wait_until(lambda: is_sync_complete(scenario.mlflow, SHELL_METACHARACTER_NAME), TIMEOUT_SECONDS)
    experiment_id = scenario.mlflow.get_experiment(SHELL_METACHARACTER_NAME)["experiment_id"]
    assert (
        f"MLflow: {compose.mlflow_url}/#/experiments/{experiment_id}/"
        in user("status", SHELL_METACHARACTER_NAME).stdout
    )
    initial_runs = [run for run in scenario.mlflow.list_runs(SHELL_METACHARACTER_NAME) if CANDIDATE_TAG in run["tags"]]

    user("stop", SHELL_METACHARACTER_NAME)  # returns after the driver has exited
    assert "3 finished" in user.submit_sweep(sweep, "--wait", "--set", "learning_rate=[0.1, 0.2, 0.3]").stdout
    runs = scenario.mlflow.list_runs(SHELL_METACHARACTER_NAME)
    assert (len(initial_runs), len(runs)) == (2, 4)
    metrics_by_id = {run["run_id"]: run["data"]["metrics"] for run in runs}  # the winner's tags can change
    assert all(metric in metrics_by_id[run["run_id"]] for run in initial_runs for metric in run["data"]["metrics"])

    predictions = csv.DictReader(user("predict", SHELL_METACHARACTER_NAME, "new.csv").stdout.splitlines())
    assert [row["prediction"] for row in predictions] == ["high", "low"]
    user("report", SHELL_METACHARACTER_NAME, "--output", "report.html")
    assert "learning_rate" in (tmp_path / "report.html").read_text()
    assert not compose("exec", "-T", "head", "find", "/workspace", "/home", "/tmp", "-name", "made-by-a-shell")
    user("delete", SHELL_METACHARACTER_NAME, "--yes")
    assert SHELL_METACHARACTER_NAME not in [sweep["name"] for sweep in user.read_json("list")]
    with pytest.raises(requests.HTTPError, match="404"):
        scenario.mlflow.get_experiment(SHELL_METACHARACTER_NAME)


def test_concurrent_sweeps_share_workers(scenario):
    scenario.start_sweep()
    scenario.user.submit_sweep(scenario.sweep | {"name": "second"})
    scenario.wait_for_all_candidates("second")
    epochs_before = scenario.count_epochs()
    scenario.user.wait_for_status(
        scenario.name, lambda sweep: sweep["state"] == "running" and sweep["epochs"] > epochs_before + 8
    )
    assert "already running" in scenario.user.submit_sweep(scenario.sweep, expected_exit_code=2).stderr
    for name in (scenario.name, "second"):
        scenario.finish_sweep(name)
        scenario.assert_matches_reference(name)


def test_added_worker_gets_packs_and_killed_workers_packs_resume(scenario):
    first_worker, second_worker = scenario.list_workers()
    scenario.compose.run_command("docker", "stop", second_worker)
    scenario.wait_for_worker_count(1)
    scenario.start_sweep()
    scenario.compose.run_command("docker", "start", second_worker)
    wait_until(
        lambda: "ray::PackTrial" in scenario.compose.run_command("docker", "top", second_worker), TIMEOUT_SECONDS
    )
    scenario.wait_for_all_candidates()
    scenario.compose.run_command("docker", "kill", first_worker)
    scenario.finish_sweep()
    scenario.assert_matches_reference()


@pytest.mark.parametrize("service", ["mlflow", "postgres"])
def test_training_continues_during_one_minute_service_outage(scenario, service):
    scenario.start_sweep()
    scenario.compose("kill", service)
    restart_time = time.monotonic() + 60
    epochs_before = scenario.count_epochs()
    time.sleep(max(0, restart_time - 10 - time.monotonic()))
    epochs_during_outage = scenario.count_epochs()
    scenario.user.wait_for_status(scenario.name, lambda sweep: sweep["epochs"] > epochs_during_outage > epochs_before)
    time.sleep(max(0, restart_time - time.monotonic()))
    scenario.compose("up", "--detach", "--wait", "--no-recreate")
    wait_until(lambda: poll_runs(scenario.mlflow, scenario.name), TIMEOUT_SECONDS)
    scenario.finish_sweep()
    scenario.assert_matches_reference()


def test_final_mlflow_outage_keeps_results_and_resubmit_completes_sync(scenario):
    submit_process = scenario.user.submit_in_background(scenario.sweep)
    scenario.wait_for_all_candidates()
    scenario.compose("kill", "mlflow")
    scenario.run_on_workers("touch", "unthrottle")
    output, _ = submit_process.communicate(timeout=TIMEOUT_SECONDS)
    assert submit_process.returncode == 0, output
    assert "is incomplete" in output
    assert f"{CANDIDATE_COUNT} finished" in output

    scenario.run_on_workers("rm", "unthrottle")  # any retraining would now exceed the timeout
    scenario.compose("up", "--detach", "--wait", "--no-recreate")
    assert "incomplete" not in scenario.user.submit_sweep(scenario.sweep, "--wait").stdout
    scenario.assert_matches_reference()


def test_wandb_sweep_file_runs_a_shell_script_on_the_workers(scenario):
    directory = scenario.user.directory
    (directory / "train.sh").write_text("#!/bin/sh\npython report.py\n")
    (directory / "report.py").write_text(
        "import wandb\nwandb.init().log({'loss': wandb.config.x * int(open('factor.txt').read())})"
    )
    (directory / "factor.txt").write_text("10")
    content = {"name": scenario.name, "program": "./train.sh", "command": ["${program}"], "method": "grid"}
    content |= {"metric": {"name": "loss"}, "parameters": {"x": {"values": [3, 2]}}}
    output = scenario.user.submit_sweep(content, "--wait").stdout
    assert "2 finished" in output
    assert "loss 20" in output


def test_stopped_sweep_resumes_on_resubmit(scenario):
    scenario.start_sweep()
    assert f"{scenario.name} stopped" in scenario.user("stop", scenario.name).stdout
    assert "RUNNING" not in [run["status"] for run in scenario.mlflow.list_runs(scenario.name)]
    assert "No sweep needs resuming" in scenario.user("resume").stdout
    epochs_before = scenario.count_epochs()
    scenario.user.submit_sweep(scenario.sweep)
    assert (
        scenario.user.wait_for_status(scenario.name, lambda sweep: sweep["epochs"] != epochs_before)["epochs"]
        > epochs_before
    )
    scenario.finish_sweep()
    scenario.assert_matches_reference()


def test_workers_sweep_and_waiting_client_recover_from_head_restart(scenario):
    submit_process = scenario.user.submit_in_background(scenario.sweep)
    scenario.wait_for_all_candidates()
    epochs_before = scenario.count_epochs()
    scenario.compose("kill", "head")
    scenario.compose("up", "--detach", "--wait", "--no-recreate", "--no-deps", "head")
    epochs_after_restart = scenario.count_epochs()
    assert epochs_after_restart >= epochs_before
    assert (
        scenario.user.wait_for_status(scenario.name, lambda sweep: sweep["epochs"] != epochs_after_restart)["epochs"]
        > epochs_after_restart
    )
    scenario.wait_for_worker_count(2)
    for worker in scenario.list_workers():
        wait_until(
            lambda worker=worker: "ray::PackTrial" in scenario.compose.run_command("docker", "top", worker),
            TIMEOUT_SECONDS,
        )
    scenario.run_on_workers("touch", "unthrottle")
    output, _ = submit_process.communicate(timeout=TIMEOUT_SECONDS)
    assert submit_process.returncode == 0, output
    scenario.assert_matches_reference()


def test_cluster_restart_keeps_sweeps_runs_and_artifacts_and_resumes(scenario):
    scenario.user.submit_sweep({"name": "earlier", "data": "circle", "fixed": {"epochs": 2}}, "--wait")
    scenario.start_sweep()

    def read_other_sweeps():
        sweeps = [sweep for sweep in scenario.user.read_json("list") if sweep["name"] != scenario.name]
        return {sweep["name"]: (sweep, download_runs(scenario.mlflow, sweep["name"])) for sweep in sweeps}

    sweeps_before = read_other_sweeps()
    assert any("model/MLmodel" in artifacts for _, artifacts in sweeps_before["earlier"][1].values())
    scenario.compose.run_make("cluster-down")
    assert not scenario.compose("ps", "--all", "--quiet")
    scenario.compose("up", "--detach", "--wait")
    sweeps_after = read_other_sweeps()
    for run_id, (run, _) in sweeps_before["earlier"][1].items():  # first, for a readable difference
        assert sweeps_after["earlier"][1][run_id][0] == run
    assert sweeps_after == sweeps_before
    scenario.finish_sweep()
    scenario.assert_matches_reference()
