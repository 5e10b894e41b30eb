"""Shows a sweep's progress and results on `sys.stdout`, or as HTML in a notebook."""

import html
import sys
from typing import Any

from rich.console import Console

from ..driver.events import Event, ProgressEvent
from ..results.results import Results
from ..terminal.leaderboard import print_results
from ..terminal.output import create_stream_console
from ..terminal.progress_view import ProgressView, format_progress

_NOTEBOOK_WIDTH = 120


class NotebookProgressView(ProgressView):
    """Prints notes and failures, and updates one HTML progress bar in place."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self._display_handle: Any = None

    def __call__(self, event: Event) -> None:
        if not isinstance(event, ProgressEvent):
            super().__call__(event)
            return
        from IPython.display import display

        text = format_progress(event)
        bar = f'<progress value="{event.fraction:.3f}" max="1"></progress> {html.escape(text)}'
        content = {"text/html": bar, "text/plain": text}
        if self._display_handle is None:
            self._display_handle = display(content, raw=True, display_id=True)
        else:
            self._display_handle.update(content, raw=True)


def open_progress_view() -> ProgressView:
    """Return the event listener for this process's output, which is a context manager."""
    return (NotebookProgressView if _is_notebook() else ProgressView)(_create_console())


def display_results(results: Results) -> None:
    """Print the leaderboard and the summary."""
    print_results(_create_console(), results)


def _create_console() -> Console:
    if _is_notebook():  # it sets FORCE_COLOR, but cannot move the cursor
        return create_stream_console(sys.stdout, is_terminal=False, default_width=_NOTEBOOK_WIDTH)
    return create_stream_console(sys.stdout)


def _is_notebook() -> bool:
    """Return whether this process is a Jupyter kernel, without importing IPython."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
