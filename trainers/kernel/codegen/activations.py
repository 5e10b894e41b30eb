"""The hidden layers' activation and dropout."""

from __future__ import annotations

from ..records import ACTIVATION_NAMES, PANEL_WIDTH
from .chunk import Chunk, Dropout
from .control_flow import loop, maximum, select, subroutine, switch, when
from .values import ROW, Pointer, Value, convert
from .vector_math import compute_normal_distribution, compute_sigmoid, compute_tanh, get_lane_indices


def _compute_activation(name: str, z: Value) -> tuple[Value, Value]:
    """Return the activation and its derivative."""
    if name == "relu":
        # Adding 0 keeps LLVM from emitting a masked store, which is several times slower on AMD.
        return maximum(z, 0) + 0, select(z > 0, convert(1, ROW), 0)
    if name == "sigmoid":
        return compute_sigmoid(z)
    if name == "tanh":
        value = compute_tanh(z)
        return value, 1 - value * value
    gate, gate_derivative = {"gelu": compute_normal_distribution, "silu": compute_sigmoid}[name](z)
    return z * gate, gate + z * gate_derivative


@subroutine
def apply_activation(chunk: Chunk, layer: Pointer, dropout: Dropout, is_training: bool) -> None:
    """Replace the layer's outputs by their masked activations. In training, store the derivatives as its deltas."""
    for column in loop(0, layer.fan_out, PANEL_WIDTH):
        outputs = chunk.get_outputs(layer).get_pointer(0, column)
        derivatives, units = chunk.get_deltas(layer).get_pointer(0, column), get_lane_indices(PANEL_WIDTH) + column
        for name in switch(chunk.network.activation, ACTIVATION_NAMES):
            for row in loop(0, chunk.row_count):
                value, derivative = _compute_activation(name, outputs.load_row(row))
                outputs.store_row(row, value)
                if is_training:
                    derivatives.store_row(row, derivative)
        with when(dropout.is_active):
            for row in loop(0, chunk.row_count):
                mask = dropout.draw_mask(chunk.workspace.batch_positions[row], units)
                for panel in (outputs, derivatives):
                    panel.store_row(row, panel.load_row(row) * mask)
