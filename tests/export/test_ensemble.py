"""`ensemble: true` and the decision threshold, from the final evaluation to `predict` and the export."""

import io
import json
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, log_loss
from typer.testing import CliRunner

from sweeper.cli import app
from sweeper.cluster.journal_snapshot import create_snapshot, open_snapshot
from sweeper.driver import final_evaluator
from sweeper.export.bundle import export_model
from sweeper.export.predictions import predict_rows
from sweeper.report.page import render_report
from sweeper.results.results import Results
from sweeper.store.journal import Journal
from tests.support import InlineRunner, run_inline
from trainers import ensemble_evaluation

SWEEP = {
    "name": "rows",
    "data": {"source": "train.csv", "target": "y", "test": "test.csv"},
    "metric": "val_loss",
    "ensemble": True,
    "fixed": {"epochs": 3, "batch_size": 40, "learning_rate": 0.6, "momentum": 0.9},
    "sweep": {"hidden": [[4], [5], [6, 6]], "activation": ["tanh", "relu"]},
}
NET_SOURCE = """
from torch import nn

def build(in_features, out_features, width):
    return nn.Sequential(nn.Linear(in_features, width), nn.Tanh(), nn.Linear(width, out_features))
"""


def write_tables(directory, make_target=lambda signal: np.where(signal > 0, "yes", "no")):
    """Write train.csv and test.csv, and return the test targets."""
    for seed, name in enumerate(("train", "test")):
        x = np.random.default_rng(seed).normal(size=(600, 5)).round(4)
        rows = pd.DataFrame(x[:, :4], columns=list("abcd"))
        rows["y"] = make_target(x[:, 0] * x[:, 1] + x[:, 2] + 0.7 * x[:, 4])
        rows.to_csv(directory / f"{name}.csv", index=False)
    return rows.y


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, arguments, env={"COLUMNS": "400"}, catch_exceptions=False)


def predict_test_rows(run_command, *arguments):
    return pd.read_csv(io.StringIO(run_command("predict", "rows", "test.csv", *arguments).stdout))


@pytest.mark.parametrize("settings", [{"folds": 3}, {"halving": {"min_epochs": 2}, "finalists": 2}], ids=str)
def test_predict_reproduces_the_test_scores_of_ensemble_and_winner(tmp_path, run_command, settings):
    y = write_tables(tmp_path)
    results = run_inline(SWEEP | settings, tmp_path)
    document = json.loads(run_command("results", "rows", "--json").stdout)
    assert len(document["ensemble"]["members"]) > 1
    assert document["ensemble"]["test"] == results.test != document["best"]["test"]
    assert document["ensemble"]["score"] < results.best.score
    for key, arguments in (("ensemble", ()), ("best", ("--candidate", results.best.id))):
        predictions = predict_test_rows(run_command, *arguments)
        assert log_loss(y, predictions.probability_yes) == pytest.approx(document[key]["test"]["loss"], rel=1e-4)
        assert (predictions.prediction == y).mean() == pytest.approx(document[key]["test"]["accuracy"])
    for text in (run_command("results", "rows").stdout, render_report(results)):
        assert "optimistic, since it was selected on" in text
        assert all(f"{document[key]['test']['loss']:#.4g}" in text for key in ("ensemble", "best"))


@pytest.mark.parametrize("transform", [{}, {"target_transform": "log"}], ids=str)
def test_regression_ensemble_exports_without_torch(tmp_path, transform):
    y = write_tables(tmp_path, lambda signal: 1000 * np.exp(signal / 4))
    fixed = SWEEP["fixed"] | {"learning_rate": 0.01}
    results = run_inline(
        SWEEP | {"data": SWEEP["data"] | transform, "metric": "val_rmse", "fixed": fixed, "folds": 2}, tmp_path
    )
    assert results.get_validation_score(results.ensemble) <= results.best.score
    export_model(results, tmp_path / "model")
    script = """
import importlib, os, sys, pandas
sys.modules.update(dict.fromkeys(["sweeper", "trainers", "torch", "llvmlite"]))  # importing one now raises
sys.path.append("model/code")
model = importlib.import_module(os.listdir("model/code")[0] + ".predictor")._load_pyfunc("model/data")
model.predict(pandas.read_csv("test.csv")).to_csv("predictions.csv")
"""
    subprocess.run([sys.executable, "-I", "-c", script], cwd=tmp_path, check=True)
    errors = pd.read_csv(tmp_path / "predictions.csv").prediction - y
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(results.test["rmse"], rel=1e-5)
    assert "torch" not in (tmp_path / "model/requirements.txt").read_text()


def test_snapshot_serves_members_with_different_constructor_arguments(tmp_path):
    y = write_tables(tmp_path)
    (tmp_path / "net.py").write_text(NET_SOURCE)
    results = run_inline(
        SWEEP
        | {"model": "net.py:build", "fixed": {"epochs": 3, "learning_rate": 1.0}, "sweep": {"width": [3, 4, 5, 6]}},
        tmp_path,
    )
    assert len(results.ensemble.members) > 1
    with open_snapshot("rows", create_snapshot(results.directory, "best")) as directory:
        predictions = predict_rows(Results(directory), str(tmp_path / "test.csv"))
    assert log_loss(y, predictions.probability_yes) == pytest.approx(results.test["loss"], rel=1e-4)


def test_enabling_and_disabling_the_ensemble_trains_nothing(tmp_path, run_command):
    write_tables(tmp_path)
    outcomes = []
    for is_enabled in (False, True, True, False):
        runner = InlineRunner(SWEEP | {"ensemble": is_enabled}, tmp_path)
        results = runner.finish_sweep()
        document = results.to_json()
        assert document.pop("test_evaluations") == (2 if outcomes else 1)
        outcomes.append((document, predict_test_rows(run_command).to_csv()))
        assert (results.ensemble is not None) == is_enabled
        assert len(outcomes) == 1 or (len(runner.jobs), runner.train_jobs) == (int(len(outcomes) == 2), [])
    assert outcomes[0] == outcomes[3]
    assert outcomes[1] == outcomes[2]
    assert outcomes[0][1] != outcomes[1][1]
    assert outcomes[0][0]["candidates"] == outcomes[1][0]["candidates"]


def test_test_rows_choose_nothing(tmp_path):
    write_tables(tmp_path, lambda signal: signal > 2)
    first = run_inline(SWEEP, tmp_path)
    pd.read_csv(tmp_path / "test.csv").assign(y=lambda rows: ~rows.y)[:300].to_csv(tmp_path / "test.csv", index=False)
    second = run_inline(SWEEP, tmp_path)
    assert first.ensemble.threshold != 0.5
    assert first.test != second.test
    assert first.ensemble.model_dump(exclude={"test"}) == second.ensemble.model_dump(exclude={"test"})


def test_stale_ensemble_is_neither_reported_nor_served(tmp_path, run_command):
    write_tables(tmp_path)
    first = run_inline(SWEEP, tmp_path)
    runner = InlineRunner(SWEEP | {"sweep": SWEEP["sweep"] | {"lambda": [0, 0.5]}}, tmp_path)
    runner.worker.assign_job(runner.dispatcher.acquire_job("a", 1, False))
    runner.dispatcher.record_report("a", runner.worker.run_until_report())
    runner.dispatcher.release_job("a")

    partial = Results(runner.directory)
    assert (partial.best.id, partial.ensemble) == (first.best.id, None)
    assert partial.test == first.evaluation.test["metrics"]
    assert "Not selected yet" in run_command("results", "rows").stdout
    assert predict_test_rows(run_command).equals(predict_test_rows(run_command, "--candidate", first.best.id))
    assert runner.finish_sweep().ensemble.pool_size == 12


def test_member_with_lost_weights_trains_again(tmp_path):
    write_tables(tmp_path)
    first = run_inline(SWEEP, tmp_path)
    key = next(member.key for member in first.ensemble.members if member.key.candidate_id != first.best.id)
    with Journal(first.directory.journal_file, writable=True) as journal:
        journal.write_tensors(key, "best", None)
    runner = InlineRunner(SWEEP, tmp_path)
    second = runner.finish_sweep()
    assert [len(job.fit_requests) for job in runner.train_jobs] == [1]
    assert second.test == pytest.approx(first.test, rel=1e-3)
    assert len(predict_rows(second, str(tmp_path / "test.csv"))) == 600


@pytest.mark.parametrize("limit_name", ["_MAX_POOL_BYTES", "_POOL_TIMEOUT_SECONDS"])
def test_limit_reduces_the_pool_to_the_winner(tmp_path, monkeypatch, limit_name):
    write_tables(tmp_path)
    monkeypatch.setattr(final_evaluator, limit_name, 0)
    results = run_inline(SWEEP | {"time_limit": "1h"}, tmp_path)
    assert [(member.key, member.weight) for member in results.ensemble.members] == [(results.best.best_fit.key, 1)]


def test_expired_time_limit_still_selects_an_ensemble_without_caching_outputs(tmp_path, monkeypatch):
    write_tables(tmp_path)
    expected = run_inline(SWEEP | {"name": "expected"}, tmp_path).ensemble
    run_inline(SWEEP | {"ensemble": False}, tmp_path)
    monkeypatch.setattr(ensemble_evaluation, "_MAX_CACHE_BYTES", 0)
    extended = SWEEP | {"sweep": SWEEP["sweep"] | {"lambda": [0, 0.1]}}
    results = InlineRunner(extended, tmp_path, deadline=time.monotonic()).finish_sweep()
    assert (results.state, results.ensemble) == ("stopped", expected)


def test_ensemble_that_trails_the_winner_is_selected_again_and_then_replaced(tmp_path, monkeypatch):
    pool_sizes = []

    def select_worst(outputs, *_):
        pool_sizes.append(len(list(outputs)))
        return np.eye(pool_sizes[-1])[-1]

    write_tables(tmp_path)
    monkeypatch.setattr(ensemble_evaluation, "select_ensemble", select_worst)
    results = run_inline(SWEEP | {"sweep": {"max_norm": [1e-5, 1e-4, 1e-3, 10]}}, tmp_path)
    assert pool_sizes == [4, 2]
    assert [member.key for member in results.ensemble.members] == [results.best.best_fit.key]


@pytest.mark.parametrize(("rare_label", "is_ensemble"), [("fraud", False), ("positive", True)])
def test_threshold_applies_to_every_route(tmp_path, run_command, rare_label, is_ensemble):
    y = write_tables(tmp_path, lambda signal: np.where(signal > 2.7, rare_label, "normal"))
    fixed = {"epochs": 3, "batch_size": 20, "learning_rate": 0.3, "lambda": 0.02}
    content = SWEEP | {"metric": "val_auc", "ensemble": is_ensemble, "folds": 2, "fixed": fixed}
    results = run_inline(content, tmp_path)
    threshold = results.to_json()["ensemble" if is_ensemble else "best"]["threshold"]
    predictions = predict_test_rows(run_command)
    probabilities = predictions[f"probability_{rare_label}"]
    assert threshold["class"] == rare_label
    assert (predictions.prediction == rare_label).equals(probabilities > threshold["probability"])
    assert confusion_matrix(y, predictions.prediction).tolist() == results.model_evaluation.test["confusion"]
    assert balanced_accuracy_score(y, predictions.prediction) == pytest.approx(results.test["balanced_accuracy"])
    assert f"{rare_label!r} is predicted above" in run_command("results", "rows").stdout
    assert not (probabilities > 0.5).any()
    training_counts = pd.read_csv("train.csv").y.value_counts()
    predicted_counts = predict_rows(results, "train.csv").prediction.value_counts()
    assert training_counts[rare_label] <= predicted_counts[rare_label] < 2 * training_counts[rare_label]

    other = results.candidates[1]
    predictions = predict_test_rows(run_command, "--candidate", other.id)
    assert other.best_fit.threshold != 0.5
    assert (predictions.prediction == y.max()).equals(predictions[f"probability_{y.max()}"] > other.best_fit.threshold)


def test_model_that_predicts_one_class_is_reported(tmp_path, run_command):
    write_tables(tmp_path, lambda signal: np.where(signal > 3, "fraud", "normal"))
    run_inline(SWEEP | {"metric": "val_accuracy", "ensemble": False, "fixed": {"epochs": 2, "lambda": 0.1}}, tmp_path)
    assert "The model predicts only 'normal' on the 600 test rows" in run_command("results", "rows").stdout
