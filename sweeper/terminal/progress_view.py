"""Print a sweep's events: a progress bar on a terminal, and plain lines on any other stream."""

import time
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from ..driver.events import Event, FailureEvent, LinkEvent, NoteEvent, ProgressEvent
from ..mlflow_links import format_link_hint
from .output import format_duration, sanitize_text

_LINE_INTERVAL_SECONDS = 5.0
_MAX_TRACEBACKS = 5


class ProgressView:
    """An event listener. As a context manager, it shows the progress bar until exit."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._live_display = Live(
            console=console, transient=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
        )
        self._next_line_time, self._last_line = 0.0, ""
        self._printed_errors: set[str] = set()

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live_display.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live_display.stop()

    def __call__(self, event: Event) -> None:
        if isinstance(event, NoteEvent):
            self._console.print(sanitize_text(event.text))
        elif isinstance(event, LinkEvent):
            self._console.print(f"Curves as they come{format_link_hint(event.address)}: {event.address}")
        elif isinstance(event, FailureEvent):
            self._print_failure(event)
        else:
            self._print_progress(event)

    def _print_progress(self, progress: ProgressEvent) -> None:
        line = format_progress(progress)
        if self._console.is_terminal:
            grid = Table.grid(padding=(0, 2))
            grid.add_row(ProgressBar(total=1, completed=progress.fraction, width=20), line)
            self._live_display.update(grid, refresh=True)
        elif line != self._last_line and (time.monotonic() >= self._next_line_time or progress.fraction == 1):
            self._next_line_time, self._last_line = time.monotonic() + _LINE_INTERVAL_SECONDS, line
            self._console.print(line)

    def _print_failure(self, failure: FailureEvent) -> None:
        """Print the traceback of the first few distinct errors, and only the last line of any other."""
        error = sanitize_text(failure.error).strip()
        prints_traceback = error not in self._printed_errors and len(self._printed_errors) < _MAX_TRACEBACKS
        self._printed_errors.add(error)
        detail = f"\n{error}" if prints_traceback and "\n" in error else " " + error.rpartition("\n")[2]
        self._console.print(f"Failed, {sanitize_text(failure.label)}:{detail}", style="red")


def format_progress(progress: ProgressEvent) -> str:
    """Return the candidate counts, the best score and the remaining time in one line."""
    parts = [f"{progress.done:,}/{progress.total:,} done", f"{progress.running:,} running"]
    if progress.best:
        parts.append(f"best {sanitize_text(progress.best)}")
    if progress.remaining_seconds is not None and progress.fraction < 1:
        parts.append(f"{format_duration(progress.remaining_seconds)} left")
    return ", ".join(parts)
