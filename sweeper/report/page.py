"""Render the report's template, with its figures, Plotly and the leaderboard's rows embedded."""

import re
import shlex
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..mlflow_links import parse_server_url
from ..redaction import redact_uri
from ..results.presentation import summary
from ..results.presentation.classification import build_classification_entry
from ..results.presentation.html import load_template
from ..results.presentation.model_summary import summarize_ensemble
from ..results.results import Results
from ..spec.yaml_writer import dump_sweep_yaml
from .cost_charts import plot_pareto_fronts
from .curve_charts import get_top_candidates, plot_learning_curves
from .leaderboard_data import build_leaderboard_data
from .parallel_coordinates import build_parallel_axes
from .parameter_charts import ParameterCharts
from .plotting import SERIES_COLORS
from .prediction_charts import plot_prediction_errors, plot_probability_curves


def render_report(results: Results) -> str:
    """Return the report as an HTML document that makes no network request."""
    parameter_charts, link = ParameterCharts(results), results.directory.read_mlflow_link()
    classification = build_classification_entry(results)
    page = load_template(Path(__file__).with_name("page.html")).render(
        results=results,
        date=datetime.fromtimestamp(results.status.end_time or results.status.start_time, UTC),
        winner_lines=summary.summarize_winner(results),
        ensemble_lines=summarize_ensemble(results),
        split_lines=summary.describe_split(results),
        failure_lines=summary.summarize_failures(results),
        leaderboard=build_leaderboard_data(results),
        parallel_axes=build_parallel_axes(results),
        curve_legend=list(zip(get_top_candidates(results), SERIES_COLORS, strict=False)),
        curve_charts=plot_learning_curves(results),
        effect_charts=parameter_charts.plot_main_effects(),
        heat_maps=parameter_charts.plot_heat_maps(),
        pareto_charts=plot_pareto_fronts(results),
        classification=classification,
        error_charts=plot_prediction_errors(results),
        probability_charts=plot_probability_curves(classification) if classification else [],
        sweep_yaml=dump_sweep_yaml(_redact_data_uris(results.spec.to_dict())),
        # The workspace's own store has no fixed address: `sweeper ui` can serve it on any port.
        mlflow_link=link and parse_server_url(link) and re.match("https?://", link) and redact_uri(link),
        ui_command=link and shlex.join(["sweeper", "ui", results.name]),
        plotly_source=_read_plotly_source(),
    )
    return page.encode(errors="replace").decode()  # a user's text can contain a lone surrogate


def is_report(path: Path) -> bool:
    """Return whether `path` is a file that `render_report` generated."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'<meta name="generator" content="sweeper">' in file.read(500)


def _redact_data_uris(spec_dict: dict[str, Any]) -> dict[str, Any]:
    """Return `spec_dict` without credentials. Reports are shared, and an object store URI can contain a key."""
    items = spec_dict.get("data", {}).items()
    return spec_dict | {"data": {key: redact_uri(value) if isinstance(value, str) else value for key, value in items}}


def _read_plotly_source() -> str:
    package = find_spec("plotly")
    assert package is not None
    return (Path(str(package.origin)).parent / "package_data" / "plotly.min.js").read_text("utf-8")
