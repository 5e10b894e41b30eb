"""The losses and the output head, for numpy and torch alike.

Logits z are [member, output, row], targets t [(member,) output, row], and losses [member, row].
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from .arrays import Array, apply_sigmoid, apply_softmax, cast_array, get_namespace


class Loss(NamedTuple):
    """A loss function with its gradient and output activation."""

    value: Callable[[Array, Array], Array]
    gradient: Callable[[Array, Array], Array]
    """The gradient of each row's loss with respect to z, as a new array."""
    activation: Callable[[Array], Array] = lambda z: z
    """Maps logits to the outputs that an ensemble averages."""
    inverse_activation: Callable[[Array], Array] = lambda a: a
    """Maps outputs to logits, so that an ensemble's loss is the loss of its mean output."""


def _compute_cross_entropy(z: Array, t: Array) -> Array:
    xp = get_namespace(z)
    shifted = z - xp.amax(z, axis=1, keepdims=True)
    target_logits = (shifted * t).sum(1)
    return xp.log(xp.exp(shifted, out=shifted).sum(1)) - target_logits


def _compute_sigmoid_cross_entropy(z: Array, t: Array) -> Array:
    xp = get_namespace(z)
    return (xp.clip(z, 0, None) - t * z + xp.log1p(xp.exp(-abs(z)))).sum(1)


def _compute_quadratic_gradient(z: Array, t: Array) -> Array:
    a = apply_sigmoid(z)
    return (a - t) * a * (1 - a)


def _compute_huber_gradient(z: Array, t: Array) -> Array:
    return get_namespace(z).clip(z - t, -1, 1)


def _compute_huber_loss(z: Array, t: Array) -> Array:
    clipped = _compute_huber_gradient(z, t)
    return (clipped * (z - t - clipped / 2)).sum(1)


def _compute_clamped_log(a: Array) -> Array:
    xp = get_namespace(a)
    return xp.log(xp.clip(a, xp.finfo(a.dtype).tiny, None))


def _compute_logit(a: Array) -> Array:
    return _compute_clamped_log(a) - _compute_clamped_log(1 - a)


LOSSES = {
    "cross_entropy": Loss(
        _compute_cross_entropy, lambda z, t: apply_softmax(z) - t, apply_softmax, _compute_clamped_log
    ),
    "sigmoid_cross_entropy": Loss(
        _compute_sigmoid_cross_entropy, lambda z, t: apply_sigmoid(z) - t, apply_sigmoid, _compute_logit
    ),
    "quadratic": Loss(
        lambda z, t: ((apply_sigmoid(z) - t) ** 2).sum(1) / 2,
        _compute_quadratic_gradient,
        apply_sigmoid,
        _compute_logit,
    ),
    "mse": Loss(lambda z, t: ((z - t) ** 2).sum(1), lambda z, t: 2 * (z - t)),
    "huber": Loss(_compute_huber_loss, _compute_huber_gradient),
}


class OutputHead:
    """Maps between labels and a network's outputs: one output per class, or a single one for regression.

    Two classes under `mse` also have a single output, fitted to the 0/1 label.
    """

    def __init__(self, loss_name: str, class_count: int) -> None:
        self.loss = LOSSES[loss_name]
        self.class_count = class_count
        self.output_count = 1 if class_count == 0 or (class_count == 2 and loss_name == "mse") else class_count

    def encode_targets(self, y: Array, dtype: Any) -> Array:
        """Return the targets [output, row] for the labels y [row]."""
        if self.output_count == 1:
            return cast_array(y[None], dtype)
        return cast_array(get_namespace(y).arange(self.output_count, device=y.device)[:, None] == y, dtype)

    def expand_to_classes(self, values: Array) -> Array:
        """Return [member, class, row] for logits or outputs [member, output, row]."""
        if self.output_count < self.class_count:
            return get_namespace(values).concatenate([1 - values, values], axis=1)
        return values

    def predict(self, values: Array) -> Array:
        """Return floats [member, row]: the index of the first maximal class, or the regression output."""
        if not self.class_count:
            return values[:, 0]
        values, xp = self.expand_to_classes(values), get_namespace(values)
        # Several times faster than argmax, which is not vectorized along a middle axis.
        maximum_mask = cast_array(values == xp.amax(values, axis=1, keepdims=True), values.dtype)
        maximum_mask *= xp.arange(self.class_count - 1, -1, -1, dtype=values.dtype, device=values.device)[:, None]
        return self.class_count - 1 - xp.amax(maximum_mask, axis=1)
