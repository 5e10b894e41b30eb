"""The contract of every sink, read back with MLflow's own client."""

import sys
from pathlib import Path

import pytest
import yaml

from sweeper.results.results import Results
from sweeper.store.journal import Journal
from sweeper.store.records import FitKey
from sweeper.tracking.sinks.factory import open_sink
from sweeper.tracking.synchronizer import MlflowSynchronizer
from tests.support import prepare_test_sweep, run_inline
from tests.tracking.support import (
    assert_synchronized,
    delete_runs,
    finish_sweep,
    get_metric_history,
    get_run_ids,
    get_summary_run,
    run_and_synchronize,
    search_candidate_runs,
    search_runs,
    synchronize,
    train_partially,
)


def test_sync_writes_run_per_candidate_and_summary(client, sweep, tmp_path):
    results = run_and_synchronize(sweep, tmp_path)
    assert_synchronized(client, results)
    best_run, best = search_candidate_runs(client, results.name)[0], results.best
    assert best_run.info.status == "FINISHED"
    assert best_run.info.start_time <= best_run.info.end_time
    assert float(best_run.data.params["learning_rate"]) == best.params["learning_rate"]
    assert best_run.data.params["hidden"] == "[8]"
    assert best_run.data.metrics["best_epoch"] == best.epoch
    assert best_run.data.metrics.items() >= results.curve(best.id)[-1].metrics.items()

    run = get_summary_run(client, results.name)
    assert run.data.tags["sweeper.winner"] == best.id
    assert run.data.tags["sweeper.data_hash"] == results.metadata.data.fingerprint
    assert run.data.tags["sweeper.version.torch"] == results.metadata.versions["torch"]
    assert run.data.params == best_run.data.params
    assert run.data.metrics["winner_val_accuracy"] == best.score
    assert run.data.metrics["test_accuracy"] == results.test["accuracy"]
    artifacts = Path(client.download_artifacts(run.info.run_id, "", str(tmp_path)))
    assert yaml.safe_load((artifacts / "model/MLmodel").read_text())["metadata"]["candidate"] == best.id
    assert (
        prepare_test_sweep((artifacts / "sweep.yaml").read_text()).metadata.search_hash == results.metadata.search_hash
    )
    assert best.id in (artifacts / "report.html").read_text()

    original_runs = [run.to_dictionary() for run in search_runs(client, results.name)]
    run_and_synchronize(sweep, tmp_path)
    assert [run.to_dictionary() for run in search_runs(client, results.name)] == original_runs


def test_running_curves_can_be_deferred_but_ended_runs_cannot(client, sweep, tmp_path, report_every_epoch):
    def get_curve_lengths():
        return [
            len(get_metric_history(client, run, "val_loss")) for run in search_candidate_runs(client, sweep["name"])
        ]

    runner = train_partially(sweep, tmp_path, epoch_count=1)
    synchronizer = synchronize(runner.directory, is_live=True)
    runner.dispatcher.record_report("first", runner.worker.run_until_report())
    assert not list(synchronizer.sync_runs(is_live=True, include_running=False))
    assert get_curve_lengths() == [1] * 4
    list(synchronizer.sync_runs(is_live=True))
    assert get_curve_lengths() == [2] * 4

    finish_sweep(runner)
    list(synchronizer.sync_runs(is_live=True, include_running=False))
    assert_synchronized(client, Results(runner.directory))


def test_curves_grow_during_training_and_continue_after_stop(client, sweep, tmp_path, report_every_epoch):
    runner = train_partially(sweep, tmp_path, epoch_count=1)
    synchronizer = synchronize(runner.directory, is_live=True)
    runner.dispatcher.record_report("first", runner.worker.run_until_report())
    list(synchronizer.sync_runs(is_live=True))
    initial_runs = search_candidate_runs(client, sweep["name"])
    assert [(run.info.status, len(get_metric_history(client, run, "val_loss"))) for run in initial_runs] == [
        ("RUNNING", 2)
    ] * 4

    synchronize(runner.directory)
    assert_synchronized(client, Results(runner.directory))
    assert {run.info.status for run in search_runs(client, sweep["name"])} == {"KILLED"}

    results = finish_sweep(runner)
    synchronize(runner.directory)
    assert_synchronized(client, results)
    assert get_run_ids(search_candidate_runs(client, results.name)) == get_run_ids(initial_runs)


def test_extending_sweep_adds_runs_and_narrowing_hides_them(client, sweep, tmp_path):
    def run_with_learning_rates(*learning_rates):
        results = run_and_synchronize(sweep | {"sweep": {"learning_rate": list(learning_rates)}}, tmp_path)
        assert_synchronized(client, results)
        assert get_summary_run(client, results.name).data.tags["sweeper.winner"] == results.best.id
        return get_run_ids(search_candidate_runs(client, results.name))

    initial_run_ids, extended_run_ids, narrowed_run_ids = (
        run_with_learning_rates(1e-5, 1e-4),
        run_with_learning_rates(1e-5, 1e-4, 0.3),
        run_with_learning_rates(1e-5, 1e-4),
    )
    all_run_ids = get_run_ids(search_runs(client, sweep["name"]))
    assert initial_run_ids == narrowed_run_ids < extended_run_ids < all_run_ids


def test_diverged_candidate_never_sorts_first(client, sweep, tmp_path):
    diverging_settings = {"metric": "val_loss", "sweep": {"learning_rate": [0.1, 1e6], "lambda": [1]}}
    results = run_and_synchronize(sweep | diverging_settings, tmp_path)
    assert_synchronized(client, results)
    for direction in ("ASC", "DESC"):
        matching_runs = search_candidate_runs(client, results.name, order_by=f"metrics.best_val_loss {direction}")
        assert [(run.info.status, run.data.tags["sweeper.state"]) for run in matching_runs] == [
            ("FINISHED", "finished"),
            ("FAILED", "diverged"),
        ]


@pytest.mark.parametrize("settings", [{"finalists": 2, "replicates": 3}, {"halving": {"min_epochs": 1}}], ids=min)
def test_replicates_and_pruning_use_one_run_per_candidate(client, sweep, tmp_path, settings):
    results = run_and_synchronize(sweep | settings, tmp_path)
    assert_synchronized(client, results)
    best_run, *_, last_run = search_candidate_runs(client, results.name)
    if "halving" in settings:
        assert (last_run.info.status, last_run.data.tags["sweeper.state"]) == ("KILLED", "pruned")
    else:
        assert "seed_2/val_accuracy" in best_run.data.metrics.keys() - last_run.data.metrics.keys()


def test_added_replicates_revise_score(client, sweep, tmp_path):
    sweep |= {"metric": "val_loss", "sweep": {"learning_rate": [0.03, 0.3]}}
    single_seed_results, multi_seed_results = (
        run_and_synchronize(sweep, tmp_path),
        run_and_synchronize(sweep | {"replicates": 2}, tmp_path),
    )
    assert single_seed_results.best.score != multi_seed_results.best.score
    assert_synchronized(client, multi_seed_results)


def test_custom_loop_failures_names_and_code_changes_are_recorded(client, sweep, tmp_path):
    content = {"name": sweep["name"] + " '\"$(x)", "trainer": "loop.py:fit", "metric": "gain", "goal": "max"}
    content["sweep"] = {"x%": [1, 2, 3]}
    loop_source = (
        "def fit(params):\n"
        "    assert params['x%'] != 3, 'three is too many'\n"
        "    for epoch in range(2):\n"
        "        yield {'gain': FACTOR * params['x%'] + epoch, 'top-1 (%)': 5, '../up': 6, 'far': 1e999}\n"
    )
    (tmp_path / "loop.py").write_text(loop_source.replace("FACTOR", "100"))
    old_results = run_and_synchronize(content, tmp_path)
    assert_synchronized(client, old_results)
    best_run, _, failed_run = original_runs = search_candidate_runs(client, old_results.name)
    assert {5, 6} < set(best_run.data.metrics.values())
    assert failed_run.info.status == "FAILED"
    assert "three is too many" in failed_run.data.tags["sweeper.error"]
    artifacts = client.list_artifacts(get_summary_run(client, old_results.name).info.run_id)
    assert {file.path for file in artifacts} == {"report.html", "sweep.yaml"}

    (tmp_path / "loop.py").write_text(loop_source.replace("FACTOR", "1"))
    for name in [name for name in sys.modules if name.startswith("_user_")]:
        del sys.modules[name]
    new_results = run_and_synchronize(content, tmp_path)
    assert_synchronized(client, new_results)
    assert get_summary_run(client, new_results.name).data.metrics["winner_gain"] == 3
    assert get_run_ids(original_runs) < get_run_ids(
        search_runs(client, new_results.name, "tags.`sweeper.current` = 'false'")
    )


def test_runs_of_other_data_are_hidden(embedded_client, sweep, tmp_path):
    old_run_ids = get_run_ids(search_candidate_runs(embedded_client, run_and_synchronize(sweep, tmp_path).name))
    new_results = run_and_synchronize(sweep | {"data": "digits"}, tmp_path)
    assert_synchronized(embedded_client, new_results)
    assert old_run_ids < get_run_ids(search_runs(embedded_client, new_results.name, "tags.`sweeper.current` = 'false'"))


def test_deleted_experiment_or_run_is_recreated(client, sweep, tmp_path, report_every_epoch):
    runner = train_partially(sweep, tmp_path)
    synchronizer = synchronize(runner.directory, is_live=True)
    deleted_id = client.get_experiment_by_name(sweep["name"]).experiment_id
    client.delete_experiment(deleted_id)
    results = finish_sweep(runner)
    assert not synchronizer.is_cache_valid()
    with pytest.raises(Exception, match="deleted"):
        list(synchronizer.sync_runs(is_live=False))

    new_synchronizer = synchronize(runner.directory)
    assert_synchronized(client, results)
    assert client.get_experiment(deleted_id).lifecycle_stage == "deleted"
    assert (
        f"/experiments/{client.get_experiment_by_name(results.name).experiment_id}/"
        in results.directory.read_mlflow_link()
    )

    assert new_synchronizer.is_cache_valid()
    client.delete_run(search_candidate_runs(client, results.name)[0].info.run_id)
    assert not new_synchronizer.is_cache_valid()
    synchronize(runner.directory)
    assert_synchronized(client, results)


def test_restarted_fit_leaves_no_stale_points(client, sweep, tmp_path):
    results = run_and_synchronize(sweep | {"sweep": {"learning_rate": [0.1]}}, tmp_path)
    with Journal(results.directory.journal_file, writable=True) as journal:
        journal.write_curve(FitKey(results.best.id, 0), [(epoch, {"val_accuracy": 0.5}) for epoch in (3, 4)])
    synchronize(results.directory)
    assert_synchronized(client, results)


@pytest.mark.parametrize("method_name", ["create_run", "log_batch", "set_terminated", "log_artifacts"])
def test_lost_response_creates_no_duplicate(rest_client, sweep, tmp_path, method_name):
    results = run_inline(sweep | {"sweep": {"learning_rate": [0.03, 0.3]}}, tmp_path)
    sink = open_sink(results.directory.workspace)
    send = getattr(sink.client, method_name)

    def send_and_lose_response(*arguments):
        send(*arguments)
        raise ConnectionError

    def attempt_sync():
        list((synchronizer := MlflowSynchronizer(results.directory, sink)).sync_runs(is_live=False))
        synchronizer.sync_summary()

    setattr(sink.client, method_name, send_and_lose_response)
    for _ in range(2):
        with pytest.raises(ConnectionError):
            attempt_sync()
        assert len(search_runs(rest_client, results.name)) <= 3
    synchronize(results.directory)
    assert_synchronized(rest_client, results)
    assert len(search_runs(rest_client, results.name)) == 3
    assert rest_client.list_artifacts(get_summary_run(rest_client, results.name).info.run_id, "model")


def test_delete_keeps_runs_of_other_clients(client, sweep, tmp_path):
    results = run_inline(sweep | {"sweep": {"learning_rate": [0.1]}}, tmp_path)
    synchronize(results.directory, is_live=True)
    assert delete_runs(results.directory) is None
    assert client.get_experiment_by_name(results.name) is None

    foreign_run = client.create_run(client.create_experiment(results.name))
    synchronize(results.directory, is_live=True)
    assert len(search_runs(client, results.name)) == 2
    assert delete_runs(results.directory) is None
    assert get_run_ids(search_runs(client, results.name)) == get_run_ids([foreign_run])


def test_summary_run_is_reused_until_winner_or_scores_change(client, sweep, tmp_path):
    def run_and_get_summary(**settings):
        return get_summary_run(client, run_and_synchronize(sweep | settings, tmp_path).name)

    sweep |= {"metric": "val_loss", "sweep": {"learning_rate": [0.1]}}
    initial_run, updated_run = run_and_get_summary(), run_and_get_summary(time_limit="1h")
    assert updated_run.info.run_id == initial_run.info.run_id
    assert len(get_metric_history(client, updated_run, "winner_val_loss")) == 1
    assert "time_limit" in Path(client.download_artifacts(updated_run.info.run_id, "sweep.yaml")).read_text()
    assert run_and_get_summary(replicates=2).data.metrics != initial_run.data.metrics
