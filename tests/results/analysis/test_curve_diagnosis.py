"""The diagnosis of learning curves."""

import numpy as np
import pytest

from sweeper.results.analysis.curve_diagnosis import diagnose_curves
from sweeper.store.records import EpochMetrics
from tests.results.advice_simulation.curves import build_metadata
from tests.support import run_inline

EPOCHS = np.arange(1, 31)
DECAY = 0.5**EPOCHS
NOISE = np.random.default_rng(0).standard_normal(30)


def diagnose_series(metric, params=None, **series):
    columns = {name: np.broadcast_to(values, EPOCHS.shape).tolist() for name, values in series.items()}
    curve = [EpochMetrics(index + 1, 0, {name: columns[name][index] for name in columns}) for index in range(30)]
    return diagnose_curves(build_metadata(metric), [curve], params or {})


LOSSES = {
    "validation loss rises": ("overfits", 1 / EPOCHS, 1 / EPOCHS + EPOCHS / 50),
    "large gap": ("overfits", DECAY + 0.01, DECAY + 0.5),
    "losses decrease": ("improving", 1 / EPOCHS, 1.1 / EPOCHS),
    "high plateau": ("settled", 2 + DECAY, 2.02 + DECAY),
    "losses on different scales": ("settled", 0.1 + DECAY, 10 * (0.1 + DECAY)),
    "constant": ("settled", 0.5, 0.5),
    "large jumps": ("unstable", 0.3 + DECAY, (0.3 + DECAY) * np.exp(0.5 * NOISE)),
    "barely started": (None, 1 - EPOCHS / 3000, 1 - EPOCHS / 3000),
}


@pytest.mark.parametrize(("expected_kind", "train_loss", "val_loss"), LOSSES.values(), ids=LOSSES)
def test_loss_curves_are_classified(expected_kind, train_loss, val_loss):
    assert diagnose_series("val_loss", train_loss=train_loss, val_loss=val_loss).kind == expected_kind


def test_custom_metric_is_diagnosed_without_losses():
    assert diagnose_series("reward", reward=10.0 * EPOCHS - 100).kind == "improving"
    kind, text = diagnose_series("reward", reward=50.0 - (EPOCHS - 10) ** 2)
    assert kind is None
    assert text.startswith("The winner got worse")


def test_improvement_is_reported_with_overfitting():
    text = diagnose_series(
        "val_accuracy", val_accuracy=0.9 - 0.5 / EPOCHS**0.5, train_loss=1 / EPOCHS, val_loss=1 / EPOCHS + EPOCHS / 50
    ).text
    assert "still improving: its median val_accuracy went from 0.7921 in epochs 19 to 24 to 0.8046" in text
    assert "It also overfits" in text


def test_loss_that_multiplies_near_zero_is_no_overfitting():
    val_loss = 0.1**EPOCHS + 1e-7 * EPOCHS**2 * np.exp(NOISE)
    kind = diagnose_series("val_accuracy", val_accuracy=0.99, train_loss=0.5**EPOCHS, val_loss=val_loss).kind
    assert kind == "settled"


def test_noisy_plateau_with_a_late_best_epoch_has_levelled_off():
    scatter = 0.06 * (NOISE.reshape(5, 6) - NOISE.reshape(5, 6).mean(1, keepdims=True))
    scatter[0] += [1.6, 0.6, -0.1, -0.5, -0.8, -0.8]
    scatter[4, 4:] += [-0.1, 0.1]
    rmse = (np.array([3.19, 2.29, 2.27, 2.34, 2.27])[:, None] + scatter).ravel()
    assert (
        diagnose_series("val_rmse", val_rmse=rmse, val_loss=(rmse / 8) ** 2, train_loss=0.07 + DECAY).kind == "settled"
    )


def test_accuracy_of_imbalanced_classes_is_ignored_under_auc():
    losses = {"train_loss": 0.24 + DECAY, "val_loss": 0.24 + DECAY}
    diagnosis = diagnose_series("val_auc", val_auc=0.85 - DECAY / 2, val_accuracy=0.92, train_accuracy=0.92, **losses)
    assert diagnosis.text.startswith("The winner's val_auc had levelled off.")
    assert "Try" not in diagnosis.text


IMPROVING = {"train_loss": 1 / EPOCHS, "val_loss": 1 / EPOCHS, "val_accuracy": 1 - 0.3 / EPOCHS}
RISING_LOSS = {"train_loss": 0.3 + 1 / EPOCHS, "val_loss": 0.2 + EPOCHS / 100, "val_accuracy": 0.95}


@pytest.mark.parametrize(
    ("params", "series", "default_kind"),
    [
        ({"schedule": "cosine"}, IMPROVING, "improving"),
        ({"patience": 3, "epochs": 100}, IMPROVING, "improving"),
        ({"label_smoothing": 0.2}, RISING_LOSS, "overfits"),
        ({"class_weight": 5}, RISING_LOSS, "overfits"),
    ],
)
def test_curve_that_a_parameter_explains_is_not_diagnosed(params, series, default_kind):
    assert diagnose_series("val_accuracy", **series).kind == default_kind
    assert diagnose_series("val_accuracy", params, **series).kind in ("settled", None)


@pytest.mark.parametrize(
    ("expected_kind", "fixed"),
    [
        ("improving", {"learning_rate": 0.02, "epochs": 10}),
        ("overfits", {"hidden": [64, 64], "train_size": 20, "optimizer": "adam", "learning_rate": 0.03}),
    ],
)
def test_real_training_is_classified(tmp_path, expected_kind, fixed):
    assert run_inline({"data": "circle", "fixed": fixed}, tmp_path).diagnosis.kind == expected_kind
