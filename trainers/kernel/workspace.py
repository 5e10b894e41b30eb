"""The buffers that a thread reuses for every member and chunk of rows."""

from __future__ import annotations

import threading
from functools import lru_cache

import numpy as np

from .layout import Layout, allocate_zeros, count_panels
from .records import CHUNK_ROWS, MAX_LANE_COUNT, PANEL_WIDTH, WORKSPACE_PANEL_SIZE, Layer, Workspace, pack_records
from .rows import KernelRows


def get_workspace(layout: Layout, rows: KernelRows) -> tuple[Workspace, np.ndarray]:
    """Return the calling thread's buffers and their packed record. The folds of a pack share them."""
    sizes = rows.record.dense_count, rows.max_entry_count, rows.record.binned_count
    return _allocate_workspace(threading.get_ident(), layout.layers, layout.weight_count, *sizes)


@lru_cache(maxsize=16)
def _allocate_workspace(
    thread_id: int,
    layers: tuple[Layer, ...],
    weight_count: int,
    dense_count: int,
    max_entry_count: int,
    binned_count: int,
) -> tuple[Workspace, np.ndarray]:
    def allocate_matrix(column_count: int) -> np.ndarray:
        return allocate_zeros([count_panels(column_count), WORKSPACE_PANEL_SIZE])

    periodic = layers[-1]
    max_row_count = max(max(layer.fan_in, layer.fan_out) for layer in layers) + PANEL_WIDTH + MAX_LANE_COUNT
    workspace = Workspace(
        identity=np.arange(max_row_count, dtype=np.int32),
        row_indices=allocate_zeros([CHUNK_ROWS], np.int64),
        next_row_indices=allocate_zeros([CHUNK_ROWS], np.int64),
        batch_positions=allocate_zeros([CHUNK_ROWS], np.int32),
        targets=allocate_zeros([CHUNK_ROWS]),
        row_weights=allocate_zeros([CHUNK_ROWS]),
        dense_values=allocate_matrix(dense_count),
        entry_starts=allocate_zeros([CHUNK_ROWS + 1], np.int64),
        entry_columns=allocate_zeros([CHUNK_ROWS, max_entry_count], np.int32),
        entry_values=allocate_zeros([CHUNK_ROWS, max_entry_count]),
        bin_indices=allocate_zeros([binned_count, CHUNK_ROWS], np.int32),
        bin_scales=allocate_zeros([binned_count, CHUNK_ROWS]),
        bin_fractions=allocate_zeros([binned_count, CHUNK_ROWS]),
        periodic_inputs=allocate_matrix(periodic.fan_out),
        periodic_features=allocate_matrix(periodic.fan_out),
        gain_derivatives=allocate_matrix(periodic.fan_out),
        phase_derivatives=allocate_matrix(periodic.fan_out),
        activations=allocate_zeros([periodic.output_offset]),
        deltas=allocate_zeros([periodic.output_offset]),
        products=allocate_matrix(PANEL_WIDTH),
        scratch_panel=allocate_zeros([max_row_count, PANEL_WIDTH]),
        panel_gradient=allocate_zeros([max_row_count, PANEL_WIDTH]),
        gradient=allocate_zeros([weight_count]),
    )
    return workspace, pack_records([workspace])
