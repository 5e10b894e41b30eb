"""Scores, intervals and output of sweeps whose rows are dependent, with real training."""

import io

import numpy as np
import pandas as pd
import pytest
import yaml
from rich.console import Console
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from sweeper.cli import app
from sweeper.report.page import render_report
from sweeper.results.analysis.confidence_interval import compute_confidence_interval
from sweeper.terminal.leaderboard import print_results
from sweeper.terminal.plan_summary import summarize_sweep
from tests.data.splitting.generators import make_entities, make_features, make_ordinary
from tests.results.group_simulation import measure_interval_coverage, measure_tie_coverage
from tests.support import InlineRunner, prepare_test_sweep


def build_runner(frame, directory, metric="val_accuracy", **data):
    frame.to_csv(directory / "rows.csv", index=False)
    content = {
        "data": {"source": "rows.csv", "target": "y", **data},
        "metric": metric,
        "fixed": {"hidden": [128], "epochs": 15, "batch_size": 128, "optimizer": "adam"},
        "sweep": {"learning_rate": [0.01, 0.03]},
    }
    return InlineRunner(content, directory)


def make_customers(seed, customer_count):
    """Return five similar rows per customer, with a label that the features explain only weakly."""
    frame, customers = make_entities(seed, customer_count, spread=0.1)
    signal = frame.groupby(customers).x0.transform("mean")
    return frame.assign(y=(signal + np.random.default_rng(seed + 99).normal(0, 3, customer_count)[customers] > 0) * 1)


def test_test_auc_matches_auc_on_new_customers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = build_runner(make_customers(0, 1000), tmp_path, "val_auc").finish_sweep()
    new_customers = make_customers(1, 2000)
    new_customers.drop(columns=["y", "customer_id"]).to_csv("new.csv", index=False)
    output = CliRunner().invoke(app, ["predict", "sweep", "new.csv"], catch_exceptions=False).stdout
    new_auc = roc_auc_score(new_customers.y, pd.read_csv(io.StringIO(output)).iloc[:, -1])
    assert results.interval.low < new_auc < results.interval.high < 0.8
    assert 0.12 < results.interval.high - results.interval.low < 0.24  # 200 customers, not 1,000 rows
    assert len(results.ties.candidates) == 2
    assert build_runner(make_customers(0, 1000), tmp_path, "val_auc", group="none").finish_sweep().test["auc"] > 0.95


@pytest.mark.parametrize("column_kind", ["loaded_at", "noise", "sequence_number"])
def test_random_labels_score_at_chance(column_kind, tmp_path):
    frame, _ = make_entities(count=600, name=None, spread=1e-9 if column_kind == "noise" else 0)
    if column_kind == "loaded_at":
        frame["loaded_at"] = pd.date_range("2024-01-01", periods=len(frame), freq="min")
    if column_kind == "sequence_number":
        rng = np.random.default_rng(0)
        frame = make_features(rng, 3000).assign(y=np.sort(rng.integers(0, 2, 3000)))
        frame["customer_number"] = 10_000 + rng.integers(1, 9, 3000).cumsum()
    assert build_runner(frame, tmp_path).finish_sweep().test["accuracy"] == pytest.approx(0.5, abs=0.12)


def test_few_combinations_with_a_deterministic_label_are_learned(tmp_path):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 24, 3000)
    frame = pd.DataFrame({"a": codes % 2, "b": codes // 2 % 3, "c": codes // 6}).map("v{}".format)
    assert build_runner(frame.assign(y=rng.integers(0, 2, 24)[codes]), tmp_path).finish_sweep().test["accuracy"] == 1


def test_time_split_scores_the_period_after_a_drift(tmp_path):
    frame = make_ordinary().assign(sold=pd.date_range("2020-01-01", periods=2000))
    frame.loc[1600:, "y"] ^= 1
    results = build_runner(frame.sample(frac=1, random_state=0), tmp_path, time="sold", drop="sold").finish_sweep()
    assert results.test["accuracy"] < 0.2 < 0.8 < results.best.score


def test_split_decision_appears_in_plan_results_json_and_report(tmp_path):
    name = "<b>[red]ref"
    runner = build_runner(make_entities(count=100, name=name, key="code")[0], tmp_path)
    results, console = runner.finish_sweep(), Console(file=io.StringIO(), width=300)
    split = results.to_json()["split"]
    (decision,) = split["decisions"]
    assert (split["group"], split["time"], decision["kind"], decision["column"]) == (name, None, "group", name)
    assert split["effective_rows"] == {"validation": 20, "test": 20}
    print_results(console, results)
    assert decision["text"] in summarize_sweep(runner.sweep)
    assert decision["text"] in console.file.getvalue()
    for page in (render_report(results), results._repr_html_()):
        assert "identifies 100 entities" in page
        assert name not in page


def test_init_offers_time_names_the_group_and_drops_a_target_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = make_entities()[0]
    frame["sold: #1"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.customer_id, "D")
    frame.assign(outcome=frame.y.map({0: "no", 1: "yes"})).to_csv("rows.csv", index=False)
    CliRunner().invoke(app, ["init", "rows.csv", "--target", "y"], catch_exceptions=False)
    text = (tmp_path / "rows.yaml").read_text()
    assert yaml.safe_load(text)["data"]["drop"] == ["outcome"]
    assert prepare_test_sweep(text).dataset.split.time is None
    split = prepare_test_sweep(text.replace("# time: ", "time: ").replace("# group: ", "group: ")).dataset.split
    assert (split.time, split.group) == ("sold: #1", "customer_id")


@pytest.mark.parametrize("metric", ["accuracy", "auc", "rmse"])
def test_interval_covers_the_true_score_of_grouped_rows(metric):
    assert 0.9 <= measure_interval_coverage(metric, 100, "varied", 120) < 1
    assert measure_interval_coverage(metric, 100, "varied", 40, resamples_groups=False) < 0.75


def test_tied_set_covers_an_equal_candidate_on_grouped_rows():
    assert measure_tie_coverage(100, 5, 100) >= 0.9 > measure_tie_coverage(100, 5, 50, resamples_groups=False)


@pytest.mark.parametrize("samples", [[], [1.0] * 20])
def test_perfect_accuracy_interval_uses_group_count(samples):
    split = {"rows": 1000, "metrics": {"accuracy": 1.0}, "samples": samples}
    assert compute_confidence_interval("accuracy", split, 20) == compute_confidence_interval(
        "accuracy", split | {"rows": 20}
    )
