"""The sync worker's process under kills and outages."""

import os
import signal
import subprocess

import pytest
import yaml

from sweeper.results.results import Results
from sweeper.store.workspace import Workspace
from sweeper.tracking.sync_process import SyncProcess
from tests.support import SWEEPER_EXECUTABLE, build_environment, run_cli, run_inline, wait_until
from tests.tracking.support import (
    assert_synchronized,
    finish_sweep,
    get_summary_run,
    search_candidate_runs,
    search_runs,
    train_partially,
)


def search_running_runs(client, name):
    return [run for run in search_runs(client, name) if run.info.status == "RUNNING"]


def test_killed_worker_is_restarted(embedded_client, sweep, tmp_path, report_every_epoch):
    runner = train_partially(sweep, tmp_path)
    process = SyncProcess(runner.directory)
    wait_until(lambda: search_running_runs(embedded_client, sweep["name"]))
    process._process.kill()
    results = finish_sweep(runner)
    assert process.wait() is None
    assert_synchronized(embedded_client, results)
    assert get_summary_run(embedded_client, results.name)


def test_orphaned_worker_closes_its_runs_and_exits(embedded_client, sweep, tmp_path, report_every_epoch):
    runner = train_partially(sweep, tmp_path)
    with SyncProcess(runner.directory)._process as process:
        wait_until(lambda: search_running_runs(embedded_client, sweep["name"]))
        process.stdin.close()
        assert process.wait(90) == 0
    assert_synchronized(embedded_client, Results(runner.directory))


def test_experiment_deleted_during_training_is_recreated(embedded_client, sweep, tmp_path, report_every_epoch):
    runner = train_partially(sweep, tmp_path)
    process = SyncProcess(runner.directory)
    embedded_client.delete_experiment(
        wait_until(lambda: search_running_runs(embedded_client, sweep["name"]))[0].info.experiment_id
    )
    results = finish_sweep(runner)
    assert process.wait() is None
    assert_synchronized(embedded_client, results)


def test_concurrent_sweeps_share_new_store(request, sweep, tmp_path):
    sweep_results = [run_inline(sweep | {"name": name}, tmp_path) for name in ("one", "two")]
    processes = [SyncProcess(results.directory) for results in sweep_results]
    assert [process.wait() for process in processes] == [None, None]
    for results in sweep_results:
        assert_synchronized(request.getfixturevalue("embedded_client"), results)
        assert results.directory.log_file.read_text() == ""


@pytest.mark.extended
def test_outage_delays_sync_and_logs_no_credentials(tcp_proxy, rest_client, sweep, tmp_path, report_every_epoch):
    os.environ["MLFLOW_TRACKING_URI"] = f"http://ada:s3cr%40t@{tcp_proxy.host}"
    tcp_proxy.is_up = False
    runner = train_partially(sweep, tmp_path)
    process = SyncProcess(runner.directory)
    wait_until(lambda: tcp_proxy.refused_count > 1)
    tcp_proxy.is_up = True
    wait_until(lambda: len(search_running_runs(rest_client, sweep["name"])) == 4)

    tcp_proxy.is_up = False
    results = finish_sweep(runner)
    failure_message = process.wait()
    assert f"MLflow at http://{tcp_proxy.host} is incomplete" in failure_message
    assert results.directory.read_mlflow_link().startswith(f"http://{tcp_proxy.host}/#/experiments/")
    assert "MLflow is behind" in results.directory.log_file.read_text()
    assert "s3cr" not in failure_message + results.directory.log_file.read_text()

    tcp_proxy.is_up = True
    os.environ["SWEEPER_MLFLOW_URL"] = "https://mlflow.example/"
    assert SyncProcess(results.directory).wait() is None
    assert_synchronized(rest_client, results)
    assert results.directory.read_mlflow_link().startswith("https://mlflow.example/#/experiments/")


def start_run_command(content, directory, **variables):
    (directory / f"{content['name']}.yaml").write_text(yaml.safe_dump(content))
    command = [SWEEPER_EXECUTABLE, "run", f"{content['name']}.yaml"]
    env = build_environment(**variables)
    return subprocess.Popen(command, cwd=directory, env=env, stdout=subprocess.DEVNULL, start_new_session=True)


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=lambda signal_number: signal_number.name)
def test_interrupted_command_closes_runs_and_resumes(client, sweep, tmp_path, signal_number):
    (tmp_path / "loop.py").write_text(
        "import os, time\n"
        "def fit(params):\n"
        "    for epoch in range(60):\n"
        "        time.sleep(float(os.environ['SLEEP_SECONDS']))\n"
        "        yield {'gain': params['x'] + epoch}\n"
    )
    name = sweep["name"]
    content = {
        "name": name,
        "trainer": "loop.py:fit",
        "metric": "gain",
        "goal": "max",
        "sweep": {"x": [1, 2]},
    }
    variables = {"MLFLOW_TRACKING_URI": os.environ.get("MLFLOW_TRACKING_URI", "")}
    with start_run_command(content, tmp_path, SLEEP_SECONDS="1", **variables) as driver:
        wait_until(lambda: any("gain" in run.data.metrics for run in search_running_runs(client, name)), 200)
        os.kill(driver.pid, signal_number)
    wait_until(lambda: {run.info.status for run in search_runs(client, name)} == {"KILLED"})
    initial_run_ids = {run.info.run_id for run in search_runs(client, name)}

    resumed_command = run_cli("run", f"{name}.yaml", cwd=tmp_path, SLEEP_SECONDS="0", **variables)
    results = Results(Workspace(tmp_path / ".sweeper").find_sweep_directory(name))
    assert_synchronized(client, results)
    assert initial_run_ids <= {run.info.run_id for run in search_candidate_runs(client, name)}
    assert results.directory.read_mlflow_link() in resumed_command.stdout


@pytest.mark.slow
def test_concurrent_commands_share_new_workspace(request, sweep, tmp_path):
    drivers = [start_run_command(sweep | {"name": name}, tmp_path) for name in ("one", "two")]
    assert [driver.wait(280) for driver in drivers] == [0, 0]
    for directory in Workspace(tmp_path / ".sweeper").list_sweep_directories():
        assert_synchronized(request.getfixturevalue("embedded_client"), Results(directory))
        assert "locked" not in directory.log_file.read_text()


@pytest.mark.slow
def test_command_finishes_without_mlflow_and_rerun_completes_it(tcp_proxy, rest_client, sweep, tmp_path):
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    uri, tcp_proxy.is_up = f"http://ada:s3cret@{tcp_proxy.host}", False
    failed_sync_command = run_cli("run", "sweep.yaml", cwd=tmp_path, MLFLOW_TRACKING_URI=uri)
    assert "Winner" in failed_sync_command.stdout
    assert "is incomplete" in failed_sync_command.stdout + failed_sync_command.stderr
    assert "s3cret" not in failed_sync_command.stdout + failed_sync_command.stderr

    tcp_proxy.is_up = True
    run_cli("run", "sweep.yaml", cwd=tmp_path, MLFLOW_TRACKING_URI=uri)
    assert_synchronized(rest_client, Results(Workspace(tmp_path / ".sweeper").find_sweep_directory(sweep["name"])))
    assert rest_client.list_artifacts(get_summary_run(rest_client, sweep["name"]).info.run_id, "model")
