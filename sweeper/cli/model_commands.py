"""The commands that use a sweep's model: predict and export."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ..errors import InputError
from ..redaction import redact_uri
from .app import AddressOption, SweepNameArgument, WorkspaceOption, app, open_sweep_directory

if TYPE_CHECKING:
    from ..results.results import Results

CandidateOption = Annotated[
    str | None, typer.Option(metavar="ID", help="A candidate's id or id prefix. Default: the ensemble or the winner.")
]


@app.command("predict")
def predict_file(
    name: SweepNameArgument,
    file: Annotated[str, typer.Argument(metavar="FILE", help="New rows: a table, an .npz or an IDX file.")],
    output: Annotated[
        Path | None, typer.Option(help="A .csv, .tsv or .parquet file. Default: CSV on standard output.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Copy a column, such as an id, into the output. Can be repeated."),
    ] = None,
    candidate: CandidateOption = None,
    workspace: WorkspaceOption = None,
    address: AddressOption = None,
) -> None:
    """Write the model's prediction for each row of a file, with class probabilities for classification.

    Example: sweeper predict penguins new.csv --keep id --output predictions.csv
    """
    from ..export import predictions
    from ..export.csv_output import generate_csv
    from ..results.formatting import format_count
    from ..results.results import Results
    from ..terminal.output import sanitize_text

    with open_sweep_directory(name, workspace, address, candidate or "best") as sweep_directory:
        results = Results(sweep_directory, candidate)
        if output:
            predictions.check_output_path(output, results, file)
        output_rows = predictions.predict_rows(results, file, keep or ())
    _warn_if_provisional(results)
    if output:
        predictions.write_predictions(output_rows, output)
        print(sanitize_text(f"Wrote {format_count(len(output_rows), 'prediction')} to {output}"))
    else:
        sys.stdout.writelines(generate_csv(output_rows))


@app.command("export")
def export_candidate(
    name: SweepNameArgument,
    output: Annotated[
        Path | None,
        typer.Option(help="A new or empty directory. Default: NAME-model or NAME-FORMAT."),
    ] = None,
    format_name: Annotated[
        Literal["mlflow", "state_dict", "onnx", "files"] | None,
        typer.Option("--format", help="Default: mlflow, or for a trainer the files of its output_directory."),
    ] = None,
    candidate: CandidateOption = None,
    register: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Add it to MLflow's registry as a version of MODEL.")
    ] = None,
    alias: Annotated[str | None, typer.Option(help="Point this alias at the new version.")] = None,
    workspace: WorkspaceOption = None,
    address: AddressOption = None,
) -> None:
    """Save the sweep's model, or one candidate's, in a format that does not depend on sweeper.

    Example: sweeper export penguins --register penguins --alias champion
    """
    import tempfile

    from ..export.bundle import export_model, save_model
    from ..export.formats import get_default_format, get_writer
    from ..export.stored_model import get_served_ensemble, select_candidate
    from ..results.formatting import format_count
    from ..results.results import Results
    from ..terminal.output import sanitize_text

    if alias is not None and register is None:
        raise InputError("--alias names a registered version, so it needs --register MODEL")
    if register is not None and format_name not in (None, "mlflow"):
        raise InputError(f"--register stores an MLflow model, so it cannot be combined with --format {format_name}")
    with open_sweep_directory(name, workspace, address, candidate or "best") as sweep_directory:
        results = Results(sweep_directory, candidate)
        chosen_format = format_name or ("mlflow" if register is not None else get_default_format(results))
        if chosen_format == "files":
            _export_files(results, output or Path(f"{sweep_directory.path.name.rpartition('-')[0]}-files"))
            return
        selected = select_candidate(results)
        _warn_if_provisional(results)
        description = f"{selected.id} ({selected.format_label(results.spec.swept_names)}, epoch {selected.epoch})"
        if ensemble := get_served_ensemble(results):
            description = f"the ensemble of {format_count(len(ensemble.members), 'fit')}"
        if output or register is None:
            suffix = "model" if chosen_format == "mlflow" else chosen_format
            output = output or Path(f"{sweep_directory.path.name.rpartition('-')[0]}-{suffix}")
            export_model(results, output, get_writer(chosen_format))
            print(sanitize_text(f"Wrote {description} to {output}"))
        if register is not None:
            from ..tracking import registry

            with tempfile.TemporaryDirectory(prefix="sweeper-model-") as model_directory:
                save_model(results, Path(model_directory))
                registry_uri = registry.resolve_registry_uri(sweep_directory, on_cluster=address is not None)
                version = registry.register_model(registry_uri, results, Path(model_directory), register, alias)
            uri = f"models:/{register}{f'@{alias}' if alias else f'/{version}'}"
            print(sanitize_text(f"Registered {description} as version {version} of {register}"))
            print(sanitize_text(f"Load {uri} with MLFLOW_TRACKING_URI={redact_uri(registry_uri)}"))


def _export_files(results: Results, output: Path) -> None:
    from ..export.bundle import export_model
    from ..export.formats import save_output_files
    from ..terminal.output import sanitize_text

    export_model(results, output, save_output_files)
    selected = results.requested or results.best
    assert selected is not None
    if results.requested is None and results.state != "finished":
        print(f"The sweep is {results.state}, so this is its best candidate so far.", file=sys.stderr)
    label = selected.format_label(results.spec.swept_names)
    print(sanitize_text(f"Wrote the files of {selected.id} ({label}, epoch {selected.epoch}) to {output}"))


def _warn_if_provisional(results: Results) -> None:
    from ..export.stored_model import get_served_ensemble, get_served_threshold

    if results.requested is None and results.state != "finished":
        subject = "ensemble" if get_served_ensemble(results) else "best candidate"
        print(f"The sweep is {results.state}, so this is its {subject} so far.", file=sys.stderr)
    elif results.requested is None and results.spec.ensemble and not results.ensemble:
        print("The sweep has no ensemble yet, so this is its best candidate. Run it again.", file=sys.stderr)
    if results.metadata.data and len(results.metadata.data.classes) == 2 and get_served_threshold(results) is None:
        print("The candidate has not finished, so its decision threshold is 0.5.", file=sys.stderr)
