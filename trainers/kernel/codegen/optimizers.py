"""The optimizer's step for one vector of weights, equal to `torch.optim`'s, and max-norm."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from ..records import PANEL_WIDTH
from .control_flow import loop, minimum, select, subroutine, switch, when
from .matrix import Matrix, prefetch_row
from .values import FLOAT32, INT64, ROW, Pointer, Value, Variable, convert, trace
from .vector_math import call_math, is_any_lane_true

_BETA1, _EPSILON = 0.9, 1e-8
_SGD, _MOMENTUM, _ADAM, _ACCUMULATE = range(4)
"""The update rules. Each of the first three equals its number of moments."""


class Update(NamedTuple):
    """The constants of one member's step."""

    rule: Any
    moment_offset: Value
    """From a weight to its first moment, and from there to its second. To accumulate: to its gradient."""
    step_size: Value
    momentum: Value
    beta2_complement: Value
    epsilon: Value
    l2: Value
    l1: Value
    decay_factor: Value

    def remove_penalties(self) -> Update:
        """Return the update of biases and embeddings."""
        zero = convert(0, FLOAT32)
        return self._replace(l2=zero, l1=zero, decay_factor=convert(1, FLOAT32))

    def prefetch_state(self, panel: Pointer, row: Any) -> None:
        """Request one row of a panel of weights, and its moments."""
        for index in range(3):
            prefetch_row(panel + minimum(self.moment_count, index) * self.moment_offset, row)

    @property
    def moment_count(self) -> Value:
        """The number of arrays that the rule updates, apart from the weights."""
        return select(self.rule == _ACCUMULATE, 1, self.rule)

    def redirect_gradients(self, condition: Value, weights: Pointer, gradient: Pointer) -> Update:
        """Return an update that, if `condition` holds, only adds the gradient of `weights` to `gradient`."""
        start, stop = (Value(trace.builder.ptrtoint(pointer.raw, INT64)) >> 2 for pointer in (weights, gradient))
        return self._replace(
            rule=select(condition, _ACCUMULATE, self.rule),
            moment_offset=select(condition, stop - start, self.moment_offset),
        )


def build_update(member: Pointer, is_adam: Value, learning_rate: Value, step: Value, weight_count: Value) -> Update:
    """Return the update of step 0, 1, … Adam's bias corrections are part of the step size and of epsilon."""
    second_correction = call_math("sqrt", 1 - call_math("pow", member.beta2, step + 1))
    first_correction = 1 - call_math("pow", _BETA1, convert(step + 1, learning_rate.type))
    constants = (
        select(is_adam, learning_rate * second_correction / first_correction, learning_rate),
        member.momentum,
        1 - member.beta2,
        _EPSILON * second_correction,
        member.l2,
        member.l1,
        1 - learning_rate * member.weight_decay,
    )
    rule = select(is_adam, _ADAM, select(member.momentum != 0, _MOMENTUM, _SGD))
    return Update(rule, weight_count, *(convert(constant, FLOAT32) for constant in constants))


def specialize_update(update: Update) -> Iterator[Callable[[Pointer, Value], None]]:
    """Specialize the body for each rule. Yield the function that applies a gradient to the vector at an address."""
    has_l1 = (update.l1 != 0) & (update.rule != _ACCUMULATE)
    cases = [(rule, False) for rule in range(_ACCUMULATE + 1)] + [(rule, True) for rule in range(_ACCUMULATE)]
    for case in switch(update.rule + select(has_l1, _ACCUMULATE + 1, 0), cases):
        yield partial(_update_vector, update, *case)


def _update_vector(update: Update, rule: int, has_l1: bool, address: Pointer, gradient: Value) -> None:
    offset, load = update.moment_offset, partial(address.load_vector, lane_count=gradient.type.count)
    if rule == _ACCUMULATE:
        address.store_vector(offset, load(offset) + gradient)
        return
    weight = load(0)
    direction = gradient + update.l2 * weight
    if has_l1:
        direction += select(weight == 0, 0, call_math("copysign", update.l1, weight))
    if rule == _MOMENTUM:
        direction += update.momentum * load(offset)
        address.store_vector(offset, direction)
    elif rule == _ADAM:
        first, second = load(offset), load(2 * offset)
        first += (direction - first) * (1 - _BETA1)
        second += (direction * direction - second) * update.beta2_complement
        address.store_vector(offset, first)
        address.store_vector(2 * offset, second)
        direction = first / (call_math("sqrt", second) + update.epsilon)
        weight *= update.decay_factor
    address.store_vector(0, weight - update.step_size * direction)


@subroutine
def update_rows(panel: Pointer, gradient: Pointer, row_indices: Pointer, row_count: Value, update: Update) -> None:
    """Apply the same rows of the panel `gradient` to the listed rows of `panel`, and set them to zero."""
    for update_vector in specialize_update(update):
        for position in loop(0, row_count):
            row = row_indices[position]
            update_vector(panel + row * PANEL_WIDTH, gradient.load_row(row))
            gradient.store_row(row, 0)


def apply_max_norm(weights: Matrix, fan_in: Value, fan_out: Value, max_norm: Value) -> None:
    """Rescale each column of `weights` whose norm exceeds `max_norm`."""
    for column in loop(0, fan_out, PANEL_WIDTH):
        panel, squares = weights.get_pointer(0, column), Variable(0, ROW)
        for row in loop(0, fan_in):
            squares.value += panel.load_row(row) * panel.load_row(row)
        factors = minimum(max_norm / call_math("sqrt", squares.value), 1)
        with when(is_any_lane_true(factors < 1)):
            for row in loop(0, fan_in):
                panel.store_row(row, panel.load_row(row) * factors)
