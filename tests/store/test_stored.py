"""Data stored by a released version is fully readable.

`write_fixture.py` writes one archive per release. Never regenerate an archive.
"""

import io
import json
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from sweeper import SweeperError, results_of
from sweeper.cli import app
from sweeper.report.page import render_report
from tests.store.write_fixture import EXPORTED, FINISHED, PREDICTION_INPUTS, UNFINISHED, read_mlflow_runs
from tests.support import InlineRunner, build_environment, run_cli

RELEASES = ["72fa5de"]
CANDIDATE_KEYS = ("id", "params", "state", "score", "epoch", "scores")


@pytest.fixture(params=RELEASES)
def project(request, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def expected(project):
    return json.loads((project / "expected.json").read_text())


def select_candidate_fields(results_json):
    return [{key: candidate[key] for key in CANDIDATE_KEYS} for candidate in results_json["candidates"]]


def list_key_paths(document, prefix=""):
    if isinstance(document, list):
        return {path for item in document for path in list_key_paths(item, prefix)}
    if not isinstance(document, dict):
        return {prefix}
    return {path for key, value in document.items() for path in list_key_paths(value, f"{prefix}/{key}")}


def assert_predictions_equal(actual_csv, expected_csv):
    actual, expected = (pd.read_csv(io.StringIO(text)) for text in (actual_csv, expected_csv))
    pd.testing.assert_frame_equal(actual, expected, atol=1e-5)


def build_runner(name, project):
    return InlineRunner((project / f"{name}.yaml").read_text() + f"name: {name}\n", project)


@pytest.mark.parametrize("name", FINISHED + UNFINISHED)
def test_results_and_report_are_unchanged(project, expected, name):
    results, stored_results = results_of(name), expected["results"][name]
    actual = json.loads(json.dumps(results.to_json()))
    assert select_candidate_fields(actual) == select_candidate_fields(stored_results)
    stored_results["advice"]["edges"] = {}  # its keys are findings, which now need evidence
    assert list_key_paths(stored_results) <= list_key_paths(actual)
    assert (results.state, results.test) == (stored_results["state"], stored_results["best"]["test"])
    assert results.curve(results.best.id)[-1].epoch >= results.best.epoch
    assert results.best.id in render_report(results)


@pytest.mark.parametrize("name", FINISHED)
def test_unchanged_sweep_trains_nothing_and_keeps_its_predictions(project, expected, name):
    def check_predictions():
        if name in PREDICTION_INPUTS:
            output = CliRunner().invoke(app, ["predict", name, PREDICTION_INPUTS[name]], catch_exceptions=False)
            assert_predictions_equal(output.stdout, expected["predictions"][name])

    check_predictions()
    runner = build_runner(name, project)
    results = runner.finish_sweep()
    assert not runner.jobs
    assert select_candidate_fields(results.to_json()) == select_candidate_fields(expected["results"][name])
    check_predictions()


def select_dropout_ids(results):
    return {candidate.id for candidate in results.candidates if candidate.params.get("keep_prob", 1) < 1}


def list_fit_requests(runner):
    return [fit_request for job in runner.train_jobs for fit_request in job.fit_requests]


@pytest.mark.parametrize("name", UNFINISHED)
def test_unfinished_sweep_resumes_from_its_checkpoints_unless_their_draws_are_outdated(project, expected, name):
    stored_results = results_of(name)
    outdated_ids = select_dropout_ids(stored_results)
    assert max(candidate.trained_epochs for candidate in stored_results.candidates) > 0
    runner = build_runner(name, project)
    results = runner.finish_sweep()
    resumed_requests = [request for request in list_fit_requests(runner) if request.epoch and request.checkpoint]
    assert {request.params.get("keep_prob", 1) for request in resumed_requests} == {1}
    new_ids = select_dropout_ids(results)
    assert len(new_ids - outdated_ids) == len(outdated_ids)
    expected_scores = {each["id"]: each["score"] for each in expected["completed"][name]["candidates"]}
    assert {each.id: each.score for each in results.candidates if each.id not in new_ids} == pytest.approx(
        {candidate_id: expected_scores[candidate_id] for candidate_id in expected_scores.keys() - outdated_ids}, 1e-3
    )


@pytest.mark.parametrize(
    ("original", "replacement"),
    [("[0.03, 0.3]", "[0.03, 0.3, 0.1]"), ("replicates: 3", "replicates: 4"), ("finalists: 2", "finalists: 8")],
)
def test_extended_sweep_retrains_only_the_fits_with_outdated_draws(project, expected, original, replacement):
    stored_results, sweep_path = results_of("grid"), project / "grid.yaml"
    outdated_ids, stored_text = select_dropout_ids(stored_results), sweep_path.read_text()
    predict_arguments = ["predict", "grid", "points.csv", "--candidate", min(outdated_ids)]
    stored_predictions = CliRunner().invoke(app, predict_arguments, catch_exceptions=False).stdout
    sweep_path.write_text(stored_text.replace(original, replacement))
    runner = build_runner("grid", project)
    ids = {candidate.id for candidate in runner.finish_sweep().candidates}
    assert runner.sweep.notes[0].startswith("4 stored candidates")
    assert {candidate.id for candidate in stored_results.candidates} - ids == outdated_ids
    first_seed_params = [each.params for job in runner.train_jobs if job.seed == 0 for each in job.fit_requests]
    assert {params["keep_prob"] for params in first_seed_params if params["learning_rate"] != 0.1} == {0.8}
    assert CliRunner().invoke(app, predict_arguments, catch_exceptions=False).stdout == stored_predictions != ""

    runner = build_runner("grid", project)
    assert {candidate.id for candidate in runner.finish_sweep().candidates} == ids
    assert (runner.jobs, runner.sweep.notes) == ([], ())


def test_fit_with_outdated_draws_is_never_trained_again_under_its_id(project):
    sweep_path = project / "grid.yaml"
    sweep_path.write_text(sweep_path.read_text().replace("[0.8, 1]", "[0.8]").partition("finalists")[0])
    outdated_ids = select_dropout_ids(results_of("grid"))
    runner = build_runner("grid", project)
    assert {proposal.id for proposal in runner.sweep.proposals} == outdated_ids
    runner.finish_sweep()
    with closing(sqlite3.connect(runner.directory.journal_file, isolation_level=None)) as database:
        database.execute("DELETE FROM tensors")
    with pytest.raises(SweeperError, match="Run the sweep again"):
        build_runner("grid", project).finish_sweep()
    new_ids = select_dropout_ids(build_runner("grid", project).finish_sweep())
    assert len(new_ids - outdated_ids) == len(outdated_ids) == 4


def test_mlflow_run_ids_survive_reruns_and_resuming(project, expected):
    for name in (*FINISHED, "unfinished-trainer"):
        assert "incomplete" not in run_cli("run", f"{name}.yaml", cwd=project).stdout
    runs = read_mlflow_runs(project / ".sweeper")
    assert expected["mlflow_runs"].keys() <= runs.keys()
    for run_id, (experiment, _, point_count) in expected["mlflow_runs"].items():
        assert runs[run_id][0] == experiment
        if experiment in ("grid", "unfinished-trainer"):  # these gain each seed's scores, and epochs
            assert runs[run_id][2] >= point_count
        else:
            assert runs[run_id][2] == point_count
    with closing(sqlite3.connect(project / ".sweeper/mlflow.db")) as database:
        assert not database.execute("SELECT 1 FROM metrics GROUP BY run_uuid, key, step HAVING count(*) > 1").fetchall()
        assert database.execute("SELECT count(*) FROM logged_models").fetchone() == (len(PREDICTION_INPUTS),)
    added_run_ids = runs.keys() - expected["mlflow_runs"].keys()
    assert {runs[run_id][0] for run_id in added_run_ids} == {"unfinished-trainer"}
    assert sum(experiment == "unfinished-trainer" for experiment, *_ in runs.values()) == 4 + 1


def test_exports_load_and_predict(project, expected):
    script = """
import mlflow, pandas as pd
rows = pd.read_csv("rows.csv", parse_dates=["date"], converters={"price": lambda text: int(text[1:].replace(",", ""))})
for name, model_input in (("table", rows), ("model", pd.read_csv("points.csv").to_numpy())):
    mlflow.pyfunc.load_model(f"{name}-model").predict(model_input).to_csv(f"{name}.out", index=False)
"""
    subprocess.run([sys.executable, "-c", script], cwd=project, env=build_environment(), check=True, timeout=200)
    for name in EXPORTED:
        assert_predictions_equal((project / f"{name}.out").read_text(), expected["predictions"][name])


def test_stored_paths_follow_the_project(project):
    assert {results_of(name).spec.base_directory for name in (*FINISHED, *UNFINISHED)} == {project}


def test_stored_candidate_keeps_the_types_of_its_parameters(project):
    stored_ids = {candidate.id for candidate in results_of("trainer").candidates}
    sweep_path = project / "trainer.yaml"
    sweep_path.write_text(sweep_path.read_text().replace("[2, 4.0]", "[2, 4.0, 4]"))
    runner = build_runner("trainer", project)
    assert stored_ids < {candidate.id for candidate in runner.finish_sweep().candidates}
    assert [repr(request.user_arguments["damping"]) for job in runner.jobs for request in job.fit_requests] == [
        "4",
        "4",
    ]
