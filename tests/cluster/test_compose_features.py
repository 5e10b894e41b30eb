"""Folds, ensembles, the CPU kernel, `command:` and a `trainer:`'s files under each fault of the compose cluster."""

import csv

import numpy as np
import pandas as pd
import pytest

from sweeper.api.model_results import ModelResults
from sweeper.tracking.entities import CANDIDATE_TAG
from tests.cluster.cluster_user import TIMEOUT_SECONDS
from tests.cluster.scenario import is_sync_complete
from tests.support import run_inline, wait_until

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1800)]

KERNEL_SWEEP = {
    "data": {"source": "rows.csv", "target": "label"},
    "folds": 3,
    "ensemble": True,
    "metric": "val_loss",
    "fixed": {"optimizer": "adamw", "schedule": "cosine", "bins": 8, "keep_prob": 0.8, "epochs": 150, "batch_size": 32},
    "sweep": {"hidden": [[256, 128], [192, 192]], "learning_rate": [0.0001, 0.0003]},
}
"""Long enough that a fault injected after its first report arrives before its end."""
SCRIPT = """
import pathlib, sys, time

for epoch in range(1, 6):
    print(f"loss={int(sys.argv[1]) / epoch}", flush=True)
    while epoch == 2 and not pathlib.Path("/home/sweeper/unthrottle").exists():
        time.sleep(0.2)
"""
COMMAND_SWEEP = {"command": "python train.py ${x}", "metric": "loss", "goal": "min", "sweep": {"x": [5]}}
TRAINER = """
def fit(params, output_directory):
    (output_directory / "weights.txt").write_text(str(params["x"]))
    return {"loss": params["x"]}

def score(params, output_directory):
    return {"loss": 10 * int((output_directory / "weights.txt").read_text())}
"""


def write_table(directory):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(4000, 6)).round(3), columns=list("abcdef"))
    table["color"] = generator.choice(["red", "green", "blue"], len(table))
    signal = table.a * table.b + (table.color == "red") + generator.normal(size=len(table))
    table.assign(label=np.where(signal > 0.5, "yes", "no")).to_csv(directory / "rows.csv", index=False)
    return table


@pytest.fixture(scope="module")
def kernel_reference(tmp_path_factory):
    write_table(directory := tmp_path_factory.mktemp("kernel"))
    return ModelResults(run_inline(KERNEL_SWEEP, directory).directory)


def kill_workers(scenario, sweeps):
    scenario.compose.run_command("docker", "kill", *scenario.list_workers())


def kill_head(scenario, sweeps):
    scenario.compose("kill", "head")


def kill_mlflow(scenario, sweeps):
    scenario.compose("kill", "mlflow")


def stop_and_resubmit(scenario, sweeps):
    for sweep in reversed(sweeps):
        assert f"{sweep['name']} stopped" in scenario.user("stop", sweep["name"]).stdout
    for sweep in sweeps:
        scenario.user.submit_sweep(sweep)


@pytest.mark.parametrize("inject_fault", [kill_workers, kill_head, kill_mlflow, stop_and_resubmit])
def test_ensemble_of_folds_and_command_equal_runs_without_fault(scenario, kernel_reference, inject_fault):
    user, expected = scenario.user, kernel_reference
    table = write_table(user.directory)
    (user.directory / "train.py").write_text(SCRIPT)
    command_name, kernel_name = (f"{inject_fault.__name__}-{kind}" for kind in ("command", "kernel"))
    sweeps = [COMMAND_SWEEP | {"name": command_name}, KERNEL_SWEEP | {"name": kernel_name}]
    for sweep in sweeps:
        user.submit_sweep(sweep)
        assert user.wait_for_status(sweep["name"], lambda status: status["epochs"])["state"] == "running"
    inject_fault(scenario, sweeps)
    scenario.compose("up", "--detach", "--wait", "--no-recreate")
    scenario.wait_for_worker_count(2)
    for name in (command_name, kernel_name):
        scenario.finish_sweep(name)
        user.wait_for_status(name, lambda status: status["state"] == "finished")

    (command_run,) = (run for run in scenario.mlflow.list_runs(command_name) if CANDIDATE_TAG in run["tags"])
    assert scenario.mlflow.get_curve(command_run, "loss") == [(epoch, 5 / epoch) for epoch in range(1, 6)]
    scenario.assert_matches_reference(kernel_name, expected)
    results, expected_results = user.read_json("results", kernel_name), expected.to_json()
    assert results["ensemble"] == expected_results["ensemble"]
    predictions = csv.DictReader(user("predict", kernel_name, "rows.csv").stdout.splitlines())
    assert [row["prediction"] for row in predictions] == list(expected.predict(table))


def test_trainer_files_reach_tester_and_export_from_other_nodes(scenario):
    user, name = scenario.user, scenario.name
    (user.directory / "train.py").write_text(TRAINER)
    sweep = {"name": name, "trainer": "train.py:fit", "tester": "train.py:score", "metric": "loss", "goal": "min"}
    user.submit_sweep(sweep | {"sweep": {"x": [4, 3, 5]}}, "--wait")
    assert user.read_json("results", name)["best"]["test"] == {"loss": 30}
    user("export", name, "--output", "files")
    assert (user.directory / "files" / "weights.txt").read_text() == "3"
    wait_until(lambda: is_sync_complete(scenario.mlflow, name), TIMEOUT_SECONDS)
