"""The MLflow store in a workspace: its paths, creation, migration and relocation."""

import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

import filelock

from ..mlflow_links import get_configured_uri
from ..redaction import redact_uri
from ..store.workspace import Workspace
from .mlflow_internals import schema_snapshot
from .mlflow_internals.sqlite_tables import relocate_artifacts

_SQLITE_SCHEME = "sqlite:///"


def get_database_path(workspace: Workspace) -> Path:
    """Return the path of the store's SQLite file."""
    return workspace.path / "mlflow.db"


def get_artifact_root(workspace: Workspace) -> Path:
    """Return the directory of the store's artifacts."""
    return workspace.path / "mlartifacts"


def to_sqlite_uri(path: Path) -> str:
    """Return the tracking URI of an SQLite file."""
    return _SQLITE_SCHEME + str(path).replace("%", "%25").replace("?", "%3F")


def is_embedded_uri(workspace: Workspace, uri: str) -> bool:
    """Return whether `uri` names the workspace's own store."""
    path = Path(unquote(uri.removeprefix(_SQLITE_SCHEME).partition("?")[0]))
    return uri.startswith(_SQLITE_SCHEME) and path.resolve() == get_database_path(workspace).resolve()


def get_external_uri(workspace: Workspace) -> str | None:
    """Return the configured tracking URI, or None if sweeps are tracked in the workspace's own store."""
    uri = get_configured_uri()
    return None if uri is None or is_embedded_uri(workspace, uri) else uri


def format_store_location(workspace: Workspace) -> str:
    """Return the redacted external tracking URI, or else the path of the workspace's store."""
    return redact_uri(get_external_uri(workspace) or str(get_database_path(workspace)))


def resolve_tracking_uri(workspace: Workspace) -> str:
    """Return the external tracking URI, or else prepare the workspace's store and return its URI."""
    return get_external_uri(workspace) or to_sqlite_uri(prepare_store(workspace))


def prepare_store(workspace: Workspace, relocate: bool = True) -> Path:
    """Create the store or migrate an older schema, and return the database's path.

    With `relocate`, the artifact URIs of a moved or copied store are updated to this workspace.
    """
    path = ensure_database(workspace)
    with closing(connect_database(workspace)) as connection:
        if not (schema_snapshot.is_available() and schema_snapshot.has_supported_schema(connection)):
            from .migration import migrate_database

            with _create_store_lock(workspace):
                migrate_database(to_sqlite_uri(path))
        if relocate:
            relocate_artifacts(connection, get_artifact_root(workspace))
    return path


def connect_database(workspace: Workspace) -> sqlite3.Connection:
    """Return a new connection to the store, which is created if it is missing."""
    return sqlite3.connect(ensure_database(workspace), timeout=15)


def ensure_database(workspace: Workspace) -> Path:
    """Create the database atomically if it is missing, and return its path. Concurrent calls are safe."""
    path = get_database_path(workspace)
    if path.exists():
        return path
    with _create_store_lock(workspace):
        if not path.exists():
            temporary_path = path.with_suffix(".new")
            temporary_path.unlink(missing_ok=True)
            if schema_snapshot.is_available():
                schema_snapshot.create_database(temporary_path, get_artifact_root(workspace))
            else:
                from .mlflow_internals.databases import create_database

                create_database(to_sqlite_uri(temporary_path), get_artifact_root(workspace))
            temporary_path.rename(path)
    return path


def _create_store_lock(workspace: Workspace) -> filelock.BaseFileLock:
    return filelock.FileLock(workspace.path / "mlflow.lock")
