"""One member's view of the chunk of rows in the workspace, and its dropout masks."""

from __future__ import annotations

from typing import Any, NamedTuple

from llvmlite import ir

from ...counter_random import compute_layer_key, compute_row_key, draw_unit_bits
from .control_flow import select
from .matrix import Matrix
from .values import FLOAT32, Pointer, Value, convert


class Chunk(NamedTuple):
    """The operands of a forward or backward pass. The first three point to the records of the same name."""

    network: Pointer
    rows: Pointer
    workspace: Pointer
    weights: Pointer
    row_count: Value

    def get_layer(self, index: Any) -> Pointer:
        """Return a `Layer` record."""
        return self.network.layers + index

    def get_periodic_layer(self) -> Pointer:
        """Return the `Layer` record of the periodic embedding."""
        return self.get_layer(self.network.layer_count)

    def get_weights(self, layer: Pointer) -> Matrix:
        """Return [fan_in + 1, fan_out]."""
        return Matrix(self.weights + layer.offset, layer.panel_size)

    def get_outputs(self, layer: Pointer) -> Matrix:
        """Return [row, fan_out]."""
        return Matrix(self.workspace.activations + layer.output_offset)

    def get_deltas(self, layer: Pointer) -> Matrix:
        """Return [row, fan_out]."""
        return Matrix(self.workspace.deltas + layer.output_offset)


class Dropout(NamedTuple):
    """The mask of one layer's inputs in one step."""

    is_active: Value
    layer_key: Any
    threshold: Any
    scale: Value

    @classmethod
    def from_member(cls, member: Pointer, step: Value, layer_index: Any) -> Dropout:
        """Return the mask of the inputs of layer `layer_index`: the Python int 0, or a later layer's run-time index."""
        is_input = isinstance(layer_index, int)
        keep_prob = member.input_keep_prob if is_input else member.keep_prob
        return cls(
            keep_prob < 1,
            compute_layer_key(member.dropout_key, step, layer_index),
            member.input_threshold if is_input else member.threshold,
            convert(1 / keep_prob, FLOAT32),
        )

    @classmethod
    def create_inactive(cls) -> Dropout:
        """Return the mask of prediction."""
        one = convert(1, FLOAT32)
        return cls(one < 1, 0, 0, one)

    def draw_mask(self, batch_positions: Value, units: Value) -> Value:
        """Return a vector of 0 and 1 / keep_prob. One of the arguments is an int32 vector, and the other a scalar."""
        draws = draw_unit_bits(compute_row_key(self.layer_key, batch_positions), units)
        return select(draws < self.threshold, convert(self.scale, ir.VectorType(FLOAT32, draws.type.count)), 0)
