"""The interface that the training loop and inference require of a network."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from .arrays import Array, Arrays, Device, take_indices
from .interface import Params

MaskSource = Callable[[int, int], Array | None]
"""Maps a layer and its number of inputs to the dropout mask [member, unit, row], or to None without dropout."""


class Rows(NamedTuple):
    """The per-row arrays of `NetworkInputs`, on a network's device."""

    x: Array
    bin_positions: Array

    def take_rows(self, row_indices: Array) -> Rows:
        """Return a copy of the rows at `row_indices`."""
        x = take_indices(self.x, row_indices)
        return Rows(x, take_indices(self.bin_positions, row_indices) if self.bin_positions.shape[1] else x[:, :0])


class Network(Protocol):
    """A network architecture. Its weights are passed in, stacked along a member axis."""

    device: Device
    trainable_names: list[str]
    """The names of the weights that the optimizer updates."""
    matrix_names: list[str]
    """The names of the weights that are penalized. All but the last have a max-norm."""
    supports_single_row_batch: bool
    """Whether a batch of one row can be trained on."""

    def initialize_weights(self, params: Params, seed: int, bag: int) -> dict[str, np.ndarray]:
        """Return one member's initial weights, without the member axis."""

    def get_member_limit(self) -> int | None:
        """Return the largest pack size that is efficient, or None if the planner's limit applies."""

    def count_row_values(self, member_count: int) -> int:
        """Return an estimate of the size of the largest activation, per row."""

    def describe_state(self) -> object:
        """Return the Python values that a training step might change, to compare before and after one."""

    def start_epoch(self, seed: int, epoch: int) -> None:
        """Prepare the training of epoch 1, 2, …"""

    def forward_training(self, weights: Arrays, rows: Rows, draw_mask: MaskSource) -> Array:
        """Return the logits [member, output, row] of a batch, which autograd can differentiate."""

    def compute_logits(self, weights: Arrays, rows: Rows) -> Array:
        """Return the logits [member, output, row] without dropout."""


def iterate_row_chunks(row_count: int, values_per_row: int, on_gpu: bool = False) -> Iterator[slice]:
    """Return row slices whose activations fit the CPU cache or a small part of GPU memory."""
    chunk_size = max(256, (2**26 if on_gpu else 2**18) // values_per_row)
    return (slice(start, min(start + chunk_size, row_count)) for start in range(0, row_count, chunk_size))
