"""The periodic embedding gain · cos(2π · frequency · x + phase). Its features are the first layer's last inputs."""

from __future__ import annotations

import math

from ..records import PANEL_WIDTH
from .chunk import Chunk, Dropout
from .control_flow import branch, loop, loop_blocks, subroutine, when
from .matrix import Matrix
from .optimizers import Update, update_rows
from .products import NO_BIAS, multiply, multiply_transposed, update_weights
from .values import ROW, Variable
from .vector_math import compute_sine_and_cosine

_PARAMETER_COUNT = 3


def _get_feature_weights(chunk: Chunk) -> Matrix:
    layer = chunk.get_layer(0)
    return chunk.get_weights(layer).skip_rows(layer.fan_in - chunk.get_periodic_layer().fan_out)


@subroutine
def gather_periodic_inputs(chunk: Chunk) -> None:
    """Store the value of x that each periodic feature of each row reads."""
    rows, workspace = chunk.rows, chunk.workspace
    for start, count in loop_blocks(0, chunk.get_periodic_layer().fan_out, PANEL_WIDTH):
        for row in loop(0, chunk.row_count):
            source = rows.x + workspace.row_indices[row] * rows.feature_count
            destination = Matrix(workspace.periodic_inputs).get_pointer(row, start)
            for index in loop(0, count):
                destination[index] = source[chunk.network.periodic_columns[start + index]]


@subroutine
def add_periodic_products(chunk: Chunk, dropout: Dropout, is_training: bool) -> None:
    """Add the product with the periodic features to the first layer's outputs. In training, store their derivatives."""
    workspace, layer, embedding = chunk.workspace, chunk.get_layer(0), chunk.get_periodic_layer()
    for column in loop(0, embedding.fan_out, PANEL_WIDTH):
        parameters = chunk.get_weights(embedding).get_pointer(0, column)
        frequency, phase, gain = (parameters.load_row(row) for row in range(_PARAMETER_COUNT))
        units, phase_turns = chunk.network.periodic_columns.load_vector(column, PANEL_WIDTH), phase * (1 / math.tau)
        for has_dropout in branch(dropout.is_active) if is_training else [False]:
            for row in loop(0, chunk.row_count):
                x = Matrix(workspace.periodic_inputs).get_pointer(row, column).load_row()
                sine, cosine = compute_sine_and_cosine(frequency * x + phase_turns)
                mask = dropout.draw_mask(workspace.batch_positions[row], units) if has_dropout else 1
                results = [(workspace.periodic_features, gain * cosine)]
                if is_training:
                    results += [(workspace.gain_derivatives, cosine), (workspace.phase_derivatives, -gain * sine)]
                for array, value in results:
                    Matrix(array).get_pointer(row, column).store_row(0, value * mask)
    with when(embedding.fan_out > 0):
        operands = chunk.get_outputs(layer), Matrix(workspace.periodic_features), _get_feature_weights(chunk)
        multiply(*operands, workspace.identity, NO_BIAS, chunk.row_count, embedding.fan_out, layer.fan_out)


@subroutine
def update_periodic_weights(chunk: Chunk, update: Update) -> None:
    """Update the embedding, and the first layer's weights of its features."""
    workspace, layer, embedding = chunk.workspace, chunk.get_layer(0), chunk.get_periodic_layer()
    deltas, gradient, identity = chunk.get_deltas(layer), workspace.panel_gradient, workspace.identity
    for start, count in loop_blocks(0, embedding.fan_out, PANEL_WIDTH):
        weights = _get_feature_weights(chunk).skip_rows(start)
        multiply_transposed(workspace, deltas, weights, chunk.row_count, count, layer.fan_out)
        features = Matrix(workspace.periodic_features).get_pointer(0, start)
        update_weights(weights, identity, features, deltas, chunk.row_count, count, layer.fan_out, update)
        frequency_sum, phase_sum, gain_sum = sums = [Variable(0, ROW) for _ in range(_PARAMETER_COUNT)]
        for row in loop(0, chunk.row_count):
            x, phase_derivative, gain_derivative = (
                Matrix(array).get_pointer(row, start).load_row()
                for array in (workspace.periodic_inputs, workspace.phase_derivatives, workspace.gain_derivatives)
            )
            delta = workspace.products.load_row(row)
            frequency_sum.value += delta * phase_derivative * x * math.tau
            phase_sum.value += delta * phase_derivative
            gain_sum.value += delta * gain_derivative
        for index, total in enumerate(sums):
            gradient.store_row(index, total.value)
        parameters = chunk.get_weights(embedding).get_pointer(0, start)
        update_rows(parameters, gradient, identity, _PARAMETER_COUNT, update.remove_penalties())
