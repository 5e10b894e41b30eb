"""The piecewise-linear embedding, without its features: a row costs the same for any number of bins.

In bin b, a column's features are 1 before b and 0 after it. So their product with the weights is a prefix sum of weight
rows plus a fraction of row b, and the weights' gradient is a suffix sum of the deltas that fall into each bin.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ...inputs import PIECEWISE_SCALE
from ..records import CHUNK_ROWS, PANEL_WIDTH
from .chunk import Chunk, Dropout
from .control_flow import loop, maximum, minimum, select, subroutine, when
from .matrix import prefetch_row
from .optimizers import Update, specialize_update
from .values import INT32, ROW, Pointer, Value, Variable, convert, get_vector_type, trace
from .vector_math import broadcast

_PREFETCH_DISTANCE = 16
"""In rows. With many bins, the weights and moments exceed the L2 cache."""


class _Column(NamedTuple):
    """One numeric column in one panel of the first layer."""

    bin_count: Value
    weights: Pointer
    means: Pointer
    bin_indices: Pointer
    """[row]"""
    scales: Pointer
    """[row]: PIECEWISE_SCALE times the dropout mask."""
    fractions: Pointer
    """[row]: the position within the bin, times the scale."""


def _get_row_arrays(workspace: Pointer, column: Value) -> list[Pointer]:
    return [
        array + column * CHUNK_ROWS for array in (workspace.bin_indices, workspace.bin_scales, workspace.bin_fractions)
    ]


def _loop_columns(chunk: Chunk, panel: Value) -> Iterator[_Column]:
    rows, next_bin = chunk.rows, Variable(0)
    for column in loop(0, rows.binned_count):
        first_bin, bin_count = next_bin.value, rows.bin_counts[column]
        next_bin.value = first_bin + bin_count
        weights = chunk.get_weights(chunk.get_layer(0)).get_pointer(rows.feature_count + first_bin, panel)
        with when(bin_count > 0):
            yield _Column(bin_count, weights, rows.bin_means + first_bin, *_get_row_arrays(chunk.workspace, column))


@subroutine
def gather_bins(chunk: Chunk, dropout: Dropout) -> None:
    """Store each row's bin index, scale and fraction in the workspace. The index is valid for any position."""
    rows, workspace = chunk.rows, chunk.workspace
    for row in loop(0, chunk.row_count):
        source = rows.bin_positions + workspace.row_indices[row] * rows.binned_count
        for column in loop(0, rows.binned_count):
            workspace.bin_fractions[column * CHUNK_ROWS + row] = source[column]
    for column in loop(0, rows.binned_count):
        bin_indices, scales, fractions = _get_row_arrays(workspace, column)
        last_bin = broadcast(maximum(rows.bin_counts[column] - 1, 0))
        for row in loop(0, chunk.row_count, trace.lane_count):
            position, scale = fractions.load_vector(row), Variable(broadcast(PIECEWISE_SCALE))
            with when(dropout.is_active):
                scale.value *= dropout.draw_mask(
                    workspace.batch_positions.load_vector(row), rows.numeric_indices[column]
                )
            bin_index = convert(minimum(select(position > 0, position, 0), last_bin), get_vector_type(INT32))
            bin_indices.store_vector(row, bin_index)
            scales.store_vector(row, scale.value)
            fractions.store_vector(row, (position - bin_index) * scale.value)


@subroutine
def add_piecewise_products(chunk: Chunk) -> None:
    """Add the product with the piecewise-linear features to the first layer's outputs."""
    layer, prefix_sums = chunk.get_layer(0), chunk.workspace.scratch_panel
    for panel in loop(0, layer.fan_out, PANEL_WIDTH):
        outputs = chunk.get_outputs(layer).get_pointer(0, panel)
        for column in _loop_columns(chunk, panel):
            prefix_sum, center = Variable(0, ROW), Variable(0, ROW)
            for index in loop(0, column.bin_count):
                prefetch_row(column.weights, index + _PREFETCH_DISTANCE)
                prefix_sums.store_row(index, prefix_sum.value)
                prefix_sum.value += column.weights.load_row(index)
                center.value += column.weights.load_row(index) * column.means[index]
            for row in loop(0, chunk.row_count):
                index, scale, fraction = column.bin_indices[row], column.scales[row], column.fractions[row]
                total = outputs.load_row(row) + (prefix_sums.load_row(index) - center.value) * scale
                outputs.store_row(row, total + column.weights.load_row(index) * fraction)


@subroutine
def update_piecewise_weights(chunk: Chunk, update: Update) -> None:
    """Update the first layer's weights of the piecewise-linear features."""
    layer, edge_sums = chunk.get_layer(0), chunk.workspace.panel_gradient
    for panel in loop(0, layer.fan_out, PANEL_WIDTH):
        deltas = chunk.get_deltas(layer).get_pointer(0, panel)
        for column in _loop_columns(chunk, panel):
            total = Variable(0, ROW)
            for row in loop(0, chunk.row_count):
                index, scale, fraction = column.bin_indices[row], column.scales[row], column.fractions[row]
                delta = deltas.load_row(row)
                total.value += delta * scale
                for edge, share in ((index, scale - fraction), (index + 1, fraction)):
                    edge_sums.store_row(edge, edge_sums.load_row(edge) + delta * share)
            edge_sums.store_row(column.bin_count, 0)
            for update_vector in specialize_update(update):
                suffix_sum = Variable(total.value)
                for index in loop(0, column.bin_count):
                    update.prefetch_state(column.weights, index + _PREFETCH_DISTANCE)
                    suffix_sum.value -= edge_sums.load_row(index)
                    edge_sums.store_row(index, 0)
                    gradient = suffix_sum.value - total.value * column.means[index]
                    update_vector(column.weights + index * PANEL_WIDTH, gradient)
