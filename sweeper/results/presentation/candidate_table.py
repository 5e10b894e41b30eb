"""Export every candidate as a row of a CSV file or a DataFrame."""

import csv
import json
from typing import TYPE_CHECKING, Any, TextIO

from ..analysis.sweep_analysis import SweepAnalysis
from .spreadsheet import escape_formula

if TYPE_CHECKING:
    import pandas as pd

_RESULT_COLUMNS = ("rank", "id", "state", "score", "spread", "seeds", "epoch", "tied", "weights", "seconds", "error")


def write_csv(analysis: SweepAnalysis, file: TextIO) -> None:
    """Write the candidate table to `file`, with spreadsheet formulas escaped."""
    columns, rows = _build_table(analysis)
    csv.writer(file).writerows(
        [escape_formula(json.dumps(cell) if isinstance(cell, list | dict | bool) else cell) for cell in row]
        for row in [columns, *rows]
    )


def build_dataframe(analysis: SweepAnalysis) -> pd.DataFrame:
    """Return the candidate table, indexed by rank."""
    import pandas as pd

    columns, rows = _build_table(analysis)
    dtypes = {"score": float, "spread": float, "epoch": "Int64", "weights": "Int64", "tied": "boolean"}
    return pd.DataFrame(rows, columns=columns).astype(dtypes).set_index("rank")


def _build_table(analysis: SweepAnalysis) -> tuple[list[str], list[list[Any]]]:
    """Return the column names and a row for each candidate, best first. Swept parameters precede fixed ones."""
    all_names = (name for candidate in analysis.candidates for name in candidate.params)
    parameter_names = list(dict.fromkeys([*analysis.spec.swept_names, *all_names]))
    columns = list(_RESULT_COLUMNS)
    for name in parameter_names:
        while name in columns:
            name = f"param_{name}"
        columns.append(name)
    return columns, [
        [
            *(rank, candidate.id, candidate.state, candidate.score, candidate.spread, len(candidate.scored_fits)),
            *(candidate.epoch, analysis.is_tied(candidate), candidate.cost.weight_count or None),
            *(round(candidate.training_seconds, 4), candidate.error, *map(candidate.params.get, parameter_names)),
        ]
        for rank, candidate in enumerate(analysis.candidates, 1)
    ]
