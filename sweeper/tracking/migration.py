"""Schema checks, and migration after a backup, for MLflow databases.

MLflow rejects some older schemas, and migrates others in place without a backup as soon as a client or a server
opens them. Every database is therefore checked or migrated here before MLflow opens it.
"""

import shutil
import sqlite3
import sys
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from sqlalchemy import Engine

from ..errors import SweeperError
from ..mlflow_links import get_registry_uri
from ..redaction import redact_uri
from .error_messages import describe_error
from .mlflow_internals import databases


def check_store_schemas(tracking_uri: str) -> None:
    """Raise SweeperError if the tracking store or the registry has an older or a newer schema. Writes nothing."""
    for uri in {tracking_uri, get_registry_uri(tracking_uri)}:
        if revision := _get_outdated_revision(uri):
            raise _create_outdated_error(uri, revision)


def migrate_database(uri: str) -> None:
    """Back up and migrate an SQLite or Postgres database with an older schema, and print the backup's location."""
    if not (revision := _get_outdated_revision(uri)):
        return
    with databases.open_engine(uri) as engine:
        migrate = {"sqlite": _migrate_sqlite, "postgresql": _migrate_postgres}.get(engine.name)
        if migrate is None:
            raise _create_outdated_error(uri, revision)
        try:
            backup = migrate(engine, revision)
        except Exception as error:  # the exception types depend on the database driver
            raise SweeperError(
                f"cannot back up and migrate the MLflow database {redact_uri(uri)} from schema {revision}: "
                f"{describe_error(error)}; fix that, or back it up and run `mlflow db upgrade` with its URI"
            ) from None
    message = f"Migrated {redact_uri(uri)} to the schema of MLflow {version('mlflow')}. The backup is {backup}."
    print(message, file=sys.stderr, flush=True)


def _create_outdated_error(uri: str, revision: str) -> SweeperError:
    return SweeperError(
        f"the MLflow database {redact_uri(uri)} has schema {revision}, which is older than that of MLflow "
        f"{version('mlflow')}; back it up, then run `mlflow db upgrade` with its URI"
    )


def _get_outdated_revision(uri: str) -> str | None:
    """Return the database's schema revision if it is older than MLflow's. Raise SweeperError if it is unknown."""
    if not databases.is_database_uri(uri):
        return None
    with databases.open_engine(uri) as engine:
        revision = databases.get_schema_revision(engine)
    latest_revision, *older_revisions = databases.list_schema_revisions()
    if revision not in (None, latest_revision, *older_revisions):
        raise SweeperError(
            f"the MLflow database {redact_uri(uri)} has schema {revision}, from a newer MLflow than the installed "
            f"{version('mlflow')}; upgrade sweeper, or use another database"
        )
    return None if revision == latest_revision else revision


def _migrate_sqlite(engine: Engine, revision: str) -> str:
    """Migrate a copy and write it back in one transaction, because migrations on SQLite are not atomic."""
    path = Path(str(engine.url.database))
    backup_path, temporary_path = (path.with_name(f"{path.name}.{suffix}") for suffix in (f"{revision}.backup", "new"))
    try:
        temporary_path.unlink(missing_ok=True)
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as original:
            # Held until the connection closes, so that no write between the two copies is lost.
            original.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
            with closing(sqlite3.connect(temporary_path)) as copy:
                original.backup(copy)
            temporary_path.replace(backup_path)
            shutil.copymode(path, backup_path)
            shutil.copy(backup_path, temporary_path)
            with databases.open_engine(engine.url.set(database=str(temporary_path))) as temporary_engine:
                databases.upgrade_schema(temporary_engine)
            with closing(sqlite3.connect(temporary_path)) as copy:
                copy.backup(original)
    finally:
        temporary_path.unlink(missing_ok=True)
    return str(backup_path)


def _migrate_postgres(engine: Engine, revision: str) -> str:
    """Copy the database inside its server, then migrate it in one transaction."""
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        name = connection.exec_driver_sql("SELECT current_database()").scalar_one()
        backup_name = f"{name[:32]}_backup_{revision}"
        quote = engine.dialect.identifier_preparer.quote_identifier
        original, backup, temporary = map(quote, (name, backup_name, f"{backup_name}_new"))
        for statement in (
            f"DROP DATABASE IF EXISTS {temporary}",
            f"CREATE DATABASE {temporary} TEMPLATE {original}",
            f"DROP DATABASE IF EXISTS {backup}",  # from an earlier attempt at this migration
            f"ALTER DATABASE {temporary} RENAME TO {backup}",
        ):
            connection.exec_driver_sql(statement)
    databases.upgrade_schema(engine)
    return f"the database {backup_name}"
