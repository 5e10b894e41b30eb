"""Small synthetic problems, with methods that train a pack on them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

from trainers.interface import FitRequest, Fold, Problem
from trainers.pack_trainer import PackTrainer
from trainers.training_data import TrainingData

TRAINING_DEFAULTS = {
    "lambda": 0.0, "l1": 0.0, "lambda_per_sample": False, "max_norm": None, "init_scale": 1.0,
    "optimizer": "sgd", "momentum": 0.0, "lr_decay": 1.0, "bags": 1, "bag_combine": "mean",
    "epochs": 3, "batch_size": 32, "evaluate_every": 1, "patience": None, "train_size": None, "shift": 0,
}  # fmt: skip
NETWORK_DEFAULTS = {
    "hidden": [100], "activation": "relu", "keep_prob": 1.0, "input_keep_prob": 1.0,
    "init": "fan_in", "bias_init": 0.0,
}  # fmt: skip
MODULE_DEFAULTS = {"init": None, "bias_init": None}


class ToyProblem(NamedTuple):
    """A problem with its training and validation splits."""

    problem: Problem
    train: tuple
    validation: tuple
    module_factory: object = None

    def resolve_params(self, **overrides):
        """Return the defaults plus `overrides`. `CandidateResolver` needs Python 3.14, which GPU machines may lack."""
        params = TRAINING_DEFAULTS | (MODULE_DEFAULTS if self.module_factory else NETWORK_DEFAULTS) | overrides
        params.setdefault("loss", "cross_entropy" if self.problem.class_count else "mse")
        is_adam = params["optimizer"] != "sgd"
        params.setdefault("learning_rate", 0.001 if is_adam else 0.01 if params["loss"] == "mse" else 0.1)
        return params

    def make_trainer(self, fit_requests, seed=0, device="cpu"):
        """Return a `PackTrainer` for `fit_requests`. `device` is torch's, or "kernel", which computes in float32."""
        problem = self.cast_arrays(np.float32) if device == "kernel" else self
        data = TrainingData(*problem[:3], None if device == "kernel" else device)
        return PackTrainer(data, seed, fit_requests, self.module_factory)

    def cast_arrays(self, dtype):
        """Return the problem with floats of `dtype`."""
        train, validation = (
            tuple(array.astype(dtype) if array.dtype.kind == "f" else array for array in split) for split in self[1:3]
        )
        return self._replace(train=train, validation=validation)

    def replace_fields(self, **fields):
        """Return the problem with other `Problem` fields."""
        return self._replace(problem=replace(self.problem, **fields))

    def add_folds(self, fold_count):
        """Return the problem with cross-validation over its training rows."""
        rng = np.random.default_rng(1)
        order = rng.permutation(len(self.train[1]))
        parts = np.array_split(order, fold_count)
        folds = [Fold(rng.permutation(np.setdiff1d(order, part)), np.sort(part)) for part in parts]
        return self._replace(validation=self.train).replace_fields(folds=folds)

    def train_configurations(self, configurations, seed=0, device="cpu", arguments=None):
        """Train each configuration for all its epochs in one pack. Return one update for each, in order."""
        fit_requests = [
            FitRequest(params, params["epochs"], user_arguments=arguments or {}) for params in configurations
        ]
        return self.train_requests(fit_requests, seed, device)

    def train_requests(self, fit_requests, seed=0, device="cpu"):
        """Train each request to its target epoch in one pack. Return one update for each, in order."""
        return sorted(
            self.make_trainer(fit_requests, seed, device).train_until_report(lambda: False),
            key=lambda update: update.request_index,
        )


def make_problem(class_count=3, feature_count=7, row_count=45, density=1.0, dtype=np.float64, metric=None, shape=None):
    """Return a linear problem with `row_count` training and 40 validation rows. `class_count=0` means regression."""
    rng = np.random.default_rng(0)
    x_shape = (row_count + 40, feature_count)
    x = rng.normal(size=x_shape) * (rng.random(x_shape) < density)
    signal = x @ rng.normal(size=(feature_count, class_count or 1)) / (density * feature_count) ** 0.5
    y = signal.argmax(1) if class_count else signal[:, 0].astype(dtype)
    x = x.astype(dtype)
    metric = metric or ("val_accuracy" if class_count else "val_rmse")
    goal = "min" if metric in ("val_rmse", "val_loss", "val_mae") else "max"
    problem = Problem(metric, goal, shape or (feature_count,), class_count, 50.0, 3.0)
    return ToyProblem(problem, (x[:row_count], y[:row_count]), (x[row_count:], y[row_count:]))


def assert_same_curve(curve, expected_curve, tolerance=1e-9):
    """Assert that `curve` has the expected metrics. `expected_curve` is a curve or one dict per epoch."""
    assert len(curve) == len(expected_curve)
    for (_, metrics), expected in zip(curve, expected_curve, strict=True):
        expected = expected[1] if isinstance(expected, tuple) else expected
        assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=tolerance, abs=tolerance)


def make_resume_request(params, update, target_epoch=None):
    """Return the request that continues a fit from `update`."""
    return FitRequest(
        params,
        target_epoch or params["epochs"],
        update.epoch,
        update.best_history,
        update.checkpoint,
        update.best_weights,
    )
