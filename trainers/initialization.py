"""Initialization schemes for weights and biases."""

from __future__ import annotations

import math

import numpy as np

from . import random_streams


def draw_initial_weight(scheme: str, shape: tuple[int, ...], seed: int, bag: int, tensor_index: int) -> np.ndarray:
    """Return float64 weights of `shape` [out, in, *kernel], before `init_scale` is applied."""
    stream = random_streams.make_initialization_stream(seed, bag, tensor_index)
    values = stream.standard_normal(shape)
    if scheme == "truncated_normal":
        while (outlier_mask := np.abs(values) > 2).any():
            values[outlier_mask] = stream.standard_normal(int(outlier_mask.sum()))
    fan_in, fan_out = math.prod(shape[1:]), shape[0] * math.prod(shape[2:])
    variance = {"fan_in": 1 / fan_in, "he": 2 / fan_in, "xavier": 2 / (fan_in + fan_out)}.get(scheme, 1)
    return values * math.sqrt(variance)


def draw_initial_bias(
    scheme: str | float, shape: tuple[int, ...], seed: int, bag: int, tensor_index: int
) -> np.ndarray:
    """Return float64 biases of `shape`: standard normal if `scheme` is a string, else the constant `scheme`."""
    if isinstance(scheme, str):
        stream = random_streams.make_initialization_stream(seed, bag, tensor_index)
        return stream.standard_normal(shape)
    return np.full(shape, scheme, np.float64)


def draw_periodic_weights(frequency_scale: float, shape: tuple[int, int], seed: int, bag: int) -> dict[str, np.ndarray]:
    """Return the weights [numeric column, frequency] of a periodic embedding. Its output starts at 0."""
    stream = random_streams.make_embedding_stream(seed, bag)
    return {
        "frequency": frequency_scale * stream.standard_normal(shape),
        "phase": stream.uniform(0, 2 * math.pi, shape),
        "gain": np.zeros(shape),
    }
