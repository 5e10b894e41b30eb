"""Simulated learning curves, whose expected values are known up to twice their length."""

import math
from functools import cache

import numpy as np
from scipy.signal import lfilter

from sweeper.results.analysis.curve_diagnosis import diagnose_curves
from sweeper.store.records import EpochMetrics
from tests.results.advice_simulation.tally import Truth
from tests.support import prepare_test_sweep

SCENARIOS = (
    "flat and noisy",
    "flat, autocorrelated",
    "unstable",
    "near-zero loss with spikes",
    "overfitting",
    "underfitting",
    "still improving",
    "barely started",
    "levelling off",
    "imbalanced",
)
GOALS = {"val_accuracy": "max", "val_auc": "max", "val_rmse": "min", "val_loss": "min", "reward": "max"}


@cache
def build_metadata(metric):
    metadata = prepare_test_sweep({"data": "circle"}).metadata
    return metadata.model_copy(update={"metric": metric, "goal": GOALS[metric], "data": None})


def draw_log_uniform(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def draw_autoregressive_noise(rng, shape, correlation):
    """Return stationary noise of unit variance, with `correlation` between neighbors on the last axis."""
    innovations = rng.standard_normal(shape)
    innovations[..., 1:] *= math.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], innovations)


def draw_expected_losses(rng, scenario, point_count):
    """Return the expected training and validation losses [2 * point_count] of a model whose initial loss is 1."""
    time = np.arange(1, 2 * point_count + 1) / point_count
    floor = draw_log_uniform(rng, 0.05, 0.6)
    time_constant = draw_log_uniform(rng, 0.02, 0.1)
    if scenario in ("underfitting", "imbalanced"):
        floor = rng.uniform(0.5, 0.9)
    elif scenario == "near-zero loss with spikes":
        floor, time_constant = draw_log_uniform(rng, 1e-7, 1e-3), draw_log_uniform(rng, 0.01, 0.04)
    elif scenario == "still improving":
        time_constant = draw_log_uniform(rng, 0.3, 3)
    elif scenario == "barely started":
        time_constant = draw_log_uniform(rng, 3, 30)
    elif scenario == "levelling off":
        time_constant = draw_log_uniform(rng, 0.08, 0.4)
    decay = np.exp(-time / time_constant)
    if scenario in ("still improving", "levelling off") and rng.random() < 0.5:
        decay = (1 + 2 * time / time_constant) ** -rng.uniform(0.7, 2.5)
    validation = floor + (1 - floor) * decay
    train = validation - floor * rng.uniform(-0.1, 0.3) * (1 - decay)
    if scenario == "overfitting":
        progress = (time - rng.uniform(0.1, 0.6)).clip(0)
        train = train * np.exp(-rng.uniform(1, 6) * progress)
        validation = validation + floor * rng.choice([0, draw_log_uniform(rng, 0.2, 2)], p=[0.2, 0.8]) * progress
    return train, validation


def simulate_curve(rng, scenario):
    """Return the diagnosed kind of one simulated winner's curve, and the truth of each kind."""
    point_count = round(draw_log_uniform(rng, 5, 300))
    train, validation = draw_expected_losses(rng, scenario, point_count)
    deviation, correlation = draw_log_uniform(rng, 0.002, 0.06), rng.uniform(0, 0.5)
    if scenario == "flat, autocorrelated":
        correlation = rng.uniform(0.5, 0.9)
    elif scenario in ("unstable", "near-zero loss with spikes"):
        deviation = draw_log_uniform(rng, 0.2, 0.8)
    # The winner is the best of several equal candidates, so its noise is lucky.
    shape = (rng.choice([1, 5, 30]), point_count)
    noise = draw_autoregressive_noise(rng, shape, correlation)
    if deviation > 0.1:
        noise += (rng.random(shape) < 0.05) * rng.exponential(3, shape)
    train_noise = rng.uniform(0, 0.6) * (noise + draw_autoregressive_noise(rng, shape, correlation)) / 2
    losses = validation[:point_count] * np.exp(deviation * noise)

    metric = "val_auc" if scenario == "imbalanced" else rng.choice(list(GOALS))
    power, factor = (0.5, 7.0) if metric == "val_rmse" else (1, 1.0 if metric == "val_loss" else rng.uniform(0.2, 0.5))
    expected_errors, errors = factor * validation**power, factor * losses**power
    if metric in ("val_accuracy", "val_auc") and scenario == "overfitting":  # overconfidence changes few predictions
        expected_errors = factor * np.minimum.accumulate(validation)
        errors = expected_errors[:point_count] * np.exp(deviation * noise)
    if metric == "val_accuracy":  # rows near the decision boundary flip between epochs
        row_count = round(draw_log_uniform(rng, 100, 10_000))
        flips = 0.4 * np.sqrt(errors * row_count) * draw_autoregressive_noise(rng, shape, correlation)
        errors = np.round(errors * row_count + flips).clip(0, row_count) / row_count
    winner = errors.min(1).argmin()
    scores = {"val_rmse": errors, "val_loss": errors, "reward": 300 - 500 * errors}.get(metric, 1 - errors)
    series = {metric: scores[winner]}
    if rng.random() < 0.8:
        series |= {
            "val_loss": losses[winner],
            "train_loss": train[:point_count] * np.exp(deviation * train_noise[winner]),
        }
    interval = int(rng.choice([1, 1, 1, 10]))
    curve = [
        EpochMetrics(interval * (index + 1), 0, {name: float(values[index]) for name, values in series.items()})
        for index in range(point_count)
    ]
    best_error = expected_errors[:point_count].min()
    scale = max(best_error, 0.05 * expected_errors[0])
    if metric == "reward":  # it has no known perfect score, so its unit is the progress so far
        scale = max(expected_errors[0] - best_error, 1e-9)
    gain = (best_error - expected_errors.min()) / scale
    is_perfect = errors[winner].min() == 0
    last_index = point_count - 1
    rise, ratio = (
        validation[last_index] / validation[:point_count].min() - 1,
        validation[last_index] / train[last_index],
    )
    truths = build_curve_truths(0 if is_perfect else gain, rise, ratio, deviation)
    return diagnose_curves(build_metadata(str(metric)), [curve], {}).kind, truths


def build_curve_truths(gain, rise, ratio, jitter):
    """Return each kind's truth.

    `gain` is the relative fall of the error in as many epochs again, `rise` that of the validation loss from its
    minimum, `ratio` the validation loss over the training loss, and `jitter` the noise of its logarithm.
    """
    return {
        "improving": Truth(gain > 0.05, gain < 0.01),
        "settled": Truth(gain < 0.01 and rise < 0.02 and ratio < 1.5 and jitter < 0.07, gain > 0.05),
        "overfits": Truth(rise > 0.2 or ratio > 3, rise < 0.02 and ratio < 1.5),
        "unstable": Truth(jitter > 0.2, jitter < 0.07),
    }


def record_diagnosis(tally, scenario, kind, truths):
    labels = {"improving": "still improving", "settled": "levelled off"}
    for name, truth in truths.items():
        tally.record_sweep(scenario, f"Fit: {labels.get(name, name)}", [(kind == name, truth)])


def simulate_curves(tally, seed, count):
    """Record `count` curves of each scenario."""
    for index, scenario in enumerate(SCENARIOS):
        rng = np.random.default_rng([seed, index])
        for _ in range(count):
            record_diagnosis(tally, scenario, *simulate_curve(rng, scenario))
