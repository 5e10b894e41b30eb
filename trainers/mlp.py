"""The built-in network in numpy or torch: embeddings of the numeric columns, then fully connected layers.

Weights are [member, out, in], biases [member, out, 1] and activations [member, unit, row]. The first layer reads the
columns of x, then their piecewise-linear features, then their periodic features.
"""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import pairwise

import numpy as np

from .activations import apply_activation
from .arrays import Array, Arrays, Device, get_namespace, take_indices, to_device
from .initialization import draw_initial_bias, draw_initial_weight, draw_periodic_weights
from .inputs import PIECEWISE_SCALE, NetworkInputs
from .interface import Params
from .network import MaskSource, Rows


class Mlp:
    """Implements `Network` for a multilayer perceptron on rows like those of `inputs`."""

    supports_single_row_batch = True

    def __init__(self, params: Params, inputs: NetworkInputs, output_count: int, device: Device) -> None:
        self.device, self._activation = device, params["activation"]
        self._periodic_shape = (len(inputs.numeric_indices), params["frequencies"])
        self._fixed_count = inputs.x.shape[1] + len(inputs.bin_means)
        self._widths = [self._fixed_count + math.prod(self._periodic_shape), *params["hidden"], output_count]
        self.matrix_names = [f"weight{layer}" for layer in range(len(self._widths) - 1)]
        self.trainable_names = [*self.matrix_names, *(name.replace("weight", "bias") for name in self.matrix_names)]
        if math.prod(self._periodic_shape):
            self.trainable_names += ["frequency", "phase", "gain"]
        bin_columns = np.repeat(np.arange(len(inputs.bin_counts)), inputs.bin_counts)
        bin_indices = np.arange(len(bin_columns)) - (inputs.bin_counts.cumsum() - inputs.bin_counts)[bin_columns]
        self._numeric_indices, self._bin_columns, self._bin_indices, self._bin_means = (
            to_device(array, device)
            for array in (inputs.numeric_indices, bin_columns, bin_indices.astype(inputs.x.dtype), inputs.bin_means)
        )
        self._draw_cached_weight = lru_cache(maxsize=64)(draw_initial_weight)  # members share their random numbers

    def initialize_weights(self, params: Params, seed: int, bag: int) -> dict[str, np.ndarray]:
        """Return one member's initial weights, without the member axis."""
        weights = {}
        for layer, (fan_in, unit_count) in enumerate(pairwise(self._widths)):
            weight = self._draw_cached_weight(params["init"], (unit_count, fan_in), seed, bag, 2 * layer)
            weights[f"weight{layer}"] = weight * params["init_scale"]
            weights[f"bias{layer}"] = draw_initial_bias(params["bias_init"], (unit_count, 1), seed, bag, 2 * layer + 1)
        if "gain" in self.trainable_names:
            weights |= draw_periodic_weights(params["frequency_scale"], self._periodic_shape, seed, bag)
        return weights

    def get_member_limit(self) -> int | None:
        """Return None: the planner can compute an MLP's pack size from its parameters."""
        return None

    def count_row_values(self, member_count: int) -> int:
        """Return the size of the largest activation, per row."""
        return max(len(self._bin_means), member_count * max(math.prod(self._periodic_shape), *self._widths[1:]))

    def describe_state(self) -> object:
        """Return None: a step changes only the weights."""
        return None

    def start_epoch(self, seed: int, epoch: int) -> None:
        """Release the cached initial weights."""
        self._draw_cached_weight.cache_clear()

    def compute_logits(self, weights: Arrays, rows: Rows) -> Array:
        """Return the logits [member, output, row] without dropout."""
        return self.forward_training(weights, rows, lambda layer, unit_count: None)

    def forward_training(self, weights: Arrays, rows: Rows, draw_mask: MaskSource) -> Array:
        """Return the logits [member, output, row]."""
        z = self._apply_first_layer(weights, rows, draw_mask(0, rows.x.shape[1]))
        z += weights["bias0"]
        for layer in range(1, len(self._widths) - 1):
            activation = apply_activation(self._activation, z)
            mask = draw_mask(layer, self._widths[layer])
            z = weights[f"weight{layer}"] @ (activation if mask is None else activation * mask)
            z += weights[f"bias{layer}"]
        return z

    def _apply_first_layer(self, weights: Arrays, rows: Rows, mask: Array | None) -> Array:
        """Return the product without the bias. A column's dropout mask applies to all of its features."""
        xp, weight, features, fixed_mask = get_namespace(rows.x), weights["weight0"], rows.x, mask
        numeric_mask = None if mask is None else take_indices(mask, self._numeric_indices, 1)
        if len(self._bin_means):
            positions = take_indices(rows.bin_positions, self._bin_columns, 1)
            piecewise = ((positions - self._bin_indices).clip(0, 1) - self._bin_means) * PIECEWISE_SCALE
            features = xp.concatenate([features, piecewise], axis=1)
            if mask is not None:
                fixed_mask = xp.concatenate([mask, take_indices(numeric_mask, self._bin_columns, 1)], axis=1)
        fixed_weight = weight[:, :, : self._fixed_count] if "gain" in weights else weight
        if fixed_mask is None:  # all members read the same rows, so that one product serves them
            z = (fixed_weight.reshape(-1, self._fixed_count) @ features.T).reshape(*weight.shape[:2], -1)
        else:
            z = fixed_weight @ (features.T * fixed_mask)
        if "gain" not in weights:
            return z
        frequency, phase, gain = (weights[name][..., None] for name in ("frequency", "phase", "gain"))
        values = take_indices(rows.x.T, self._numeric_indices)[:, None]
        periodic = gain * xp.cos(2 * math.pi * frequency * values + phase)
        if numeric_mask is not None:
            periodic = periodic * numeric_mask[:, :, None]
        return z + weight[:, :, self._fixed_count :] @ periodic.reshape(len(weight), -1, rows.x.shape[0])
