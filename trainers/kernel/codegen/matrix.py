"""Matrices that are stored as panels."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..records import PANEL_WIDTH, WORKSPACE_PANEL_SIZE
from .control_flow import subroutine
from .values import INT32, INT64, Pointer, Value, convert, get_vector_type, trace

_CACHE_LINE_FLOATS = 16


class Matrix(NamedTuple):
    """float32 [row, column], stored as [panel, row, PANEL_WIDTH].

    The columns that pad the last panel hold arbitrary values. No sum runs over them, so they affect no other column.
    """

    data: Pointer
    panel_size: Any = WORKSPACE_PANEL_SIZE

    def get_pointer(self, row: Any, column: Any) -> Pointer:
        """Return the address of an entry."""
        column = convert(column, INT64)
        return self.data + (column // PANEL_WIDTH * self.panel_size + column % PANEL_WIDTH) + row * PANEL_WIDTH

    def skip_rows(self, row_count: Any) -> Matrix:
        """Return the view that starts at row `row_count`."""
        return Matrix(self.data + row_count * PANEL_WIDTH, self.panel_size)


def prefetch_row(panel: Pointer, row: Any = 0) -> None:
    """Request the cache lines of one row of a panel."""
    for offset in range(0, PANEL_WIDTH, _CACHE_LINE_FLOATS):
        panel.prefetch(row * PANEL_WIDTH + offset)


@subroutine
def transpose_block(destination: Pointer, source: Pointer) -> None:
    """Transpose a square of one vector's width between two panels, by exchanging blocks of halving size."""
    lanes = range(trace.lane_count)
    vectors = [source.load_vector(row * PANEL_WIDTH).raw for row in lanes]
    for size in (trace.lane_count >> shift for shift in range(1, trace.lane_count.bit_length())):
        lower_mask = [lane - size + len(lanes) if lane & size else lane for lane in lanes]
        masks = [get_vector_type(INT32)([index + offset for index in lower_mask]) for offset in (0, size)]
        vectors = [
            trace.builder.shuffle_vector(vectors[row & ~size], vectors[row | size], masks[bool(row & size)])
            for row in lanes
        ]
    for row, vector in enumerate(vectors):
        destination.store_vector(row * PANEL_WIDTH, Value(vector))
