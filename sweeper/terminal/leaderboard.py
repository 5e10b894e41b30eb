"""Print a sweep's leaderboard, summary and advice."""

import sys
import textwrap
from dataclasses import dataclass

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..mlflow_links import format_link_hint
from ..results.formatting import SummaryLine, format_list, truncate_text
from ..results.presentation import summary
from ..results.presentation.leaderboard_rows import build_leaderboard_rows
from ..results.presentation.model_summary import summarize_ensemble
from ..results.results import Results
from .output import build_table, sanitize_text
from .status_view import format_state_line

_MAX_CELL_LENGTH = 24
_SHORT_ID_LENGTH = 6
_TOPIC_WIDTH = 10
_TOPIC_STYLES = {
    "Winner": "bold green",
    "Best so far": "bold",
    "No winner": "bold red",
    "Failed": "red",
    "Ensemble": "bold green",
    "Warning": "yellow",
    "Reused": "yellow",
}


@dataclass(eq=False)
class _Column:
    header: str
    cells: list[str]

    def __post_init__(self) -> None:
        texts = map(_to_single_line, [self.header, *self.cells])
        self.header, *self.cells = (truncate_text(text, _MAX_CELL_LENGTH) for text in texts)


def print_results(console: Console, results: Results, top: int = 10) -> None:
    """Print the state line, the best `top` candidates, the summary, the advice and the MLflow link."""
    console.print(format_state_line(results.summarize_status()))
    if results.best:
        console.print()
        _print_leaderboard(console, results, top)
    outcome_lines = summary.summarize_winner(results) + summary.summarize_failures(results)
    advice_lines = list(results.advice)
    if results.state in ("stopped", "interrupted"):
        advice_lines.append(SummaryLine("Next", "The same command carries on from here."))
    for lines in filter(
        None, (outcome_lines, summarize_ensemble(results), summary.describe_split(results), advice_lines)
    ):
        console.print()
        for line in lines:
            print_summary_line(console, line)
    if link := results.directory.read_mlflow_link():  # not wrapped, so that it stays clickable
        console.print(f"\nMLflow{format_link_hint(link)}: {sanitize_text(link)}")


def print_summary_line(console: Console, line: SummaryLine) -> None:
    """Print `line` with its topic in a column, wrapped to the width of `console`."""
    topic, style = f"{line.topic}: ".ljust(_TOPIC_WIDTH), _TOPIC_STYLES.get(line.topic, "")
    wrapped = textwrap.wrap(_to_single_line(line.text), max(20, console.width - len(topic)), break_on_hyphens=False)
    console.print(Text.assemble((topic, style or "bold"), (f"\n{' ' * len(topic)}".join(wrapped), style)))


def _print_leaderboard(console: Console, results: Results, max_rows: int) -> None:
    rows = build_leaderboard_rows(results, max_rows)
    rank_width = len(str(len(rows)))
    ranks = [f"{row.rank:>{rank_width}}{'=' if row.status == 'tied' else ' '}" for row in rows]
    id_column = _Column("id", [row.candidate.id for row in rows])
    epoch_column = _Column("epoch", [row.epoch for row in rows])
    parameter_columns = {name: _Column(name, [row.params[name] for row in rows]) for name in results.spec.swept_names}
    columns = [
        _Column("#".rjust(rank_width), ranks),
        id_column,
        _Column(results.metric, [row.score for row in rows]),
        epoch_column,
        *parameter_columns.values(),
    ]
    if any(states := ["" if row.candidate.state == "finished" else row.candidate.state for row in rows]):
        columns.append(_Column("", states))

    # To fit the console: shorten the ids, then drop the epoch, the ids and the least important parameters.
    if _is_too_wide(console, columns):
        id_column.cells = [candidate_id[:_SHORT_ID_LENGTH] for candidate_id in id_column.cells]
    names = sorted(parameter_columns, key=results.importance.get_variance_fraction, reverse=True)
    for column in (epoch_column, id_column, *(parameter_columns[name] for name in reversed(names))):
        if not _is_too_wide(console, columns):
            break
        columns.remove(column)
    console.print(_build_leaderboard_table(columns))

    notes = ["= tied with the winner"] if any(row.status == "tied" for row in rows) else []
    first, last = rows[0].candidate, rows[-1].candidate
    if first.has_all_scores and not last.has_all_scores and last.scored_fits:
        notes.append(f"from row {sum(row.candidate.has_all_scores for row in rows) + 1} on, fewer seeds")
    if omitted_count := len(results.candidates) - len(rows):
        notes.append(f"{omitted_count:,} more in `results --csv`")
    if omitted_headers := [column.header for column in parameter_columns.values() if column not in columns]:
        notes.append(f"no room for {format_list(omitted_headers)}")
    if notes:
        console.print(textwrap.fill("; ".join(notes), console.width), style="dim")


def _build_leaderboard_table(columns: list[_Column]) -> Table:
    table = build_table([column.header for column in columns], zip(*(column.cells for column in columns), strict=True))
    table.rows[0].style = "green"
    return table


def _is_too_wide(console: Console, columns: list[_Column]) -> bool:
    unlimited_width = console.options.update_width(sys.maxsize)
    return console.measure(_build_leaderboard_table(columns), options=unlimited_width).maximum > console.width


def _to_single_line(text: str) -> str:
    return sanitize_text(text).replace("\n", " ").replace("\t", " ")
