"""SGD, Adam and AdamW in torch, over stacked weights, with the penalties and max-norm. Steps equal `torch.optim`'s.

Small tensors are updated as one stack. On a CPU, large ones with moments are updated per member by torch's fused
kernels, which make a single pass over memory.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .pack_state import MemberSettings

_MIN_FUSED_ELEMENT_COUNT = 2**14
"""The size of one member's tensor at which a call per member costs less than the memory passes that it saves."""


class ParameterState(NamedTuple):
    """One trainable tensor and its moments, viewed as [member, unit, input]."""

    weight: Tensor
    moments: list[Tensor]
    is_penalized: bool
    has_max_norm: bool


def stack_member_values(values: Sequence[float], reference: Tensor) -> Tensor:
    """Return one value per member as [member, 1, 1], with the device and dtype of `reference`."""
    return torch.tensor(values, dtype=reference.dtype).view(-1, 1, 1).to(reference.device)


class Optimizer:
    """Updates the members of one pack. It reads no value back from a GPU, so that its steps can be captured."""

    def __init__(self, settings: Sequence[MemberSettings], reference: Tensor) -> None:
        def stack_setting(name: str, neutral_value: float) -> Tensor | None:
            values = [getattr(member, name) for member in settings]
            return None if set(values) == {neutral_value} else stack_member_values(values, reference)

        self._settings, self._dtype = settings, reference.dtype
        self._l2, self._l1, self._weight_decay = (stack_setting(name, 0) for name in ("l2", "l1", "weight_decay"))
        self._max_norm = stack_setting("max_norm", math.inf)
        can_fuse = self._l1 is None and self._weight_decay is None and reference.is_cpu
        self._min_fused_size = _MIN_FUSED_ELEMENT_COUNT * len(settings) if can_fuse else math.inf

    def start_block(self, learning_rates: Tensor, step_indices: Tensor) -> None:
        """Set the float64 learning rates [step, member] of some steps, and their indices since training began."""
        self._learning_rates, self._step_indices = learning_rates, step_indices
        self._negative_rates = -learning_rates[:, :, None, None].to(self._dtype)

    def step_(self, parameter: ParameterState, gradient: Tensor, step: int) -> None:
        """Apply the block's step `step` to `parameter`, and then max-norm."""
        weight = parameter.weight
        if parameter.moments and weight.numel() >= self._min_fused_size:
            self._update_fused_(parameter, gradient, step)
        else:
            # Without moments, L2 equals a decoupled decay, which needs no copy of the gradient.
            l2, decay = (self._l2, self._weight_decay) if parameter.moments else (None, self._l2)
            if parameter.is_penalized and l2 is not None:
                gradient = gradient.addcmul(weight, l2)
            if parameter.is_penalized and self._l1 is not None:
                gradient = gradient.addcmul(weight.sign(), self._l1)
            if parameter.is_penalized and decay is not None:
                weight.addcmul_(weight, self._negative_rates[step] * decay)
            self._update_stacked_(parameter, gradient, step)
        if parameter.has_max_norm and self._max_norm is not None:
            norms = torch.linalg.vector_norm(weight, dim=2, keepdim=True)
            weight.mul_(torch.div(self._max_norm, norms).clamp_(max=1))

    def _update_stacked_(self, parameter: ParameterState, gradient: Tensor, step: int) -> None:
        raise NotImplementedError

    def _update_fused_(self, parameter: ParameterState, gradient: Tensor, step: int) -> None:
        """Update one member at a time. The kernels assume contiguous tensors, and do not check it."""
        raise NotImplementedError


class Sgd(Optimizer):
    """Stochastic gradient descent with momentum: v ← μv + g; w ← w − ηv."""

    def __init__(self, settings: Sequence[MemberSettings], reference: Tensor) -> None:
        super().__init__(settings, reference)
        self._momentum = stack_member_values([member.momentum for member in settings], reference)

    def _update_stacked_(self, parameter: ParameterState, gradient: Tensor, step: int) -> None:
        if parameter.moments:
            gradient = torch.addcmul(gradient, parameter.moments[0], self._momentum, out=parameter.moments[0])
        parameter.weight.addcmul_(gradient, self._negative_rates[step])

    def _update_fused_(self, parameter: ParameterState, gradient: Tensor, step: int) -> None:
        for settings, rate, weight, member_gradient, velocity in zip(
            self._settings, self._learning_rates[step].tolist(), parameter.weight, gradient, *parameter.moments,
            strict=True,
        ):  # fmt: skip
            torch._fused_sgd_(
                [weight], [member_gradient.contiguous()], [velocity] if settings.momentum else [],
                lr=rate, momentum=settings.momentum, weight_decay=settings.l2 * parameter.is_penalized,
                dampening=0.0, nesterov=False, maximize=False, is_first_step=False,
            )  # fmt: skip


class Adam(Optimizer):
    """Kingma and Ba 2015. The penalties are part of the gradient; `weight_decay` is decoupled from it, as in AdamW."""

    BETA1, EPSILON = 0.9, 1e-8

    def __init__(self, settings: Sequence[MemberSettings], reference: Tensor) -> None:
        super().__init__(settings, reference)
        self._beta2 = stack_member_values([member.beta2 for member in settings], reference.new_empty(0).double())
        self._square_weight = (1 - self._beta2).to(self._dtype)

    def start_block(self, learning_rates: Tensor, step_indices: Tensor) -> None:
        """Fold the bias corrections into each step's size and epsilon."""
        super().start_block(learning_rates, step_indices)
        step_counts = (step_indices + 1).double().view(-1, 1, 1, 1)
        correction = (1 - self._beta2**step_counts).sqrt()
        step_sizes = -learning_rates[:, :, None, None] * correction / (1 - (math.log(self.BETA1) * step_counts).exp())
        self._step_sizes, self._epsilons = step_sizes.to(self._dtype), (self.EPSILON * correction).to(self._dtype)

    def _update_stacked_(self, parameter: ParameterState, gradient: Tensor, step: int) -> None:
        first_moment, second_moment = parameter.moments
        first_moment.lerp_(gradient, 1 - self.BETA1)
        second_moment.lerp_(buffer := gradient.square(), self._square_weight)
        denominator = torch.sqrt(second_moment, out=buffer).add_(self._epsilons[step])
        parameter.weight.addcmul_(torch.div(first_moment, denominator, out=buffer), self._step_sizes[step])

    def _update_fused_(self, parameter: ParameterState, gradient: Tensor, step: int) -> None:
        step_count = (self._step_indices[step] + 1).to(self._dtype)
        for settings, rate, weight, member_gradient, first_moment, second_moment in zip(
            self._settings, self._learning_rates[step].tolist(), parameter.weight, gradient, *parameter.moments,
            strict=True,
        ):  # fmt: skip
            torch._fused_adam_(
                [weight], [member_gradient.contiguous()], [first_moment], [second_moment], [], [step_count],
                lr=rate, beta1=self.BETA1, beta2=settings.beta2, eps=self.EPSILON,
                weight_decay=settings.l2 * parameter.is_penalized, amsgrad=False, maximize=False,
            )  # fmt: skip


OPTIMIZERS = {"sgd": Sgd, "adam": Adam, "adamw": Adam}
