"""The layout of a member's weights in the kernel's state, and their conversion from and to the stored arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from ..arrays import Arrays
from .records import MAX_LANE_COUNT, PANEL_WIDTH, WORKSPACE_PANEL_SIZE, Layer

_CACHE_LINE_BYTES = 64
_PERIODIC_NAMES = ("frequency", "phase", "gain")


def count_panels(column_count: int) -> int:
    """Return the number of panels that hold `column_count` columns."""
    return -(-column_count // PANEL_WIDTH)


def allocate_zeros(shape: Sequence[int], dtype: type = np.float32) -> np.ndarray:
    """Return zeros that start at a cache line, and are followed by at least one vector of padding."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + 2 * _CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[start : start + byte_count].view(dtype).reshape(shape)


def pad_array(values: np.ndarray, dtype: type) -> np.ndarray:
    """Return a copy of the flat `values` that is followed by PANEL_WIDTH zeros."""
    return np.concatenate([values, np.zeros(PANEL_WIDTH, dtype)], dtype=dtype, casting="unsafe")


class Layout:
    """The positions of the layers, and of the periodic embedding after them, in an array [member, weight_count]."""

    def __init__(self, weights: Arrays) -> None:
        matrices = [weights[f"weight{index}"] for index in range(sum(name.startswith("weight") for name in weights))]
        self.periodic_shape = weights["gain"].shape[1:] if "gain" in weights else (0, 0)
        shapes = [*pairwise([matrices[0].shape[2], *(matrix.shape[1] for matrix in matrices)])]
        layers, offset, output_offset = [], 0, 0
        for fan_in, fan_out in [*shapes, (len(_PERIODIC_NAMES) - 1, math.prod(self.periodic_shape))]:
            panel_size = ((fan_in + 1) | 1) * PANEL_WIDTH  # an odd row count maps panels to different cache sets
            layers.append(Layer(offset, panel_size, fan_in, fan_out, output_offset))
            offset += count_panels(fan_out) * panel_size
            output_offset += count_panels(fan_out) * WORKSPACE_PANEL_SIZE
        self.layers = tuple(layers)
        self.weight_count = offset + MAX_LANE_COUNT * PANEL_WIDTH  # a transposition reads whole blocks of rows
        self._shapes = {name: array.shape[1:] for name, array in weights.items()}

    def write_arrays_(self, state: np.ndarray, arrays: Arrays, suffix: str = "") -> None:
        """Copy the stored arrays whose names end in `suffix` into `state` [member, weight_count]."""
        for name, panels, unit_count in self._iterate_views(state):
            array = arrays[name + suffix].reshape(len(state), unit_count, -1)
            for index, start in enumerate(range(0, unit_count, PANEL_WIDTH)):
                panels[:, index, : unit_count - start] = array[:, start : start + PANEL_WIDTH]

    def read_arrays(self, state: np.ndarray, member_indices: Sequence[int], suffix: str = "") -> Arrays:
        """Return copies of the stored arrays of the members of `state` [member, weight_count]."""
        state = state[list(member_indices)]
        arrays = {}
        for name, panels, unit_count in self._iterate_views(state):
            array = np.ascontiguousarray(panels.reshape(len(state), -1, panels.shape[3])[:, :unit_count])
            arrays[name + suffix] = array.reshape(len(state), *self._shapes[name])
        return arrays

    def _iterate_views(self, state: np.ndarray) -> Iterator[tuple[str, np.ndarray, int]]:
        """Yield each stored array's name, its view [member, panel, unit, input] of `state`, and its unit count."""
        for index, layer in enumerate(self.layers):
            if not (panel_count := count_panels(layer.fan_out)):
                continue
            block = state[:, layer.offset : layer.offset + panel_count * layer.panel_size]
            panels = block.reshape(len(state), panel_count, -1, PANEL_WIDTH).swapaxes(2, 3)
            if index < len(self.layers) - 1:
                yield f"weight{index}", panels[..., : layer.fan_in], layer.fan_out
                yield f"bias{index}", panels[..., layer.fan_in : layer.fan_in + 1], layer.fan_out
            else:
                for row, name in enumerate(_PERIODIC_NAMES):
                    yield name, panels[..., row : row + 1], layer.fan_out
