"""The journal's tables, and the migration of each earlier format."""

import hashlib
import json
import sqlite3

from ..spec.candidates import add_types_to_hash, select_user_params
from .records import SweepMetadata

FORMAT_VERSION = 2

_FORMAT_1_TABLES = (
    "documents (name TEXT PRIMARY KEY, json TEXT NOT NULL)",
    """proposals (
        search TEXT, position INTEGER, candidate TEXT NOT NULL, params TEXT NOT NULL, point TEXT NOT NULL,
        wave INTEGER NOT NULL, PRIMARY KEY (search, position))""",
)
_FIT_TABLES = {
    "fits": """(
        candidate TEXT, replicate INTEGER, fold INTEGER, state TEXT NOT NULL, epoch INTEGER NOT NULL,
        peaks TEXT NOT NULL, seconds REAL NOT NULL, summary TEXT NOT NULL, error TEXT, revision INTEGER NOT NULL,
        PRIMARY KEY (candidate, replicate, fold))""",
    "points": """(
        candidate TEXT, replicate INTEGER, fold INTEGER, epoch INTEGER, timestamp INTEGER NOT NULL,
        metrics TEXT NOT NULL, PRIMARY KEY (candidate, replicate, fold, epoch)) WITHOUT ROWID""",
    "tensors": """(
        candidate TEXT, replicate INTEGER, fold INTEGER, kind TEXT, part INTEGER, crc INTEGER NOT NULL,
        content BLOB NOT NULL, PRIMARY KEY (candidate, replicate, fold, kind, part))""",
}
_FORMAT_2_TABLES = (
    "headers (search TEXT PRIMARY KEY, json TEXT NOT NULL)",
    """project_files (
        lineage TEXT, role TEXT, path TEXT, digest TEXT NOT NULL, PRIMARY KEY (lineage, role, path)) WITHOUT ROWID""",
    "file_contents (digest TEXT PRIMARY KEY, content BLOB NOT NULL)",
    "hash_aliases (hash TEXT PRIMARY KEY, alias TEXT NOT NULL)",
)


def upgrade_schema(database: sqlite3.Connection, stored_format: int) -> None:
    """Create the tables, or migrate those of an earlier format, in the caller's transaction."""
    if stored_format == 0:
        _create_tables(database, "main", _FORMAT_1_TABLES + _FORMAT_2_TABLES)
    else:
        add_format_2_tables(database, "main")
        database.execute("DROP TABLE code")
    for table, columns in _FIT_TABLES.items():
        database.execute(f"CREATE TABLE new_{table} {columns}")
        if stored_format:
            database.execute(f"INSERT INTO new_{table} {_select_with_fold(database, table)}")
            database.execute(f"DROP TABLE {table}")
        database.execute(f"ALTER TABLE new_{table} RENAME TO {table}")
    database.execute("CREATE INDEX fits_by_revision ON fits (revision)")
    database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def add_fold_views(database: sqlite3.Connection) -> None:
    """Create temporary views that add the `fold` column to the fit tables of a format 1 journal."""
    for table in _FIT_TABLES:
        database.execute(f"CREATE TEMP VIEW {table} AS {_select_with_fold(database, table)}")


def add_format_2_tables(database: sqlite3.Connection, schema_name: str) -> None:
    """Derive format 2's tables from a format 1 journal. A reader puts them in the schema `temp`."""
    _create_tables(database, schema_name, _FORMAT_2_TABLES)
    row = database.execute("SELECT json FROM documents WHERE name = ?", [SweepMetadata.DOCUMENT_KEY]).fetchone()
    if row is None:
        return
    metadata = SweepMetadata.model_validate_json(row[0])
    database.execute("INSERT INTO headers VALUES (?, ?)", [metadata.search_hash, row[0]])
    for path, content in database.execute("SELECT path, content FROM code").fetchall():
        digest = hashlib.sha256(content).hexdigest()
        database.execute("INSERT INTO project_files VALUES (?, 'code', ?, ?)", [metadata.context_hash, path, digest])
        database.execute("REPLACE INTO file_contents VALUES (?, ?)", [digest, content])

    # Format 1 hashed 1 and 1.0 alike. Swapping the two hashes leaves each stored one with its stored types.
    hashed_values: list[tuple[str, object]] = [(metadata.search_hash, metadata.spec.list_user_values())]
    if metadata.trainer_type.runs_user_code:
        hashed_values += [
            (candidate_id, select_user_params(metadata.trainer_type, json.loads(params)))
            for candidate_id, params in database.execute(
                "SELECT candidate, params FROM proposals WHERE rowid IN "
                "(SELECT min(rowid) FROM proposals GROUP BY candidate)"
            ).fetchall()
        ]
    for stored_hash, values in hashed_values:
        if (typed_hash := add_types_to_hash(stored_hash, values)) != stored_hash:
            alias_rows = [(typed_hash, stored_hash), (stored_hash, typed_hash)]
            database.executemany("INSERT INTO hash_aliases VALUES (?, ?)", alias_rows)


def _select_with_fold(database: sqlite3.Connection, table: str) -> str:
    columns = [row[1] for row in database.execute(f"PRAGMA main.table_info({table})")]
    return f"SELECT candidate, replicate, 0 AS fold, {', '.join(columns[2:])} FROM main.{table}"


def _create_tables(database: sqlite3.Connection, schema_name: str, definitions: tuple[str, ...]) -> None:
    for definition in definitions:
        database.execute(f"CREATE TABLE {schema_name}.{definition}")
