"""Plot each parameter's main effect, and heat maps of the most important pairs."""

from itertools import combinations
from typing import Any

import numpy as np

from ..results.analysis.parameter_levels import ABSENT_LEVEL, ParameterLevels
from ..results.formatting import format_number
from ..results.results import Results
from .plotting import (
    BLUE,
    GREY,
    HEAT_MAP_COLOR_SCALE,
    WINNER_COLOR,
    Chart,
    PlotAxis,
    format_hover_text,
    get_marker_symbol,
    make_axis,
    make_chart,
    make_parameter_axis,
    make_scatter_trace,
    make_score_range,
    make_winner_trace,
    subsample_evenly,
)

_MAX_PARAMETERS = 12
_MAX_MARKERS = 400
_MAX_HEAT_MAPS = 3
_MAX_MEDIAN_LABELS = 5


class ParameterCharts:
    """Plots the scores of a sweep's importance analysis against its swept parameters."""

    def __init__(self, results: Results) -> None:
        importance = results.importance
        self._results, self._importance, self._scores = results, importance, importance.scores
        self._select_better = np.fmax if results.metadata.objective.sign > 0 else np.fmin
        names = sorted(importance.parameter_levels, key=importance.get_variance_fraction, reverse=True)
        self._parameters = [importance.parameter_levels[name] for name in names[:_MAX_PARAMETERS]]
        self._winner_index = next(
            (index for index, candidate in enumerate(importance.candidates) if candidate is results.best), None
        )

    def plot_main_effects(self) -> list[Chart]:
        """Return a scatter plot for each parameter, the most important first."""
        return [self._plot_main_effect(levels) for levels in self._parameters]

    def plot_heat_maps(self) -> list[Chart]:
        """Return heat maps of the pairs with the largest main effects and interaction."""
        interactions = {frozenset(effect.names): effect.variance_fraction for effect in self._importance.interactions}

        def get_pair_importance(pair: tuple[ParameterLevels, ParameterLevels]) -> float:
            names = [levels.name for levels in pair]
            return sum(map(self._importance.get_variance_fraction, names)) + 2 * interactions.get(frozenset(names), 0)

        pairs = [pair for pair in combinations(self._parameters, 2) if self._get_scored_mask(*pair).any()]
        pairs.sort(key=get_pair_importance, reverse=True)
        return [self._plot_heat_map(*pair) for pair in pairs[:_MAX_HEAT_MAPS]]

    def _get_scored_mask(self, *parameters: ParameterLevels) -> np.ndarray:
        """Return the mask [candidate] of those that have a score and a value of each of `parameters`."""
        present_masks = (levels.level_indices != ABSENT_LEVEL for levels in parameters)
        return np.logical_and.reduce([~np.isnan(self._scores), *present_masks])

    def _plot_main_effect(self, levels: ParameterLevels) -> Chart:
        scored_mask, floor = self._get_scored_mask(levels), self._importance.score_floor
        positions = levels.level_indices if levels.continuous_values is None else levels.continuous_values
        x, y = positions.astype(float), self._select_better(self._scores, floor)
        if levels.continuous_values is None and len(x) > 12:  # jitter separates the markers of one level
            x += np.random.default_rng(0).uniform(-0.2, 0.2, len(x))
        indices = subsample_evenly(np.flatnonzero(scored_mask).tolist(), _MAX_MARKERS)
        candidates, swept_names = self._importance.candidates, self._results.spec.swept_names
        hover_texts = [format_hover_text(candidates[index], swept_names, self._scores[index]) for index in indices]
        symbols = [get_marker_symbol(y[index], self._scores[index]) for index in indices]
        size = 5 if len(indices) > 40 else 8
        marker: dict[str, Any] = {"color": GREY, "size": size, "opacity": 0.7, "symbol": symbols}
        traces = [make_scatter_trace(x[indices].tolist(), y[indices].tolist(), hover_texts, "", **marker)]

        scored_levels = np.unique(levels.level_indices[scored_mask])
        medians = [np.median(self._scores[scored_mask & (levels.level_indices == level)]) for level in scored_levels]
        centers, clipped_medians = _get_level_centers(levels)[scored_levels], self._select_better(medians, floor)
        hover_texts = [f"median {format_number(median)}" for median in medians]
        symbols = list(map(get_marker_symbol, clipped_medians, medians, strict=True))
        sizes = [7 if symbol == "circle" else 12 for symbol in symbols]
        marker = {"color": BLUE, "symbol": symbols, "size": sizes, "opacity": 1}
        median_trace = make_scatter_trace(centers.tolist(), clipped_medians.tolist(), hover_texts, "median", **marker)
        traces.append(median_trace | {"mode": "lines+markers"})
        if (index := self._winner_index) is not None and scored_mask[index]:
            traces.append(make_winner_trace(float(positions[index]), float(y[index]), "winner"))
        best_score = float(self._select_better.reduce(self._scores))
        x_axis = make_parameter_axis(levels)
        y_axis = make_axis(self._results.metric, **make_score_range(best_score, floor))
        # A median beyond the axis is labelled with its value, since the line would otherwise understate the effect.
        is_floor_low = self._results.metadata.objective.sign > 0
        annotations = [
            {
                "x": float(np.log10(center) if x_axis["type"] == "log" else center),
                "y": floor,
                "text": format_number(median),
            }
            | {
                "showarrow": False,
                "yshift": 14 if is_floor_low else -14,
                "font": {"size": 11, "color": BLUE},
                "bgcolor": "white",
            }
            for center, median, symbol in zip(centers, medians, symbols, strict=True)
            if symbol != "circle"
        ]
        annotations = subsample_evenly(annotations, _MAX_MEDIAN_LABELS)
        return make_chart(levels.name, traces, x_axis, y_axis, height=_get_height(240, x_axis), annotations=annotations)

    def _plot_heat_map(self, x_levels: ParameterLevels, y_levels: ParameterLevels) -> Chart:
        pair = x_levels, y_levels
        scored_mask = self._get_scored_mask(*pair)
        cells = np.full((len(y_levels.labels), len(x_levels.labels)), np.nan)
        cell_indices = y_levels.level_indices[scored_mask], x_levels.level_indices[scored_mask]
        self._select_better.at(cells, cell_indices, self._scores[scored_mask])
        best, worst = self._select_better.reduce(cells, None), -self._select_better.reduce(-cells, None)
        low, high = sorted(map(float, (best, self._select_better(worst, self._importance.score_floor))))
        trace = {
            "type": "heatmap",
            "z": [[None if np.isnan(cell) else cell for cell in row] for row in cells.tolist()],
            "text": [["" if np.isnan(cell) else format_number(cell) for cell in row] for row in cells.tolist()],
            "hoverinfo": "text",
            "hoverongaps": False,
            "colorscale": HEAT_MAP_COLOR_SCALE,
            "reversescale": self._results.metadata.objective.sign < 0,
            "xgap": 2,
            "ygap": 2,
            "colorbar": {"thickness": 10, "outlinewidth": 0},
        }
        trace |= {"zmin": low, "zmax": high} if low < high else {}
        bin_edges = {"x": x_levels.bin_edges, "y": y_levels.bin_edges}
        trace |= {key: edges.tolist() for key, edges in bin_edges.items() if edges is not None}
        if len(x_levels.labels) <= 5 and len(y_levels.labels) <= 12 and trace.keys().isdisjoint(bin_edges):
            trace |= {"texttemplate": "%{text}", "showscale": False}
        x_axis, y_axis = (make_parameter_axis(levels) | {"showgrid": False} for levels in pair)
        shapes, height = [], _get_height(max(280, 80 + 15 * len(y_levels.labels)), x_axis)
        if (index := self._winner_index) is not None and scored_mask[index]:
            (x0, x1), (y0, y1) = (_get_level_edges(levels)[levels.level_indices[index] :][:2] for levels in pair)
            line = {"color": WINNER_COLOR, "width": 3}
            shapes = [{"type": "rect", "x0": x0, "x1": x1, "y0": y0, "y1": y1, "line": line}]
        return make_chart(f"{x_levels.name} and {y_levels.name}", [trace], x_axis, y_axis, height=height, shapes=shapes)


def _get_height(plot_height: int, x_axis: PlotAxis) -> int:
    """Return the chart's height, with room for category labels that are too long to stay horizontal."""
    lengths = list(map(len, x_axis.get("ticktext", ())))
    return plot_height + (5 * max(lengths) if sum(lengths) > 36 else 0)


def _get_level_edges(levels: ParameterLevels) -> np.ndarray:
    return np.arange(len(levels.labels) + 1) - 0.5 if levels.bin_edges is None else levels.bin_edges


def _get_level_centers(levels: ParameterLevels) -> np.ndarray:
    edges = _get_level_edges(levels)
    low, high = edges[:-1], edges[1:]
    return np.sqrt(low * high) if levels.is_log_scale and levels.bin_edges is not None else (low + high) / 2
