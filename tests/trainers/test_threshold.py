"""The decision threshold, on simulated calibrated probabilities."""

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import accuracy_score, balanced_accuracy_score, f1_score

from trainers.objective import CLASSIFICATION_METRIC_NAMES
from trainers.threshold import fit_threshold


def generate_probabilities(seed, row_count, prevalence):
    generator = np.random.default_rng(seed)
    y = (generator.random(row_count) < prevalence).astype(np.int64)
    return expit(1.5 * (generator.normal(size=row_count) + 1.5 * y - 0.75) + logit(prevalence)), y


@pytest.mark.parametrize(
    ("metric_name", "compute_score"),
    [
        ("accuracy", accuracy_score),
        ("balanced_accuracy", balanced_accuracy_score),
        ("f1", lambda y, prediction: f1_score(y, prediction, average="macro")),
    ],
)
def test_threshold_is_nearly_optimal_on_new_rows(metric_name, compute_score):
    (probabilities, y), (new_probabilities, new_y) = (generate_probabilities(seed, 5000, 0.2) for seed in (0, 1))
    threshold = fit_threshold(probabilities**3, y, metric_name)
    best_score = max(compute_score(new_y, new_probabilities > value) for value in np.linspace(0.1, 0.7, 13))
    assert compute_score(new_y, new_probabilities**3 > threshold) > best_score - 0.015


@pytest.mark.parametrize("metric_name", ["auc", "average_precision", "loss"])
def test_metric_without_threshold_predicts_a_rare_class_as_often_as_it_occurs(metric_name):
    probabilities, y = generate_probabilities(0, 1000, 0.02)
    assert (probabilities > 0.5).sum() < y.sum() / 4
    assert (probabilities > fit_threshold(probabilities, y, metric_name)).sum() == y.sum()


@pytest.mark.parametrize("metric_name", CLASSIFICATION_METRIC_NAMES)
def test_balanced_classes_mostly_keep_the_default(metric_name):
    thresholds = [fit_threshold(*generate_probabilities(seed, 500, 0.5), metric_name) for seed in range(40)]
    assert thresholds.count(0.5) >= 34


@pytest.mark.parametrize("metric_name", CLASSIFICATION_METRIC_NAMES)
def test_order_of_the_classes_does_not_matter(metric_name):
    for seed in range(10):
        probabilities, y = generate_probabilities(seed, 600, 0.1)
        threshold = fit_threshold(probabilities, y, metric_name)
        assert fit_threshold(1 - probabilities, 1 - y, metric_name) == pytest.approx(1 - threshold)


def test_row_weights_move_the_threshold():
    probabilities, y = generate_probabilities(0, 20_000, 0.5)
    assert fit_threshold(probabilities, y, "accuracy", 1 + 3.0 * y) == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize(
    ("probabilities", "y"), [([0.2], [1]), ([0.2, 0.2], [0, 1]), ([0.1, 0.2], [1, 1]), ([0.1, 0.2, np.nan], [0, 1, 1])]
)
def test_degenerate_input_keeps_the_default(probabilities, y):
    assert {fit_threshold(np.array(probabilities), np.array(y), name) for name in CLASSIFICATION_METRIC_NAMES} == {0.5}
