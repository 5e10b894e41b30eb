"""A reduced copy of a sweep's journal, created on the head, that read-only commands open like a local sweep."""

import base64
import sqlite3
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

from ..export.stored_model import list_served_members
from ..mlflow_links import get_server_url
from ..results.results import Results
from ..store.records import FitKey
from ..store.workspace import SweepDirectory, Workspace
from .messages import JournalSnapshot


def create_snapshot(sweep_directory: SweepDirectory, candidate: str | None) -> JournalSnapshot:
    """Return a snapshot without checkpoints, and with the weights of at most one model.

    `candidate` is "best" for the sweep's model, an id prefix, or None.
    """
    has_active_driver = sweep_directory.has_active_driver()  # before the journal; see `read_status`
    with tempfile.TemporaryDirectory() as temporary_directory:
        snapshot_directory = SweepDirectory(Path(temporary_directory))
        with closing(sqlite3.connect(sweep_directory.journal_file, timeout=60)) as source:
            source.execute("BEGIN")  # one transaction keeps scores and weights consistent
            with closing(sqlite3.connect(snapshot_directory.journal_file)) as target:
                target.executescript(f"PRAGMA user_version = {source.execute('PRAGMA user_version').fetchone()[0]}")
                tables = source.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'").fetchall()
                target.executescript(";".join(definition for _, definition in tables))
            for table, _ in tables:
                if table not in ("tensors", "file_contents"):
                    _insert_rows(snapshot_directory, table, source.execute(f"SELECT * FROM {table}"))
            if match := _find_served_fits(snapshot_directory, candidate):
                keys, context_hash = match
                weights_query = "SELECT * FROM tensors WHERE kind = 'best' AND candidate = ? AND replicate = ?"
                for key in keys:
                    _insert_rows(snapshot_directory, "tensors", source.execute(weights_query, key[:2]))
                if "file_contents" in dict(tables):
                    contents_query = (
                        "SELECT * FROM file_contents WHERE digest IN "
                        "(SELECT digest FROM project_files WHERE lineage = ?)"
                    )
                    _insert_rows(snapshot_directory, "file_contents", source.execute(contents_query, (context_hash,)))
        journal = base64.b64encode(zlib.compress(snapshot_directory.journal_file.read_bytes(), 1)).decode()
    return JournalSnapshot(
        journal=journal,
        mlflow_link=sweep_directory.read_mlflow_link() if get_server_url() else None,
        has_active_driver=has_active_driver,
    )


@contextmanager
def open_snapshot(name: str, snapshot: JournalSnapshot) -> Iterator[SweepDirectory]:
    """Yield a temporary sweep directory that contains `snapshot` as the sweep `name`."""
    with tempfile.TemporaryDirectory(prefix="sweeper-copy-") as temporary_directory:
        sweep_directory = Workspace(Path(temporary_directory)).get_sweep_directory(name)
        sweep_directory.path.mkdir(parents=True)
        sweep_directory.journal_file.write_bytes(zlib.decompress(base64.b64decode(snapshot.journal)))
        if snapshot.mlflow_link:
            sweep_directory.mlflow_link_file.write_text(snapshot.mlflow_link)
        # Without the driver lock, a running sweep would be reported as interrupted.
        with sweep_directory.acquire_driver_lock(name) if snapshot.has_active_driver else nullcontext():
            yield sweep_directory


def _find_served_fits(snapshot_directory: SweepDirectory, candidate: str | None) -> tuple[list[FitKey], str] | None:
    """Return the fits of the requested model, and their context hash. None if there is no such model."""
    if not (candidate and snapshot_directory.load_metadata()):
        return None
    results = Results(snapshot_directory, None if candidate == "best" else candidate)
    selected = results.requested or results.best
    if not (selected and selected.best_fit):
        return None
    if not results.metadata.trainer_type.produces_model:  # its output files
        return [selected.best_fit.key], results.metadata.context_hash
    return [member.key for member in list_served_members(results)], results.metadata.context_hash


def _insert_rows(snapshot_directory: SweepDirectory, table: str, rows: sqlite3.Cursor) -> None:
    with closing(sqlite3.connect(snapshot_directory.journal_file)) as target, target:
        target.execute("PRAGMA synchronous = OFF")
        target.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows.description))})", rows)
