"""Seeds, folds, the ensemble, the user and the experiment's name, as MLflow has them."""

import numpy as np
import pytest

from sweeper.store.journal import Journal
from tests.support import InlineRunner, run_inline
from tests.tracking.support import (
    assert_synchronized,
    delete_runs,
    get_metric_history,
    get_run_ids,
    get_summary_run,
    run_and_synchronize,
    run_export,
    search_candidate_runs,
    search_linked_runs,
    search_models,
    search_runs,
    synchronize,
)

_FOLD_LOOP_SOURCE = """
def fit(params, data):
    offset = float(data["x_val"][:, 0].mean())
    for gain in [params["x"], 0, 0, 0]:
        yield {"gain": gain + offset}
"""


@pytest.mark.parametrize("settings", [{"finalists": 2}, {}], ids=["finalists", "replicates"])
def test_each_best_score_is_on_its_curve(embedded_client, sweep, tmp_path, settings):
    results = run_and_synchronize(sweep | {"metric": "val_loss", "replicates": 3, "seed": 7} | settings, tmp_path)
    runs = search_candidate_runs(embedded_client, results.name)
    for run, candidate in zip(runs, results.candidates, strict=True):
        metrics = run.data.metrics
        for prefix in ("", "seed_8/", "seed_9/")[: len(candidate.fits)]:
            curve = dict(get_metric_history(embedded_client, run, f"{prefix}val_loss"))
            assert curve[metrics[f"{prefix}best_epoch"]] == metrics[f"{prefix}best_val_loss"] == min(curve.values())
    metrics, seeds = runs[0].data.metrics, runs[0].data.tags["sweeper.scored_seeds"].split(", ")
    assert seeds == (["8", "9"] if settings else ["7", "8", "9"])
    scores = [metrics[f"seed_{seed}/best_val_loss"] for seed in seeds]
    assert metrics["mean_best_val_loss"] == pytest.approx(np.mean(scores)) == results.best.score
    assert metrics["std_best_val_loss"] == pytest.approx(np.std(scores, ddof=1))
    assert runs[0].data.tags["sweeper.best_seed"] == seeds[np.argmin(scores)]


def test_mean_is_cleared_when_replicates_are_removed(embedded_client, sweep, tmp_path):
    run_and_synchronize(sweep | {"replicates": 2}, tmp_path)
    results = run_and_synchronize(sweep, tmp_path)
    runs = search_candidate_runs(embedded_client, results.name)
    assert np.isnan([run.data.metrics["mean_best_val_accuracy"] for run in runs]).all()


def test_fold_scores_pool_to_best_score_and_members_have_weights(embedded_client, sweep, tmp_path):
    content = sweep | {"metric": "val_loss", "folds": 3, "ensemble": True, "fixed": {"epochs": 4, "hidden": [8]}}
    runner = InlineRunner(content, tmp_path)
    row_counts = [len(fold.validation_indices) for fold in runner.sweep.dataset.folds]
    synchronize((results := runner.finish_sweep()).directory)
    runs = search_candidate_runs(embedded_client, results.name)
    for run in runs:
        scores = [run.data.metrics[f"fold_{index}/best_val_loss"] for index in range(3)]
        assert len(set(scores)) == 3
        assert np.average(scores, weights=row_counts) == pytest.approx(run.data.metrics["best_val_loss"], rel=1e-4)

    weights = {
        run.data.tags["sweeper.candidate"]: float(run.data.tags.get("sweeper.ensemble_weight", 0)) for run in runs
    }
    expected_weights = {member.key.candidate_id: member.weight for member in results.ensemble.members}
    assert weights == pytest.approx(dict.fromkeys(weights, 0) | expected_weights)
    (model,), summary_run = search_models(embedded_client, results.name), get_summary_run(embedded_client, results.name)
    assert (model.name, model.source_run_id) == ("ensemble", summary_run.info.run_id)
    assert {value.split()[0] for key, value in model.params.items() if key != "member_count"} == expected_weights.keys()
    metrics = {metric.key: metric.value for metric in model.metrics}
    assert (metrics["test_loss"], "winner_val_loss" in metrics) == (results.test["loss"], False)

    run_and_synchronize(content | {"ensemble": False}, tmp_path)
    assert not search_runs(embedded_client, results.name, "tags.`sweeper.ensemble_weight` != ''")


def test_trainer_fold_scores_are_of_best_epoch_after_resuming(embedded_client, tmp_path):
    (tmp_path / "loop.py").write_text(_FOLD_LOOP_SOURCE)
    content = {"data": "circle", "trainer": "loop.py:fit", "metric": "gain", "goal": "max", "folds": 2}
    content |= {"halving": {"min_epochs": 2, "factor": 2}, "fixed": {"epochs": 4}, "sweep": {"x": [10, 20]}}
    results = run_and_synchronize(content, tmp_path)
    assert [candidate.trained_epochs for candidate in results.candidates] == [4, 2]
    for run in search_candidate_runs(embedded_client, results.name):
        scores = [run.data.metrics[f"fold_{index}/best_gain"] for index in range(2)]
        assert scores[0] != scores[1]
        assert np.mean(scores) == pytest.approx(run.data.metrics["best_gain"], abs=1e-3)


def test_submitter_is_the_user_of_every_run(client, sweep, tmp_path):
    results = run_inline(sweep | {"sweep": {"learning_rate": [0.1]}}, tmp_path)
    with Journal(results.directory.journal_file, writable=True) as journal:
        journal.write_document(results.metadata.model_copy(update={"owner": "login@host"}))
    for _ in range(2):
        synchronize(results.directory)
        runs = search_runs(client, results.name)
        assert [(run.info.user_id, run.data.tags["mlflow.user"]) for run in runs] == [("login@host",) * 2] * 2
    assert get_summary_run(client, results.name).info.run_name == "summary login@host"


@pytest.mark.parametrize(
    "client", ["embedded_client", pytest.param("rest_client", marks=pytest.mark.extended)], indirect=True
)
def test_experiment_setting_trains_nothing_and_can_be_shared(client, sweep, tmp_path):
    sweep |= {"sweep": {"learning_rate": [0.1, 0.3]}}
    initial_results, path = run_inline(sweep, tmp_path), "/Users/login@example.com/sweeps"
    runner = InlineRunner(sweep | {"experiment": path}, tmp_path)
    synchronize((results := runner.finish_sweep()).directory)
    assert not runner.jobs
    assert [each.id for each in results.candidates] == [each.id for each in initial_results.candidates]
    assert_synchronized(client, results, path)
    run_export(results, "--register", "shared-experiment")
    assert client.get_experiment_by_name(results.name) is None

    run_ids = get_run_ids(search_runs(client, path))
    other_results = run_and_synchronize(sweep | {"name": "other", "experiment": path}, tmp_path)
    assert get_run_ids(search_linked_runs(client, results.directory)) == run_ids
    assert delete_runs(results.directory) is None
    assert_synchronized(client, other_results, path)
    assert delete_runs(other_results.directory) is None
    assert (client.get_experiment_by_name(path).lifecycle_stage, search_runs(client, path)) == ("active", [])
