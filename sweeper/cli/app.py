"""The Typer application and the parameters that its commands share."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup, TyperOption

from ..platform_support import check_platform

if TYPE_CHECKING:
    from ..store.workspace import SweepDirectory


class _CommandGroup(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Refuse a repeated option that takes one value, of which Typer would use the last."""
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            context = command.context_class(command, ctx, name, resilient_parsing=True)
            for parameter, count in Counter(command.make_parser(context).parse_args(list(arguments))[2]).items():
                if count > 1 and isinstance(parameter, TyperOption) and not (parameter.multiple or parameter.is_flag):
                    context.fail(f"Option {parameter.opts[0]} takes one value, but was given {count} times.")
        return name, command, arguments


app = typer.Typer(cls=_CommandGroup, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

SweepFileArgument = Annotated[Path, typer.Argument(metavar="FILE", help="The sweep file.")]
SweepNameArgument = Annotated[
    str,
    typer.Argument(metavar="NAME", help="The sweep's name in `sweeper list`; or OWNER/NAME on a cluster."),
]
OverridesOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override one setting, such as epochs=5 or data.source=mnist."),
]
WorkspaceOption = Annotated[
    Path | None,
    typer.Option("--workspace", help="The directory that stores sweeps. Default: $SWEEPER_WORKSPACE, or ./.sweeper."),
]
AddressOption = Annotated[
    str | None, typer.Option("--address", help="Use the cluster at this URL, such as http://127.0.0.1:8265.")
]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"sweeper {version('sweeper-tune')}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Hyperparameter sweeps: from one YAML file to the best configuration, its model and all learning curves.

    Example: sweeper init data.csv --target label && sweeper run data.yaml
    """
    check_platform()


@contextmanager
def open_sweep_directory(
    name: str, workspace: Path | None, address: str | None, candidate: str | None = None
) -> Iterator[SweepDirectory]:
    """Yield the directory of sweep `name` in `workspace`, or a temporary snapshot of it from the cluster at `address`.

    A snapshot contains weights only for `candidate`, which is an id prefix or "best".
    """
    if address is None:
        from ..store.workspace import Workspace

        yield Workspace.from_path(workspace).find_sweep_directory(name)
    else:
        from ..cluster.client import ClusterClient
        from ..cluster.journal_snapshot import open_snapshot
        from ..terminal.output import sanitize_text

        client = ClusterClient(address)
        with open_snapshot(name, client.fetch_snapshot(name, candidate)) as sweep_directory:
            metadata = sweep_directory.load_metadata()
            if metadata and metadata.owner not in (None, client.owner) and metadata.spec.name == name:
                print(sanitize_text(f"Using {metadata.sweep_id.qualified_name}"), file=sys.stderr)
            yield sweep_directory
