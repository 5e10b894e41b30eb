"""Databases with an older or a newer schema than the installed MLflow's."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy
from alembic import command
from mlflow import MlflowClient
from mlflow.store.db import utils as database_utils
from typer.testing import CliRunner

from sweeper.cli import app
from sweeper.errors import SweeperError
from sweeper.store.workspace import Workspace
from sweeper.tracking.embedded_store import ensure_database, get_database_path, prepare_store, to_sqlite_uri
from sweeper.tracking.migration import migrate_database
from sweeper.tracking.mlflow_internals import databases
from sweeper.tracking.sinks.bulk import BulkSink
from sweeper.tracking.sinks.embedded import EmbeddedSink
from sweeper.tracking.sinks.factory import open_sink
from sweeper.tracking.ui_server import open_store
from tests.support import build_environment, run_inline, wait_until
from tests.tracking.support import (
    assert_bulk_matches_client,
    assert_synchronized,
    dump_database,
    find_free_port,
    get_run_ids,
    run_mlflow_server,
    search_candidate_runs,
    synchronize,
)

OLDER_REVISION = "e7f8a9b0c1d2"
"""It lacks a table, which makes MLflow migrate it in place on opening."""


def downgrade_database(uri):
    with databases.open_engine(uri) as engine, engine.begin() as connection:
        config = database_utils._get_alembic_config(uri)
        config.attributes["connection"] = connection
        command.downgrade(config, OLDER_REVISION)


def get_revision(uri):
    with databases.open_engine(uri) as engine:
        return databases.get_schema_revision(engine)


def register_model(results):
    options = ["--workspace", str(results.directory.workspace.path), "--register", "model"]
    return CliRunner().invoke(app, ["export", results.name, *options], catch_exceptions=False)


OPERATIONS = pytest.mark.parametrize(
    "open_database",
    [
        pytest.param(lambda results: synchronize(results.directory, is_live=True), id="run"),
        pytest.param(lambda results: open_store(results.directory.workspace), id="ui"),
        pytest.param(register_model, id="register"),
    ],
)


@pytest.fixture
def results(sweep, tmp_path, monkeypatch):
    monkeypatch.setattr("logging.disable", lambda: None)
    return run_inline(sweep | {"sweep": {"learning_rate": [0.1]}}, tmp_path)


@pytest.fixture
def older_database(tmp_path):
    (tmp_path / "shared").mkdir()
    downgrade_database(to_sqlite_uri(path := ensure_database(Workspace(tmp_path / "shared"))))
    return path


@OPERATIONS
def test_older_workspace_store_is_backed_up_and_migrated(embedded_client, results, open_database):
    synchronize(results.directory, is_live=True)
    run_ids = get_run_ids(search_candidate_runs(embedded_client, results.name))
    path = get_database_path(results.directory.workspace)
    downgrade_database(to_sqlite_uri(path))
    original_dump = dump_database(path)

    open_database(results)
    assert dump_database(f"{path}.{OLDER_REVISION}.backup") == original_dump
    assert isinstance(open_sink(results.directory.workspace), EmbeddedSink)
    assert_synchronized(embedded_client, results)
    assert get_run_ids(search_candidate_runs(embedded_client, results.name)) == run_ids


@OPERATIONS
@pytest.mark.parametrize("variable", ["MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"])
def test_older_external_database_is_reported_and_unchanged(results, older_database, open_database, variable):
    other_uri = to_sqlite_uri(ensure_database(Workspace(results.directory.path)))
    os.environ.update({"MLFLOW_TRACKING_URI": other_uri, variable: to_sqlite_uri(older_database)})
    original_content = older_database.read_bytes()
    with pytest.raises(SweeperError, match=f"has schema {OLDER_REVISION}.*back it up.*mlflow db upgrade"):
        open_database(results)
    assert older_database.read_bytes() == original_content


def test_failed_migration_leaves_database_unchanged(older_database, monkeypatch, capsys):
    def fail_halfway(engine):
        with engine.begin() as connection:
            connection.exec_driver_sql("DROP TABLE runs")
        raise OSError("No space left on device")

    original_dump, workspace = dump_database(older_database), Workspace(older_database.parent)
    with monkeypatch.context() as patch:
        patch.setattr(databases, "upgrade_schema", fail_halfway)
        with pytest.raises(SweeperError, match=r"cannot back up and migrate.*No space left"):
            prepare_store(workspace)
    assert dump_database(older_database) == original_dump
    prepare_store(workspace)
    assert f"The backup is {older_database}.{OLDER_REVISION}.backup" in capsys.readouterr().err


@pytest.mark.extended
def test_server_command_migrates_sqlite_and_keeps_bulk_routes(older_database, tmp_path):
    original_dump = dump_database(older_database)
    options = ["--workers=1", f"--backend-store-uri={to_sqlite_uri(older_database)}"]
    with run_mlflow_server(options, tmp_path, "sweeper.tracking.server") as url:
        os.environ["MLFLOW_TRACKING_URI"] = url
        assert isinstance(open_sink(Workspace(tmp_path)), BulkSink)
    assert dump_database(f"{older_database}.{OLDER_REVISION}.backup") == original_dump
    assert "The backup is" in (tmp_path / "server.log").read_text()


@pytest.mark.slow
def test_server_command_reports_newer_schema(tmp_path):
    with closing(sqlite3.connect(path := ensure_database(Workspace(tmp_path)))) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'f00df00df00d'")
    arguments = [
        sys.executable,
        "-m",
        "sweeper.tracking.server",
        f"--backend-store-uri={to_sqlite_uri(path)}",
    ]
    process = subprocess.run(
        arguments, cwd=tmp_path, env=build_environment(), capture_output=True, text=True, timeout=120
    )
    assert process.returncode == 1
    assert "from a newer MLflow" in process.stderr
    assert "Traceback" not in process.stderr


@pytest.fixture
def postgres_uri():
    """The URI of an empty database, on a Postgres server of this test's own."""
    pytest.importorskip("psycopg2")
    if not (executable := shutil.which("postgres")):
        pytest.skip("needs postgres on the path")
    port, user = find_free_port(), "postgres" if os.getuid() == 0 else None  # it does not run as root
    options = {"user": user, "cwd": "/", "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)
        bin_directory = Path(executable).resolve().parent
        subprocess.run([bin_directory / "initdb", "-N", "-U", "mlflow", directory], check=True, **options)
        arguments = [executable, "-F", "-D", directory, "-k", directory, "-h", "127.0.0.1", "-p", str(port)]
        with subprocess.Popen(arguments, **options) as process:
            try:
                create = [
                    bin_directory / "createdb",
                    "-h",
                    directory,
                    "-p",
                    str(port),
                    "-U",
                    "mlflow",
                    "mlflow",
                ]
                wait_until(lambda: subprocess.run(create, **options).returncode == 0)
                yield f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/mlflow"
            finally:
                process.send_signal(signal.SIGINT)  # a fast shutdown


@pytest.mark.slow
def test_server_command_backs_up_and_migrates_postgres(postgres_uri, tmp_path):
    migrate_database(postgres_uri)  # an empty database is left to MLflow
    client = MlflowClient(postgres_uri)
    run_id = client.create_run(client.create_experiment("stored", tmp_path.as_uri())).info.run_id
    downgrade_database(postgres_uri)
    with pytest.raises(SweeperError, match="being accessed by other users"):  # the client's connection
        migrate_database(postgres_uri)
    assert get_revision(postgres_uri) == OLDER_REVISION
    client._tracking_client.store.engine.dispose()

    options = ["--workers=1", f"--backend-store-uri={postgres_uri}"]
    with run_mlflow_server(options, tmp_path, "sweeper.tracking.server") as url:
        os.environ["MLFLOW_TRACKING_URI"] = url
        assert_bulk_matches_client(sink := open_sink(Workspace(tmp_path)), "new")
        assert sink.client.get_run(run_id).info.lifecycle_stage == "active"
    backup_uri = f"{postgres_uri}_backup_{OLDER_REVISION}"
    assert get_revision(backup_uri) == OLDER_REVISION
    with databases.open_engine(backup_uri) as engine, engine.connect() as connection:
        assert connection.scalars(sqlalchemy.text("SELECT run_uuid FROM runs")).all() == [run_id]
