"""Resumed sweeps neither lose nor repeat training, and test data does not affect selection. Runs without Ray."""

import time

import numpy as np
import pytest

from sweeper.engine import worker
from sweeper.engine.messages import Crash, EvaluationJob, JobReport
from tests.support import InlineRunner, run_inline

SWEEP = {
    "data": "circle",
    "fixed": {"epochs": 6, "hidden": [8], "momentum": 0.5},
    "sweep": {"learning_rate": [0.03, 0.3], "keep_prob": [0.8, 1], "bags": [1, 2]},
}


def list_trained_requests(runner):
    return [(request.params, request.epoch) for job in runner.train_jobs for request in job.fit_requests]


def read_approximate_curves(results):
    return {
        candidate.id: [(point.epoch, pytest.approx(point.metrics, rel=1e-4)) for point in results.curve(candidate.id)]
        for candidate in results.candidates
    }


def read_curves(results):
    return {
        candidate.id: [(point.epoch, point.metrics) for point in results.curve(candidate.id)]
        for candidate in results.candidates
    }


@pytest.fixture
def reference_results(tmp_path):
    return run_inline(SWEEP, tmp_path / "reference")


@pytest.fixture
def interrupted_runner(tmp_path, monkeypatch):
    """A driver that is killed after its pack's second report."""
    monkeypatch.setattr(worker, "_MIN_REPORT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(worker, "_MAX_REPORT_INTERVAL_SECONDS", 0)
    runner = InlineRunner(SWEEP, tmp_path)
    runner.worker.assign_job(runner.dispatcher.acquire_job("a", 1, False))
    for _ in range(2):
        runner.dispatcher.record_report("a", runner.worker.run_until_report())
    return runner


def test_sweep_resumes_from_checkpoints_after_driver_crash(interrupted_runner, reference_results, tmp_path):
    resumed_runner = InlineRunner(SWEEP, tmp_path)
    assert read_curves(resumed_runner.finish_sweep()) == read_approximate_curves(reference_results)
    assert [epoch for _, epoch in list_trained_requests(resumed_runner)] == [2] * 8
    with resumed_runner.directory.open_journal() as journal:
        assert all(journal.read_tensors(key, "checkpoint") for key in journal.read_fits())  # for a larger `epochs`


def test_pack_resumes_from_checkpoints_after_worker_crash(interrupted_runner, reference_results):
    interrupted_runner.dispatcher.release_job("a", Crash("killed", "SIGKILL"))
    assert read_curves(interrupted_runner.finish_sweep()) == read_approximate_curves(reference_results)
    assert [epoch for _, epoch in list_trained_requests(interrupted_runner)] == [2] * 8


def test_truncated_checkpoint_restarts_only_its_fit(interrupted_runner, reference_results, tmp_path):
    interrupted_runner.journal._execute(
        "UPDATE tensors SET content = substr(content, 1, 99) WHERE kind = 'checkpoint' AND candidate = ?",
        reference_results.best.id,
    )
    resumed_runner = InlineRunner(SWEEP, tmp_path)
    assert read_curves(resumed_runner.finish_sweep()) == read_approximate_curves(reference_results)
    assert sorted(epoch for _, epoch in list_trained_requests(resumed_runner)) == [0] + [2] * 7


def test_rerun_trains_only_new_candidates(tmp_path):
    run_inline(SWEEP, tmp_path)
    assert InlineRunner(SWEEP, tmp_path).dispatcher.is_finished
    extended_runner = InlineRunner(SWEEP | {"sweep": SWEEP["sweep"] | {"learning_rate": [0.03, 0.1, 0.3]}}, tmp_path)
    assert len(extended_runner.finish_sweep().candidates) == 12
    assert [params["learning_rate"] for params, _ in list_trained_requests(extended_runner)] == [0.1] * 4


def test_disabling_halving_completes_pruned_candidates(tmp_path, reference_results):
    halving_results = run_inline(SWEEP | {"halving": {"min_epochs": 2}}, tmp_path)
    assert [candidate.state for candidate in halving_results.candidates].count("pruned") == 6
    assert read_curves(run_inline(SWEEP, tmp_path)) == read_approximate_curves(reference_results)


def test_tpe_proposals_are_unchanged_by_interruption(tmp_path):
    content = SWEEP | {"sweep": {"lambda": {"min": 0, "max": 0.1}}, "search": {"method": "tpe", "candidates": 16}}
    interrupted_runner = InlineRunner(content, tmp_path)
    interrupted_runner.dispatcher.acquire_job("a", 2, False)
    assert len(interrupted_runner.sweep_state.proposals) == 8
    resumed, expected = run_inline(content, tmp_path), run_inline(content, tmp_path / "expected")
    assert [(candidate.id, candidate.state) for candidate in resumed.candidates] == [
        (candidate.id, "finished") for candidate in expected.candidates
    ]


def test_time_limit_stops_sweep_and_evaluates_current_winner(tmp_path):
    content = SWEEP | {"fixed": {"epochs": 10**6, "evaluate_every": 1}}
    runner = InlineRunner(content, tmp_path)
    _ = runner.worker._training_data
    runner.dispatcher._deadline = time.monotonic() + 0.5
    results = runner.finish_sweep()
    assert (results.state, results.is_successful, results.best.state) == ("stopped", True, "pending")
    assert results.test["accuracy"] > 0.5


def test_out_of_memory_error_splits_pack(tmp_path, reference_results):
    runner = InlineRunner(SWEEP, tmp_path)
    assert len(runner.dispatcher.acquire_job("a", 1, False).fit_requests) == 8
    runner.dispatcher.record_report("a", JobReport(error="torch.OutOfMemoryError: CUDA out of memory"))
    runner.dispatcher.release_job("a")
    assert read_curves(runner.finish_sweep()) == read_approximate_curves(reference_results)
    assert [len(job.fit_requests) for job in runner.train_jobs] == [4, 4]


def test_diverged_candidate_never_wins_and_all_diverged_fails_sweep(tmp_path):
    content = {"data": "circle", "fixed": {"loss": "mse", "epochs": 2}, "sweep": {"learning_rate": [1e9, 0.01]}}
    results = run_inline(content, tmp_path)
    assert [(candidate.state, candidate.score is None) for candidate in results.candidates] == [
        ("finished", False),
        ("diverged", True),
    ]
    results = run_inline(content | {"sweep": {"learning_rate": [1e9]}}, tmp_path)
    assert (results.best, results.state, results.is_successful) == (None, "failed", False)
    assert "every candidate diverged" in results.status.reason


def write_table(path, seed, invert_labels=False):
    features = np.random.default_rng(seed).normal(size=(80, 2))
    rows = [
        f"{first:.4f},{second:.4f},{'yes' if (first > second) != invert_labels else 'no'}" for first, second in features
    ]
    path.write_text("\n".join(["a,b,label", *rows]))


TABLE_SWEEP = SWEEP | {"data": {"source": "train.csv", "target": "label", "test": "test.csv"}}


def test_test_rows_are_used_only_for_winner_and_do_not_affect_ranking(tmp_path):
    write_table(tmp_path / "train.csv", 0)
    write_table(tmp_path / "test.csv", 1)
    first_runner = InlineRunner(TABLE_SWEEP, tmp_path)
    original_results = first_runner.finish_sweep()
    assert [job.fit_requests[0].params for job in first_runner.jobs if isinstance(job, EvaluationJob)] == [
        original_results.best.params
    ]

    write_table(tmp_path / "test.csv", 1, invert_labels=True)
    second_runner = InlineRunner(TABLE_SWEEP, tmp_path)
    inverted_results = second_runner.finish_sweep()
    assert list_trained_requests(second_runner) == []
    assert [(candidate.id, candidate.score) for candidate in inverted_results.candidates] == [
        (candidate.id, candidate.score) for candidate in original_results.candidates
    ]
    assert inverted_results.test["accuracy"] == pytest.approx(1 - original_results.test["accuracy"])


def test_changed_data_creates_separate_candidates_and_keeps_previous_scores(tmp_path):
    write_table(tmp_path / "test.csv", 1)
    outcomes = []
    for seed in (0, 2, 0):
        write_table(tmp_path / "train.csv", seed)
        runner = InlineRunner(TABLE_SWEEP, tmp_path)
        outcomes.append(
            ({candidate.id for candidate in runner.finish_sweep().candidates}, len(list_trained_requests(runner)))
        )
    assert [count for _, count in outcomes] == [8, 8, 0]
    assert not outcomes[0][0] & outcomes[1][0]
