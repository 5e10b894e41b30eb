"""Plot the top candidates' learning curves."""

import statistics

from ..results.ranking import CandidateResult
from ..results.results import Results
from ..store.records import EpochMetrics
from .plotting import (
    SERIES_COLORS,
    Chart,
    PlotAxis,
    Trace,
    escape_label,
    make_axis,
    make_chart,
    make_log_axis,
    make_score_range,
    make_winner_trace,
    subsample_evenly,
)

_MAX_CURVE_POINTS = 500
_MAX_LOG_RANGE = 1e6
"""Values this many times below every curve's median, and zeros, are drawn as triangles at a log axis's bottom."""


def get_top_candidates(results: Results) -> list[CandidateResult]:
    """Return the scored candidates whose curves are plotted, one for each of SERIES_COLORS."""
    return [candidate for candidate in results.candidates[: len(SERIES_COLORS)] if candidate.best_fit]


def plot_learning_curves(results: Results) -> list[Chart]:
    """Return charts of the ranking metric and of val_loss, each with its training metric if that was recorded."""
    curves = [results.curve(*candidate.best_fit.key) for candidate in get_top_candidates(results) if candidate.best_fit]
    charts = []
    for metric in dict.fromkeys([results.metric, "val_loss"]):
        train_metric = f"train_{metric.removeprefix('val_')}"
        traces = [
            trace
            for index, curve in reversed(list(enumerate(curves)))  # the winner is drawn last, on top
            for name, dash in ((train_metric, "dot"), (metric, "solid"))
            if (trace := _make_curve_trace(curve, name, index, dash))
        ]
        if not traces:
            continue
        if metric == results.metric and results.best and results.best.best_fit:
            epoch, score, _ = results.best.best_fit.best_history[-1]
            traces.append(make_winner_trace(epoch, score, f"the winner's best epoch, {epoch:,.0f}"))
        y_axis = _make_curve_axis(metric.removeprefix("val_"), traces)
        integer_ticks = {"dtick": 1} if max(curve[-1].epoch for curve in curves if curve) < 8 else {}
        charts.append(make_chart(metric, traces, make_axis("epoch", **integer_ticks), y_axis))
    return charts


def _make_curve_trace(curve: list[EpochMetrics], metric: str, candidate_index: int, dash: str) -> Trace | None:
    if not (points := [(point.epoch, point.metrics[metric]) for point in curve if metric in point.metrics]):
        return None
    x, y = zip(*subsample_evenly(points[:-1], _MAX_CURVE_POINTS), points[-1], strict=True)
    return {
        "x": x,
        "y": y,
        "name": f"#{candidate_index + 1} {escape_label(metric)}",
        "line": {"color": SERIES_COLORS[candidate_index], "width": 1.2 if candidate_index else 2.6, "dash": dash},
        "opacity": 0.6 if candidate_index else 1,
        "mode": "lines" if len(x) > 1 else "markers",
        "hoverlabel": {"namelength": -1},
    }


def _make_curve_axis(title: str, traces: list[Trace]) -> PlotAxis:
    """Return a y axis on which the much worse first epochs do not flatten the rest. A log axis clips `traces`."""
    values = [y for trace in traces for y in trace["y"]]
    low, high = min(values), max(values)
    lowest_positive = min((value for value in values if value > 0), default=high)
    if any(name in title for name in ("loss", "mse", "mae")) and low >= 0 and high > 10 * lowest_positive:
        medians = [median for trace in traces if (median := statistics.median(trace["y"])) > 0]
        bottom = max(lowest_positive, min(medians, default=high) / _MAX_LOG_RANGE)
        bottom = bottom / 2 if low < bottom else bottom
        for trace in traces:
            _clip_trace(trace, bottom)
        return make_log_axis(title, bottom, high)
    tail = [y for trace in traces for y in trace["y"][len(trace["y"]) // 10 :]]
    margin = (max(tail) - min(tail)) / 2
    return make_axis(title, **make_score_range(max(low, min(tail) - margin), min(high, max(tail) + margin)))


def _clip_trace(trace: Trace, bottom: float) -> None:
    """Raise the trace's values to `bottom`, and mark those that were lower."""
    if min(values := trace["y"]) >= bottom:
        return
    trace["y"] = [max(value, bottom) for value in values]
    if "marker" in trace:  # the winner's star
        return
    sizes = [8 if value < bottom else 0 if len(values) > 1 else 6 for value in values]
    trace["marker"] = {"symbol": "triangle-down", "size": sizes, "line": {"width": 0}, "opacity": 1}
    trace |= {"mode": "lines+markers", "customdata": values, "hovertemplate": "(%{x}, %{customdata:.4g})"}
