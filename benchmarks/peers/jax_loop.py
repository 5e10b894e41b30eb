"""Training in JAX as an expert would write it: `vmap` over candidates, `scan` over steps, one executable per shape.

Candidates share their batches and their uniform draws for dropout. A hyperparameter that they also share is a
compile-time constant, so an unused feature costs nothing. Bags of several sizes share their networks.
"""

import math
import time
import timeit
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Params = dict[str, Any]
Layers = list[tuple[Any, Any]]
"""Each layer's weight [out, in] and bias [out]."""

_DEFAULTS: Params = {
    "learning_rate": 0.01, "momentum": 0.0, "lambda": 0.0, "l1": 0.0, "weight_decay": 0.01, "max_norm": None,
    "keep_prob": 1.0, "input_keep_prob": 1.0, "init_scale": 1.0,
}  # fmt: skip
"""The hyperparameters that may differ between the candidates of one executable."""
_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8
_MAX_CHUNK_WEIGHT_COUNT, _MAX_CHUNK_MEMBER_COUNT = 1_200_000, 64


def compute_member_limit(widths: Sequence[int]) -> int:
    """Return the number of networks per chunk on one CPU core. Larger chunks exceed the cache, and are slower."""
    weight_count = sum(fan_in * fan_out for fan_in, fan_out in pairwise(widths))
    return max(1, min(_MAX_CHUNK_WEIGHT_COUNT // weight_count, _MAX_CHUNK_MEMBER_COUNT))


class VectorizedTrainer:
    """Trains `chunk_size` of `candidates` at a time. They share `hidden`, `batch_size`, `optimizer` and `train_size`.

    Each candidate is scored once for each of `bag_sizes`. `data` is as for `torch_loop`, in numpy arrays.
    """

    def __init__(
        self, candidates: Sequence[Params], data: dict[str, Any], chunk_size: int, bag_sizes: Sequence[int] = (1,)
    ) -> None:
        params, self._chunk_size = candidates[0], chunk_size
        values = {name: {each.get(name, default) for each in candidates} for name, default in _DEFAULTS.items()}
        self._constants: Params = {
            name: next(iter(distinct)) for name, distinct in values.items() if len(distinct) == 1
        }
        self._optimizer = params["optimizer"]
        x, y = (data[name][: params.get("train_size")] for name in ("x_train", "y_train"))
        self._arrays = [jnp.asarray(array) for array in (x, y, data["x_val"], data["y_val"])]
        self._widths, self._row_count = [x.shape[1], *params["hidden"], int(data["classes"])], len(x)
        self._batch_size = len(x) if params["batch_size"] == "full" else params["batch_size"]
        self.step_count = math.ceil(len(x) / self._batch_size)
        """Steps per epoch."""
        # Network 0 trains on all rows, for a bag of 1. Network i > 0 trains on bootstrap sample i.
        bag_weights: np.ndarray = np.zeros((len(bag_sizes), max(bag_sizes) + 1), np.float32)
        for weights, size in zip(bag_weights, bag_sizes, strict=True):
            weights[slice(1, size + 1) if size > 1 else 0] = 1 / size
        self._network_indices = np.flatnonzero(bag_weights.any(0))
        self._bag_weights = bag_weights[:, self._network_indices]
        self._rng = np.random.default_rng(0)
        self._executable: Any = None
        self.compile_seconds = 0.0

    def start_chunk(self, candidates: Sequence[Params]) -> None:
        """Initialize the networks of `candidates`, repeated to fill a chunk. The first call also compiles."""
        members = [
            candidates[index % len(candidates)] for index in range(self._chunk_size) for _ in self._network_indices
        ]
        values = {name: np.array([each.get(name, default) or 0 for each in members], np.float32)
                  for name, default in _DEFAULTS.items()}  # fmt: skip
        layers = []
        for fan_in, fan_out in pairwise(self._widths):
            draws = self._rng.standard_normal((len(self._network_indices), fan_out, fan_in), np.float32)
            weight = np.tile(draws, (self._chunk_size, 1, 1)) * (values["init_scale"] / fan_in**0.5)[:, None, None]
            layers.append((weight, np.zeros((len(members), fan_out), np.float32)))
        moment_count = int(self._constants.get("momentum") != 0) if self._optimizer == "sgd" else 2
        moments = [jax.tree.map(np.zeros_like, layers) for _ in range(moment_count)]
        probabilities = np.full(self._row_count, 1 / self._row_count)
        bootstrap_counts = self._rng.multinomial(self._row_count, probabilities, len(self._network_indices))
        row_weights = np.where(self._network_indices > 0, bootstrap_counts.T, 1).astype(np.float32)
        variables = {name: array for name, array in values.items() if name not in self._constants}
        self._state = jax.tree.map(jnp.array, (layers, moments))
        self._inputs = jax.device_put((variables, row_weights, *self._arrays))
        self._epoch = 0
        if self._executable is None:
            start_time = time.perf_counter()
            lowered = jax.jit(self._run_epoch, donate_argnums=0).lower(self._state, *self._draw_epoch(), *self._inputs)
            self._executable = lowered.compile()
            self.compile_seconds = time.perf_counter() - start_time

    def train_epoch(self) -> np.ndarray:
        """Train and validate for one epoch. Return the validation loss and accuracy [2, candidate, bag size]."""
        self._state, metrics = self._executable(self._state, *self._draw_epoch(), *self._inputs)
        self._epoch += 1
        return np.asarray(metrics)

    def _draw_epoch(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the row indices [step, row], in which -1 pads the last batch, and the step numbers [step]."""
        order: np.ndarray = np.full(self.step_count * self._batch_size, -1, np.int32)
        order[: self._row_count] = self._rng.permutation(self._row_count)
        steps: np.ndarray = self._epoch * self.step_count + np.arange(1, self.step_count + 1, dtype=np.int32)
        return order.reshape(self.step_count, -1), steps

    def _run_epoch(self, state: Any, order: Any, steps: Any, variables: Params, row_weights: Any, *arrays: Any) -> Any:
        x, y, x_val, y_val = arrays

        def run_step(state: Any, batch: Any) -> Any:
            rows, step = batch
            weights = jnp.tile((row_weights[rows].T * (rows >= 0)) / (rows >= 0).sum(), (self._chunk_size, 1))
            update = jax.vmap(self._update_member, (0, 0, 0, None, None, None))
            return update(state, variables, weights, x[rows], y[rows], step), None

        state, _ = jax.lax.scan(run_step, state, (order, steps))
        logits = jax.vmap(self._compute_logits, (0, None))(state[0], x_val)
        logits = logits.reshape(self._chunk_size, -1, *logits.shape[1:])
        if logits.shape[1] > 1:
            logits = jnp.log(jnp.einsum("bn,cnor->cbor", self._bag_weights, jax.nn.softmax(logits, axis=2)))
        target_logits = (logits * jax.nn.one_hot(y_val, logits.shape[2], axis=0)).sum(2)
        loss, is_correct = jax.nn.logsumexp(logits, axis=2) - target_logits, target_logits >= logits.max(2)
        return state, jnp.stack([loss.mean(2), is_correct.mean(2)])

    def _compute_logits(self, layers: Layers, x: Any, params: Params | None = None, step: Any = None) -> Any:
        """Return the logits [class, row], with dropout if `params` is given."""
        x = x.T
        for index, (weight, bias) in enumerate(layers):
            x = jax.nn.relu(x) if index else x
            name = "keep_prob" if index else "input_keep_prob"
            if params and self._constants.get(name) != 1:
                key = jax.random.fold_in(jax.random.key(index), step)
                x = jnp.where(jax.random.uniform(key, x.shape) < params[name], x / params[name], 0)
            x = jnp.matmul(weight, x, precision="highest") + bias[:, None]
        return x

    def _update_member(self, state: Any, variables: Params, row_weights: Any, x: Any, y: Any, step: Any) -> Any:
        (layers, moments), params = state, self._constants | variables

        def compute_loss(layers: Layers) -> Any:
            log_probabilities = jax.nn.log_softmax(self._compute_logits(layers, x, params, step), axis=0)
            return -(log_probabilities * jax.nn.one_hot(y, self._widths[-1], axis=0) * row_weights).sum()

        def add_penalties(gradient: Any, weight: Any) -> Any:
            for name, derivative in (("lambda", weight), ("l1", jnp.sign(weight))):
                if weight.ndim > 1 and self._constants.get(name) != 0:
                    gradient += params[name] * derivative
            return gradient

        updates = jax.tree.map(add_penalties, jax.grad(compute_loss)(layers), layers)
        if self._optimizer != "sgd":
            first = jax.tree.map(lambda old, new: _BETA1 * old + (1 - _BETA1) * new, moments[0], updates)
            second = jax.tree.map(lambda old, new: _BETA2 * old + (1 - _BETA2) * new**2, moments[1], updates)
            moments, first_scale, second_scale = [first, second], 1 / (1 - _BETA1**step), 1 / (1 - _BETA2**step)
            updates = jax.tree.map(lambda m, v: m * first_scale / (jnp.sqrt(v * second_scale) + _EPSILON), *moments)
        elif moments:
            updates = jax.tree.map(lambda old, new: params["momentum"] * old + new, moments[0], updates)
            moments = [updates]
        if self._optimizer == "adamw":
            layers = [
                (weight * (1 - params["learning_rate"] * params["weight_decay"]), bias) for weight, bias in layers
            ]
        layers = jax.tree.map(lambda value, update: value - params["learning_rate"] * update, layers, updates)
        if params["max_norm"] is not None:
            layers[:-1] = [
                (weight * jnp.minimum(1, params["max_norm"] / jnp.linalg.norm(weight, axis=1, keepdims=True)), bias)
                for weight, bias in layers[:-1]
            ]
        return layers, moments


def time_training_step(widths: Sequence[int], batch_size: int, optimizer: str = "sgd", step_count: int = 50) -> float:
    """Return the seconds per member per step, in the best of seven epochs, with one validation row.

    Half the members use dropout, and under SGD half use momentum. XLA uses every core of the process's affinity
    mask, so to time one core call `os.sched_setaffinity` before the first JAX operation.
    """
    rng, member_count = np.random.default_rng(0), compute_member_limit(widths)
    x = rng.standard_normal((step_count * batch_size, widths[0]), np.float32)
    y = rng.integers(widths[-1], size=len(x))
    data = {"x_train": x, "y_train": y, "x_val": x[:1], "y_val": y[:1], "classes": widths[-1]}
    shared_params = {"hidden": widths[1:-1], "batch_size": batch_size, "optimizer": optimizer, "lambda": 1e-4}
    candidates = [
        shared_params | {"learning_rate": 1e-3, "keep_prob": (0.8, 1)[index % 2], "momentum": (0, 0.9)[index // 2 % 2]}
        for index in range(member_count)
    ]
    trainer = VectorizedTrainer(candidates, data, member_count)
    trainer.start_chunk(candidates)
    return min(timeit.repeat(trainer.train_epoch, number=1, repeat=7)) / member_count / step_count
