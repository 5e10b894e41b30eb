"""Serves MLflow's UI for a workspace from this process, on loopback only."""

import logging
import os
import signal
import socket
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ..errors import InputError, SweeperError
from ..mlflow_links import get_registry_uri
from ..store.workspace import Workspace
from .embedded_store import format_store_location, get_artifact_root, resolve_tracking_uri
from .error_messages import describe_error
from .mlflow_internals.ui_app import create_wsgi_app


def create_listener(port: int) -> socket.socket:
    """Return a listening socket on `port`, or on any free port for 0. Requests queue until `serve_ui` starts."""
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise InputError(f"cannot listen on port {port}: {reason}; choose another with --port") from None


def open_store(workspace: Workspace) -> tuple[str, str]:
    """Prepare the workspace's store or check the user's database. Return the tracking and registry URIs."""
    logging.disable()  # MLflow's log messages quote the URI with its credentials
    warnings.simplefilter("ignore")
    from .migration import check_store_schemas

    with _translate_errors(workspace):
        tracking_uri = resolve_tracking_uri(workspace)
        check_store_schemas(tracking_uri)
    return tracking_uri, get_registry_uri(tracking_uri)


def serve_ui(workspace: Workspace, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Serve until Ctrl-C. `on_ready` is called once the store is open."""
    from werkzeug.serving import make_server

    tracking_uri, registry_uri = open_store(workspace)
    with _translate_errors(workspace):
        app = create_wsgi_app(tracking_uri, registry_uri, get_artifact_root(workspace))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's background job ignores SIGINT
    with suppress(KeyboardInterrupt):
        on_ready()
        make_server("127.0.0.1", 0, app, threaded=True, fd=listener.fileno()).serve_forever()


@contextmanager
def _translate_errors(workspace: Workspace) -> Iterator[None]:
    try:
        yield
    except SweeperError:
        raise
    except Exception as error:  # the exception types depend on the store
        location = format_store_location(workspace)
        raise SweeperError(f"cannot open MLflow's store at {location}: {describe_error(error)}") from None
