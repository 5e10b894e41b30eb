"""Access to the app, the store and the command of `mlflow server`.

Reason: an `mlflow.app` plugin has no public access to them, and no option removes the Assistant.
Fallback: without the bulk routes, clients use MLflow's REST API on the same server.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import click
from fastapi import APIRouter
from mlflow.server import app, fastapi_app
from mlflow.server.handlers import _add_static_prefix, _get_tracking_store, catch_mlflow_exception
from mlflow.utils.uri import append_to_uri_path

from ..entities import Run, RunUpdate
from .databases import get_schema_revision
from .index_page import replace_index_page
from .run_tables import PostgresRunTables, RunTables
from .schema_snapshot import SUPPORTED_REVISION

_TABLES_BY_DRIVER = {"pysqlite": RunTables, "psycopg2": PostgresRunTables}


def create_asgi_app() -> Any:
    """Return MLflow's app without the Assistant.

    The Assistant runs commands on the server for clients on loopback, which behind a reverse proxy is everyone.
    """
    replace_index_page(app)
    with patch.object(fastapi_app, "assistant_router", APIRouter()):
        return fastapi_app.create_fastapi_app(app)


def get_health_path() -> str:
    """Return the path of the health check, which depends on `--static-prefix`."""
    return _add_static_prefix("/health")


def add_route(path: str, name: str, handler: Callable[..., Any], method: str) -> None:
    """Add a route, also under `--static-prefix`, whose MlflowExceptions become MLflow's error responses."""
    view_function = catch_mlflow_exception(handler)
    for rule in {path, _add_static_prefix(path)}:
        app.add_url_rule(rule, name, view_function, methods=[method])


def get_unsupported_store_reason() -> str | None:
    """Return why the server's store does not support bulk writes, or None if it does."""
    engine = getattr(_get_tracking_store(), "engine", None)
    if engine is None or engine.driver not in _TABLES_BY_DRIVER:
        store = f"{engine.name}+{engine.driver}" if engine else "not a database"
        return f"the store is {store}, and they need sqlite:// or postgresql+psycopg2://"
    if (revision := get_schema_revision(engine)) != SUPPORTED_REVISION:
        return f"the store has schema {revision}, and they need {SUPPORTED_REVISION}; upgrade sweeper on the server"
    return None


def list_runs(experiment_id: str) -> list[Run]:
    """Return the active runs of an experiment in the server's store."""
    experiment = _get_tracking_store().get_experiment(experiment_id)
    with _open_transaction() as tables:
        return tables.list_runs(experiment.experiment_id)


def write_runs(experiment_id: str, updates: Mapping[str, RunUpdate]) -> None:
    """Apply `updates`, which are keyed by run id, to the server's store in one transaction."""
    experiment = _get_tracking_store().get_experiment(experiment_id)
    with _open_transaction() as tables:
        tables.write_runs(
            experiment.experiment_id,
            updates,
            lambda run_id: append_to_uri_path(experiment.artifact_location, run_id, "artifacts"),
        )


def run_server_command(options: list[str], prepare_store: Callable[[str], None]) -> None:
    """Run `mlflow server` with `options`, after calling `prepare_store` with the URI of each of its stores."""
    from mlflow.cli import server
    from mlflow.tracking._tracking_service.utils import _get_default_tracking_uri

    start_server = server.callback
    assert start_server is not None

    def prepare_and_start(**params: Any) -> None:
        if not params["artifacts_only"]:
            uri = params["backend_store_uri"] or _get_default_tracking_uri()
            for store_uri in {uri, params["registry_store_uri"] or uri}:
                prepare_store(store_uri)
        start_server(**params)

    click.Command("server", params=server.params, callback=prepare_and_start, help=server.help).main(options)


@contextmanager
def _open_transaction() -> Iterator[RunTables]:
    """Use the store's session, which converts every error to an MlflowException."""
    store: Any = _get_tracking_store()
    with store.ManagedSessionMaker(read_only=False) as session:
        yield _TABLES_BY_DRIVER[store.engine.driver](session.connection().connection.cursor())
