"""The public results object."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from .analysis.sweep_analysis import SweepAnalysis
from .formatting import SummaryLine
from .presentation.advice import build_advice
from .presentation.candidate_table import build_dataframe
from .presentation.json_document import build_json_document
from .presentation.status_summary import summarize_status
from .presentation.summary import format_state_counts, get_winner_title

if TYPE_CHECKING:
    import pandas as pd


class Results(SweepAnalysis):
    """A snapshot of a sweep: its ranked candidates, their statistics, advice, and JSON, DataFrame and HTML output."""

    @cached_property
    def advice(self) -> list[SummaryLine]:
        """What to try next, one line per topic."""
        return build_advice(self)

    def summarize_status(self) -> dict[str, Any]:
        """Return the document that `status --json` prints."""
        return summarize_status(self.metadata, self.status, self.candidates, self.directory.read_mlflow_link())

    def to_dataframe(self) -> pd.DataFrame:
        """Return a row for each candidate, best first, with the columns of `results --csv`."""
        return build_dataframe(self)

    def to_json(self) -> dict[str, Any]:
        """Return the document that `results --json` prints."""
        return build_json_document(self)

    def __repr__(self) -> str:
        winner = ""
        if self.best:
            winner = f"; {get_winner_title(self).lower()} {self.best.format_label(self.spec.swept_names)!r}"
        return f"<Results of {self.name!r}, {self.state}: {format_state_counts(self)}{winner}>"

    def _repr_html_(self) -> str:
        from .presentation.html import render_notebook_html  # imports Jinja, which most commands do not need

        return render_notebook_html(self)
