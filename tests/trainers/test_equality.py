"""Neither packing nor the backend changes a result: every curve equals that of plain torch in float64."""

import random

import numpy as np
import pytest

from tests.trainers import torch_reference
from tests.trainers.toy_problems import assert_same_curve, make_problem, make_resume_request
from trainers import optimizers
from trainers.inference import TrainedModel
from trainers.interface import FitRequest
from trainers.metrics import METRICS


def get_tolerance(backend_name):
    """The kernel computes in float32."""
    return 3e-4 if backend_name == "kernel" else 1e-9


def draw_random_problem(choose):
    """Return a problem that may have sparse and binary columns, folds, row weights and a target transform."""
    problem = make_problem(choose([0, 0, 2, 3, 5]), *choose([(7, 45), (7, 45), (7, 45, 0.4), (90, 75, 0.1)]))
    for x, _ in problem[1:3]:
        x[:, 1] = x[:, 1] > 0
    if not problem.problem.class_count and (transform := choose([None, "log", "log1p"])):
        problem = problem.replace_fields(target_center=0.0, target_transform=transform)
        for _, y in problem[1:3]:
            y[:] = np.exp(y) if transform == "log" else y.clip(0)
    if fold_count := choose([0, 0, 2, 3]):
        problem = problem.add_folds(fold_count)
    if choose([False, False, True]):
        row_counts = {"train": len(problem.train[1]), "validation": len(problem.validation[1])}
        row_weights = {name: np.arange(count, dtype=np.float32) % 4 + 0.5 for name, count in row_counts.items()}
        problem = problem.replace_fields(row_weights=row_weights)
    return problem


def draw_random_pack(seed):
    """Return a random problem, and three configurations that can train in one stack."""
    choose = random.Random(seed).choice
    problem = draw_random_problem(choose)
    has_classes = problem.problem.class_count > 0
    shared_params = {
        "hidden": choose([[], [6], [6], [5, 4], [33]]),
        "activation": choose(["relu", "sigmoid", "tanh", "gelu", "silu"]),
        "loss": choose(
            ["cross_entropy", "sigmoid_cross_entropy", "quadratic", "mse"] if has_classes else ["mse", "huber"]
        ),
        "optimizer": choose(["sgd", "sgd", "adam", "adamw"]),
        "batch_size": choose([7, 10, 16, "full"]),
        "train_size": choose([None, None, 21]),
        "class_weight": choose([None, None, "balanced", 2.5]) if has_classes else None,
        "scaling": choose(["standard", "quantile"]),
        "bins": choose([0, 0, 1, 5, 64]),
        "frequencies": choose([0, 0, 3]),
    }
    # Some packs use none of these parameters, so that the fast paths are covered too.
    slow_path_values = {
        "l1": [0, 0.003],
        "max_norm": [None, 0.7],
        "input_keep_prob": [1, 0.8],
        "momentum": [0, 0.5, 0.9],
        "label_smoothing": [0, 0.1 * has_classes],
    }
    choices = {
        name: choose([values[:1], values[:1], values[1:], values]) for name, values in slow_path_values.items()
    } | {
        "lambda": [0, 0.02],
        "lambda_per_sample": [False, True],
        "weight_decay": [0, 0.5],
        "beta2": [0.95, 0.999],
        "keep_prob": [1, 0.5, 0.8],
        "learning_rate": [0.003, 0.01],
        "lr_decay": [1, 0.8],
        "schedule": ["constant", "cosine"],
        "warmup": [0, 0.3],
        "frequency_scale": [0.1, 1],
        "init": ["fan_in", "he", "xavier"] + ["normal", "truncated_normal"] * (len(problem.train[0]) < 50),
        "init_scale": [0.1, 0.5],
        "bias_init": [0, 0.1, "normal"],
        "bags": [1, 1, 2, 3],
        "bag_combine": ["mean", "vote"],
        "epochs": [2, 3],
    }
    samples = [{name: choose(values) for name, values in choices.items()} for _ in range(3)]
    return problem, [problem.resolve_params(**shared_params, **sample) for sample in samples]


_reference_curves = {}


@pytest.mark.parametrize("seed", range(80))
def test_random_pack_with_nan_member_equals_reference(seed, backend_name, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(optimizers, "_MIN_FUSED_ELEMENT_COUNT", 1)
    problem, configurations = draw_random_pack(seed)
    nan_params = configurations[0] | {"init_scale": float("nan"), "bags": 2}
    diverged_update, *updates = problem.train_configurations([nan_params, *configurations], seed, backend_name)
    assert (diverged_update.state, diverged_update.best_weights) == ("diverged", None)
    if seed not in _reference_curves:
        _reference_curves[seed] = [
            torch_reference.compute_reference_curve(params, *problem[:3], seed) for params in configurations
        ]
    for update, expected_curve in zip(updates, _reference_curves[seed], strict=True):
        assert update.state == "finished"
        assert_same_curve(update.curve, expected_curve, get_tolerance(backend_name))


@pytest.mark.parametrize("seed", range(100, 125))
def test_curve_is_independent_of_packing_and_resumption(seed, backend_name):
    problem, configurations = draw_random_pack(seed)
    uninterrupted_updates = problem.train_configurations(configurations, seed, backend_name)
    first_updates = [
        problem.train_requests([FitRequest(params, target_epoch=1)], seed, backend_name)[0] for params in configurations
    ]
    fit_requests = [make_resume_request(*pair) for pair in zip(configurations, first_updates, strict=True)]
    resumed_updates = problem.train_requests(fit_requests[::-1], seed, backend_name)[::-1]
    tolerance = 1e-6 if backend_name == "kernel" else 1e-9
    for expected, before, after in zip(uninterrupted_updates, first_updates, resumed_updates, strict=True):
        assert_same_curve(before.curve + after.curve, expected.curve, tolerance)
        assert after.best_history[-1] == pytest.approx(expected.best_history[-1])
        assert after.summary["samples"] == pytest.approx(expected.summary["samples"], abs=100 * tolerance)


@pytest.mark.parametrize("seed", range(200, 230))
def test_stored_weights_reproduce_best_validation_metrics(seed, backend_name):
    problem, configurations = draw_random_pack(seed)
    x, y = split = (problem.cast_arrays(np.float32) if backend_name == "kernel" else problem).validation
    for params, update in zip(
        configurations, problem.train_configurations(configurations, seed, backend_name), strict=True
    ):
        model = TrainedModel(problem.problem, params, {}, update.best_weights)
        predictions, row_weights = model.predict_split(split, True), problem.problem.row_weights.get("validation")
        expected = dict(update.curve)[update.best_history[-1].epoch]
        for name in ("loss", problem.problem.objective.metric_name):
            actual = METRICS[name](predictions, y, problem.problem, row_weights).item()
            assert actual == pytest.approx(expected[f"val_{name}"], rel=max(1e-6, get_tolerance(backend_name)))
        assert model.predict(x)[0].shape == y.shape
