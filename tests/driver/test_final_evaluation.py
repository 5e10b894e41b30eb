"""The winner's stored weights must reach its recorded validation score."""

import pytest

from sweeper.driver.final_evaluator import matches_recorded_score
from sweeper.errors import SweeperError
from sweeper.spec.parameters import CLASSIFICATION_METRICS
from sweeper.store.records import Fit
from tests.support import InlineRunner, prepare_test_sweep, run_inline
from trainers.interface import ScoreRecord

SWEEP = {"data": "circle", "fixed": {"epochs": 10, "hidden": [8]}, "sweep": {"learning_rate": [1e-6, 0.5]}}


@pytest.mark.parametrize("metric", CLASSIFICATION_METRICS)
def test_mismatched_weights_retrain_only_the_affected_fit(tmp_path, metric):
    content = SWEEP | {"metric": metric}
    expected = run_inline(content, tmp_path / "expected")
    runner = InlineRunner(content, tmp_path)
    runner.worker.assign_job(runner.dispatcher.acquire_job("a", 1, False))
    while not (report := runner.worker.run_until_report()).is_done:
        runner.dispatcher.record_report("a", report)
    runner.dispatcher.record_report("a", report)
    best_key, worst_key = (result.best_fit.key for result in runner.sweep_state.rank_candidates())
    runner.journal.write_tensors(best_key, "best", runner.journal.read_tensors(worst_key, "best"))
    runner.dispatcher.release_job("a")

    results = runner.finish_sweep()
    assert [[request.params for request in job.fit_requests] for job in runner.train_jobs] == [[expected.best.params]]
    assert "Training it again" in runner.events[0].text
    assert results.test == pytest.approx(expected.test, rel=1e-3)


NONDETERMINISTIC_NET = """
from torch import nn

class Net(nn.Linear):
    def __init__(self, in_features, out_features):
        super().__init__(in_features, out_features)
        self.scale = 1  # no buffer, so it is not stored with the weights

    def forward(self, x):
        self.scale += 0.1 * self.training
        return super().forward(x) * self.scale
"""


def test_repeated_score_mismatch_raises(tmp_path):
    (tmp_path / "net.py").write_text(NONDETERMINISTIC_NET)
    runner = InlineRunner(
        {"data": "circle", "model": "net.py:Net", "metric": "val_loss", "fixed": {"epochs": 2}}, tmp_path
    )
    with pytest.raises(SweeperError, match=r"reach val_loss .* was recorded, also after training it again"):
        runner.finish_sweep()
    assert len(runner.train_jobs) == 2


@pytest.mark.parametrize(
    ("metric", "score", "expected"),
    [
        ("accuracy", 0.88, True),
        ("accuracy", 0.87, False),
        ("balanced_accuracy", 0.8, True),
        ("balanced_accuracy", 0.6, False),
        ("loss", 0.9001, True),
        ("loss", 0.91, False),
    ],
)
def test_matches_recorded_score_tolerates_two_flipped_rows_and_rounding(metric, score, expected):
    metadata = prepare_test_sweep({"data": "circle", "metric": f"val_{metric}"}).metadata
    fit = Fit("id", 0, best_history=[ScoreRecord(1, 0.9, 0.5)])
    validation = {"rows": 100, "confusion": [[88, 2], [1, 9]], "metrics": {metric: score}}
    assert matches_recorded_score(metadata, fit, validation) == expected
