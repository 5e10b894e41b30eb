"""Cross-validated sweeps, from the sweep file to the stored networks. Runs without Ray."""

from dataclasses import replace
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from sweeper.engine import worker
from sweeper.terminal.plan_summary import print_plan
from tests.driver.test_resume import list_trained_requests, read_approximate_curves, read_curves
from tests.support import InlineRunner, prepare_test_sweep, run_inline
from trainers.inference import TrainedModel

MODEL_SOURCE = """
from torch import nn

def build(in_features, out_features):
    return nn.Sequential(nn.Linear(in_features, 8), nn.Tanh(), nn.Linear(8, out_features))
"""
DATA = {"source": "rows.csv", "target": "y"}
SWEEP = {
    "data": DATA,
    "folds": 3,
    "fixed": {"epochs": 6, "optimizer": "adamw", "schedule": "cosine", "batch_size": 16},
    "sweep": {"learning_rate": [0.003, 0.01, 0.03]},
}


@pytest.fixture(autouse=True)
def write_project(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(250, 2)), columns=["a", "b"])
    frame = frame.assign(day=random.integers(0, 40, 250), mass=random.uniform(0, 2, 250))
    frame = frame.assign(y=20 + 3 * frame.a - 2 * frame.b + random.normal(size=250))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "net.py").write_text(MODEL_SOURCE)


def load_model(results, problem, candidate):
    with results.directory.open_journal() as journal:
        weights = journal.read_tensors(candidate.best_fit.key, "best")
    return TrainedModel(problem, *results.metadata.split_params(candidate.params), weights)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"search": {"method": "random", "candidates": 2}},
        {"search": {"method": "tpe", "candidates": 3}},
        {"halving": {"min_epochs": 2, "factor": 2}},
        {"finalists": 2, "replicates": 2},
        {"fixed": SWEEP["fixed"] | {"bags": 2, "bins": 4, "frequencies": 2, "scaling": "quantile"}},
        {"data": DATA | {"time": "day"}},
        {"data": DATA | {"weight": "mass", "target_transform": "log"}},
        {"model": "net.py:build"},
    ],
    ids=["grid", "random", "tpe", "halving", "finalists", "bags", "time", "weighted-log", "model"],
)
def test_score_is_that_of_the_out_of_fold_predictions(tmp_path, settings):
    runner = InlineRunner(SWEEP | settings, tmp_path)
    results, dataset = runner.finish_sweep(), runner.sweep.dataset
    assert results.is_successful
    assert ("pruned" in {candidate.state for candidate in results.candidates}) == ("halving" in settings)
    assert results.ties.fold_count == 20
    assert results.evaluation.validation["rows"] == len(dataset.validation.y)
    assert results.test["r2"] > 0.6
    if "model" not in settings:
        model = load_model(results, runner.sweep.build_problem(), results.best)
        predictions, _ = model.predict_out_of_fold(dataset.validation.x)
        errors = predictions - (dataset.validation.y * dataset.target_scale + dataset.target_center)
        rmse = np.sqrt(np.average(errors**2, weights=dataset.row_weights.get("validation")))
        assert results.best.best_fit.best_history[-1].score == pytest.approx(rmse, rel=1e-4)


def test_plan_and_cost_count_the_networks_of_every_fold(tmp_path):
    runner = InlineRunner(SWEEP | {"fixed": {"epochs": 1, "hidden": [], "bags": 2}}, tmp_path)
    console = Console(file=StringIO())
    print_plan(console, runner.sweep)
    assert "18 networks" in console.file.getvalue()
    assert runner.finish_sweep().best.cost == (3 * 2, 3 * 2 * 5, 1)


def test_interrupted_sweep_resumes_every_fold_from_its_checkpoint(tmp_path, monkeypatch):
    expected_curves = read_approximate_curves(run_inline(SWEEP | {"name": "reference"}, tmp_path))
    monkeypatch.setattr(worker, "_MIN_REPORT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(worker, "_MAX_REPORT_INTERVAL_SECONDS", 0)
    runner = InlineRunner(SWEEP, tmp_path)
    runner.worker.assign_job(runner.dispatcher.acquire_job("a", 1, False))
    for _ in range(2):
        runner.dispatcher.record_report("a", runner.worker.run_until_report())
    resumed_runner = InlineRunner(SWEEP, tmp_path)
    assert read_curves(resumed_runner.finish_sweep()) == expected_curves
    assert [epoch for _, epoch in list_trained_requests(resumed_runner)] == [2] * 3


@pytest.mark.parametrize(
    ("data", "fixed"),
    [
        (DATA, {"bins": 4, "frequencies": 2, "scaling": "quantile", "bags": 2, "loss": "huber"}),
        (DATA | {"weight": "mass", "target_transform": "log"}, {}),
        ("circle", {"class_weight": "balanced", "label_smoothing": 0.1, "bins": 4}),
    ],
)
def test_networks_of_a_fold_do_not_depend_on_its_targets(tmp_path, data, fixed):
    # One evaluation, because the best epoch is selected on all folds together.
    content = SWEEP | {"data": data, "fixed": SWEEP["fixed"] | fixed | {"evaluate_every": 6}, "sweep": {}}
    sweep = prepare_test_sweep(content, tmp_path)
    dataset, problem = sweep.dataset, sweep.build_problem()
    is_changed = np.isin(np.arange(len(dataset.train.y)), dataset.folds[1].validation_indices)
    rows = dataset.train._replace(y=np.where(is_changed, 0 if dataset.classes else 30, dataset.train.y))
    changed_sweep = replace(sweep, dataset=replace(dataset, train=rows, validation=rows))
    outputs = []
    for name, prepared_sweep in (("original", sweep), ("changed", changed_sweep)):
        results = run_inline(prepared_sweep, tmp_path / name)
        outputs.append(np.column_stack(load_model(results, problem, results.best).predict_out_of_fold(rows.x)))
    is_equal = (outputs[0] == outputs[1]).all(1)
    assert is_equal[is_changed].all()
    assert not is_equal[~is_changed].any()
