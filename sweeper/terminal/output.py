"""Create the console, and format text, tables and durations for it."""

import io
import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TextIO

from rich.console import Console
from rich.table import Table

_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def create_console(stderr: bool = False) -> Console:
    """Return a console on a duplicate file descriptor, which the driver's redirection to its log does not affect."""
    stream = sys.stderr if stderr else sys.stdout
    with suppress(OSError, ValueError):  # the stream has no file descriptor
        # Unbuffered, so that nothing is left to flush at exit if the reader has closed the pipe.
        stream = io.TextIOWrapper(
            io.FileIO(os.dup(stream.fileno()), "w"), stream.encoding, "replace", write_through=True
        )
    return create_stream_console(stream)


def create_stream_console(stream: TextIO, is_terminal: bool | None = None, default_width: int = 200) -> Console:
    """Return a console that writes plain text to `stream`. None for `is_terminal` detects it."""
    return Console(
        file=stream,
        markup=False,
        emoji=False,
        highlight=False,
        soft_wrap=True,
        width=None if stream.isatty() else default_width,
        force_terminal=is_terminal,
        force_jupyter=False,
    )


def sanitize_text(text: object) -> str:
    """Return `text` with each control character other than tab and newline replaced by "?"."""
    return _CONTROL_CHARACTER_PATTERN.sub("?", str(text))


def build_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Return a borderless table of sanitized cells."""
    table = Table(box=None, pad_edge=False, show_header=any(headers))
    for header in headers:
        table.add_column(sanitize_text(header), overflow="fold")
    for row in rows:
        table.add_row(*map(sanitize_text, row))
    return table


def format_duration(seconds: float) -> str:
    """Return a duration such as "45s", "3m 05s" or "2h 10m"."""
    minutes, seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"
