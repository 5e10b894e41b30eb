"""Build Plotly figures as plain JSON. Importing Plotly's Python classes takes longer than rendering the report."""

import math
from collections.abc import Sequence
from html import escape
from typing import Any, NamedTuple

from ..results.analysis.parameter_levels import ParameterLevels
from ..results.formatting import format_number, shorten_labels, truncate_text
from ..results.ranking import CandidateResult
from ..spec.candidates import format_parameter

type Trace = dict[str, Any]
type PlotAxis = dict[str, Any]

WINNER_COLOR, BLUE, GREEN, GREY, TEXT_COLOR = "#d9480f", "#2563b0", "#12876f", "#a5adb8", "#1d2430"
SERIES_COLORS = (WINNER_COLOR, BLUE, GREEN, "#8a4fbf", "#7a7f87")
HEAT_MAP_COLOR_SCALE = [[0, "#edf2f9"], [0.5, "#9dc0e6"], [1, "#17467f"]]
_MAX_TICKS = 6
_MAX_CATEGORY_TICKS = 45
_MAX_TICK_LENGTH = 18


class Chart(NamedTuple):
    """A title, and the `data` and `layout` for `Plotly.newPlot`."""

    title: str
    figure: dict[str, Any]


def make_chart(title: str, traces: list[Trace], x_axis: PlotAxis, y_axis: PlotAxis, **layout: Any) -> Chart:
    """Return a chart in the report's style. `layout` overrides the defaults."""
    defaults = {
        "height": 300,
        "margin": {"l": 10, "r": 10, "t": 10, "b": 10},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": TEXT_COLOR},
        "hovermode": "closest",
        "dragmode": False,
        "hoverlabel": {"align": "left"},
        "showlegend": False,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
    }
    return Chart(title, {"data": traces, "layout": defaults | {"xaxis": x_axis, "yaxis": y_axis} | layout})


def escape_label(value: object, max_length: int = 40) -> str:
    """Return `value` truncated and escaped. Plotly interprets tags, including links, in every string that it draws."""
    return escape(truncate_text(str(value), max_length), quote=False).replace("%{", "%&#123;")


def make_axis(title: str, **overrides: Any) -> PlotAxis:
    """Return a linear axis."""
    return {
        "title": {"text": escape_label(title), "standoff": 8},
        "type": "linear",
        "automargin": True,
        "fixedrange": True,  # a swipe scrolls the page
        "zeroline": False,
        "gridcolor": "#eceff3",
        "exponentformat": "e",
        "minexponent": 6,
    } | overrides


def make_log_axis(title: str, low: float, high: float) -> PlotAxis:
    """Return a logarithmic axis with few ticks. Plotly's default tick labels overlap on a small chart."""
    ticks = list_log_ticks(low, high)
    labels = [f"{tick:,.0f}" if 1000 <= tick < 1e9 else f"{tick:.5g}" for tick in ticks]
    return make_axis(title, type="log", tickvals=ticks, ticktext=labels)


def list_linear_ticks(low: float, high: float) -> list[float]:
    """Return a few round, evenly spaced values from `low` to `high`, which must be higher."""
    unit = 10.0 ** math.floor(math.log10((high - low) / _MAX_TICKS))
    step = next(factor * unit for factor in (1, 2, 5, 10) if (high - low) / (factor * unit) <= _MAX_TICKS)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


def list_log_ticks(low: float, high: float) -> list[float]:
    """Return a few round values from `low` to `high` for a logarithmic axis."""
    exponents = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for mantissas in (range(1, 10), (1, 2, 5), (1, 3), (1,)):
        values = (float(f"{mantissa}e{exponent}") for exponent in exponents for mantissa in mantissas)
        if len(ticks := [value for value in values if low / 1.05 <= value <= high * 1.05]) <= _MAX_TICKS:
            break
    return subsample_evenly(ticks, _MAX_TICKS) if len(ticks) > 1 else [low, high]


def make_category_axis(title: str, labels: Sequence[object], **overrides: Any) -> PlotAxis:
    """Return an axis over the indices of `labels`, so that Plotly never parses a label as a number or a date."""
    indices = subsample_evenly(range(len(labels)), _MAX_CATEGORY_TICKS)
    texts = shorten_labels([labels[index] for index in indices], _MAX_TICK_LENGTH)
    ticks = {"tickvals": indices, "ticktext": list(map(escape_label, texts)), "ticklabeloverflow": "allow"}
    return make_axis(title, showgrid=False, range=[-0.5, len(labels) - 0.5]) | ticks | overrides


def make_parameter_axis(levels: ParameterLevels) -> PlotAxis:
    """Return a category axis, or a numeric one if the parameter is binned."""
    if levels.bin_edges is None:
        return make_category_axis(levels.name, levels.labels)
    return make_log_axis(levels.name, *levels.bin_edges[[0, -1]]) if levels.is_log_scale else make_axis(levels.name)


def make_scatter_trace(
    x: Sequence[float], y: Sequence[float], hover_texts: list[str], name: str = "", **marker: Any
) -> Trace:
    """Return a trace of markers. `hover_texts` must already be escaped."""
    return {"x": x, "y": y, "mode": "markers", "name": name, "marker": marker, "hoverinfo": "text", "text": hover_texts}


def make_winner_trace(x: float, y: float, hover_text: str) -> Trace:
    """Return the star that marks the winner."""
    marker = {"symbol": "star", "size": 15, "color": WINNER_COLOR, "line": {"color": "white", "width": 1}}
    return make_scatter_trace([x], [y], [hover_text], "winner", **marker) | {"cliponaxis": False}


def get_marker_symbol(clipped_score: float, score: float) -> str:
    """Return a circle, or for a score that was clipped a triangle that points towards it."""
    if math.isclose(clipped_score, score):
        return "circle"
    return "triangle-down" if score < clipped_score else "triangle-up"


def format_hover_text(candidate: CandidateResult, swept_names: list[str], score: float) -> str:
    """Return the plotted `score`, and the candidate's state, swept values and id, as escaped Plotly markup."""
    assignments = [
        f"{escape_label(name)} = {escape_label(format_parameter(name, candidate.params[name]))}"
        for name in swept_names
        if name in candidate.params
    ]
    return "<br>".join([f"<b>{format_number(score)}</b> {candidate.state}", *assignments[:12], candidate.id])


def make_score_range(best: float, floor: float) -> PlotAxis:
    """Return the axis option for a padded range between two scores, or no option if they are equal."""
    padding = abs(best - floor) * 0.07
    return {"range": [min(best, floor) - padding, max(best, floor) + padding]} if padding else {}


def subsample_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return at most `max_count` evenly spaced items, from the first. More would render slowly and show no more."""
    return list(items[:: max(1, math.ceil(len(items) / max_count))])
