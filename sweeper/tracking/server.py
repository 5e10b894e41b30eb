"""MLflow's server with routes that read and write runs in bulk, an optional login, and no Assistant.

`python -m sweeper.tracking.server OPTIONS` migrates the store, then runs `mlflow server --app-name sweeper OPTIONS`.
"""

import sys
from typing import Any

import flask
from mlflow import MlflowException
from pydantic import ValidationError

from ..errors import SweeperError
from . import bulk_protocol
from .basic_auth import BasicAuthMiddleware, read_password
from .migration import migrate_database
from .mlflow_internals import server_app


def create_app() -> Any:
    """Return the ASGI app. It is the entry point `sweeper` in the group `mlflow.app`."""
    if reason := server_app.get_unsupported_store_reason():
        probe_response = bulk_protocol.UNSUPPORTED_PREFIX + reason
        print(f"sweeper: {probe_response}", file=sys.stderr, flush=True)
    else:
        probe_response = bulk_protocol.SUPPORTED_RESPONSE
        runs_path = bulk_protocol.build_runs_path("<experiment_id>")
        server_app.add_route(runs_path, "sweeper_read", _list_runs, "GET")
        server_app.add_route(runs_path, "sweeper_write", _write_runs, "PUT")
    server_app.add_route(bulk_protocol.BASE_PATH, "sweeper_offer", lambda: probe_response, "GET")
    app, password = server_app.create_asgi_app(), read_password()
    return app if password is None else BasicAuthMiddleware(app, password, server_app.get_health_path())


def _list_runs(experiment_id: str) -> flask.Response:
    response = bulk_protocol.ListRunsResponse(runs=server_app.list_runs(experiment_id))
    return flask.Response(response.model_dump_json(), mimetype="application/json")


def _write_runs(experiment_id: str) -> dict[str, str]:
    flask.request.max_content_length = bulk_protocol.MAX_REQUEST_BYTES
    try:
        request = bulk_protocol.WriteRunsRequest.model_validate_json(flask.request.get_data())
    except ValidationError as error:
        raise MlflowException.invalid_parameter_value(str(error)) from None
    server_app.write_runs(experiment_id, request.by_run)
    return {}


def main() -> None:
    """Migrate and serve. An app cannot migrate, because `mlflow server` opens the store before it loads the app."""
    options = ["--app-name=sweeper", *sys.argv[1:]]
    try:
        read_password()  # fail before the migration, and before uvicorn starts its workers
        server_app.run_server_command(options, migrate_database)
    except SweeperError as error:
        sys.exit(f"sweeper: {error}")


if __name__ == "__main__":
    main()
