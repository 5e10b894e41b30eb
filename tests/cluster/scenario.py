"""A throttled sweep on the compose cluster, and its comparison with a run without faults."""

import json
import shutil
import time
from pathlib import Path

import pytest
import requests

from sweeper.engine.jobs_api import JobsClient
from sweeper.tracking.entities import CANDIDATE_TAG, CURSOR_TAG, SUMMARY_TAG
from tests.cluster.cluster_user import TIMEOUT_SECONDS, ClusterUser
from tests.cluster.mlflow_reader import MlflowReader
from tests.support import wait_until

MODEL_FILE = Path(__file__).with_name("throttled_model.py")
CANDIDATE_COUNT = 4
THROTTLED_SWEEP = {
    "data": "circle",
    "model": "throttled_model.py:ThrottledModel",
    "metric": "val_loss",
    "fixed": {"epochs": 600, "batch_size": 100, "momentum": 0.5, "keep_prob": 0.9},
    "sweep": {"learning_rate": [0.01, 0.03], "lambda": [0, 1e-3]},
}


class ClusterScenario:
    """One throttled sweep on the cluster, with the methods to control and verify it."""

    def __init__(self, compose, reference_results, directory, name):
        shutil.copy(MODEL_FILE, directory)
        self.compose, self.reference_results, self.name = compose, reference_results, name
        self.user = ClusterUser(directory, compose.address, compose.settings["RAY_AUTH_TOKEN"])
        self.mlflow = MlflowReader(compose.mlflow_url, compose.mlflow_password)
        self.sweep = THROTTLED_SWEEP | {"name": name}

    def start_sweep(self):
        self.user.submit_sweep(self.sweep)
        self.wait_for_all_candidates()

    def wait_for_all_candidates(self, name=None):
        """Wait until every candidate advances. Packs are throttled, so this requires a worker for each pack."""

        def count_epochs_by_run():
            runs = poll_runs(self.mlflow, name or self.name)
            return {run["run_id"]: len(self.mlflow.get_curve(run, "val_loss")) for run in runs}

        initial_counts = count_epochs_by_run()

        def has_every_run_advanced():
            return (
                sum(count > initial_counts.get(run_id, 0) + 3 for run_id, count in count_epochs_by_run().items())
                == CANDIDATE_COUNT
            )

        wait_until(has_every_run_advanced, TIMEOUT_SECONDS)

    def count_epochs(self):
        return self.user.read_json("status", self.name)["epochs"]

    def list_workers(self):
        return self.compose("ps", "--quiet", "worker").split()

    def wait_for_worker_count(self, worker_count):
        jobs_client = JobsClient(self.compose.address)
        wait_until(lambda: sum(cpu_count for cpu_count, _ in jobs_client.list_nodes()) == worker_count, TIMEOUT_SECONDS)

    def run_on_workers(self, *command):
        for worker in self.list_workers():
            self.compose.run_command("docker", "exec", worker, *command)

    def finish_sweep(self, name=None):
        self.run_on_workers("touch", "unthrottle")
        wait_until(lambda: is_sync_complete(self.mlflow, name or self.name), TIMEOUT_SECONDS)

    def assert_matches_reference(self, name=None, expected=None):
        """Assert that the sweep's results and MLflow runs match the fault-free reference."""
        name, expected = name or self.name, expected or self.reference_results
        results = self.user.read_json("results", name)
        assert {results["state"], *(candidate["state"] for candidate in results["candidates"])} == {"finished"}
        scores = {candidate["id"]: candidate["score"] for candidate in results["candidates"]}
        assert scores == pytest.approx({candidate.id: candidate.score for candidate in expected.candidates}, rel=1e-3)
        assert results["best"]["test"] == pytest.approx(expected.to_json()["best"]["test"], rel=1e-3)

        runs = self.mlflow.list_runs(name)
        assert [run["status"] for run in runs] == ["FINISHED"] * (CANDIDATE_COUNT + 1)
        candidates = [run for run in runs if CANDIDATE_TAG in run["tags"]]
        assert sorted(run["tags"][CANDIDATE_TAG] for run in candidates) == sorted(scores)
        for run in candidates:
            curve = expected.curve(run["tags"][CANDIDATE_TAG])
            for metric in curve[0].metrics:
                steps, values = zip(*self.mlflow.get_curve(run, metric), strict=True)
                assert list(steps) == [point.epoch for point in curve]
                if metric.endswith("loss"):  # rounding can change an accuracy by one row
                    assert values == pytest.approx([point.metrics[metric] for point in curve], rel=1e-3)
        self.assert_no_secret(name)

    def assert_no_secret(self, name):
        visible_text = self.compose("logs") + self.user("logs", name).stdout + json.dumps(self.mlflow.list_runs(name))
        visible_text += json.dumps(self.mlflow.get_experiment(name)) + repr(download_runs(self.mlflow, name))
        visible_text += self.compose("exec", "-T", "head", "sh", "-c", "cat /tmp/ray/session_latest/logs/job-driver-*")
        for secret in ("RAY_AUTH_TOKEN", "POSTGRES_PASSWORD", "SWEEPER_MLFLOW_PASSWORD"):
            assert self.compose.settings[secret] not in visible_text


def is_sync_complete(mlflow, name):
    """Return whether the summary run has its cursor tag, which follows every other write but the logged model."""
    return any({SUMMARY_TAG, CURSOR_TAG} <= run["tags"].keys() for run in poll_runs(mlflow, name))


def poll_runs(mlflow, name):
    time.sleep(0.5)
    try:
        return mlflow.list_runs(name)
    except requests.RequestException:  # no experiment yet, or a stale Postgres connection
        return []


def download_runs(mlflow, name):
    return {run["run_id"]: (run, mlflow.download_artifacts(run)) for run in mlflow.list_runs(name)}
