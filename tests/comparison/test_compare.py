import json
import sqlite3
import tarfile
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from typer.testing import CliRunner

import sweeper
from sweeper.cli import app
from sweeper.cluster.journal_snapshot import create_snapshot, open_snapshot
from sweeper.data.dataset_builder import read_raw_split
from sweeper.results.results import Results
from tests.comparison.simulation import Scenario, measure_coverage, measure_selection_error
from tests.results.synthetic import make_trainer_sweep, write_synthetic_journal
from tests.support import REPOSITORY_ROOT, run_cli, run_inline


@pytest.fixture
def table(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=400).round(3), "code": rng.integers(1, 5, 400)})
    frame["label"] = np.where(frame.x + rng.normal(0, 0.7, 400) > 0.6, "yes", "no")
    frame["price"] = np.exp(frame.x + rng.normal(0, 0.5, 400)).round(3) + 100
    frame["shop"] = [f"s{index // 8}" for index in range(400)]
    frame.to_csv(tmp_path / "rows.csv", index=False)
    monkeypatch.chdir(tmp_path)
    return frame


def run_sweep(name, data=(), fixed=(), **settings):
    data = {"source": "rows.csv", "target": "label", "drop": ["shop"], "group": "none"} | dict(data)
    fixed = {"epochs": 5, "hidden": [8], "learning_rate": 0.03} | dict(fixed)
    run_inline({"name": name, "data": data, "fixed": fixed} | settings, ".")
    return sweeper.results_of(name)


def read_validation_rows(results):
    return read_raw_split(results.spec.build_data_source(), results.spec.seed, "validation")


def delete_documents(results, *names):
    with closing(sqlite3.connect(results.directory.journal_file)) as database, database:
        database.executemany("DELETE FROM documents WHERE name = ?", [(name,) for name in names])


def test_scores_are_those_of_the_served_models_on_the_shared_rows(table):
    a = run_sweep("a", metric="val_auc", ensemble=True, sweep={"lambda": [0, 0.01]})
    b = run_sweep("b", {"columns": {"code": "category"}}, {"bins": 4}, seed=1)
    shared = table.loc[read_validation_rows(a)[0].index.intersection(read_validation_rows(b)[0].index) - 1]
    for metric, compute_score in ((None, roc_auc_score), ("loss", log_loss)):
        comparison = sweeper.compare("a", "b", metric=metric)
        expected = [compute_score(shared.label == "yes", each.predict_proba(shared)[:, 1]) for each in (a, b)]
        assert [comparison.a.score, comparison.b.score] == pytest.approx(expected, 1e-5)
    assert 0 < comparison.row_count == len(shared) < 80
    assert (comparison.a.model, comparison.b.model, comparison.goal) == ("ensemble", "winner", "min")
    assert "a is ranked by val_auc and b by val_accuracy" in str(comparison)
    assert sweeper.compare(b, a, metric="val_loss").interval.low == pytest.approx(-comparison.interval.high)


@pytest.mark.extended
def test_command_names_the_better_sweep(table, tmp_path):
    a, _ = run_sweep("a"), run_sweep("b", {"drop": ["shop", "x", "price"]}, folds=3)
    document = json.loads(run_cli("compare", "b", "a", "--json", "--metric", "auc", cwd=tmp_path).stdout)
    assert (document["better"], document["rows"], document["resampled"]) == ("b", 80, "rows")
    assert document["b"]["score"] == pytest.approx(a.evaluation.validation["metrics"]["auc"])
    assert document["interval"]["low"] < document["difference"] < document["interval"]["high"] < 0
    text = run_cli("compare", "b", "a", "--metric", "auc", cwd=tmp_path).stdout
    assert "a is better" in text
    assert "optimistic" in text
    assert sweeper.compare("a", "a").better is None


def test_regressions_compare_in_target_units_across_transforms_and_formats(table):
    table.assign(extra=table.x**2, tags=[[1, 2]] * 400, blob=b"\xff").to_parquet("rows.parquet")
    a = run_sweep("a", {"target": "price"}, metric="val_loss", folds=2)
    b = run_sweep("b", {"source": "rows.parquet", "target": "price", "target_transform": "log"}, folds=3)
    comparison = sweeper.compare(a, b)
    assert (comparison.metric, comparison.row_count) == ("val_rmse", a.metadata.data.row_counts["validation"])
    expected = [each.evaluation.validation["metrics"]["rmse"] for each in (a, b)]
    assert [comparison.a.score, comparison.b.score] == pytest.approx(expected, 1e-5)
    with pytest.raises(sweeper.InputError, match="metric must be one of val_rmse, val_r2, val_mae, not 'auc'"):
        sweeper.compare(a, b, metric="auc")


def test_one_validation_file_compares_other_training_data(table):
    for name, rows in {"held": table[:100], "small": table[100:200], "large": table[100:]}.items():
        rows.to_csv(f"{name}.csv", index=False)
    a, b = (run_sweep(name, {"source": f"{name}.csv", "validation": "held.csv"}) for name in ("small", "large"))
    assert sweeper.compare(a, b).row_count == 100


def test_array_holdout_compares_with_its_folds(tmp_path):
    a, b = (
        run_inline({"name": name, "data": "circle", "fixed": {"epochs": 2}} | settings, tmp_path)
        for name, settings in (("a", {}), ("b", {"folds": 2}))
    )
    comparison = sweeper.compare(a, b)
    assert (comparison.row_count, comparison.a.score) == (1000, a.evaluation.validation["metrics"]["accuracy"])


def test_groups_and_weights_of_either_sweep_are_respected(table):
    a, b = run_sweep("a", {"group": "shop", "weight": "code"}), run_sweep("b", folds=2)
    comparison = sweeper.compare(b, a)
    assert comparison.resampled == "groups"
    assert "unweighted" in str(comparison)
    assert "group or time column" in str(comparison)
    assert sweeper.compare(a, a).a.score == pytest.approx(a.evaluation.validation["metrics"]["accuracy"])


@pytest.mark.parametrize(
    ("edit", "data", "cause"),
    [
        (lambda frame: frame[:-1], {}, "400 and of 399 rows"),
        (lambda frame: frame[::-1], {}, "'label' has other values, or the rows are in another order"),
        (lambda frame: frame.assign(x=frame.x.mask(frame.index == 7, 9)), {}, "the values of 'x' differ"),
        (lambda frame: frame, {"target": "code", "task": "classification"}, "targets are 'label' and 'code'"),
        (lambda frame: frame, {"target": "price"}, "tasks are classification and regression"),
    ],
)
def test_other_rows_are_refused_with_the_cause(table, edit, data, cause):
    run_sweep("a")
    edit(table).to_csv("rows.csv", index=False)
    run_sweep("b", data)
    with pytest.raises(sweeper.InputError, match=f"their rows differ: .*{cause}"):
        sweeper.compare("a", "b")


@pytest.mark.parametrize("target", ["label", "price"])
def test_missing_predictions_are_recomputed_unless_the_data_changed(table, target):
    a = run_sweep("a", {"target": target}, folds=2, ensemble=True, sweep={"lambda": [0, 0.01]})
    b = run_sweep("b", {"target": target})
    expected = sweeper.compare(a, b)
    delete_documents(a, "ValidationPredictions")
    delete_documents(b, "ValidationPredictions", "Exam", "Status")
    actual = sweeper.compare("a", "b")
    assert (actual.difference, actual.interval.low) == pytest.approx((expected.difference, expected.interval.low), 1e-4)
    assert "b is interrupted, so its model is the best so far" in str(actual)
    table[:-1].to_csv("rows.csv", index=False)
    with pytest.raises(sweeper.InputError, match=r"a has no stored predictions.*its data has changed"):
        sweeper.compare("a", "b")


def test_cluster_snapshot_compares_without_weights_or_data(table, tmp_path):
    a, b = run_sweep("a"), run_sweep("b", seed=1)
    (tmp_path / "rows.csv").unlink()
    with open_snapshot("a", create_snapshot(a.directory, None)) as directory:
        assert sweeper.compare(Results(directory), b) == sweeper.compare(a, b)


@pytest.mark.parametrize(
    "name", ["grid", "table", "regression", pytest.param("model", marks=pytest.mark.extended), "unfinished"]
)
def test_sweeps_of_the_released_version_compare(tmp_path, name):
    with tarfile.open(REPOSITORY_ROOT / "tests/store/72fa5de.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    results = sweeper.results_of(name, tmp_path / ".sweeper")
    comparison = sweeper.compare(results, results)
    assert (comparison.metric, comparison.difference) == (results.metric, 0)
    assert comparison.a.score == pytest.approx(results.best.best_fit.best_history[-1].score, 1e-4)


def test_trainer_sweeps_compare_over_seeds(tmp_path):
    from scipy.stats import ttest_ind

    def write_sweep(name, scores, **settings):
        content = make_trainer_sweep({"x": [1]}, name=name, replicates=len(scores), **settings)
        return write_synthetic_journal(content, tmp_path, lambda params, seed: [scores[seed]])

    a, b = write_sweep("a", [5, 6, 8], data="digits"), write_sweep("b", [1, 2, 1, 1])
    comparison, expected = sweeper.compare(a, b), ttest_ind([5, 6, 8], [1, 2, 1, 1], equal_var=False)
    assert (comparison.interval.low, comparison.interval.high) == pytest.approx(expected.confidence_interval())
    assert (comparison.resampled, comparison.row_count) == ("seeds", None)
    assert "cannot check" in str(comparison)
    single = sweeper.compare(a, write_sweep("single", [1], data="digits"))
    assert (single.interval, single.better, "cannot check" in str(single)) == (None, None, False)
    for other, cause in [
        (write_sweep("c", [1], goal="min"), "same metric and goal"),
        (write_sweep("d", [1], data="digits", seed=3), "validate on other rows"),
        (write_sweep("e", [float("nan")]), "e has no winner to compare. Every candidate diverged"),
    ]:
        with pytest.raises(sweeper.InputError, match=cause):
            sweeper.compare(a, other)


@pytest.mark.parametrize("scenario", [Scenario(300, correlation=0.995, noise_ratio=1.02), Scenario(500, 5)])
def test_interval_covers_the_true_difference(scenario):
    assert measure_coverage("accuracy", scenario, 200, population_size=200_000) >= 0.92


def test_selection_alone_rarely_makes_a_sweep_better():
    interval_error_rate, verdict_error_rate = measure_selection_error((100, 1), 100, row_count=500)
    assert verdict_error_rate <= 0.05 < interval_error_rate


@pytest.mark.parametrize(
    "arguments",
    [
        "predict a new.csv --candidate 1 --candidate 2",
        "export a --candidate=1 --candidate 2",
        "report a -o x --output y",
    ],
)
def test_repeated_option_is_refused(arguments):
    result = CliRunner().invoke(app, arguments.split())
    assert (result.exit_code, "takes one value, but was given 2 times" in result.output) == (2, True)
