"""Predicts the rows of a file, and writes the predictions."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ..data.prediction_input import read_prediction_input
from ..errors import InputError
from ..results.results import Results
from .csv_output import generate_csv
from .loaded_model import LoadedModel
from .stored_model import read_stored_model

OUTPUT_SUFFIXES = (".csv", ".tsv", ".parquet")


def predict_rows(results: Results, input_path: str, keep: Sequence[str] = ()) -> pd.DataFrame:
    """Return the `keep` columns and the prediction of each row of a file, in its order."""
    model = read_stored_model(results)
    # Read first, so that an invalid file is reported before torch is imported.
    x, kept_columns = read_prediction_input(input_path, model.description["encoding"], keep)
    if conflicts := [name for name in kept_columns if name in model.description["outputs"]]:
        raise InputError(f"--keep {conflicts[0]}: the output has a column of that name; rename it in {input_path}")
    predictions = LoadedModel(results.name, model).predict_encoded(x)
    return pd.concat([kept_columns, predictions], axis=1) if keep else predictions


def check_output_path(output_path: Path, results: Results, input_path: str) -> None:
    """Raise InputError unless `output_path` can be written without changing the input or the sweep's data."""
    if output_path.suffix.lower() not in OUTPUT_SUFFIXES or output_path.is_dir():
        raise InputError(f"--output must be a file ending in {', '.join(OUTPUT_SUFFIXES)}, not {output_path}")
    if not output_path.parent.is_dir():
        raise InputError(f"cannot write {output_path}: there is no directory {output_path.parent}")
    source = results.spec.build_data_source()
    data_paths = (source.source, source.validation, source.test) if source else ()
    descriptions = {path: "the sweep's data" for path in data_paths if isinstance(path, str)}
    for path, description in (descriptions | {input_path: "the file to predict"}).items():
        if output_path.exists() and os.path.exists(path) and output_path.samefile(path):
            raise InputError(f"{output_path} is {description}; choose another --output")
        if "://" not in path and output_path.resolve().is_relative_to(os.path.realpath(path)) and _has_parquet(path):
            raise InputError(f"{output_path} would become part of {description}; choose another --output")


def write_predictions(predictions: pd.DataFrame, output_path: Path) -> None:
    """Write CSV, TSV or Parquet, and replace an existing file atomically."""
    suffix = output_path.suffix.lower()
    with tempfile.TemporaryDirectory(prefix=".sweeper-", dir=output_path.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, output_path.name)
        if suffix == ".parquet":
            predictions.to_parquet(temporary_path, index=False)
        else:
            with temporary_path.open("w", encoding="utf-8") as file:
                file.writelines(generate_csv(predictions, "\t" if suffix == ".tsv" else ","))
        temporary_path.replace(output_path)


def _has_parquet(directory: str) -> bool:
    return any(Path(directory).rglob("*.parquet"))
