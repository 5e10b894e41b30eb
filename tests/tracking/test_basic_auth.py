"""The login of sweeper's MLflow server."""

import asyncio
import os
import re
import subprocess
import sys
from unittest import mock

import psutil
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from sweeper.errors import InputError
from sweeper.store.workspace import Workspace
from sweeper.tracking import bulk_protocol
from sweeper.tracking.basic_auth import PASSWORD_VARIABLE, USERNAME, BasicAuthMiddleware, read_password
from sweeper.tracking.embedded_store import ensure_database, to_sqlite_uri
from sweeper.tracking.sinks.bulk import BulkSink
from sweeper.tracking.sinks.factory import open_sink
from tests import browser
from tests.cluster.mlflow_reader import MlflowReader
from tests.support import build_environment, run_cli
from tests.tracking.support import assert_synchronized, run_and_synchronize, run_mlflow_server

PASSWORD = "pass:word 7f3a"


def build_header(username, password):
    return requests.Request("GET", "http://127.0.0.1", auth=(username, password)).prepare().headers["Authorization"]


def is_forwarded(authorization=None, **scope):
    """Return whether the middleware passes the request to the app. Assert that it otherwise responds itself."""
    app, send = mock.AsyncMock(), mock.AsyncMock()
    headers = [] if authorization is None else [(b"authorization", authorization.encode())]
    scope = {"type": "http", "method": "GET", "path": "/", "headers": headers} | scope
    asyncio.run(BasicAuthMiddleware(app, PASSWORD, "/health")(scope, mock.AsyncMock(), send))
    assert app.called != send.called
    return app.called


def test_only_configured_credentials_are_accepted():
    header = build_header(USERNAME, PASSWORD)
    assert is_forwarded(header)
    assert is_forwarded(header.replace("Basic", "basic"))
    assert not is_forwarded()
    assert not is_forwarded(header.replace("Basic", "Bearer"))
    for credentials in (("other", PASSWORD), (USERNAME, ""), (USERNAME, PASSWORD[:-1]), (USERNAME, PASSWORD + "x")):
        assert not is_forwarded(build_header(*credentials))


@given(st.sampled_from(["", "Basic", "Basic "]), st.text())
def test_malformed_header_is_rejected(prefix, text):
    assert not is_forwarded(prefix + text)


def test_only_health_check_and_lifespan_need_no_credentials():
    assert is_forwarded(path="/health")
    assert is_forwarded(type="lifespan")
    assert not is_forwarded(path="/health", method="POST")
    assert not is_forwarded(path="/health", type="websocket", method=None)
    for path in ("/health/", "/healthz", "/api/2.0/mlflow-artifacts/artifacts/health"):
        assert not is_forwarded(path=path)


@pytest.mark.parametrize("password", ["", " ", "two\nlines", "é"])
def test_invalid_password_is_refused(password):
    os.environ[PASSWORD_VARIABLE] = password
    with pytest.raises(InputError, match=PASSWORD_VARIABLE):
        read_password()


@pytest.fixture(scope="module")
def server_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("login-server")


@pytest.fixture(scope="module")
def login_server(server_directory):
    """The URL of a server that is started as in the compose cluster, on SQLite."""
    options = ["--workers=1", f"--backend-store-uri={to_sqlite_uri(ensure_database(Workspace(server_directory)))}"]
    variables = {PASSWORD_VARIABLE: PASSWORD}
    with run_mlflow_server(options, server_directory, "sweeper.tracking.server", **variables) as url:
        yield url


@pytest.mark.extended
def test_every_route_except_health_check_requires_login(login_server):
    from sweeper.tracking.mlflow_internals import server_app

    routes = {(rule.rule, method) for rule in server_app.app.url_map.iter_rules() for method in rule.methods}
    routes |= {
        (path, method.upper())
        for path, operations in server_app.create_asgi_app().openapi()["paths"].items()
        for method in operations
    }
    routes |= {(bulk_protocol.build_runs_path("0"), method) for method in ("GET", "PUT")}
    assert len(routes) > 500
    with requests.Session() as session:
        session.trust_env = False
        public_routes = {
            (path, method)
            for path, method in routes
            if session.request(method, login_server + re.sub("<.*?>|{.*?}", "0", path), timeout=60).status_code != 401
        }
    assert public_routes == {("/health", "GET"), ("/health", "HEAD")}


@pytest.mark.extended
def test_client_and_browser_log_in_and_password_is_not_exposed(login_server, server_directory, sweep, tmp_path):
    os.environ.update(
        MLFLOW_TRACKING_URI=login_server, MLFLOW_TRACKING_USERNAME=USERNAME, MLFLOW_TRACKING_PASSWORD=PASSWORD
    )
    results = run_and_synchronize(sweep, tmp_path)
    sink = open_sink(results.directory.workspace)
    assert isinstance(sink, BulkSink)
    assert_synchronized(sink.client, results)
    reader = MlflowReader(login_server, PASSWORD)
    runs = reader.list_runs(results.name)
    assert any("report.html" in reader.download_artifacts(run) for run in runs)

    link = results.directory.read_mlflow_link()
    with browser.open_page(http_credentials={"username": USERNAME, "password": PASSWORD}) as page:
        page.goto(link)
        winner_label = results.best.format_label(results.spec.swept_names)
        expect(page.locator('.ag-row[row-index="0"]').first).to_contain_text(winner_label, timeout=90_000)

    command_lines = [process.info["cmdline"] for process in psutil.process_iter(["cmdline"])]
    visible_text = repr([link, runs, command_lines]) + (server_directory / "server.log").read_text()
    assert PASSWORD not in visible_text
    assert build_header(USERNAME, PASSWORD).split()[1] not in visible_text


@pytest.mark.extended
def test_run_without_login_keeps_results_and_names_variables(login_server, tmp_path):
    (tmp_path / "sweep.yaml").write_text("data: circle\nfixed: {epochs: 1}")
    process = run_cli("run", "sweep.yaml", cwd=tmp_path, MLFLOW_TRACKING_URI=login_server)
    assert "1 finished" in process.stdout
    assert "MLFLOW_TRACKING_PASSWORD" in process.stdout + process.stderr


@pytest.mark.extended
def test_server_exits_on_empty_password(tmp_path):
    command = [sys.executable, "-m", "sweeper.tracking.server", "--backend-store-uri=sqlite:///store.db", "--port=0"]
    environment = build_environment(**{PASSWORD_VARIABLE: ""})
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
    assert process.returncode == 1
    assert f"sweeper: {PASSWORD_VARIABLE} must be" in process.stderr
