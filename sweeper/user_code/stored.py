"""The user's files as the journal holds them, laid out for a model that runs outside the project."""

import os
from pathlib import Path
from typing import NamedTuple

from ..store.journal import Journal
from ..store.records import SweepMetadata


class StoredCode(NamedTuple):
    """Paths are relative to one root, below which all of them lie."""

    files: dict[str, bytes]
    entry_path: str
    working_directory: str


def read_stored_code(journal: Journal, metadata: SweepMetadata) -> StoredCode | None:
    """Return the code and the input files that produced the results of `metadata`, or None without user code."""
    if metadata.entry_point is None or metadata.spec.code_reference is None:
        return None
    project_directory = os.path.abspath(metadata.spec.base_directory)
    entry_path = metadata.spec.resolve_path(metadata.spec.code_reference.path)
    code_root = Path(entry_path).parents[len(Path(metadata.entry_point[0]).parts) - 1]
    records = journal.read_project_files(metadata.context_hash)
    outputs = {record.path for record in records if record.role == "output"}
    files = {
        os.path.normpath(os.path.join(code_root if record.role == "code" else project_directory, record.path)): content
        for record in records
        if (record.role == "code" or (record.role == "input" and record.path not in outputs))
        and (content := journal.read_file_content(record.digest)) is not None
    }
    root = os.path.commonpath([project_directory, *map(os.path.dirname, files)])
    return StoredCode(
        {os.path.relpath(path, root): content for path, content in files.items()},
        os.path.relpath(entry_path, root),
        os.path.relpath(project_directory, root),
    )
