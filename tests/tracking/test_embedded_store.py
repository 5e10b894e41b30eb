import os
import re
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from mlflow import MlflowClient
from typer.testing import CliRunner

from sweeper.cli import app
from sweeper.errors import SweeperError
from sweeper.store.workspace import Workspace
from sweeper.tracking.embedded_store import (
    ensure_database,
    get_database_path,
    resolve_tracking_uri,
    to_sqlite_uri,
)
from sweeper.tracking.mlflow_internals import databases, schema_snapshot
from sweeper.tracking.mlflow_internals.schema_snapshot import dump_schema
from sweeper.tracking.sync_process import SyncProcess
from tests.support import REPOSITORY_ROOT, run_inline
from tests.tracking.support import (
    assert_synchronized,
    dump_database,
    get_run_ids,
    get_summary_run,
    run_and_synchronize,
    search_linked_runs,
    search_runs,
    synchronize,
)


def test_schema_snapshot_matches_mlflow_migrations(tmp_path):
    """On failure, write `dump_schema` of the migrated store to this version's .sql file, and review the SQL."""
    databases.create_database(to_sqlite_uri(tmp_path / "migrated.db"), tmp_path)
    actual, expected = (
        sorted(sorted(re.split(r"[ ,]+", line)) for line in dump_schema(path).splitlines())  # in any order
        for path in (ensure_database(Workspace(tmp_path)), tmp_path / "migrated.db")
    )
    assert actual == expected
    assert schema_snapshot.SUPPORTED_REVISION in dump_schema(tmp_path / "migrated.db")


def test_newer_schema_is_reported_and_unchanged(sweep, tmp_path):
    results = run_inline(sweep, tmp_path)
    synchronizer = synchronize(results.directory, is_live=True)
    path = get_database_path(results.directory.workspace)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'f00df00df00d'")
    original_dump = dump_database(path)
    with pytest.raises(LookupError, match="another version"):
        synchronizer.sync_summary()
    with pytest.raises(SweeperError, match=r"f00df00df00d, from a newer MLflow.*upgrade sweeper"):
        synchronize(results.directory)
    assert dump_database(path) == original_dump


def test_unsupported_current_schema_uses_client(embedded_client, sweep, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(schema_snapshot, "SUPPORTED_REVISION", "older")
    results = run_inline(sweep, tmp_path)
    synchronize(results.directory)
    assert "Bulk writes are disabled" in capsys.readouterr().err
    assert_synchronized(embedded_client, results)
    assert get_summary_run(embedded_client, results.name).info.artifact_uri.startswith(
        results.directory.workspace.path.as_uri()
    )


@pytest.mark.slow
def test_corrupt_store_is_reported_and_deleted_store_is_rebuilt(request, sweep, tmp_path):
    results = run_inline(sweep, tmp_path)
    path = get_database_path(results.directory.workspace)
    path.write_text("not a database, " * 100)
    assert f"{path} is incomplete: file is not a database" in SyncProcess(results.directory).wait()
    path.unlink()
    assert SyncProcess(results.directory).wait() is None
    assert_synchronized(request.getfixturevalue("embedded_client"), results)


def test_workspace_can_move_to_any_directory(sweep, tmp_path):
    synchronize(run_inline(sweep, tmp_path).directory)
    moved_workspace = Workspace(tmp_path / "50%25 of it? #1 é")
    os.rename(tmp_path / ".sweeper", moved_workspace.path)
    synchronize(moved_workspace.find_sweep_directory(sweep["name"]))
    client = MlflowClient(resolve_tracking_uri(moved_workspace))
    run_id = get_summary_run(client, sweep["name"]).info.run_id
    assert "learning_rate" in Path(client.download_artifacts(run_id, "sweep.yaml", str(tmp_path))).read_text()


def test_copy_keeps_its_runs_and_uses_its_own_artifacts(sweep, tmp_path):
    sweep |= {"sweep": {"learning_rate": [0.1]}}
    original = run_and_synchronize(sweep, tmp_path / "original")
    options = ["--workspace", str(original.directory.workspace.path), "--register", "model"]
    CliRunner().invoke(app, ["export", original.name, *options], catch_exceptions=False)
    run_ids = get_run_ids(search_runs(MlflowClient(os.environ.pop("MLFLOW_TRACKING_URI")), original.name))
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    workspace = Workspace(tmp_path / "copy/.sweeper")

    uri = resolve_tracking_uri(workspace)  # as `sweeper ui` does, for every sweep in the store
    stored_uris = re.findall(r"'(file:[^']*)'", "".join(dump_database(get_database_path(workspace))))
    assert len(stored_uris) >= 6  # two experiments, two runs, a logged model and its version
    assert all(uri.startswith((workspace.path / "mlartifacts").as_uri()) for uri in stored_uris)
    copy = run_and_synchronize(sweep, tmp_path / "copy")
    assert get_run_ids(search_linked_runs(MlflowClient(uri), copy.directory)) == run_ids


def test_store_of_release_72fa5de_keeps_every_run_id(tmp_path):
    with tarfile.open(REPOSITORY_ROOT / "tests/store/72fa5de.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    workspace = Workspace(tmp_path / ".sweeper")
    client = MlflowClient(resolve_tracking_uri(workspace))
    for name in ("table", "trainer"):
        run_ids = get_run_ids(search_runs(client, name))
        synchronize(directory := workspace.find_sweep_directory(name))
        assert get_run_ids(search_linked_runs(client, directory)) == get_run_ids(search_runs(client, name)) == run_ids
        assert "viewStateShareKey=best&" in directory.read_mlflow_link()
