"""Fits and applies what precedes a network's first layer: quantile scaling, and the bins of its embeddings.

Nothing here depends on the targets. A numeric column is one with more than two distinct values.
"""

from __future__ import annotations

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from .arrays import Array, get_namespace, interpolate_columns, make_indices
from .inputs import NetworkInputs
from .interface import Params

MAX_FITTED_ROWS = 100_000
MAX_QUANTILE_KNOTS = 256

InputTransform = dict[str, np.ndarray]
"""The fitted arrays, stored with the weights. Those with several entries per column are concatenated."""


class InputSettings(NamedTuple):
    """The parameters that determine an `InputTransform`."""

    uses_quantiles: bool
    bin_count: int
    has_frequencies: bool

    @classmethod
    def from_params(cls, params: Params) -> InputSettings:
        """Return the settings of a candidate."""
        return cls(params["scaling"] == "quantile", params["bins"], params["frequencies"] > 0)


def fit_input_transform(x: np.ndarray, settings: InputSettings) -> InputTransform:
    """Return the transform for the training rows x [row, feature]. It is empty if x is used as it is."""
    if not any(settings):
        return {}
    sample = x
    if len(x) > MAX_FITTED_ROWS:
        sample = x[np.sort(np.random.default_rng(0).choice(len(x), MAX_FITTED_ROWS, replace=False))]
    numeric_indices = np.flatnonzero(((sample > sample.min(0)) & (sample < sample.max(0))).any(0))
    columns = [_fit_column(sample[:, index], settings) for index in numeric_indices]
    transform = {name: np.concatenate([column[name] for column in columns]) for name in columns[0]} if columns else {}
    return transform | {"numeric_indices": numeric_indices}


def apply_input_transform(transform: InputTransform, x: Array) -> NetworkInputs:
    """Return the network's inputs for x [row, feature]. Values beyond the fitted range are clipped to it."""
    numeric_indices = transform.get("numeric_indices", np.zeros(0, np.int64))
    bin_counts = transform.get("bin_counts", np.zeros(0, np.int64))
    xp, bin_positions = get_namespace(x), x[:, :0]
    if len(bin_counts) or "knot_counts" in transform:
        numeric_values = x[:, make_indices(numeric_indices, x)]
    if len(bin_counts):
        edges = _split_by_column(transform["bin_edges"], bin_counts + 1)
        bin_positions = interpolate_columns(numeric_values, edges, [np.arange(len(column)) for column in edges])
    if "knot_counts" in transform:
        knots, quantiles = (
            _split_by_column(transform[key], transform["knot_counts"]) for key in ("knots", "quantiles")
        )
        x = x.copy() if xp is np else x.clone()
        x[:, make_indices(numeric_indices, x)] = interpolate_columns(numeric_values, knots, quantiles)
    if xp is np:
        x, bin_positions = np.ascontiguousarray(x), np.ascontiguousarray(bin_positions)
    bin_means = transform.get("bin_means", np.zeros(0, x.dtype if xp is np else np.float32))
    return NetworkInputs(x, numeric_indices, bin_positions, bin_counts, bin_means)


def _split_by_column(values: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    return np.split(values, counts.cumsum()[:-1])


def _fit_column(values: np.ndarray, settings: InputSettings) -> InputTransform:
    distinct, counts = np.unique(values, return_counts=True)
    fitted: InputTransform = {}
    if settings.uses_quantiles:
        knots, quantiles = _fit_quantiles(distinct, counts)
        fitted |= {"knots": knots, "quantiles": quantiles.astype(values.dtype), "knot_counts": np.array([len(knots)])}
    if settings.bin_count:
        edges = _select_bin_edges(distinct, counts, settings.bin_count)
        means = _compute_bin_means(np.interp(distinct, edges, np.arange(len(edges))), counts, len(edges) - 1)
        fitted |= {"bin_edges": edges, "bin_means": means.astype(values.dtype), "bin_counts": np.array([len(means)])}
    return fitted


def _fit_quantiles(distinct: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return knots and their standardized normal quantiles.

    A value's rank is the mean of its ranks among all values and among the distinct ones, so that a very frequent
    value does not compress the others.
    """
    ranks = ((counts.cumsum() - counts / 2) / counts.sum() + (np.arange(len(counts)) + 0.5) / len(counts)) / 2
    normal, indices = NormalDist(), np.arange(len(distinct))
    if len(distinct) > MAX_QUANTILE_KNOTS:
        levels = np.linspace(normal.inv_cdf(ranks[0]), normal.inv_cdf(ranks[-1]), MAX_QUANTILE_KNOTS)[1:-1]
        indices = np.unique([0, *ranks.searchsorted([normal.cdf(level) for level in levels]), len(distinct) - 1])
    quantiles = np.array([normal.inv_cdf(rank) for rank in ranks[indices]])
    scaled = np.interp(distinct, distinct[indices], quantiles)
    mean = np.average(scaled, weights=counts)
    return distinct[indices], (quantiles - mean) / np.sqrt(np.average((scaled - mean) ** 2, weights=counts))


def _select_bin_edges(distinct: np.ndarray, counts: np.ndarray, bin_count: int) -> np.ndarray:
    """Return the edges of at most `bin_count` bins.

    Half are quantiles of all values, and half of the distinct ones, or a column of mostly zeros would get one bin.
    """
    if len(distinct) <= bin_count + 1:
        return distinct
    row_levels = np.linspace(0, counts.sum(), bin_count // 2 + 1, endpoint=False)[1:]
    indices = np.unique([0, *counts.cumsum().searchsorted(row_levels), len(distinct) - 1])
    remaining_indices = np.setdiff1d(np.arange(len(distinct)), indices)
    remaining_count = max(0, bin_count + 1 - len(indices))
    positions = (np.arange(remaining_count) + 0.5) * len(remaining_indices) / max(1, remaining_count)
    return distinct[np.union1d(indices, remaining_indices[positions.astype(np.int64)])]


def _compute_bin_means(positions: np.ndarray, counts: np.ndarray, bin_count: int) -> np.ndarray:
    """Return the mean of clip(position − j, 0, 1) for each bin j, where `counts` weights the positions."""
    bin_indices = np.minimum(positions.astype(np.int64), bin_count - 1)
    counts_above = counts.sum() - np.bincount(bin_indices, counts, bin_count).cumsum()
    return (counts_above + np.bincount(bin_indices, counts * (positions - bin_indices), bin_count)) / counts.sum()
