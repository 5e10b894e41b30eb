"""Computes a vmapped module's first linear layer as one matrix product, instead of one per member."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .matmul import multiply_matrices


class SharedInputMode(TorchFunctionMode):
    """Intercepts `linear` calls on inputs [row_count, feature_count]. It must be entered inside `vmap`."""

    def __init__(self, row_count: int, feature_count: int) -> None:
        super().__init__()
        self._input_shape = (row_count, feature_count)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if function is torch.nn.functional.linear and len(args) == 3:
            x, weight, bias = args
            if x.shape == self._input_shape and weight.ndim == 2 and not torch.is_autocast_enabled(x.device.type):
                z = _SharedInputProduct.apply(weight, x).T.contiguous()
                return z if bias is None else z + bias
        return function(*args, **kwargs or {})


class _SharedInputProduct(torch.autograd.Function):
    """The product weight [unit, feature] @ x [row, feature]ᵀ, with a vmap rule that stacks the weights."""

    @staticmethod
    def forward(weight: Tensor, x: Tensor) -> Tensor:
        return multiply_matrices(weight, x.T)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor, Tensor | None]:
        (weight, x), (delta,) = ctx.saved_tensors, gradients
        return multiply_matrices(delta, x), multiply_matrices(delta.T, weight) if ctx.needs_input_grad[1] else None

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, int | None], *inputs: Tensor) -> tuple[Tensor, int]:
        weight, x = (
            tensor if axis is None else tensor.movedim(axis, 0) for tensor, axis in zip(inputs, in_dims, strict=True)
        )
        if x.ndim == 3:  # a hidden layer with the same width as the input
            return weight @ x.mT, 0
        return _SharedInputProduct.apply(weight.flatten(0, 1), x).unflatten(0, weight.shape[:2]), 0
