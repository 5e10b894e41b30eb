"""The rows of a split as the built-in network reads them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

PIECEWISE_SCALE = 0.5


class NetworkInputs(NamedTuple):
    """Scaled rows, and what the embeddings of their numeric columns are computed from.

    The piecewise-linear feature j of numeric column c is
    PIECEWISE_SCALE * (clip(bin_positions[row, c] − j, 0, 1) − its entry of `bin_means`).
    """

    x: np.ndarray
    """[row, feature], C-contiguous and possibly read-only."""
    numeric_indices: np.ndarray
    """int64 [numeric]: the columns of x that are embedded."""
    bin_positions: np.ndarray
    """[row, numeric], from 0 to the column's bin count; [row, 0] without bins."""
    bin_counts: np.ndarray
    """int64 [numeric]; empty without bins."""
    bin_means: np.ndarray
    """[sum of `bin_counts`], ordered by column and then by bin."""
