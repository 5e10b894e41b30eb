"""The forward and backward pass of one member over one chunk of rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..records import PANEL_WIDTH
from .activations import apply_activation
from .chunk import Chunk, Dropout
from .columns import gather_columns, multiply_columns, update_column_weights
from .control_flow import loop, loop_blocks, select, subroutine
from .matrix import Matrix
from .optimizers import Update, update_rows
from .periodic import add_periodic_products, gather_periodic_inputs, update_periodic_weights
from .piecewise import add_piecewise_products, gather_bins, update_piecewise_weights
from .products import multiply, multiply_transposed, update_weights
from .values import ROW, Variable


def gather_inputs(chunk: Chunk, dropout: Dropout) -> None:
    """Copy what the first layer reads of the rows in `workspace.row_indices`. It does not depend on the weights."""
    gather_columns(chunk, dropout)
    gather_bins(chunk, dropout)
    gather_periodic_inputs(chunk)


def run_forward_pass(chunk: Chunk, get_dropout: Callable[[Any], Dropout], is_training: bool) -> None:
    """Compute every layer's outputs. `get_dropout` returns the mask of a layer's inputs."""
    multiply_columns(chunk)
    add_piecewise_products(chunk)
    add_periodic_products(chunk, get_dropout(0), is_training)
    for index in loop(1, chunk.network.layer_count):
        previous, layer = chunk.get_layer(index - 1), chunk.get_layer(index)
        apply_activation(chunk, previous, get_dropout(index), is_training)
        operands = chunk.get_outputs(layer), chunk.get_outputs(previous), chunk.get_weights(layer)
        multiply(*operands, chunk.workspace.identity, layer.fan_in, chunk.row_count, layer.fan_in, layer.fan_out)


@subroutine
def run_backward_pass(chunk: Chunk, update: Update) -> None:
    """Propagate the last layer's deltas, and update each block of weights while it is in the cache."""
    workspace, layer_count, row_count = chunk.workspace, chunk.network.layer_count, chunk.row_count
    for distance in loop(1, layer_count):
        previous, layer = chunk.get_layer(layer_count - distance - 1), chunk.get_layer(layer_count - distance)
        deltas = chunk.get_deltas(layer)
        for start, count in loop_blocks(0, layer.fan_in, PANEL_WIDTH):
            weights = chunk.get_weights(layer).skip_rows(start)
            multiply_transposed(workspace, deltas, weights, row_count, count, layer.fan_out)
            derivatives = chunk.get_deltas(previous).get_pointer(0, start)
            for row in loop(0, row_count):
                derivatives.store_row(row, derivatives.load_row(row) * workspace.products.load_row(row))
            inputs = chunk.get_outputs(previous).get_pointer(0, start)
            update_weights(weights, workspace.identity, inputs, deltas, row_count, count, layer.fan_out, update)
    update_column_weights(chunk, update)
    update_piecewise_weights(chunk, update)
    update_periodic_weights(chunk, update)
    _update_biases(chunk, update.remove_penalties())


@subroutine
def apply_accumulated_gradient(chunk: Chunk, update: Update) -> None:
    """Apply `workspace.gradient` to all weights, and set it to zero."""
    identity, layer_count = chunk.workspace.identity, chunk.network.layer_count
    for index in loop(0, layer_count + 1):
        layer = chunk.get_layer(index)
        penalized_count = select(index < layer_count, layer.fan_in, 0)
        other_count = layer.fan_in + 1 - penalized_count
        for panel in loop(0, layer.fan_out, PANEL_WIDTH):
            gradient = Matrix(chunk.workspace.gradient + layer.offset, layer.panel_size)
            panels = chunk.get_weights(layer).get_pointer(0, panel), gradient.get_pointer(0, panel)
            update_rows(*panels, identity, penalized_count, update)
            update_rows(*panels, identity + penalized_count, other_count, update.remove_penalties())


def _update_biases(chunk: Chunk, update: Update) -> None:
    gradient = chunk.workspace.panel_gradient
    for index in loop(0, chunk.network.layer_count):
        layer = chunk.get_layer(index)
        for panel in loop(0, layer.fan_out, PANEL_WIDTH):
            total, deltas = Variable(0, ROW), chunk.get_deltas(layer).get_pointer(0, panel)
            for row in loop(0, chunk.row_count):
                total.value += deltas.load_row(row)
            gradient.store_row(0, total.value)
            bias = chunk.get_weights(layer).get_pointer(layer.fan_in, panel)
            update_rows(bias, gradient, chunk.workspace.identity, 1, update)
