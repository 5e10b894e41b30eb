"""Build the leaderboard's data for page.js and leaderboard_filter.js."""

from typing import Any

from ..results.analysis.parameter_levels import is_number
from ..results.formatting import format_seconds
from ..results.presentation.leaderboard_rows import LeaderboardRow, build_leaderboard_rows
from ..results.results import Results


def build_leaderboard_data(results: Results) -> dict[str, Any]:
    """Return the `headers`, the `rows` by rank, and the columns that each name in a filter refers to.

    A row has one more cell than there are headers: the candidate's state, which `winner` and `tied` replace.
    """
    swept_names = results.spec.swept_names
    headers = ["#", results.metric, "standing", *swept_names, "best epoch", "seconds", "id"]
    parameter_columns, state_column = range(3, 3 + len(swept_names)), len(headers)
    aliases = {
        "rank": [0],
        "score": [1],
        "state": [2, state_column],
        "epoch": [state_column - 3],
        "id": [state_column - 1],
    }
    # Of equal names the last applies, so a parameter takes precedence.
    column_order = [*(index for index in range(len(headers)) if index not in parameter_columns), *parameter_columns]
    return {
        "headers": headers,
        "rows": [_serialize_row(row) for row in build_leaderboard_rows(results)],
        "parameter_columns": list(parameter_columns),
        "filter_columns": [*aliases.items(), *((headers[index], [index]) for index in column_order)],
    }


def _serialize_row(row: LeaderboardRow) -> list[Any]:
    """Return the cells. A numeric cell is [text, value], and any other cell is its text."""
    candidate, seconds = row.candidate, row.candidate.fits[0].training_seconds
    cells = [
        (str(row.rank), row.rank),
        (row.score, candidate.score),
        (row.status, None),
        *((text, candidate.params.get(name)) for name, text in row.params.items()),
        (row.epoch, candidate.epoch),
        (format_seconds(seconds), round(seconds, 4)),
        (candidate.id, None),
        (candidate.state, None),
    ]
    return [[text, value] if is_number(value) else text for text, value in cells]
