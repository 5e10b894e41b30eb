"""Metrics against scikit-learn's, and jackknife pseudovalues."""

import numpy as np
import pytest
import torch
from sklearn import metrics as sklearn_metrics

from trainers.ensemble import Predictions
from trainers.interface import Problem
from trainers.losses import OutputHead
from trainers.metrics import METRICS, compute_pseudovalues


@pytest.fixture(params=[np.asarray, torch.tensor], ids=["numpy", "torch"])
def convert(request):
    return request.param


@pytest.mark.parametrize("seed", range(12))
def test_classification_metrics_equal_scikit_learn(seed, convert):
    rng = np.random.default_rng(seed)
    class_count, positive_class = 2 + seed % 3, seed // 6
    class_priors = rng.dirichlet(np.ones(class_count))
    y = np.concatenate([np.arange(class_count), rng.choice(class_count, 60, p=class_priors)])
    weights = np.concatenate([np.ones(class_count), rng.integers(4, size=60)]) if seed % 2 else None
    probabilities = rng.integers(1, 5, (3, class_count, len(y))).astype(float)  # few values, to cause ties
    probabilities /= probabilities.sum(1, keepdims=True)
    prediction = OutputHead("cross_entropy", class_count).predict(convert(probabilities))
    assert prediction.tolist() == probabilities.argmax(1).tolist()
    predictions = Predictions(prediction, prediction, convert(probabilities))
    problem = Problem("", "max", class_count=class_count, positive_class=positive_class)
    for index, scores in enumerate(probabilities):
        ranked = (y == positive_class, scores[positive_class]) if class_count == 2 else (y, scores.T)
        expected = {
            "accuracy": sklearn_metrics.accuracy_score(y, scores.argmax(0), sample_weight=weights),
            "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(y, scores.argmax(0), sample_weight=weights),
            "f1": sklearn_metrics.f1_score(y, scores.argmax(0), average="macro", sample_weight=weights),
            "auc": sklearn_metrics.roc_auc_score(*ranked, multi_class="ovr", sample_weight=weights),
            "average_precision": sklearn_metrics.average_precision_score(*ranked, sample_weight=weights),
        }
        arguments = predictions, convert(y), problem, None if weights is None else convert(weights)
        assert {name: METRICS[name](*arguments)[index].item() for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_regression_metrics_use_target_units(is_weighted, convert):
    y, prediction, weights = np.random.default_rng(0).random((3, 50))
    problem = Problem("", "min", target_center=200_000, target_scale=900)
    unscaled = [values * 900 + 200_000 for values in (y, prediction)]
    expected = {
        "rmse": sklearn_metrics.root_mean_squared_error,
        "mae": sklearn_metrics.mean_absolute_error,
        "r2": sklearn_metrics.r2_score,
    }
    predictions = Predictions(*[convert(prediction[None])] * 3)
    for name, metric in expected.items():
        actual = METRICS[name](predictions, convert(y), problem, convert(weights) if is_weighted else None).item()
        assert actual == pytest.approx(metric(*unscaled, sample_weight=weights if is_weighted else None))


def test_pseudovalues_of_mean_equal_jackknife_fold_means():
    loss = torch.rand(2, 100, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    actual = compute_pseudovalues("loss", Predictions(loss, loss, loss), torch.zeros(100), Problem("", "min"))
    assert np.allclose(actual, loss.view(2, 5, 20).mean(1))
