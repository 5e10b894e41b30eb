"""The activation functions of hidden units. Each has the name and the value of one in `torch.nn.functional`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .arrays import Array, apply_sigmoid, get_namespace


def _apply_gelu(z: np.ndarray) -> np.ndarray:
    """Return z × Φ(z). Numpy has no erf, so Φ is formula 26.2.17 of Abramowitz and Stegun, with an error below 1e-7."""
    magnitude = np.abs(z)
    t = 1 / (1 + 0.2316419 * magnitude)
    tail = 1.330274429 * t
    for coefficient in (-1.821255978, 1.781477937, -0.356563782, 0.319381530):
        tail += coefficient
        tail *= t
    tail *= np.exp(-0.5 * z * z) * magnitude * 0.3989422804014327
    return np.maximum(z, 0) - tail


_NUMPY_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda z: np.maximum(z, 0, out=z),
    "sigmoid": apply_sigmoid,
    "tanh": lambda z: np.tanh(z, out=z),
    "gelu": _apply_gelu,
    "silu": lambda z: np.divide(z, 1 + np.exp(-z), out=z),
}


def apply_activation(name: str, z: Array) -> Array:
    """Return the activation `name` of z. A numpy array may be overwritten."""
    if isinstance(z, np.ndarray):
        return _NUMPY_ACTIVATIONS[name](z)
    return getattr(get_namespace(z).nn.functional, name)(z)
