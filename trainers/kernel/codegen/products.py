"""The three matrix products of a layer. Each accumulates tiles of 6 rows by 2 vectors in 12 registers."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from ..records import PANEL_WIDTH
from .control_flow import loop, loop_blocks, maximum, minimum, select, subroutine, switch
from .matrix import Matrix, transpose_block
from .optimizers import Update, specialize_update
from .values import Pointer, Value, Variable, get_vector_type, trace

NO_BIAS = -1
_TILE_ROWS, _TILE_VECTORS = 6, 2
_INNER_BLOCK_SIZE = 4 * PANEL_WIDTH
"""The rows of a weight panel that stay in the L1 cache while all tiles read them."""


def _loop_tiles(row_count: Value, column_count: Value) -> Iterator[tuple[Value, Value, Value, Value]]:
    """Loop over the first row, height, first column and vector count of each tile of one panel.

    A tile of 1 or 2 rows cannot hide the latency of its sums, so the last 7 or 8 rows form two tiles of up to 4.
    """
    next_row = Variable(0)
    for _ in loop(0, row_count, _TILE_ROWS):
        row = next_row.value
        remaining = row_count - row
        height = select((remaining > _TILE_ROWS) & (remaining <= 8), 4, minimum(remaining, _TILE_ROWS))
        next_row.value = row + height
        for column, width in loop_blocks(0, column_count, _TILE_VECTORS * trace.lane_count):
            yield row, height, column, (width + (trace.lane_count - 1)) // trace.lane_count


def _specialize_tile(height: Value, vector_count: Value) -> Iterator[tuple[int, int]]:
    shapes = product(range(1, _TILE_ROWS + 1), range(1, _TILE_VECTORS + 1))
    return switch((height - 1) * _TILE_VECTORS + vector_count - 1, shapes)


def _add_outer_product(totals: list[list[Variable]], left: Pointer, left_stride: int, right: Pointer) -> None:
    vectors = [right.load_vector(index * trace.lane_count) for index in range(len(totals[0]))]
    for row, row_totals in enumerate(totals):
        factor = left[row * left_stride]
        for total, vector in zip(row_totals, vectors, strict=True):
            total.value += factor * vector


@subroutine
def multiply(
    outputs: Matrix,
    inputs: Matrix,
    weights: Matrix,
    weight_rows: Pointer,
    bias_row: Value,
    row_count: Value,
    input_count: Value,
    output_count: Value,
) -> None:
    """Set outputs = inputs @ weights[weight_rows] + weights[bias_row]. With NO_BIAS, add the product to `outputs`."""
    for block in loop(0, maximum(input_count, 1), _INNER_BLOCK_SIZE):
        block_stop, adds_bias = minimum(input_count, block + _INNER_BLOCK_SIZE), (block == 0) & (bias_row != NO_BIAS)
        for panel, column_count in loop_blocks(0, output_count, PANEL_WIDTH):
            output_panel, weight_panel = outputs.get_pointer(0, panel), weights.get_pointer(0, panel)
            for row, height, column, vector_count in _loop_tiles(row_count, column_count):
                tile, right = output_panel + row * PANEL_WIDTH + column, weight_panel + column
                bias = right + bias_row * PANEL_WIDTH
                initial = Pointer(trace.builder.select(adds_bias.raw, bias.raw, tile.raw), tile.element_type)
                initial_stride = select(adds_bias, 0, PANEL_WIDTH)
                for tile_rows, tile_vectors in _specialize_tile(height, vector_count):
                    offsets = [index * trace.lane_count for index in range(tile_vectors)]
                    totals = [
                        [Variable((initial + index * initial_stride).load_vector(offset)) for offset in offsets]
                        for index in range(tile_rows)
                    ]
                    for start, length in loop_blocks(block, block_stop, PANEL_WIDTH):
                        left, rows = inputs.get_pointer(row, start), weight_rows + start
                        for inner in loop(0, length):
                            _add_outer_product(totals, left + inner, PANEL_WIDTH, right + rows[inner] * PANEL_WIDTH)
                    for index, row_totals in enumerate(totals):
                        for offset, total in zip(offsets, row_totals, strict=True):
                            tile.store_vector(index * PANEL_WIDTH + offset, total.value)


@subroutine
def multiply_transposed(
    workspace: Pointer, deltas: Matrix, weights: Matrix, row_count: Value, input_count: Value, output_count: Value
) -> None:
    """Set the panel `workspace.products` to deltas @ weights[:input_count].T, for up to one panel of inputs."""
    transposed = workspace.scratch_panel
    for column in loop(0, output_count, trace.lane_count):
        for row in loop(0, input_count, trace.lane_count):
            transpose_block(transposed + column * PANEL_WIDTH + row, weights.get_pointer(row, column))
    transposed.store_row(zero_row := output_count, 0)
    products, identity = Matrix(workspace.products), workspace.identity
    multiply(products, deltas, Matrix(transposed), identity, zero_row, row_count, output_count, input_count)


@subroutine
def update_weights(
    weights: Matrix,
    weight_rows: Pointer,
    input_panel: Pointer,
    deltas: Matrix,
    row_count: Value,
    input_count: Value,
    output_count: Value,
    update: Update,
) -> None:
    """Apply the gradient input_panel.T @ deltas to weights[weight_rows], directly from each tile's registers."""
    for panel, column_count in loop_blocks(0, output_count, PANEL_WIDTH):
        delta_panel, weight_panel = deltas.get_pointer(0, panel), weights.get_pointer(0, panel)
        for update_vector in specialize_update(update):
            for row, height, column, vector_count in _loop_tiles(input_count, column_count):
                for tile_rows, tile_vectors in _specialize_tile(height, vector_count):
                    totals = [[Variable(0, get_vector_type()) for _ in range(tile_vectors)] for _ in range(tile_rows)]
                    for offset in loop(0, row_count * PANEL_WIDTH, PANEL_WIDTH):
                        _add_outer_product(totals, input_panel + row + offset, 1, delta_panel + column + offset)
                    for index, row_totals in enumerate(totals):
                        address = weight_panel + column + weight_rows[row + index] * PANEL_WIDTH
                        for vector_index, total in enumerate(row_totals):
                            update_vector(address + vector_index * trace.lane_count, total.value)
