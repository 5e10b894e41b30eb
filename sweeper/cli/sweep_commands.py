"""The local commands for sweep files: init, schema, check and run."""

from pathlib import Path
from typing import Annotated

import typer

from .app import OverridesOption, SweepFileArgument, WorkspaceOption, app


@app.command("init")
def init_sweep(
    source: Annotated[str, typer.Argument(metavar="[DATA]", help="A table, or digits, circle or mnist.")] = "digits",
    target: Annotated[str | None, typer.Option(help="The column to predict.")] = None,
    output: Annotated[Path | None, typer.Option(help="Default: the data's name with .yaml.")] = None,
) -> None:
    """Write a commented sweep file template for your data.

    Example: sweeper init penguins.csv --target species
    """
    import shlex

    from ..planning.sweep_template import write_sweep_template

    sweep_file = write_sweep_template(source, target, output)
    print(f"Wrote {sweep_file}. Next: sweeper run {shlex.quote(str(sweep_file))}")


@app.command("schema")
def print_schema() -> None:
    """Print the sweep file's JSON schema, for editors.

    Example: sweeper schema > sweep.schema.json
    """
    import json

    from ..spec import json_schema

    print(json.dumps(json_schema.build_json_schema(), indent=2))


@app.command("check")
def check_sweep(file: SweepFileArgument, overrides: OverridesOption = None, workspace: WorkspaceOption = None) -> None:
    """Validate a sweep file, and show its data, candidates and packs. Trains nothing.

    Example: sweeper check sweep.yaml
    """
    from ..planning.sweep_builder import prepare_sweep
    from ..spec.loader import load_spec
    from ..terminal.output import create_console
    from ..terminal.plan_summary import print_plan

    print_plan(create_console(), prepare_sweep(*load_spec(file, overrides or ())))


@app.command("run")
def run_local_sweep(
    file: SweepFileArgument, overrides: OverridesOption = None, workspace: WorkspaceOption = None
) -> None:
    """Run a sweep on this machine. Run it again to resume or extend it.

    Example: sweeper run sweep.yaml --set epochs=5
    """
    from ..spec.loader import load_spec
    from ..store.workspace import Workspace
    from ..terminal.local_run import run_and_print_sweep

    results = run_and_print_sweep(*load_spec(file, overrides or ()), Workspace.from_path(workspace))
    if not results.is_successful:
        raise typer.Exit(1)
