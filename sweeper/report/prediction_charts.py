"""Plot the predictions of the sweep's model: its errors, its precision and recall, and its calibration."""

from typing import Any

import numpy as np

from ..results.analysis.confidence_interval import compute_wilson_interval
from ..results.formatting import format_count, shorten_labels
from ..results.results import Results
from .plotting import (
    BLUE,
    GREY,
    HEAT_MAP_COLOR_SCALE,
    Chart,
    Trace,
    escape_label,
    make_axis,
    make_category_axis,
    make_chart,
    make_scatter_trace,
    make_winner_trace,
)

_MAX_CLASSES = 30


def plot_prediction_errors(results: Results) -> list[Chart]:
    """Return the confusion matrix or residuals of the sweep's model on the test rows, or else the validation rows."""
    if not ((evaluation := results.model_evaluation) and results.metadata.data):
        return []
    split = evaluation.test or evaluation.validation
    split_label = format_count(split["rows"], f"{'test' if evaluation.test else 'validation'} row")
    if "confusion" in split:
        return [_plot_confusion_matrix(np.array(split["confusion"]), results.metadata.data.classes, split_label)]
    pairs = [pair for pair in zip(split["actual"], split["predicted"], strict=True) if None not in pair]
    hover_texts = [f"actual {actual:.5g}<br>predicted {predicted:.5g}" for actual, predicted in pairs]
    x, y = [predicted for _, predicted in pairs], [actual - predicted for actual, predicted in pairs]
    trace = make_scatter_trace(x, y, hover_texts, color=BLUE, size=6, opacity=0.55)
    x_axis = make_axis("predicted", exponentformat="none")
    y_axis = make_axis("actual − predicted", zeroline=True, zerolinecolor=GREY, exponentformat="none")
    return [make_chart(f"Residuals on {split_label}", [trace], x_axis, y_axis, height=380)]


def _plot_confusion_matrix(counts: np.ndarray, classes: list[Any], split_label: str) -> Chart:
    """Return a heat map of `counts` [actual class, predicted class], coloured by the fraction of each row."""
    title, fractions = f"Confusion matrix on {split_label}", counts / counts.sum(1, keepdims=True).clip(1)
    if len(classes) > _MAX_CLASSES:
        error_counts = counts.sum(0) + counts.sum(1) - 2 * counts.diagonal()
        indices = np.sort(np.argsort(-error_counts, kind="stable")[:_MAX_CLASSES])
        counts, fractions = counts[np.ix_(indices, indices)], fractions[np.ix_(indices, indices)]
        classes, title = [classes[index] for index in indices], f"{title}: the {_MAX_CLASSES} most confused classes"
    labels = [escape_label(label) for label in shorten_labels(classes, 40)]
    trace = {
        "type": "heatmap",
        "z": np.sqrt(fractions).round(3).tolist(),  # the square root makes a rare error visible
        "text": [[f"{count:,}" if count else "" for count in row] for row in counts.tolist()],
        "texttemplate": "%{text}",
        "hovertext": [
            [
                f"actual {actual}<br>predicted {predicted}<br>{count:,}"
                for predicted, count in zip(labels, row, strict=True)
            ]
            for actual, row in zip(labels, counts.tolist(), strict=True)
        ],
        "hoverinfo": "text",
        "colorscale": HEAT_MAP_COLOR_SCALE,
        "showscale": False,
        "zmin": 0,
        "zmax": 1,
        "xgap": 1,
        "ygap": 1,
    }
    x_axis = make_category_axis("predicted", classes)
    y_axis = make_category_axis("actual", classes, range=[len(classes) - 0.5, -0.5])
    return make_chart(title, [trace], x_axis, y_axis, height=max(380, 120 + 17 * len(classes)))


def plot_probability_curves(classification: dict[str, Any]) -> list[Chart]:
    """Return the precision-recall curve and the reliability diagram of a `build_classification_entry`, if stored."""
    charts = [_plot_precision_recall(classification)] if classification["precision_recall"] else []
    return charts + ([_plot_calibration(classification)] if classification["calibration"] else [])


def _plot_precision_recall(classification: dict[str, Any]) -> Chart:
    points, threshold = classification["precision_recall"], classification["threshold"]

    def format_point(point: dict[str, Any], probability: float) -> str:
        return f"threshold {probability:.3g}<br>precision {point['precision']:.3f}<br>recall {point['recall']:.3f}"

    x, y = ([point[name] for point in points] for name in ("recall", "precision"))
    hover_texts = [format_point(point, point["threshold"]) for point in points]
    curve = make_scatter_trace(x, y, hover_texts, "all thresholds", color=BLUE)
    traces = [
        _make_reference_trace([0, 1], [y[-1]] * 2, "chance"),
        curve | {"mode": "lines" if len(x) > 1 else "markers", "line": {"color": BLUE}},
    ]
    entry = next(entry for entry in classification["classes"] if entry["class"] == threshold["class"])
    if entry["precision"] is not None:
        star = make_winner_trace(entry["recall"], entry["precision"], format_point(entry, threshold["probability"]))
        traces.append(star | {"name": f"threshold {threshold['probability']:.3g}"})
    axes = (make_axis(name, range=[-0.03, 1.03]) for name in ("recall", "precision"))
    return make_chart(f"Precision and recall of “{threshold['class']}”", traces, *axes, showlegend=True, height=380)


def _plot_calibration(classification: dict[str, Any]) -> Chart:
    bins, threshold = classification["calibration"]["bins"], classification["threshold"]
    x, y = ([entry[name] for entry in bins] for name in ("probability", "frequency"))
    intervals = [compute_wilson_interval("frequency", entry["frequency"], entry["rows"]) for entry in bins]
    hover_texts = [
        f"{format_count(entry['rows'], 'row')}<br>predicted {entry['probability']:.3f}"
        f"<br>observed {entry['frequency']:.3f}"
        for entry in bins
    ]
    sizes = [5 + 11 * entry["fraction"] ** 0.5 for entry in bins]
    trace = make_scatter_trace(x, y, hover_texts, "bins, with 95% intervals", color=BLUE, size=sizes, opacity=1)
    trace["error_y"] = {
        "array": [interval.high - frequency for interval, frequency in zip(intervals, y, strict=True)],
        "arrayminus": [frequency - interval.low for interval, frequency in zip(intervals, y, strict=True)],
        "color": "#9dc0e6",
        "width": 0,
    }
    limit = min(1, 1.2 * max(*x, *y)) or 1
    titles = (
        ("predicted probability", "observed frequency") if threshold else ("probability of the top class", "accuracy")
    )
    axes = (make_axis(title, range=[-0.03 * limit, 1.03 * limit]) for title in titles)
    title = f"Calibration of “{threshold['class']}”" if threshold else "Calibration"
    traces = [_make_reference_trace([0, 1], [0, 1], "calibrated"), trace]
    return make_chart(title, traces, *axes, showlegend=True, height=380)


def _make_reference_trace(x: list[float], y: list[float], name: str) -> Trace:
    return {"x": x, "y": y, "name": name, "mode": "lines", "line": {"color": GREY, "dash": "dash"}, "hoverinfo": "skip"}
