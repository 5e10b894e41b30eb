"""The command-line interface. Commands import their dependencies lazily, which keeps `--help` fast."""

# ruff: noqa: I001
import io
import sys

from ..errors import SweeperError
from . import (  # noqa: F401  (importing registers the commands, in the order that --help lists them)
    sweep_commands,
    result_commands,
    model_commands,
    ui_command,
    management_commands,
    cluster_commands,
)
from .app import app


def main() -> None:
    """Run the command line. On SweeperError or OSError, print the message and exit with the error's code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="sweeper")
    except (SweeperError, OSError) as error:
        from ..terminal.output import sanitize_text

        print(sanitize_text(error), file=sys.stderr)
        sys.exit(getattr(error, "exit_code", 1))
