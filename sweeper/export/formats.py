"""Selects the writer of an export format."""

from collections.abc import Callable
from pathlib import Path

from ..errors import InputError, SweeperError
from ..results.results import Results
from .bundle import save_model
from .stored_model import read_output_files, write_files

FORMAT_NAMES = ("mlflow", "state_dict", "onnx", "files")


def get_default_format(results: Results) -> str:
    """Return `mlflow` for a sweep with a model, and `files` for a user's loop."""
    return "mlflow" if results.metadata.trainer_type.produces_model else "files"


def get_writer(format_name: str) -> Callable[[Results, Path], None]:
    """Return the function that writes this format into a directory. Raises InputError for an unknown one."""
    if format_name not in FORMAT_NAMES:
        raise InputError(f"the format must be one of {', '.join(FORMAT_NAMES)}, not {format_name!r}")
    if format_name in ("mlflow", "files"):
        return save_model if format_name == "mlflow" else save_output_files
    from . import weight_files

    return weight_files.save_onnx if format_name == "onnx" else weight_files.save_state_dicts


def save_output_files(results: Results, output_directory: Path) -> None:
    """Write what the requested candidate, by default the winner, kept in its trainer's `output_directory`."""
    if results.metadata.trainer_type.produces_model:
        raise InputError(f"--format files is for the output_directory of a `trainer:`, and {results.name} has none")
    if results.metadata.trainer_type.runs_subprocess:
        raise InputError(f"{results.name} has no model: it ran your own `command:`, whose files are not stored")
    if (candidate := results.requested or results.best) is None:
        raise SweeperError(f"{results.name} has no files: no candidate has a score")
    if candidate.best_fit is None:
        raise InputError(f"candidate {candidate.id} has no files: its state is {candidate.state}")
    if not (files := read_output_files(results)):
        raise InputError(
            f"{results.name} has no model: it ran your own `trainer:`, and candidate {candidate.id} kept no files. "
            "Give the function an argument `output_directory`, without a default, and write them there"
        )
    write_files(output_directory, files)
