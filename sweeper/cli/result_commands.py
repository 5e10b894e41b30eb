"""The commands that present a sweep's results: results, compare, report and refine."""

import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from ..errors import InputError
from .app import AddressOption, SweepNameArgument, WorkspaceOption, app, open_sweep_directory


@app.command("results")
def show_results(
    name: SweepNameArgument,
    as_json: Annotated[bool, typer.Option("--json", help="Print all candidates as JSON.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print all candidates as CSV.")] = False,
    top: Annotated[int, typer.Option(min=1, help="The number of leaderboard rows.")] = 10,
    workspace: WorkspaceOption = None,
    address: AddressOption = None,
) -> None:
    """Show a sweep's leaderboard, its winner, the tied candidates and suggested next steps.

    Example: sweeper results digits --json
    """
    import json

    from ..results.presentation.candidate_table import write_csv
    from ..results.results import Results

    if as_json and as_csv:
        raise InputError("--json and --csv are mutually exclusive; pass only one")
    with open_sweep_directory(name, workspace, address) as sweep_directory:
        results = Results(sweep_directory)
        if as_json:
            print(json.dumps(results.to_json()))
        elif as_csv:
            write_csv(results, sys.stdout)
        else:
            from ..terminal.leaderboard import print_results
            from ..terminal.output import create_console

            print_results(create_console(), results, top)


@app.command("compare")
def show_comparison(
    a: Annotated[str, typer.Argument(metavar="A", help="A sweep's name.")],
    b: Annotated[str, typer.Argument(metavar="B", help="Another sweep on the same rows.")],
    metric: Annotated[str | None, typer.Option(help="Default: the metric that ranks A.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the comparison as JSON.")] = False,
    workspace: WorkspaceOption = None,
    address: AddressOption = None,
) -> None:
    """Show the difference between two sweeps' models on their shared validation rows, with a 95% interval.

    Example: sweeper compare digits digits-refined
    """
    import json

    from ..comparison.sweep_comparison import compare_sweeps
    from ..results.results import Results

    with (
        open_sweep_directory(a, workspace, address, "best") as directory_a,
        open_sweep_directory(b, workspace, address, "best") as directory_b,
    ):
        comparison = compare_sweeps(Results(directory_a), Results(directory_b), metric)
    if as_json:
        print(json.dumps(comparison.to_json()))
        return
    from ..terminal.leaderboard import print_summary_line
    from ..terminal.output import create_console

    console = create_console()
    for line in comparison.lines:
        print_summary_line(console, line)


@app.command("report")
def write_report(
    name: SweepNameArgument,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: NAME-report.html.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite an existing file that is not a report.")] = False,
    workspace: WorkspaceOption = None,
    address: AddressOption = None,
) -> None:
    """Write a sweep's report: one HTML page that needs no network. It replaces an earlier report.

    Example: sweeper report digits --output digits.html
    """
    from ..report.page import is_report, render_report
    from ..results.results import Results
    from ..terminal.output import sanitize_text

    with open_sweep_directory(name, workspace, address) as sweep_directory:
        page = render_report(results := Results(sweep_directory))
    output = output or _make_output_path(results.name, "-report.html")
    _write_output(output, page, overwrite=force or is_report(output))
    print(sanitize_text(f"Wrote {output}"))


@app.command("refine")
def refine_sweep(
    name: SweepNameArgument,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: NAME-refined.yaml.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite an existing file.")] = False,
    workspace: WorkspaceOption = None,
    address: AddressOption = None,
) -> None:
    """Write a follow-up sweep file, with ranges narrowed around the winner or extended past their boundaries.

    Example: sweeper refine digits && sweeper run digits-refined.yaml
    """
    import shlex

    from ..planning.refinement import build_refined_sweep, get_refined_name
    from ..results.results import Results
    from ..terminal.output import sanitize_text

    with open_sweep_directory(name, workspace, address) as sweep_directory:
        results = Results(sweep_directory)
        refined_name = get_refined_name(results.name)
        output = output or _make_output_path(refined_name, ".yaml")
        # A submitted sweep's paths refer to copies on the head, so they cannot be made relative to `output`.
        text, changes = build_refined_sweep(results, refined_name, None if address else output.absolute().parent)
    _write_output(output, text, overwrite=force)
    path_note = " Its paths are as in the original file, so keep both in one directory." if address else ""
    next_command = f"sweeper {'submit' if address else 'run'} {shlex.quote(str(output))}"
    print(sanitize_text("\n".join([*changes, f"Wrote {output}.{path_note} Next: {next_command}"])))


def _make_output_path(name: str, suffix: str) -> Path:
    """Return a path in the working directory, made from the safe characters of `name` and `suffix`."""
    return Path((re.sub(r"[^\w.-]+", "-", name).strip(".-")[-60:].lstrip(".-") or "sweep") + suffix)


def _write_output(path: Path, text: str, overwrite: bool) -> None:
    try:
        with path.open("w" if overwrite else "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        if isinstance(error, FileExistsError) and not path.is_dir():
            raise InputError(f"{path} already exists; choose another path with --output, or add --force") from None
        raise InputError(f"cannot write {path}: {'it is a directory' if path.is_dir() else error.strerror}") from None
