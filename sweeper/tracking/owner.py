"""The owner id that separates a sweep directory's runs from those of other workspaces in the same store.

The id is in `mlflow-owner.json`, with the host, path and inode of the directory. A copy of the directory contains
the same file, so those three distinguish the original, a moved directory and a copy.
"""

import json
import os
import secrets
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import SweeperError
from ..mlflow_links import parse_experiment_id
from ..store.records import SweepMetadata
from ..store.workspace import SweepDirectory
from .embedded_store import get_external_uri
from .naming import compute_digest

EMBEDDED_OWNER_ID = "local"
"""The owner id in the workspace's own store, which is moved and copied together with the sweep."""
_FILE_NAME = "mlflow-owner.json"


class Owner(NamedTuple):
    """A sweep directory's identity in one store."""

    id: str
    previous_ids: list[str]
    """Its ids before moves between file systems."""
    adopts_untagged_runs: bool
    """False for a copy, whose journal also matches the runs that the original wrote without an owner tag."""
    untagged_experiment_id: str | None
    """The experiment that the directory was synchronized to before it had an id."""


def load_owner(directory: SweepDirectory, save: bool = True) -> Owner:
    """Return the directory's owner in the configured store. With `save`, store a new or changed id."""
    stored_record = _read_record(directory.path)
    location: dict[str, Any] = {
        "host": socket.gethostname(),
        "path": str(directory.path.resolve()),
        "inode": directory.path.stat().st_ino,
    }
    record = (_relocate(stored_record, location) if stored_record else _create_record(directory)) | location
    if save and record != stored_record:
        _write_record(directory.path, record)
    if get_external_uri(directory.workspace) is None:
        return Owner(_get_embedded_id(directory), [], True, record["untagged_experiment"])
    return Owner(record["id"], record["previous_ids"], not record["is_copy"], record["untagged_experiment"])


def record_owner(directory: SweepDirectory) -> None:
    """Store the owner id while the journal's metadata still has the project path of the previous start."""
    with suppress(OSError, SweeperError):  # the sync worker repeats it, and reports the error
        load_owner(directory)


def _get_embedded_id(directory: SweepDirectory) -> str:
    """Sweeps of one workspace share an experiment if they set `experiment`, or if several users submit one name."""
    metadata = directory.load_metadata()
    if metadata and (metadata.owner or metadata.spec.experiment not in (None, metadata.spec.name)):
        return f"{EMBEDDED_OWNER_ID}_{compute_digest(ascii(directory.path.name))}"
    return EMBEDDED_OWNER_ID


def _create_record(directory: SweepDirectory) -> dict[str, Any]:
    return {
        "id": _generate_id(),
        "previous_ids": [],
        "is_copy": _is_copied_journal(directory),
        "untagged_experiment": parse_experiment_id(directory.read_mlflow_link()),
    }


def _relocate(record: dict[str, Any], location: dict[str, Any]) -> dict[str, Any]:
    """Return the record of a directory that is now at `location`."""
    same_host, same_path, same_inode = (record[key] == location[key] for key in ("host", "path", "inode"))
    original_exists = _is_original_present(record, location["path"])
    if not original_exists and (same_inode or (same_host and same_path)):
        return record  # unchanged, renamed, restored in place, or a volume in a new container
    if original_exists or not same_host:
        return record | {"id": _generate_id(), "previous_ids": [], "is_copy": True}
    # Copied, and the original is gone. The id changes so that two such copies never share one.
    return record | {"id": _generate_id(), "previous_ids": [*record["previous_ids"], record["id"]]}


def _is_original_present(record: dict[str, Any], current_path: str) -> bool:
    """Return whether the recorded path holds another directory that has, or had, the recorded id."""
    try:
        other_record = _read_record(Path(record["path"]))
    except PermissionError:  # another user's directory
        return True
    return (
        other_record is not None
        and record["id"] in (other_record["id"], *other_record["previous_ids"])
        and not os.path.samefile(record["path"], current_path)
    )


def _is_copied_journal(directory: SweepDirectory) -> bool:
    """Return whether the project that last started this sweep has the same journal in another directory."""
    with suppress(OSError, SweeperError), directory.open_journal() as journal:
        if not (metadata := journal.read_document(SweepMetadata)):  # as stored, not relocated to this directory
            return False
        original = SweepDirectory(metadata.spec.base_directory / ".sweeper" / "sweeps" / directory.path.name)
        if not original.journal_file.samefile(directory.journal_file):
            with original.open_journal() as original_journal:
                return any(
                    point.timestamp == original_point.timestamp
                    for key in journal.read_fits()
                    for point, original_point in zip(
                        journal.read_curve(key), original_journal.read_curve(key), strict=False
                    )
                )
    return False


def _generate_id() -> str:
    return secrets.token_hex(6)


def _read_record(directory: Path) -> dict[str, Any] | None:
    """Return the stored record, or None if the file is missing or corrupt."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return json.loads((directory / _FILE_NAME).read_text())
    return None


def _write_record(directory: Path, record: dict[str, Any]) -> None:
    temporary_path = directory / f"{_FILE_NAME}.new"
    with temporary_path.open("w") as file:
        json.dump(record, file)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(directory / _FILE_NAME)
