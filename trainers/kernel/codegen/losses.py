"""The losses of `trainers.losses` and their gradients. A vector holds one output of consecutive rows."""

from __future__ import annotations

import math
from collections.abc import Callable

from ..records import LOSS_NAMES, PANEL_WIDTH
from .chunk import Chunk
from .control_flow import loop, maximum, minimum, select, subroutine, switch
from .matrix import transpose_block
from .values import FLOAT32, FLOAT64, Pointer, Value, Variable, convert, get_vector_type, trace
from .vector_math import (
    broadcast,
    call_math,
    compute_exp,
    compute_log,
    compute_log1p,
    compute_sigmoid,
    get_lane_indices,
    list_lanes,
)


def transpose_logits(chunk: Chunk, first_row: Value) -> Pointer:
    """Return a panel whose row k starts with output k of one vector of rows."""
    layer, panel = chunk.get_layer(chunk.network.layer_count - 1), chunk.workspace.scratch_panel
    for output in loop(0, layer.fan_out, trace.lane_count):
        transpose_block(panel + output * PANEL_WIDTH, chunk.get_outputs(layer).get_pointer(first_row, output))
    return panel


@subroutine
def compute_output_deltas(chunk: Chunk, epoch: Pointer, member: Pointer, batch_rows: Value, sums: Pointer) -> None:
    """Set the last layer's deltas, and add the weighted losses and correct classes to `sums`."""
    workspace, layer = chunk.workspace, chunk.get_layer(chunk.network.layer_count - 1)
    output_count, smoothing = layer.fan_out, member.label_smoothing
    target_scale = convert(1 - smoothing, FLOAT32)
    target_offset = convert(smoothing / maximum(epoch.class_count, 1), FLOAT32)
    totals = [Variable(0, get_vector_type(FLOAT64)) for _ in range(2)]
    for row in loop(0, chunk.row_count, trace.lane_count):
        logits, labels = transpose_logits(chunk, row), workspace.targets.load_vector(row)
        row_weights = workspace.row_weights.load_vector(row)
        max_logit, prediction = _find_maximum(logits, output_count)

        def get_target(output: Value, labels: Value = labels) -> Value:
            one_hot = select(labels == output, broadcast(1), 0)
            return select(output_count == 1, labels, one_hot) * target_scale + target_offset

        loss, factor = Variable(broadcast(0)), row_weights / batch_rows
        for name in switch(epoch.loss, LOSS_NAMES):
            if name == "cross_entropy":
                loss.value = _apply_cross_entropy(logits, output_count, max_logit, get_target, factor)
                continue
            for output in loop(0, output_count):
                z = logits.load_vector(output * PANEL_WIDTH)
                value, gradient = _compute_elementwise_loss(name, z, get_target(output))
                loss.value += value
                logits.store_vector(output * PANEL_WIDTH, gradient * factor)
        for output in loop(0, output_count, trace.lane_count):
            transpose_block(chunk.get_deltas(layer).get_pointer(row, output), logits + output * PANEL_WIDTH)
        is_row = get_lane_indices(trace.lane_count) < chunk.row_count - row
        metrics = loss.value * row_weights, select(prediction == labels, row_weights, 0)
        for total, metric in zip(totals, metrics, strict=True):
            total.value += select(is_row, metric, 0)
    for index, total in enumerate(totals):
        sums[index] = sum(list_lanes(total.value), sums[index])


def _find_maximum(logits: Pointer, output_count: Value) -> tuple[Value, Value]:
    """Return the largest logit and the predicted class. A single output is fitted to the 0/1 label."""
    max_logit, prediction = Variable(broadcast(-math.inf)), Variable(broadcast(0))
    for output in loop(0, output_count):
        z = logits.load_vector(output * PANEL_WIDTH)
        prediction.value = select(z > max_logit.value, output, prediction.value)
        max_logit.value = maximum(max_logit.value, z)
    return max_logit.value, select(output_count == 1, select(max_logit.value > 0.5, broadcast(1), 0), prediction.value)


def _apply_cross_entropy(
    logits: Pointer, output_count: Value, max_logit: Value, get_target: Callable[[Value], Value], factor: Value
) -> Value:
    """Return the loss, and replace the logits by `factor` times its gradient."""
    total, target_logit = Variable(broadcast(0)), Variable(broadcast(0))
    for output in loop(0, output_count):
        shifted = logits.load_vector(output * PANEL_WIDTH) - max_logit
        logits.store_vector(output * PANEL_WIDTH, exponential := compute_exp(shifted))
        total.value += exponential
        target_logit.value += get_target(output) * shifted
    for output in loop(0, output_count):
        probability = logits.load_vector(output * PANEL_WIDTH) / total.value
        logits.store_vector(output * PANEL_WIDTH, (probability - get_target(output)) * factor)
    return compute_log(total.value) - target_logit.value


def _compute_elementwise_loss(name: str, z: Value, target: Value) -> tuple[Value, Value]:
    """Return one output's term of the loss, and its gradient."""
    if name == "sigmoid_cross_entropy":
        loss = maximum(z, 0) - target * z + compute_log1p(compute_exp(-call_math("fabs", z)))
        return loss, compute_sigmoid(z)[0] - target
    if name == "quadratic":
        output, derivative = compute_sigmoid(z)
        error = output - target
        return error * error * 0.5, error * derivative
    error = z - target
    if name == "mse":
        return error * error, 2 * error
    clipped = minimum(maximum(error, -1), 1)
    return clipped * (error - clipped * 0.5), clipped
