"""Render results with Jinja: the environment that the report shares, and the notebook view."""

from pathlib import Path

import jinja2

from ...spec.candidates import format_parameter
from ..analysis.sweep_analysis import SweepAnalysis
from ..formatting import format_count, format_number
from . import summary
from .advice import build_advice
from .leaderboard_rows import build_leaderboard_rows
from .model_summary import summarize_ensemble

_NOTEBOOK_ROW_COUNT = 10


def load_template(path: Path) -> jinja2.Template:
    """Return the template at `path`, with autoescaping and the formatting functions as globals."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(path.parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    functions = (format_count, format_number, format_parameter, summary.format_state_counts)
    environment.globals |= {function.__name__: function for function in functions}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(path.name)


def render_notebook_html(analysis: SweepAnalysis) -> str:
    """Return an HTML fragment with the summary, the advice and the top of the leaderboard."""
    lines = [
        *summary.summarize_winner(analysis),
        *summarize_ensemble(analysis),
        *summary.describe_split(analysis),
        *summary.summarize_failures(analysis),
        *build_advice(analysis),
    ]
    rows = build_leaderboard_rows(analysis, _NOTEBOOK_ROW_COUNT)
    return load_template(Path(__file__).with_name("notebook.html")).render(results=analysis, lines=lines, rows=rows)
