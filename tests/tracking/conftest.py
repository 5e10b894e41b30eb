import os
from unittest import mock

import pytest
from mlflow import MlflowClient

from sweeper.engine import worker
from sweeper.store.workspace import Workspace
from sweeper.tracking.embedded_store import ensure_database, resolve_tracking_uri, to_sqlite_uri
from tests.tracking.proxies import TcpProxy
from tests.tracking.support import SWEEP, run_mlflow_server


@pytest.fixture(autouse=True)
def _isolate_environment():
    with mock.patch.dict(os.environ, MLFLOW_HTTP_REQUEST_TIMEOUT="120"):
        for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "SWEEPER_MLFLOW_URL"):
            os.environ.pop(name, None)
        yield


def _run_tracking_server(directory, *options):
    store_uri = to_sqlite_uri(ensure_database(Workspace(directory)))
    return run_mlflow_server(["server", "--workers=1", f"--backend-store-uri={store_uri}", *options], directory)


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """The URL of a stock `mlflow server` that stores the artifacts itself."""
    with _run_tracking_server(tmp_path_factory.mktemp("server")) as url:
        yield url


@pytest.fixture(scope="package")
def bulk_server(tmp_path_factory):
    with _run_tracking_server(tmp_path_factory.mktemp("bulk-server"), "--app-name=sweeper") as url:
        yield url


@pytest.fixture
def embedded_client(tmp_path):
    """A client of the store in the workspace `tmp_path/.sweeper`."""
    (tmp_path / ".sweeper").mkdir(exist_ok=True)
    return MlflowClient(uri := resolve_tracking_uri(Workspace(tmp_path / ".sweeper")), uri)


@pytest.fixture
def rest_client(server):
    """A client of the stock server, which becomes the tracking URI."""
    os.environ["MLFLOW_TRACKING_URI"] = server
    return MlflowClient(server, server)


@pytest.fixture
def bulk_client(bulk_server):
    """A client of the server with bulk routes, which becomes the tracking URI."""
    os.environ["MLFLOW_TRACKING_URI"] = bulk_server
    return MlflowClient(bulk_server, bulk_server)


@pytest.fixture(params=["embedded_client", pytest.param("rest_client", marks=pytest.mark.extended), "bulk_client"])
def client(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def tcp_proxy(server, rest_client):
    proxy = TcpProxy(server)
    os.environ["MLFLOW_TRACKING_URI"] = f"http://{proxy.host}"
    yield proxy
    proxy.close()


@pytest.fixture
def sweep(request):
    """A sweep with a unique name, because tests share the servers."""
    return SWEEP | {"name": request.node.name[-70:]}


@pytest.fixture
def report_every_epoch(monkeypatch):
    monkeypatch.setattr(worker, "_MIN_REPORT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(worker, "_MAX_REPORT_INTERVAL_SECONDS", 0)
