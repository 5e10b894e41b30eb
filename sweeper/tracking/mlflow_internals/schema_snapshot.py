"""A snapshot of MLflow's SQLite schema, which creates a store without importing MLflow.

Gain: 0.04 s of CPU time, against 3.6 s to import MLflow and run its migrations.
Fallback: `databases.create_database`, for a version of MLflow that has no snapshot here.
"""

import sqlite3
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

SUPPORTED_REVISION = "a8f7c2d654e9"
"""The schema revision that the SQL in this package is written for."""


def is_available() -> bool:
    """Return whether there is a snapshot for the installed version of MLflow."""
    return _get_snapshot_path().exists()


def has_supported_schema(connection: sqlite3.Connection) -> bool:
    """Return whether the database has SUPPORTED_REVISION."""
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchall():
        return False
    return connection.execute("SELECT * FROM alembic_version").fetchall() == [(SUPPORTED_REVISION,)]


def create_database(path: Path, artifact_root: Path) -> None:
    """Create the tables and the default experiment from the snapshot."""
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(_get_snapshot_path().read_text())
        with connection:
            connection.execute(
                "INSERT INTO experiments VALUES (0, 'Default', ?, 'active', 0, 0, 'default')",
                [(artifact_root / "0").as_uri()],
            )


def dump_schema(path: Path) -> str:
    """Return the snapshot of a new database: the script that recreates it without its default experiment."""
    with closing(sqlite3.connect(path)) as connection:
        statements = [
            " ".join(statement.split())
            for statement in connection.iterdump()
            if not statement.startswith('INSERT INTO "experiments"')
        ]
    return "\n".join(["-- Generated from the migrations of MLflow by schema_snapshot.dump_schema.", *statements, ""])


def _get_snapshot_path() -> Path:
    return Path(__file__).with_name(f"mlflow-{version('mlflow')}.sql")
