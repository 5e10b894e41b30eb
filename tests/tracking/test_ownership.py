"""A sweep directory changes, hides and deletes only its own runs."""

import json
import os
import shutil
import socket

import pytest
from typer.testing import CliRunner

from sweeper.cli import app
from sweeper.cluster import operations
from sweeper.store.workspace import Workspace
from sweeper.tracking import owner
from sweeper.tracking.owner import load_owner, record_owner
from tests.support import run_inline
from tests.tracking.support import (
    get_run_ids,
    run_and_synchronize,
    search_linked_runs,
    search_runs,
    synchronize,
)

TRAINER_SOURCE = "def fit(params):\n    assert params['x'] > 0\n    yield {'gain': params['x']}\n"


@pytest.fixture
def run_project(sweep, tmp_path):
    """A function that runs and synchronizes one sweep name in the project directory `tmp_path/project_name`."""

    def run(project_name, values=(0, 1, 2), runner=run_and_synchronize):
        (project := tmp_path / project_name).mkdir(exist_ok=True)
        (project / "loop.py").write_text(TRAINER_SOURCE)
        settings = {"name": sweep["name"], "trainer": "loop.py:fit", "metric": "gain", "goal": "max"}
        return runner(settings | {"sweep": {"x": list(values)}}, project)

    return run


def read_linked_runs(client, directory):
    return {run.info.run_id: run.to_dictionary() for run in search_linked_runs(client, directory)}


def find_sweep(project, name):
    return Workspace(project / ".sweeper").find_sweep_directory(name)


def remove_ownership(client, results):
    """Leave the runs and the directory as release 72fa5de wrote them."""
    for run in search_linked_runs(client, results.directory):
        client.delete_tag(run.info.run_id, "sweeper.owner")
    (results.directory.path / "mlflow-owner.json").unlink()


@pytest.mark.parametrize("client", ["rest_client", "bulk_client"], indirect=True)
def test_two_workspaces_with_equal_candidate_ids_keep_separate_runs(client, run_project):
    first = run_project("first")
    first_runs = read_linked_runs(client, first.directory)
    second = run_project("second", values=(0, 1, 3))
    second_runs = read_linked_runs(client, second.directory)
    assert len({result.id for result in first.candidates + second.candidates}) == 4
    assert (len(first_runs), len(second_runs), len(search_runs(client, first.name))) == (4, 4, 8)
    assert next(iter(second_runs.values()))["data"]["tags"]["sweeper.candidate"] == second.best.id

    assert synchronize(first.directory).is_cache_valid()
    assert read_linked_runs(client, first.directory) == first_runs
    assert read_linked_runs(client, second.directory) == second_runs
    assert operations.delete_sweep(second.directory.workspace, None, second.name) is None
    assert get_run_ids(search_runs(client, first.name)) == first_runs.keys()
    assert read_linked_runs(client, first.directory) == first_runs
    assert operations.delete_sweep(first.directory.workspace, None, first.name) is None
    assert client.get_experiment_by_name(first.name) is None


def test_untagged_runs_are_adopted_only_by_workspace_that_wrote_them(bulk_client, run_project, tmp_path):
    writer = run_project("writer")
    run_ids = get_run_ids(search_runs(bulk_client, writer.name))
    remove_ownership(bulk_client, writer)
    untagged_runs = [run.to_dictionary() for run in search_runs(bulk_client, writer.name)]

    shutil.copytree(tmp_path / "writer", tmp_path / "copy")
    record_owner(find_sweep(tmp_path / "copy", writer.name))  # as the driver does
    for project_name in ("other", "copy"):
        results = run_project(project_name)
        assert len(get_run_ids(search_linked_runs(bulk_client, results.directory)) - run_ids) == 4
        assert operations.delete_sweep(results.directory.workspace, None, results.name) is None
        assert [run.to_dictionary() for run in search_runs(bulk_client, writer.name)] == untagged_runs

    run_project("writer")
    assert get_run_ids(search_linked_runs(bulk_client, writer.directory)) == run_ids
    assert get_run_ids(search_runs(bulk_client, writer.name)) == run_ids


def test_delete_removes_own_untagged_runs_from_shared_experiment(bulk_client, run_project):
    first, second = run_project("first", values=(1, 2)), run_project("second", values=(1, 3))
    second_run_ids = get_run_ids(search_linked_runs(bulk_client, second.directory))
    for results in (first, second):
        remove_ownership(bulk_client, results)
    assert operations.delete_sweep(first.directory.workspace, None, first.name) is None
    assert get_run_ids(search_runs(bulk_client, first.name)) == second_run_ids


def move_between_file_systems(source, destination):
    shutil.copytree(source, destination)
    shutil.rmtree(source)


@pytest.mark.parametrize("move", [os.rename, move_between_file_systems])
def test_moved_project_keeps_its_runs_and_link(bulk_client, run_project, tmp_path, move):
    results = run_project("source")
    link, run_ids = results.directory.read_mlflow_link(), get_run_ids(search_runs(bulk_client, results.name))
    move(tmp_path / "source", tmp_path / "destination")
    moved_results = run_project("destination")
    assert moved_results.directory.read_mlflow_link() == link
    assert get_run_ids(search_linked_runs(bulk_client, moved_results.directory)) == run_ids
    assert get_run_ids(search_runs(bulk_client, results.name)) == run_ids


def test_copy_leaves_runs_of_original_on_shared_server(bulk_client, run_project, tmp_path):
    original = run_project("original")
    original_runs = read_linked_runs(bulk_client, original.directory)
    for project_name in ("deleted-copy", "narrowed-copy"):
        shutil.copytree(tmp_path / "original", tmp_path / project_name)
    assert operations.delete_sweep(Workspace(tmp_path / "deleted-copy/.sweeper"), None, original.name) is None
    narrowed = run_project("narrowed-copy", values=(1,))
    assert len(read_linked_runs(bulk_client, narrowed.directory)) == 2
    assert read_linked_runs(bulk_client, original.directory) == original_runs


@pytest.mark.parametrize(
    ("is_copied", "is_new_host", "keeps_runs"),
    [
        pytest.param(False, True, True, id="volume in a new container"),
        pytest.param(True, False, True, id="restored in place"),
        pytest.param(True, True, False, id="copied to the same path on another machine"),
    ],
)
def test_load_owner_at_unchanged_path(tmp_path, monkeypatch, is_copied, is_new_host, keeps_runs):
    os.environ["MLFLOW_TRACKING_URI"] = "sqlite:///shared.db"
    directory = Workspace(tmp_path).get_sweep_directory("name")
    directory.path.mkdir(parents=True)
    original_id = load_owner(directory).id
    if is_copied:
        directory.path.rename(tmp_path / "backup")
        shutil.copytree(tmp_path / "backup", directory.path)
    if is_new_host:
        monkeypatch.setattr(socket, "gethostname", lambda: "new-host")
    new_owner = load_owner(directory)
    assert (original_id in (new_owner.id, *new_owner.previous_ids)) == keeps_runs
    assert load_owner(directory) == new_owner


def test_two_copies_of_removed_original_get_distinct_ids(tmp_path):
    os.environ["MLFLOW_TRACKING_URI"] = "sqlite:///shared.db"
    original, *copies = (
        Workspace(tmp_path / name).get_sweep_directory("name") for name in ("original", "first", "second")
    )
    original.path.mkdir(parents=True)
    load_owner(original)
    for copy in copies:
        shutil.copytree(original.path, copy.path)
    shutil.rmtree(original.path)
    assert len({load_owner(copy).id for copy in copies}) == 2
    assert json.loads((copies[0].path / "mlflow-owner.json").read_text())["path"] == str(copies[0].path)


def test_register_links_version_to_run_of_its_own_workspace(bulk_client, sweep, tmp_path):
    sweep |= {"sweep": {"learning_rate": [0.1]}}
    sweep_results = [run_inline(sweep, tmp_path / name) for name in ("first", "second")]
    for results in sweep_results:
        synchronize(results.directory, is_live=True)
    for version, results in enumerate(sweep_results, 1):
        options = ["--workspace", str(results.directory.workspace.path), "--register", "shared"]
        CliRunner().invoke(app, ["export", results.name, *options], catch_exceptions=False)
        run_id = bulk_client.get_model_version("shared", str(version)).run_id
        assert {run_id} == get_run_ids(search_linked_runs(bulk_client, results.directory))


def test_delete_writes_nothing_before_removing_directory(embedded_client, run_project, tmp_path, monkeypatch):
    """On a full disk, only the removal frees the space that MLflow needs."""
    results = run_project(".")
    (results.directory.path / "mlflow-owner.json").unlink()
    database_path, remove_tree = tmp_path / ".sweeper/mlflow.db", shutil.rmtree
    original_content, contents_at_removal = database_path.read_bytes(), []

    def record_and_remove(path):
        contents_at_removal.append(database_path.read_bytes())
        remove_tree(path)

    monkeypatch.setattr(owner, "_write_record", lambda *_: pytest.fail("the owner file was written"))
    monkeypatch.setattr(shutil, "rmtree", record_and_remove)
    assert operations.delete_sweep(results.directory.workspace, None, results.name) is None
    assert contents_at_removal == [original_content]
    assert embedded_client.get_experiment_by_name(results.name) is None


def test_delete_removes_directory_when_mlflow_fails(run_project, tmp_path):
    results = run_project(".", runner=run_inline)
    (tmp_path / ".sweeper/mlflow.db").write_text("not a database, " * 100)
    assert "still in MLflow: file is not a database" in operations.delete_sweep(
        results.directory.workspace, None, results.name
    )
    assert not results.directory.path.exists()
