"""The first layer's product with the columns of x: a matrix product for dense columns, and sums for sparse ones."""

from __future__ import annotations

from ..records import PANEL_WIDTH
from .chunk import Chunk, Dropout
from .control_flow import loop, loop_blocks, minimum, subroutine, when
from .matrix import Matrix, prefetch_row
from .optimizers import Update, update_rows
from .products import multiply, update_weights
from .values import Variable, trace

_MAX_PREFETCHED_ROWS = 64


@subroutine
def gather_columns(chunk: Chunk, dropout: Dropout) -> None:
    """Copy the chunk's dense values and sparse entries into the workspace, and apply the input dropout."""
    rows, workspace, lane_count = chunk.rows, chunk.workspace, trace.lane_count
    dense, entry_count = Matrix(workspace.dense_values), Variable(0)
    vector_stop = rows.dense_count // lane_count * lane_count
    for row in loop(0, chunk.row_count):
        row_index, first_entry = workspace.row_indices[row], entry_count.value
        source = rows.dense_values + row_index * rows.dense_count
        for column in loop(0, vector_stop, lane_count):
            dense.get_pointer(row, column).store_vector(0, source.load_vector(column))
        tail = dense.get_pointer(row, vector_stop)
        for column in loop(vector_stop, rows.dense_count):  # x is not padded
            tail[column - vector_stop] = source[column]
        source_start = rows.entry_starts[row_index]
        length = rows.entry_starts[row_index + 1] - source_start
        columns, values = workspace.entry_columns + first_entry, workspace.entry_values + first_entry
        for entry in loop(0, length, lane_count):
            columns.store_vector(entry, rows.entry_columns.load_vector(source_start + entry))
            values.store_vector(entry, rows.entry_values.load_vector(source_start + entry))
        workspace.entry_starts[row + 1] = entry_count.value = first_entry + length
        with when(dropout.is_active):
            position = workspace.batch_positions[row]
            for column in loop(0, rows.dense_count, lane_count):
                address = dense.get_pointer(row, column)
                mask = dropout.draw_mask(position, rows.dense_columns.load_vector(column))
                address.store_vector(0, address.load_vector() * mask)
            for entry in loop(0, length, lane_count):
                mask = dropout.draw_mask(position, columns.load_vector(entry))
                values.store_vector(entry, values.load_vector(entry) * mask)


@subroutine
def multiply_columns(chunk: Chunk) -> None:
    """Set the first layer's outputs to its bias plus its product with the columns of x."""
    rows, workspace, layer = chunk.rows, chunk.workspace, chunk.get_layer(0)
    outputs, weights, dense = chunk.get_outputs(layer), chunk.get_weights(layer), Matrix(workspace.dense_values)
    multiply(
        outputs, dense, weights, rows.dense_columns, layer.fan_in, chunk.row_count, rows.dense_count, layer.fan_out
    )
    with when(rows.sparse_count > 0):
        for panel in loop(0, layer.fan_out, PANEL_WIDTH):
            output_panel, weight_panel = outputs.get_pointer(0, panel), weights.get_pointer(0, panel)
            for row in loop(0, chunk.row_count):
                total = Variable(output_panel.load_row(row))
                for entry in loop(workspace.entry_starts[row], workspace.entry_starts[row + 1]):
                    total.value += weight_panel.load_row(workspace.entry_columns[entry]) * workspace.entry_values[entry]
                output_panel.store_row(row, total.value)


@subroutine
def update_column_weights(chunk: Chunk, update: Update) -> None:
    """Update the first layer's weights of the columns of x, and meanwhile request the next chunk's rows."""
    rows, workspace, layer = chunk.rows, chunk.workspace, chunk.get_layer(0)
    deltas, weights, gradient = chunk.get_deltas(layer), chunk.get_weights(layer), workspace.panel_gradient
    for start, count in loop_blocks(0, rows.dense_count, PANEL_WIDTH):
        for index in loop(0, minimum(chunk.row_count, _MAX_PREFETCHED_ROWS)):
            prefetch_row(rows.dense_values + workspace.next_row_indices[index] * rows.dense_count + start)
        inputs = Matrix(workspace.dense_values).get_pointer(0, start)
        update_weights(
            weights, rows.dense_columns + start, inputs, deltas, chunk.row_count, count, layer.fan_out, update
        )
    with when(rows.sparse_count > 0):
        for panel in loop(0, layer.fan_out, PANEL_WIDTH):
            for row in loop(0, chunk.row_count):
                delta = deltas.get_pointer(row, panel).load_row()
                for entry in loop(workspace.entry_starts[row], workspace.entry_starts[row + 1]):
                    column = workspace.entry_columns[entry]
                    gradient.store_row(column, gradient.load_row(column) + delta * workspace.entry_values[entry])
            update_rows(weights.get_pointer(0, panel), gradient, rows.sparse_columns, rows.sparse_count, update)
