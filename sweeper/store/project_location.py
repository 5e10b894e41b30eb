"""Finds a sweep's project directory after the project, with its workspace, was moved or copied."""

import os
from pathlib import Path

from .records import SweepMetadata


def relocate_metadata(metadata: SweepMetadata, workspace_path: Path) -> SweepMetadata:
    """Return the metadata with `spec.base_directory` set to the first candidate path that has the sweep's files."""
    spec = metadata.spec
    if metadata.origin:
        relative_paths = [Path(metadata.origin.directory)]
    else:  # format 1 stored only the absolute path
        parts = spec.base_directory.parts
        relative_paths = [Path("..", *parts[start:]) for start in range(len(parts), 0, -1)]
    directories = [Path(os.path.abspath(workspace_path / path)) for path in relative_paths]
    for name in _list_file_names(metadata):
        if directory := next(
            (path for path in (*directories, spec.base_directory) if os.path.exists(path / name)), None
        ):
            return metadata.model_copy(update={"spec": spec.model_copy(update={"base_directory": directory})})
    return metadata


def _list_file_names(metadata: SweepMetadata) -> list[str]:
    """Return the relative paths by which the project directory can be recognized."""
    spec = metadata.spec
    names = [
        metadata.origin.file_name if metadata.origin else f"{spec.name}.yaml",
        spec.data_paths.get("source"),
        spec.code_reference and spec.code_reference.path,
    ]
    return [name for name in names if name and not os.path.isabs(name)]
