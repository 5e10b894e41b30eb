import numpy as np
import pytest
import torch
from scipy import stats

from sweeper.results.analysis.confidence_interval import compute_confidence_interval
from trainers.ensemble import Predictions
from trainers.interface import Problem
from trainers.metrics import METRICS, compute_pseudovalues


@pytest.mark.parametrize("correct_count", [0, 1, 35, 68, 69])
def test_accuracy_uses_wilson_interval(correct_count):
    interval = compute_confidence_interval(
        "accuracy", {"rows": 69, "metrics": {"accuracy": correct_count / 69}, "samples": []}
    )
    assert (interval.low, interval.high) == pytest.approx(
        stats.binomtest(correct_count, 69).proportion_ci(method="wilson")
    )


@pytest.mark.parametrize("metric", ["balanced_accuracy", "f1", "auc"])
def test_perfect_score_interval_widens_with_a_rare_class(metric):
    def compute_lower_bound(confusion):
        split = {"rows": 100, "metrics": {metric: 1.0}, "samples": [1.0] * 20, "confusion": confusion}
        assert compute_confidence_interval(metric, split).high == 1
        return compute_confidence_interval(metric, split).low

    assert compute_lower_bound([[97, 0], [0, 3]]) < 0.8 < compute_lower_bound([[50, 0], [0, 50]]) < 0.97


@pytest.mark.parametrize(("metric", "true_score"), [("rmse", 0.5), ("mae", 0.5 * (2 / np.pi) ** 0.5), ("r2", 0.75)])
def test_regression_interval_has_nominal_coverage(metric, true_score):
    rng, problem, covered_count = np.random.default_rng(0), Problem(metric=f"val_{metric}", goal="min"), 0
    for _ in range(200):
        y = torch.tensor(rng.normal(0, 1, 100))
        prediction = (y + torch.tensor(rng.normal(0, 0.5, 100)))[None]
        predictions = Predictions(prediction, prediction, prediction)
        split = {
            "metrics": {metric: METRICS[metric](predictions, y, problem).item()},
            "samples": compute_pseudovalues(metric, predictions, y, problem)[0].tolist(),
        }
        interval = compute_confidence_interval(metric, split)
        covered_count += interval.low <= true_score <= interval.high
    assert 0.905 <= covered_count / 200 <= 0.99


@pytest.mark.parametrize("sample_count", [3, 5, 20])
def test_error_interval_uses_t_quantile_on_log_scale(sample_count):
    samples = np.random.default_rng(0).normal(2, 0.1, sample_count)
    interval = compute_confidence_interval("rmse", {"metrics": {"rmse": 2.0}, "samples": samples.tolist()})
    assert 2 * np.log(interval.high / 2) == pytest.approx(stats.t.ppf(0.975, sample_count - 1) * stats.sem(samples))


def test_error_interval_is_none_for_two_rows():
    assert compute_confidence_interval("rmse", {"rows": 2, "metrics": {"rmse": 1.0}, "samples": []}) is None
