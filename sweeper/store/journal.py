"""The source of truth for a sweep: one SQLite file, with the driver as its writer and any number of readers."""

import json
import os
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self

from trainers.checkpoint_budget import MAX_KEPT_CHECKPOINT_BYTES
from trainers.objective import ScoreRecord

from ..errors import SweeperError
from .records import EpochMetrics, Fit, FitKey, JournalDocument, ProjectFile, Proposal, SweepMetadata
from .schema import FORMAT_VERSION, add_fold_views, add_format_2_tables, upgrade_schema

_MAX_BLOB_BYTES = 2**28
"""SQLite limits one value to 1 GB, so tensors are stored in parts."""
_KEY_CONDITION = "candidate = ? AND replicate = ? AND fold = ?"

TensorKind = Literal["checkpoint", "best"]
"""For a user's loop, `best` is the archive of its output files at its best epoch."""


class Journal:
    """A connection to a sweep's journal. With `writable`, opening it creates or migrates the schema."""

    def __init__(self, path: Path, writable: bool = False) -> None:
        self.path = path
        with self._translate_errors():
            self._connection, self._format_version = _open_connection(path, writable)
            if self._format_version > FORMAT_VERSION:
                self._connection.close()
                raise SweeperError(
                    f"{path} has format {self._format_version}, from a newer sweeper; "
                    f"this version reads formats up to {FORMAT_VERSION}"
                )
            if self._format_version == 1 and not writable:
                add_fold_views(self._connection)
            if writable and not self._format_version:
                self._connection.executescript("PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL;")
            if writable:
                self._connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
        if writable and self._format_version < FORMAT_VERSION:
            with self.transaction():
                upgrade_schema(self._connection, self._format_version)
            self._format_version = FORMAT_VERSION

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection."""
        self._connection.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the enclosed writes atomic, and give the enclosed reads a consistent snapshot."""
        with self._translate_errors():
            if self._connection.in_transaction:  # an error rolls back the outermost one
                yield
                return
            self._connection.execute("SAVEPOINT step")
            try:
                yield
                self._connection.execute("RELEASE step")
            except BaseException:
                self._connection.rollback()
                raise

    @contextmanager
    def defer_sync(self) -> Iterator[None]:
        """Commit the enclosed transactions without waiting for the disk. The next other commit makes them durable."""
        self._execute("PRAGMA synchronous = NORMAL")
        try:
            yield
        finally:
            self._execute("PRAGMA synchronous = FULL")

    def read_document[D: JournalDocument](self, document_type: type[D]) -> D | None:
        """Return the stored document of this type, if any."""
        statement = "SELECT json FROM documents WHERE name = ?"
        rows = self._execute(statement, document_type.DOCUMENT_KEY) if self._format_version else []
        return document_type.model_validate_json(rows[0][0]) if rows else None

    def write_document(self, document: JournalDocument) -> None:
        """Store `document`, replacing the previous one of its type."""
        self._execute("REPLACE INTO documents VALUES (?, ?)", document.DOCUMENT_KEY, document.model_dump_json())

    def read_metadata_history(self) -> list[SweepMetadata]:
        """Return the latest metadata of each search that the sweep has had, oldest first."""
        rows = self._query_format_2("SELECT json FROM headers ORDER BY rowid")
        return [SweepMetadata.model_validate_json(text) for (text,) in rows]

    def write_metadata(self, metadata: SweepMetadata) -> None:
        """Store `metadata` as the current metadata, and keep that of other searches."""
        with self.transaction():
            self.write_document(metadata)
            self._execute("REPLACE INTO headers VALUES (?, ?)", metadata.search_hash, metadata.model_dump_json())

    def read_project_files(self, context_hash: str) -> list[ProjectFile]:
        """Return the records for `context_hash`, without contents."""
        rows = self._query_format_2("SELECT role, path, digest FROM project_files WHERE lineage = ?", context_hash)
        return [ProjectFile(role, os.fsdecode(path), digest) for role, path, digest in rows]

    def read_file_content(self, digest: str) -> bytes | None:
        """Return the stored content with this SHA-256 digest, if any."""
        rows = self._query_format_2("SELECT content FROM file_contents WHERE digest = ?", digest)
        return rows[0][0] if rows else None

    def write_project_files(self, context_hash: str, records: Iterable[ProjectFile]) -> None:
        """Add records for `context_hash`. Existing records are not changed."""
        with self.transaction():
            for role, path, digest, content in records:
                stored_path = path if path.isprintable() else os.fsencode(path)  # a file name need not be UTF-8
                inserted_rows = self._execute(
                    "INSERT OR IGNORE INTO project_files VALUES (?, ?, ?, ?) RETURNING 1",
                    *(context_hash, role, stored_path, digest),
                )
                if inserted_rows and content is not None:
                    self._execute("INSERT OR IGNORE INTO file_contents VALUES (?, ?)", digest, content)

    def read_hash_aliases(self) -> dict[str, str]:
        """Return a mapping from computed candidate ids and search hashes to those that format 1 stored for them."""
        return dict(self._query_format_2("SELECT hash, alias FROM hash_aliases"))

    def find_proposals(self, id_prefix: str) -> list[tuple[str, Proposal]]:
        """Return the search hash and the proposal of each candidate, of any search, whose id has this prefix."""
        rows = self._execute(
            "SELECT search, candidate, params, point, wave FROM proposals WHERE substr(candidate, 1, ?) = ?",
            *(len(id_prefix), id_prefix),
        )
        return [(search_hash, _parse_proposal(*columns)) for search_hash, *columns in rows]

    def read_proposals(self, metadata: SweepMetadata, start: int = 0) -> list[Proposal]:
        """Return the proposals of `metadata`'s search from index `start`, in the order proposed."""
        rows = self._execute(
            "SELECT candidate, params, point, wave FROM proposals "
            "WHERE search = ? AND position >= ? AND position < ? ORDER BY position",
            *(metadata.search_hash, start, metadata.candidate_count),
        )
        return [_parse_proposal(*row) for row in rows]

    def write_proposals(self, metadata: SweepMetadata, start: int, proposals: Iterable[Proposal]) -> None:
        """Store proposals of `metadata`'s search at consecutive indices from `start`."""
        rows = [
            (
                metadata.search_hash,
                position,
                proposal.id,
                json.dumps(proposal.params),
                json.dumps(proposal.point),
                proposal.batch_index,
            )
            for position, proposal in enumerate(proposals, start)
        ]
        with self.transaction():
            self._connection.executemany("REPLACE INTO proposals VALUES (?, ?, ?, ?, ?, ?)", rows)

    def read_fits(self, after_revision: int = 0) -> dict[FitKey, Fit]:
        """Return every fit written after `after_revision`, including those of earlier searches."""
        fits = {}
        for row in self._execute("SELECT * FROM fits WHERE revision > ?", after_revision):
            key, (state, epoch, history, seconds, summary, error, revision) = FitKey(*row[:3]), row[3:]
            records = [ScoreRecord(*record) for record in json.loads(history)]
            fits[key] = Fit(*key, state, epoch, records, seconds, json.loads(summary), error, revision)
        return fits

    def write_fits(self, fits: Iterable[Fit]) -> None:
        """Store `fits` under one new revision."""
        with self.transaction():
            revision = self._execute("SELECT coalesce(max(revision), 0) + 1 FROM fits")[0][0]
            rows = [
                (
                    *fit.key,
                    fit.state,
                    fit.epoch,
                    json.dumps(fit.best_history),
                    fit.training_seconds,
                    json.dumps(fit.summary),
                    fit.error,
                    revision,
                )
                for fit in fits
            ]
            self._connection.executemany("REPLACE INTO fits VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def read_curve(self, key: FitKey, after_epoch: int = 0) -> list[EpochMetrics]:
        """Return the fit's metrics for the epochs after `after_epoch`, in epoch order."""
        rows = self._execute(
            f"SELECT epoch, timestamp, metrics FROM points WHERE {_KEY_CONDITION} AND epoch > ? ORDER BY epoch",
            *(*key, after_epoch),
        )
        return [EpochMetrics(epoch, timestamp, json.loads(metrics)) for epoch, timestamp, metrics in rows]

    def write_curve(self, key: FitKey, epoch_metrics: Iterable[tuple[int, dict[str, float]]]) -> None:
        """Store (epoch, metrics) pairs. An epoch that a restarted fit repeats keeps its first timestamp."""
        timestamp = int(time.time() * 1000)
        with self.transaction():
            self._connection.executemany(
                "INSERT INTO points VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET metrics = excluded.metrics",
                [(*key, epoch, timestamp, json.dumps(metrics)) for epoch, metrics in epoch_metrics],
            )

    def delete_differing_curve(self, key: FitKey, epoch_metrics: list[tuple[int, dict[str, float]]]) -> None:
        """Delete the fit's curve unless `epoch_metrics` starts with it. Its timestamps identify it in MLflow."""
        stored_metrics = [(point.epoch, point.metrics) for point in self.read_curve(key)]
        if stored_metrics != epoch_metrics[: len(stored_metrics)]:
            with self.transaction():
                self._execute(f"DELETE FROM points WHERE {_KEY_CONDITION}", *key)

    def read_tensors(self, key: FitKey, kind: TensorKind) -> bytes | None:
        """Return the tensors in safetensors format, or None if they are absent or fail their checksum."""
        parts = self._execute(
            f"SELECT crc, content FROM tensors WHERE {_KEY_CONDITION} AND kind = ? ORDER BY part", *(*key, kind)
        )
        combined_content = b"".join(content for _, content in parts)
        return combined_content if parts and zlib.crc32(combined_content) == parts[0][0] else None

    def has_tensors(self, key: FitKey, kind: TensorKind) -> bool:
        """Return whether the fit has tensors of this kind, even corrupt ones."""
        return bool(self._execute(f"SELECT 1 FROM tensors WHERE {_KEY_CONDITION} AND kind = ?", *key, kind))

    def write_tensors(self, key: FitKey, kind: TensorKind, content: bytes | None) -> None:
        """Replace the fit's tensors of this kind. If `content` is None, delete them."""
        combined_content = memoryview(content or b"")
        crc = zlib.crc32(combined_content)
        with self.transaction():
            self._execute(f"DELETE FROM tensors WHERE {_KEY_CONDITION} AND kind = ?", *key, kind)
            for part, start in enumerate(range(0, len(combined_content), _MAX_BLOB_BYTES)):
                self._execute(
                    "INSERT INTO tensors VALUES (?, ?, ?, ?, ?, ?, ?)",
                    *key,
                    kind,
                    part,
                    crc,
                    combined_content[start:][:_MAX_BLOB_BYTES],
                )

    def compact_database(self) -> None:
        """Delete the oldest checkpoints of pruned and finished fits beyond their limit, and release free pages."""
        self._execute(  # resuming these would not equal starting over
            "DELETE FROM tensors WHERE kind = 'checkpoint' AND (candidate, replicate, fold) IN (SELECT candidate, "
            "replicate, fold FROM fits WHERE state = 'pruned' AND instr(summary, 'has_unsaved_state'))"
        )
        self._execute(
            "DELETE FROM tensors WHERE kind = 'checkpoint' AND (candidate, replicate, fold) IN "
            "(SELECT candidate, replicate, fold FROM "
            "(SELECT candidate, replicate, fold, "
            "sum(length(content)) OVER (ORDER BY revision DESC, candidate, replicate, fold) AS total_bytes "
            "FROM tensors JOIN fits USING (candidate, replicate, fold) "
            "WHERE kind = 'checkpoint' AND state IN ('pruned', 'finished')) WHERE total_bytes > ?)",
            MAX_KEPT_CHECKPOINT_BYTES,
        )
        with self._translate_errors():
            self._connection.executescript("PRAGMA incremental_vacuum")

    def _query_format_2(self, statement: str, *values: object) -> list[tuple]:
        """Query a table that format 1 lacks. A reader migrates in memory, and does not modify the file."""
        if self._format_version == 1:
            with self._translate_errors():
                add_format_2_tables(self._connection, "temp")
            self._format_version = FORMAT_VERSION
        return self._execute(statement, *values)

    def _execute(self, statement: str, *values: object) -> list[tuple]:
        with self._translate_errors():
            return self._connection.execute(statement, values).fetchall()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            remedy = "; free some space and run it again" if "full" in str(error) or "I/O" in str(error) else ""
            raise SweeperError(f"cannot use the journal {self.path}: {error}{remedy}") from error


def _parse_proposal(candidate_id: str, params: str, point: str, batch_index: int) -> Proposal:
    return Proposal(candidate_id, json.loads(params), json.loads(point), batch_index)


def _open_connection(path: Path, writable: bool) -> tuple[sqlite3.Connection, int]:
    """Return a connection and the stored format.

    A reader of a WAL database creates an index file next to it. On a full or read-only disk it cannot, and then
    no writer is running either, so the reader keeps the index in memory or ignores the empty WAL.
    """

    def open_database(options: str, locking_mode: str = "NORMAL") -> tuple[sqlite3.Connection, int]:
        uri = f"{path.absolute().as_uri()}?{options}"
        database = sqlite3.connect(uri, uri=True, timeout=60, isolation_level=None)
        try:
            database.executescript(f"PRAGMA locking_mode = {locking_mode}; PRAGMA temp_store = MEMORY")
            return database, database.execute("PRAGMA user_version").fetchone()[0]
        except BaseException:
            database.close()
            raise

    try:
        return open_database("mode=rwc" if writable else "mode=rw")
    except sqlite3.OperationalError as error:
        if writable or error.sqlite_errorname.startswith("SQLITE_BUSY"):
            raise
    wal_path = Path(f"{path}-wal")
    if wal_path.exists() and wal_path.stat().st_size:
        return open_database("mode=rw", "EXCLUSIVE")
    return open_database("mode=ro&immutable=1")
