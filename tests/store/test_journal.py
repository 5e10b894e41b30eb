"""The journal's transactions and error handling, and the workspace's directories and lock."""

import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeper.errors import InputError, SweeperError
from sweeper.store import journal as journal_module
from sweeper.store.journal import Journal
from sweeper.store.records import Fit, FitKey, SweepStatus
from sweeper.store.schema import FORMAT_VERSION
from sweeper.store.workspace import Workspace


def test_failed_transaction_is_rolled_back(tmp_path):
    with Journal(tmp_path / "j.db", writable=True) as journal:
        with pytest.raises(KeyError), journal.transaction():  # noqa: PT012
            journal.write_fits([Fit("a", 0)])
            journal.write_curve(FitKey("a", 0), [(1, {"x": 1.0})])
            raise KeyError
        assert (journal.read_fits(), journal.read_curve(FitKey("a", 0))) == ({}, [])


def test_read_fits_returns_only_later_revisions(tmp_path):
    with Journal(tmp_path / "j.db", writable=True) as journal, Journal(tmp_path / "j.db") as reader:
        journal.write_fits([Fit("a", 0), Fit("b", 0)])
        last_revision = max(fit.revision for fit in reader.read_fits().values())
        journal.write_fits([Fit("b", 0, state="finished")])
        assert list(reader.read_fits(after_revision=last_revision)) == [FitKey("b", 0)]


def test_large_tensors_are_stored_in_parts_and_a_missing_part_is_detected(tmp_path, monkeypatch):
    monkeypatch.setattr(journal_module, "_MAX_BLOB_BYTES", 100)
    content = bytes(range(250))
    with Journal(tmp_path / "j.db", writable=True) as journal:
        journal.write_tensors(FitKey("a", 0), "best", content)
        assert journal.read_tensors(FitKey("a", 0), "best") == content
        journal._execute("DELETE FROM tensors WHERE part = 2")
        assert journal.read_tensors(FitKey("a", 0), "best") is None


@pytest.mark.parametrize("writable", [False, True])
def test_newer_format_is_rejected_without_modification(tmp_path, writable):
    Journal(tmp_path / "j.db", writable=True).close()
    database = sqlite3.connect(tmp_path / "j.db")
    database.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    database.close()
    original_content = (tmp_path / "j.db").read_bytes()
    with pytest.raises(SweeperError, match=f"format {FORMAT_VERSION + 1}, from a newer sweeper"):
        Journal(tmp_path / "j.db", writable)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [original_content]


def test_full_disk_is_reported_and_committed_data_is_preserved(tmp_path):
    with Journal(tmp_path / "j.db", writable=True) as journal:
        journal.write_fits([Fit("a", 0, state="finished")])
        journal._execute("PRAGMA max_page_count = 20")
        with pytest.raises(SweeperError, match="disk is full; free some space"):
            journal.write_tensors(FitKey("a", 0), "best", bytes(10**6))
    with Journal(tmp_path / "j.db") as journal:
        assert journal.read_fits()[FitKey("a", 0)].state == "finished"


def test_non_database_file_is_reported_with_its_path(tmp_path):
    (tmp_path / "j.db").write_text("something else entirely" * 100)
    with pytest.raises(SweeperError, match=r"j\.db: file is not a database"):
        Journal(tmp_path / "j.db")


@given(st.text(min_size=1) | st.sampled_from(["../../x", "$(rm x)", 'a"b', "/", ".", "A", "a"]))
def test_every_name_maps_to_a_distinct_directory_inside_the_workspace(name):
    workspace = Workspace.from_path("/w")
    assert workspace.get_sweep_directory(name).path.resolve().parent == workspace.path / "sweeps"
    assert workspace.get_sweep_directory(name) != workspace.get_sweep_directory(name + " ")


def test_driver_lock_rejects_a_second_driver_and_detects_a_terminated_one(tmp_path):
    sweep_directory = Workspace.from_path(tmp_path).get_sweep_directory("s")
    with sweep_directory.acquire_driver_lock("s"), Journal(sweep_directory.journal_file, writable=True) as journal:
        journal.write_document(SweepStatus(state="running", driver="process 7 on here"))
        assert sweep_directory.read_status(journal).state == "running"
        with (
            pytest.raises(InputError, match="already running as process 7 on here"),
            sweep_directory.acquire_driver_lock("s"),
        ):
            pass
    with sweep_directory.open_journal() as journal:
        assert sweep_directory.read_status(journal).state == "interrupted"


def test_unwritable_workspace_is_reported(tmp_path):
    (tmp_path / "file").touch()
    driver_lock = Workspace.from_path(tmp_path / "file").get_sweep_directory("s").acquire_driver_lock("s")
    with pytest.raises(SweeperError, match="cannot write to the workspace"), driver_lock:
        pass
