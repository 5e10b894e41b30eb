"""The records that Python passes to the kernel. Each field is 8 bytes: an int64, a float64 or an array's address."""

import struct
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any, NamedTuple

import numpy as np

PANEL_WIDTH = 32
"""Every matrix is stored as panels [panel, row, PANEL_WIDTH], each of which holds consecutive columns."""
MAX_LANE_COUNT = 16
"""Of a vector register. Arrays are padded, so that a vector that starts at any of their entries is within bounds."""
CHUNK_ROWS = 256
"""The most rows that pass through the network at once. A larger batch accumulates its gradient over chunks."""
WORKSPACE_PANEL_SIZE = (CHUNK_ROWS + 1) * PANEL_WIDTH
"""The extra row maps consecutive panels to different cache sets."""

ACTIVATION_NAMES = ("relu", "sigmoid", "tanh", "gelu", "silu")
LOSS_NAMES = ("cross_entropy", "sigmoid_cross_entropy", "quadratic", "mse", "huber")

Float32Array = Annotated[np.ndarray, np.float32]
Float64Array = Annotated[np.ndarray, np.float64]
Int32Array = Annotated[np.ndarray, np.int32]
Int64Array = Annotated[np.ndarray, np.int64]


class Layer(NamedTuple):
    """The position of a matrix [fan_in + 1, fan_out], whose last row is the bias, in a member's state."""

    offset: int
    panel_size: int
    fan_in: int
    fan_out: int
    output_offset: int
    """Of its outputs in the workspace's `activations` and `deltas`."""


class Member(NamedTuple):
    """The fields of `MemberSettings`, with each keep probability's threshold."""

    momentum: float
    beta2: float
    l2: float
    l1: float
    weight_decay: float
    max_norm: float
    keep_prob: float
    input_keep_prob: float
    label_smoothing: float
    bag: int
    dropout_key: int
    threshold: int
    input_threshold: int


class Rows(NamedTuple):
    """A split. Its dense columns are a matrix, and its sparse columns are in compressed sparse row form."""

    x: Float32Array
    feature_count: int
    dense_values: Float32Array
    dense_columns: Int32Array
    dense_count: int
    sparse_columns: Int32Array
    sparse_count: int
    entry_starts: Int64Array
    entry_columns: Int32Array
    entry_values: Float32Array
    numeric_indices: Int64Array
    bin_positions: Float32Array
    bin_counts: Int64Array
    bin_means: Float32Array
    binned_count: int
    """The number of columns of `bin_positions`."""


class Workspace(NamedTuple):
    """One thread's buffers for a chunk of rows. Those named `gradient` are zero between steps."""

    identity: Int32Array
    """0, 1, 2, …"""
    row_indices: Int64Array
    next_row_indices: Int64Array
    """The rows that follow the chunk, for prefetching."""
    batch_positions: Int32Array
    targets: Float32Array
    row_weights: Float32Array
    dense_values: Float32Array
    entry_starts: Int64Array
    entry_columns: Int32Array
    entry_values: Float32Array
    bin_indices: Int32Array
    bin_scales: Float32Array
    bin_fractions: Float32Array
    periodic_inputs: Float32Array
    periodic_features: Float32Array
    gain_derivatives: Float32Array
    phase_derivatives: Float32Array
    activations: Float32Array
    deltas: Float32Array
    """The activation's derivative after the forward pass, and the loss's gradient after the backward pass."""
    products: Float32Array
    scratch_panel: Float32Array
    panel_gradient: Float32Array
    gradient: Float32Array


class Network(NamedTuple):
    """What the members of a pack share."""

    layers: Annotated[np.ndarray, Layer]
    """Followed by the periodic embedding, whose three rows are the frequencies, phases and gains."""
    layer_count: int
    periodic_columns: Int32Array
    """The column of x that each periodic feature reads."""
    activation: int
    weight_count: int
    """Including padding. A member's state is its weights, followed by each of their moments."""


class Job(NamedTuple):
    """One call of the kernel."""

    network: Annotated[np.ndarray, Network]
    rows: Annotated[np.ndarray, Rows]
    workspace: Annotated[np.ndarray, Workspace]
    state: Float32Array
    state_size: int
    """Of one member."""
    first_member: int
    member_stop: int
    row_indices: Int64Array
    row_count: int


class Epoch(NamedTuple):
    """The arguments of a training job."""

    members: Annotated[np.ndarray, Member]
    member_count: int
    loss: int
    class_count: int
    is_adam: int
    batch_size: int
    targets: Float32Array
    row_weights: Float32Array
    """[bag, row]"""
    row_weight_stride: int
    """0 if every weight is 1."""
    learning_rates: Float64Array
    """[step, member]"""
    completed_steps: int
    metric_sums: Float64Array
    """[member, 2]"""


class Logits(NamedTuple):
    """The result of a prediction job."""

    values: Float32Array
    """[member, output, padded_row_count]"""
    padded_row_count: int


@cache
def get_field_types(record_type: type) -> dict[str, Any]:
    """Return int or float for each scalar field, and the element type for each array."""
    return {name: getattr(hint, "__metadata__", [hint])[0] for name, hint in record_type.__annotations__.items()}


def pack_records(records: Sequence[Any]) -> np.ndarray:
    """Return the records as an array of bytes. The caller must keep their arrays alive while the result is in use."""
    record_type: Any = type(records[0])
    encoder, array_fields = _get_encoding(record_type)
    parts = []
    for record in records:
        values = list(record)
        for index, dtype in array_fields:
            if (array := values[index]).dtype != dtype or not array.flags.c_contiguous:
                raise TypeError(f"{record_type.__name__}.{record._fields[index]} must be C-contiguous {dtype}.")
            values[index] = array.ctypes.data
        parts.append(encoder.pack(*values))
    return np.frombuffer(b"".join(parts), np.uint8)


@cache
def _get_encoding(record_type: Any) -> tuple[struct.Struct, list[tuple[int, np.dtype]]]:
    """Return the record's binary format, and the index and dtype of each of its arrays."""
    field_types = list(get_field_types(record_type).values())
    return struct.Struct("".join("d" if field_type is float else "q" for field_type in field_types)), [
        (index, np.dtype(np.uint8 if issubclass(field_type, tuple) else field_type))
        for index, field_type in enumerate(field_types)
        if field_type not in (int, float)
    ]
