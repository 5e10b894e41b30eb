"""Build the leaderboard's rows, which the terminal, the notebook and the report share."""

from typing import NamedTuple

from ...spec.candidates import format_parameter
from ..analysis.sweep_analysis import SweepAnalysis
from ..ranking import CandidateResult
from .summary import format_score


class LeaderboardRow(NamedTuple):
    """A candidate with its cells as text. A missing value is the empty string."""

    rank: int
    candidate: CandidateResult
    status: str
    """`winner`, `tied`, or else the candidate's state."""
    score: str
    epoch: str
    params: dict[str, str]
    """One cell for each swept parameter."""


def build_leaderboard_rows(analysis: SweepAnalysis, max_rows: int | None = None) -> list[LeaderboardRow]:
    """Return the rows of the best `max_rows` candidates, or of all."""
    swept_names = analysis.spec.swept_names
    return [
        LeaderboardRow(
            rank,
            candidate,
            "winner" if candidate is analysis.best else "tied" if analysis.is_tied(candidate) else candidate.state,
            format_score(candidate),
            str(candidate.epoch or ""),
            {name: format_parameter(name, candidate.params.get(name, "")) for name in swept_names},
        )
        for rank, candidate in enumerate(analysis.candidates[:max_rows], 1)
    ]
