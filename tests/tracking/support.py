"""Real MLflow stores for tests, and assertions that one is synchronized with a sweep."""

import json
import math
import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import requests
from typer.testing import CliRunner

from sweeper.cli import app
from sweeper.spec.candidates import format_label
from sweeper.store.records import SweepStatus
from sweeper.tracking.deletion import delete_sweep
from sweeper.tracking.entities import Run, RunUpdate
from sweeper.tracking.sinks.client import ClientSink
from sweeper.tracking.sinks.factory import open_sink
from sweeper.tracking.synchronizer import MlflowSynchronizer
from tests.support import InlineRunner, build_environment, run_inline, wait_until

SWEEP = {
    "data": "circle",
    "fixed": {"epochs": 4, "hidden": [8], "train_size": 200},
    "sweep": {"learning_rate": [0.03, 0.3], "keep_prob": [0.8, 1]},
}


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def run_mlflow_server(arguments, directory, module="mlflow", **variables):
    """Yield the URL of `python -m MODULE ARGUMENTS` once it responds. Its output is in `server.log`."""
    port = find_free_port()
    command = [sys.executable, "-m", module, *map(str, arguments), "--host=127.0.0.1", f"--port={port}"]
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"  # it starts `uvicorn` by name
    env = build_environment(MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false", PATH=path, **variables)
    with (directory / "server.log").open("w") as log_file:
        process = subprocess.Popen(
            command, cwd=directory, env=env, stdout=log_file, stderr=log_file, start_new_session=True
        )

    def is_healthy():
        assert process.poll() is None, (directory / "server.log").read_text()
        with suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{port}/health", timeout=120).ok

    try:
        wait_until(is_healthy, 200)
        yield f"http://127.0.0.1:{port}"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def train_partially(content, directory, epoch_count=2):
    """Return a runner whose one pack has trained `epoch_count` epochs. Needs the fixture `report_every_epoch`."""
    runner = InlineRunner(content, directory)
    runner.journal.write_document(SweepStatus(state="running"))
    runner.worker.assign_job(runner.dispatcher.acquire_job("first", 1, False))
    for _ in range(epoch_count):
        runner.dispatcher.record_report("first", runner.worker.run_until_report())
    return runner


def finish_sweep(runner):
    runner.dispatcher.release_job("first")
    return runner.finish_sweep()


def synchronize(directory, is_live=False):
    """Run one iteration of the sync worker in this process, and return its synchronizer."""
    synchronizer = MlflowSynchronizer(directory, open_sink(directory.workspace))
    list(synchronizer.sync_runs(is_live))
    if not is_live:
        synchronizer.sync_summary()
    return synchronizer


def run_and_synchronize(content, directory):
    results = run_inline(content, directory)
    synchronize(results.directory)
    return results


def run_export(results, *arguments):
    command = ["export", results.name, "--workspace", str(results.directory.workspace.path), *arguments]
    return CliRunner().invoke(app, command, catch_exceptions=False).stdout


def delete_runs(directory):
    """Run the MLflow part of `sweeper delete`, and keep the directory."""
    return delete_sweep(directory, lambda: None)


def dump_database(path):
    with closing(sqlite3.connect(path)) as connection:
        return list(connection.iterdump())


def get_run_ids(runs):
    return {run.info.run_id for run in runs}


def search_runs(client, name, filter_string="", order_by="tags.`sweeper.order`"):
    experiment = client.get_experiment_by_name(name)
    return client.search_runs([experiment.experiment_id], filter_string, order_by=[order_by]) if experiment else []


def search_candidate_runs(client, name, **options):
    """Return the current candidates' runs, by default in the leaderboard's order."""
    runs = search_runs(client, name, "tags.`sweeper.current` = 'true'", **options)
    return [run for run in runs if "sweeper.candidate" in run.data.tags]


def search_linked_runs(client, directory):
    """Return the runs that the saved view in the sweep's link shows."""
    experiment_id, view_key = re.search(
        r"experiments/(\d+)/runs\?viewStateShareKey=([^&]+)", directory.read_mlflow_link()
    ).groups()
    view = json.loads(client.get_experiment(experiment_id).tags[f"mlflow.sharedViewState.{view_key}"])
    state = json.loads(view["state"])
    return client.search_runs([experiment_id], state["searchFilter"], order_by=[state["orderByKey"]])


def get_summary_run(client, name):
    (run,) = search_runs(client, name, "tags.`sweeper.summary` = 'true' AND tags.`sweeper.current` = 'true'")
    return run


def get_metric_history(client, run, key):
    return sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, key))


def get_run_name(results, candidate, is_winner):
    return f"{'winner ' * is_winner}{candidate.id} {format_label(candidate.params, results.spec.swept_names)}".strip()


def search_models(client, name):
    return client.search_logged_models([client.get_experiment_by_name(name).experiment_id])


def assert_synchronized(client, results, experiment_name=None):
    """Assert one run per candidate in ranking order, each point exactly once, and no open run."""
    experiment_name = experiment_name or results.name
    runs = search_candidate_runs(client, experiment_name)
    assert [run.data.tags["sweeper.candidate"] for run in runs] == [result.id for result in results.candidates]
    assert get_run_ids(runs) <= get_run_ids(search_linked_runs(client, results.directory))
    assert not {run.info.status for run in search_runs(client, experiment_name)} & {"RUNNING", "SCHEDULED"}
    for run, candidate in zip(runs, results.candidates, strict=True):
        assert run.info.run_name == get_run_name(results, candidate, "sweeper.is_winner" in run.data.tags)
        assert candidate is results.best or "sweeper.is_winner" not in run.data.tags
        assert run.data.tags["sweeper.state"] == candidate.state
        prefix = "mean_" if any(fit.replicate for fit in candidate.scored_fits) else ""
        score = run.data.metrics.get(f"{prefix}best_{results.metric}", math.nan)
        assert math.isnan(score) if candidate.score is None else score == candidate.score
        for fit in candidate.fits:
            prefix = f"seed_{results.spec.seed + fit.replicate}/" if fit.replicate else ""
            curve = [(point.epoch, point.metrics[results.metric]) for point in results.curve(*fit.key)]
            assert get_metric_history(client, run, prefix + results.metric) == curve


def assert_bulk_matches_client(sink, name):
    """Write and revise a run with special text and numbers through both paths, and compare the stored runs."""
    assert type(sink) is not ClientSink
    experiment_id, special_text = sink.client.create_experiment(name), "50% of %s ? %(x)s'; -- \\ é"

    def write_and_read(write_runs):
        run, tags = Run(), {"sweeper.state": "running", "sweeper.error": special_text}
        points = [("gap", 0.1, 5, 1), ("tiny", 5e-324, 5, 1)]
        creation = RunUpdate(run, "first", "RUNNING", 1, None, tags, {"text": special_text}, points)
        write_runs(sink, experiment_id, [creation])
        points += [("gap", math.nan, 6, 2), ("huge", 1.7e308, 6, 2), ("tiny", 7.0, 6, 0)]
        revision = RunUpdate(run, special_text, "FINISHED", 1, 9, {"sweeper.state": "finished"}, {}, points)
        write_runs(sink, experiment_id, [revision])
        assert run in sink.list_runs(experiment_id)
        stored_run = sink.client.get_run(run.id)
        curves = [get_metric_history(sink.client, stored_run, key) for key in ("gap", "tiny", "huge")]
        data = [sorted(section.items()) for section in stored_run.to_dictionary()["data"].values()]
        return repr([dict(stored_run.info) | {"user_id": ""}, data, curves]).replace(run.id, "ID")

    assert write_and_read(type(sink).write_runs) == write_and_read(ClientSink.write_runs)
