"""A second run with more `epochs`, or without `halving`, trains only the rest and equals a fresh run."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from sweeper.store import journal as journal_module
from tests.support import InlineRunner, run_inline
from trainers import checkpoint_budget
from trainers.pack_state import deserialize_arrays

NET_SOURCE = """
from torch import nn

def build(in_features, out_features):
    layers = nn.Linear(in_features, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, out_features)
    return nn.Sequential(*layers)

class Counting(nn.Linear):
    def __init__(self, in_features, out_features):
        super().__init__(in_features, out_features)
        self.step_count = 0

    def forward(self, x):
        self.step_count += self.training
        return super().forward(x * min(1, self.step_count / 50) if self.training else x)
"""


def build_sweep(epochs, fixed=(), **settings):
    network = {} if settings.keys() & {"model", "trainer"} else {"hidden": [8]}
    fixed = {"epochs": epochs, "batch_size": 64, **network, **dict(fixed)}
    return {"data": "digits", "fixed": fixed, "sweep": {"learning_rate": [0.003, 0.01, 0.03, 0.1]}} | settings


def run_counting_epochs(content, directory):
    """Return the results, and the epoch from which each fit started training."""
    directory.mkdir(exist_ok=True)
    (directory / "net.py").write_text(NET_SOURCE)
    runner = InlineRunner(content, directory)
    results, start_epochs = runner.finish_sweep(), {}
    for job in runner.train_jobs:
        for request in job.fit_requests:
            start_epochs.setdefault((request.candidate_id, job.seed), request.epoch)
    return results, sorted(start_epochs.values())


def assert_equal_results(actual, expected):
    """Compare the ranking, and each fit's state, curve and best weights."""
    assert [(each.id, each.state) for each in actual.candidates] == [
        (each.id, each.state) for each in expected.candidates
    ]
    assert actual.test == pytest.approx(expected.test, rel=1e-4)
    with actual.directory.open_journal() as journal, expected.directory.open_journal() as expected_journal:
        for candidate in actual.candidates:
            for fit, expected_fit in zip(candidate.fits, expected.get_candidate(candidate.id).fits, strict=True):
                assert (fit.epoch, fit.summary.keys()) == (expected_fit.epoch, expected_fit.summary.keys())
                np.testing.assert_allclose(fit.best_history, expected_fit.best_history, rtol=1e-4)
                assert {point.epoch: point.metrics for point in journal.read_curve(fit.key)} == {
                    point.epoch: pytest.approx(point.metrics, rel=1e-4)
                    for point in expected_journal.read_curve(fit.key)
                }
                weights = deserialize_arrays(journal.read_tensors(fit.key, "best"))
                for name, array in deserialize_arrays(expected_journal.read_tensors(fit.key, "best")).items():
                    np.testing.assert_allclose(weights[name], array, atol=1e-4)


def compare_with_fresh_run(directory, first, second):
    """Run `first` and then `second`, compare that with `second` alone, and return its fits' start epochs."""
    run_counting_epochs(first, directory / "continued")
    results, start_epochs = run_counting_epochs(second, directory / "continued")
    assert_equal_results(results, run_counting_epochs(second, directory / "fresh")[0])
    return start_epochs


def count_checkpoint_bytes(results):
    with closing(sqlite3.connect(results.directory.journal_file)) as database:
        return database.execute("SELECT total(length(content)) FROM tensors WHERE kind = 'checkpoint'").fetchone()[0]


@pytest.mark.parametrize(
    ("fixed", "settings", "expected_start_epochs"),
    [
        ({"momentum": 0.9, "lr_decay": 0.8, "keep_prob": 0.7, "shift": 1}, {"replicates": 2}, [4] * 8),
        ({"optimizer": "adamw", "bins": 4, "frequencies": 2}, {"folds": 2}, [4] * 4),
        ({"bags": 3, "evaluate_every": 2}, {"ensemble": True}, [4] * 4),
        ({"optimizer": "adam"}, {"model": "net.py:build"}, [4] * 4),
        ({"schedule": "cosine"}, {}, [0] * 4),
        ({"warmup": 0.2}, {}, [0] * 4),
    ],
)
def test_more_epochs_equal_a_fresh_run(tmp_path, fixed, settings, expected_start_epochs):
    first, second = (build_sweep(epochs, fixed, **settings) for epochs in (4, 7))
    assert compare_with_fresh_run(tmp_path, first, second) == expected_start_epochs


def test_module_with_state_outside_its_buffers_starts_over(tmp_path):
    first, second = (build_sweep(epochs, model="net.py:Counting", sweep={}) for epochs in (2, 4))
    assert compare_with_fresh_run(tmp_path, first, second) == [0]


@pytest.mark.parametrize("epochs", [4, 5])
def test_pruned_module_with_state_outside_its_buffers_starts_over(tmp_path, epochs):
    run_counting_epochs(build_sweep(4, model="net.py:Counting", halving={"min_epochs": 2}), tmp_path)
    assert set(run_counting_epochs(build_sweep(epochs, model="net.py:Counting"), tmp_path)[1]) == {0}


def test_last_epoch_outside_evaluate_every_continues_only_if_it_was_not_the_best(tmp_path):
    sweep = {"learning_rate": [0.1, 1e-20]}  # the second changes no weight, so its first validation is its best
    first, second = (build_sweep(epochs, {"evaluate_every": 3}, sweep=sweep) for epochs in (4, 9))
    assert set(compare_with_fresh_run(tmp_path, first, second)) == {0, 4}


def test_default_evaluate_every_changes_with_epochs(tmp_path):
    fixed = {"batch_size": "full", "train_size": 50}
    first, second = (
        build_sweep(epochs, fixed, sweep={"learning_rate": [0.001]}, metric="val_loss") for epochs in (20, 502)
    )
    assert compare_with_fresh_run(tmp_path, first, second) == [20]


def test_fit_that_stopped_early_does_not_train_again(tmp_path):
    sweep = {"learning_rate": [0.01, 3, 5, 8]}
    first, second = (build_sweep(epochs, {"patience": 2}, sweep=sweep) for epochs in (6, 12))
    start_epochs = compare_with_fresh_run(tmp_path, first, second)
    assert set(start_epochs) == {6}
    assert len(start_epochs) < 4


@pytest.mark.parametrize("fixed", [{"keep_prob": 0.8, "momentum": 0.9}, {"schedule": "cosine"}])
def test_removing_halving_resumes_the_pruned_fits(tmp_path, fixed):
    first = build_sweep(6, fixed, halving={"min_epochs": 2})
    assert compare_with_fresh_run(tmp_path, first, build_sweep(6, fixed)) == [2] * 3


@pytest.mark.parametrize("first_settings", [{}, {"halving": {"min_epochs": 2}}])
def test_more_epochs_under_halving_prune_as_a_fresh_run_does(tmp_path, first_settings):
    compare_with_fresh_run(tmp_path, build_sweep(6, **first_settings), build_sweep(12, halving={"min_epochs": 2}))


def test_tpe_and_finalists_continue(tmp_path):
    sweep = {"learning_rate": {"min": 0.01, "max": 0.3, "scale": "log"}}
    settings = {"search": {"method": "tpe", "candidates": 10}, "sweep": sweep, "finalists": 2, "replicates": 2}
    assert compare_with_fresh_run(tmp_path, build_sweep(2, **settings), build_sweep(3, **settings)).count(2) >= 8


def test_other_seed_or_metric_does_not_continue(tmp_path):
    run_counting_epochs(build_sweep(2), tmp_path)
    assert run_counting_epochs(build_sweep(3, seed=1), tmp_path)[1] == [0] * 4
    assert run_counting_epochs(build_sweep(3, metric="val_loss"), tmp_path)[1] == [0] * 4


def test_user_loop_starts_over_with_more_epochs(tmp_path):
    source = "def fit(params, state):\n    while True:\n        state['n'] = 1\n        yield {'val_accuracy': 1}\n"
    (tmp_path / "loop.py").write_text(source)
    run_counting_epochs(build_sweep(2, trainer="loop.py:fit"), tmp_path)
    assert run_counting_epochs(build_sweep(3, trainer="loop.py:fit"), tmp_path)[1] == [0] * 4


def test_corrupt_checkpoint_starts_over(tmp_path):
    results = run_inline(build_sweep(2), tmp_path)
    with closing(sqlite3.connect(results.directory.journal_file)) as database, database:
        database.execute("UPDATE tensors SET crc = 0 WHERE kind = 'checkpoint' AND candidate = ?", [results.best.id])
    assert run_counting_epochs(build_sweep(3), tmp_path)[1] == [0, 2, 2, 2]


def test_continuing_replaces_the_checkpoints_and_keeps_the_earlier_results(tmp_path):
    first = run_inline(build_sweep(2), tmp_path)
    byte_count = count_checkpoint_bytes(first)
    assert count_checkpoint_bytes(run_inline(build_sweep(3), tmp_path)) == byte_count > 0
    results, start_epochs = run_counting_epochs(build_sweep(2), tmp_path)
    assert (results.best.id, results.best.score, start_epochs) == (first.best.id, first.best.score, [])


@pytest.mark.parametrize("module", [checkpoint_budget, journal_module], ids=["written", "kept"])
def test_checkpoints_are_bounded(tmp_path, monkeypatch, module):
    monkeypatch.setattr(module, "MAX_KEPT_CHECKPOINT_BYTES", 6000)  # a network has 2,440 bytes of weights
    assert 0 < count_checkpoint_bytes(run_inline(build_sweep(2), tmp_path)) <= 6000
    assert run_counting_epochs(build_sweep(3), tmp_path)[1] == [0, 0, 2, 2]
