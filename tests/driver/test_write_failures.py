"""Whichever write of the journal fails, the rerun ends with complete curves and weights that reproduce each score."""

import itertools
import sqlite3
from contextlib import suppress

import pytest

from sweeper.engine import worker
from sweeper.errors import SweeperError
from sweeper.store import journal as journal_module
from sweeper.store.records import SweepStatus
from tests.support import InlineRunner, prepare_test_sweep, run_inline
from trainers.inference import TrainedModel
from trainers.interface import Problem

SWEEP = {
    "data": "circle",
    "metric": "val_loss",
    "fixed": {"epochs": 3, "hidden": [4], "momentum": 0.5, "batch_size": 100},
    "sweep": {"learning_rate": [0.03, 0.3]},
    "halving": {"min_epochs": 2, "factor": 2},
}
WRITE_KEYWORDS = ("INSERT", "REPLACE", "DELETE", "CREATE", "RELEASE")


class FailingConnection(sqlite3.Connection):
    """Fails the write or commit after `remaining_write_count` others. Later ones succeed, as on a full disk."""

    remaining_write_count = -1

    def execute(self, statement, *values):
        self.count_write(statement)
        return super().execute(statement, *values)

    def executemany(self, statement, rows):
        self.count_write(statement)
        return super().executemany(statement, rows)

    def count_write(self, statement):
        if statement.startswith(WRITE_KEYWORDS):
            FailingConnection.remaining_write_count -= 1
            if FailingConnection.remaining_write_count == -1:
                raise sqlite3.OperationalError("database or disk is full")


def read_curves(results):
    return {
        candidate.id: [(point.epoch, point.metrics["val_loss"]) for point in results.curve(candidate.id)]
        for candidate in results.candidates
    }


def test_failure_at_each_write_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "_MIN_REPORT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(worker, "_MAX_REPORT_INTERVAL_SECONDS", 0)
    expected_curves = read_curves(run_inline(SWEEP, tmp_path / "reference"))
    validation = prepare_test_sweep(SWEEP).dataset.validation
    connect = sqlite3.connect
    monkeypatch.setattr(
        journal_module.sqlite3, "connect", lambda *args, **kwargs: connect(*args, factory=FailingConnection, **kwargs)
    )
    for write_index in itertools.count():
        project, runner = tmp_path / str(write_index), None
        FailingConnection.remaining_write_count = write_index
        with suppress(SweeperError):
            (runner := InlineRunner(SWEEP, project)).finish_sweep()
        if FailingConnection.remaining_write_count >= 0:
            FailingConnection.remaining_write_count = -1
            break
        with suppress(SweeperError):  # the journal is closed if only a reader failed
            if runner:
                runner.sweep_state.write_final_status(SweepStatus(state="failed"))
                runner.journal.close()

        results = run_inline(SWEEP, project)
        assert results.test
        for candidate in results.candidates:
            curve = read_curves(results)[candidate.id]
            assert curve == [pytest.approx(point, rel=1e-4) for point in expected_curves[candidate.id]]
            with results.directory.open_journal() as journal:
                weights = journal.read_tensors(candidate.best_fit.key, "best")
            model = TrainedModel(
                Problem.from_json(results.metadata.get_problem_json()),
                *results.metadata.split_params(candidate.params),
                weights,
            )
            assert model.predict_split(validation).loss.mean() == pytest.approx(candidate.score, rel=1e-4)
    assert write_index > 60
