"""Schema revisions, creation and migration of MLflow databases.

Reason: MLflow has no public call that reads a revision without migrating, and it retries an unreachable database
for 100 s.
Fallback: the command `mlflow db upgrade`, which the error messages name.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from alembic.script import ScriptDirectory
from mlflow.store.db import utils as database_utils
from mlflow.store.db.db_types import DATABASE_ENGINES
from sqlalchemy import URL, Engine

_UNVERSIONED_REVISION = "unversioned"
"""Stands for the revision of a database that has MLflow's tables from before its first migration."""

database_utils.MAX_RETRY_COUNT = 1


def is_database_uri(uri: str) -> bool:
    """Return whether MLflow opens `uri` as an SQL database."""
    return uri.partition(":")[0].partition("+")[0] in DATABASE_ENGINES


@contextmanager
def open_engine(uri: str | URL) -> Iterator[Engine]:
    """Yield an engine that is configured as MLflow's are, and close its connections afterwards."""
    text = uri if isinstance(uri, str) else uri.render_as_string(hide_password=False)
    engine = database_utils.create_sqlalchemy_engine_with_retry(text)
    try:
        yield engine
    finally:
        engine.dispose()


def get_schema_revision(engine: Engine) -> str | None:
    """Return the database's schema revision, or None if MLflow has not initialized it."""
    revision = database_utils._get_schema_version(engine)
    return revision or (_UNVERSIONED_REVISION if database_utils._has_mlflow_tables(engine) else None)


@cache
def list_schema_revisions() -> list[str]:
    """Return the revisions that the installed MLflow knows, the latest first."""
    scripts = ScriptDirectory.from_config(database_utils._get_alembic_config(""))
    return [*(script.revision for script in scripts.walk_revisions()), _UNVERSIONED_REVISION]


def upgrade_schema(engine: Engine) -> None:
    """Apply the missing migrations, as `mlflow db upgrade` does."""
    database_utils._upgrade_db(engine)


def create_database(uri: str, artifact_root: Path) -> None:
    """Create the tables and the default experiment by running MLflow's migrations."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(uri, artifact_root.as_uri()).engine.dispose()
