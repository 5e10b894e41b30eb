"""Greedy ensemble selection and temperature scaling, on simulated predictions."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

from trainers.ensemble_selection import combine_outputs, fit_temperature, select_ensemble


def generate_classes(generator, row_count, class_count=3):
    """Return calibrated logits [row, class], and labels that are drawn from them."""
    logits = 2 * generator.normal(size=(row_count, class_count))
    return logits, (logits + generator.gumbel(size=logits.shape)).argmax(1)


@pytest.mark.parametrize("seed", range(5))
def test_ensemble_of_small_sample_beats_best_candidate_on_new_rows(seed):
    generator = np.random.default_rng(seed)
    logits, y = generate_classes(generator, 3200)
    outputs = [softmax(logits + noise * generator.normal(size=logits.shape), 1) for noise in np.linspace(0.8, 3, 16)]
    weights = select_ensemble((output[:200] for output in outputs), y[:200], "accuracy")
    assert weights.sum() == pytest.approx(1)
    assert weights.min() >= 0
    best_loss = min(log_loss(y[200:], output[200:]) for output in outputs)
    assert log_loss(y[200:], combine_outputs(outputs, weights)[200:]) < best_loss


def test_complementary_errors_get_their_optimal_weights_and_invalid_outputs_get_none():
    y, error = np.random.default_rng(0).normal(size=(2, 100))
    outputs = [y * np.nan, y + error, y - 3 * error, y * np.inf, y + 50]
    assert select_ensemble(outputs, y, "rmse").tolist() == [0, 0.75, 0.25, 0, 0]


def test_mae_tolerates_an_outlier_that_rmse_does_not():
    y = np.zeros(100)
    outputs = [np.where(np.arange(100), 0, 50.0), np.ones(100)]
    assert [select_ensemble(outputs, y, metric).argmax() for metric in ("mae", "rmse")] == [0, 1]


def test_balanced_accuracy_prefers_the_candidate_that_predicts_the_rare_classes():
    y = np.repeat([0, 1, 2], [94, 3, 3])
    outputs = [np.tile([0.94, 0.03, 0.03], (100, 1)), 0.3 + 0.1 * np.eye(3)[y]]
    assert [select_ensemble(outputs, y, metric).argmax() for metric in ("accuracy", "balanced_accuracy")] == [0, 1]


def test_row_weights_equal_repeated_rows():
    generator = np.random.default_rng(0)
    logits, y = generate_classes(generator, 60)
    outputs = [softmax(logits + 2 * generator.normal(size=logits.shape), 1) for _ in range(8)]
    counts = generator.integers(0, 5, 60)
    expected = select_ensemble([output.repeat(counts, 0) for output in outputs], y.repeat(counts), "f1")
    assert select_ensemble(outputs, y, "f1", counts.astype(np.float32)).tolist() == expected.tolist()
    assert select_ensemble(outputs, y, "f1").tolist() != expected.tolist()


@pytest.mark.parametrize("factor", [0.4, 1, 3])
def test_temperature_undoes_a_scaling_of_the_logits(factor):
    logits, y = generate_classes(np.random.default_rng(0), 20_000)
    probabilities = softmax(factor * logits, 1)
    temperature = fit_temperature(probabilities, y)
    assert temperature == pytest.approx(factor, rel=0.04)
    assert combine_outputs([probabilities], [1], temperature) == pytest.approx(softmax(logits, 1), abs=0.02)


def test_temperature_stays_moderate_without_validation_errors():
    y = np.arange(60) % 2
    assert 0.6 < fit_temperature(np.where(y[:, None], [0.05, 0.95], [0.95, 0.05]), y) < 1
