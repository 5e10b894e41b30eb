"""Plot score against weights and against training time, with the Pareto fronts."""

from typing import NamedTuple

import numpy as np

from ..results.analysis.importance import compute_score_floor
from ..results.analysis.pareto import COST_NAMES, CostName, CostPoint, list_cost_points, select_pareto_front
from ..results.formatting import format_number, format_seconds
from ..results.results import Results
from .plotting import (
    BLUE,
    GREEN,
    GREY,
    Chart,
    Trace,
    format_hover_text,
    get_marker_symbol,
    make_axis,
    make_chart,
    make_log_axis,
    make_scatter_trace,
    make_winner_trace,
    subsample_evenly,
)

_MAX_MARKERS = 500
_MAX_LISTED_POINTS = 6
_TITLES = {"weights": ("Score against weights", "weights"), "seconds": ("Score against time", "seconds of training")}


class ParetoChart(NamedTuple):
    """A chart, and the rows of the table below it."""

    chart: Chart
    cost_name: CostName
    rows: list[tuple[str, str, CostPoint]]
    """The cost and the score as text, for the best points of the front, cheapest first."""
    omitted_count: int


def plot_pareto_fronts(results: Results) -> list[ParetoChart]:
    """Return a chart for each cost that at least two candidates with comparable scores have."""
    charts = []
    for cost_name in COST_NAMES:
        points = list_cost_points(results.metadata, results.candidates, cost_name)
        if len({point.cost for point in points}) > 1:
            front = select_pareto_front(results.metadata, points)
            rows = [
                (_format_cost(point, cost_name), format_number(point.score), point)
                for point in front[-_MAX_LISTED_POINTS:]
            ]
            chart = _plot_front(results, cost_name, points, front)
            charts.append(ParetoChart(chart, cost_name, rows, len(front) - len(rows)))
    return charts


def _format_cost(point: CostPoint, cost_name: CostName) -> str:
    return format_seconds(point.cost) if cost_name == "seconds" else f"{point.cost:,}"


def _plot_front(results: Results, cost_name: CostName, points: list[CostPoint], front: list[CostPoint]) -> Chart:
    sign, swept_names = results.metadata.objective.sign, results.spec.swept_names
    floor = compute_score_floor(np.array([point.score for point in points]), sign)

    def make_trace(name: str, color: str, sample: list[CostPoint]) -> Trace:
        y = [sign * max(sign * point.score, sign * floor) for point in sample]
        hover_texts = [
            f"{_format_cost(point, cost_name)} {cost_name}<br>"
            + format_hover_text(point.candidate, swept_names, point.score)
            for point in sample
        ]
        symbols = [get_marker_symbol(clipped, point.score) for clipped, point in zip(y, sample, strict=True)]
        marker = {"color": color, "symbol": symbols, "size": 6 if len(sample) > 40 else 9, "opacity": 0.8}
        return make_scatter_trace([point.cost for point in sample], y, hover_texts, name, **marker)

    front_ids = {point.candidate.id for point in front}
    dominated = [point for point in points if point.candidate.id not in front_ids]
    traces = []
    for name, color, is_tied in (("others", GREY, False), ("tied", BLUE, True)):
        if group := [point for point in dominated if bool(results.is_tied(point.candidate)) == is_tied]:
            traces.append(make_trace(name, color, subsample_evenly(group, _MAX_MARKERS)))
    line = {"mode": "lines+markers", "line": {"shape": "hv", "color": GREEN, "width": 1.5}}
    traces.append(make_trace("front", GREEN, front) | line)
    if points[0].candidate is results.best:
        winner_trace = make_trace("", "", points[:1])
        traces.append(make_winner_trace(points[0].cost, winner_trace["y"][0], winner_trace["text"][0]))
    title, axis_title = _TITLES[cost_name]
    low, high = min(point.cost for point in points), max(point.cost for point in points)
    x_axis = make_log_axis(axis_title, low, high) if high > 10 * low else make_axis(axis_title, range=[0, 1.1 * high])
    return make_chart(title, traces, x_axis, make_axis(results.metric), showlegend=True, height=340)
