"""Owners, the resolution of sweep names, and the status index."""

import json

import filelock
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeper.errors import InputError
from sweeper.store.status_index import StatusIndex
from sweeper.store.sweep_reference import SweepId, get_current_owner, resolve_reference

OWNERS = st.sampled_from(["a", "b", "a@host"])
SWEEP_IDS = st.sets(st.builds(SweepId, st.sampled_from(["x", "y", "a"]), st.none() | OWNERS), min_size=1)


@settings(derandomize=True, max_examples=100)
@given(SWEEP_IDS, OWNERS)
def test_plain_name_never_modifies_another_owners_sweep(sweep_ids, caller):
    for sweep_id in sweep_ids:
        if sweep_id.owner:
            assert resolve_reference(sweep_id.qualified_name, sweep_ids, caller, "here", True) == sweep_id
        expected = next((key for owner in (caller, None) if (key := SweepId(sweep_id.name, owner)) in sweep_ids), None)
        if expected:
            assert resolve_reference(sweep_id.name, sweep_ids, caller, "here", True) == expected
        else:
            with pytest.raises(InputError, match=sweep_id.qualified_name):
                resolve_reference(sweep_id.name, sweep_ids, caller, "here", True)


def test_owner_is_login_and_host_unless_configured(monkeypatch):
    monkeypatch.delenv("SWEEPER_OWNER", raising=False)
    monkeypatch.setenv("LOGNAME", "ubuntu")
    monkeypatch.setattr("socket.gethostname", lambda: "laptop.example.com")
    assert get_current_owner() == "ubuntu@laptop"
    monkeypatch.setenv("SWEEPER_OWNER", " vision team\r")
    assert get_current_owner() == "vision team"
    for owner in ("a/b", "a\nb", "a" * 101):
        monkeypatch.setenv("SWEEPER_OWNER", owner)
        with pytest.raises(InputError, match="SWEEPER_OWNER"):
            get_current_owner()


def test_status_index_is_updated_only_if_it_exists_and_deleted_if_a_write_fails(tmp_path):
    index = StatusIndex(tmp_path)
    index.update_entry("a", {"done": 1})
    assert not list(tmp_path.iterdir())
    index.rebuild_entries(lambda: {"a": {"done": 1}, "b": {"done": 2}})
    index.update_entry("a", None)
    index.update_entry("b", {"done": 3})
    index.update_entry("b", {"link": "url"})
    with filelock.FileLock(tmp_path / "status.lock"):
        index.update_entry("c", {"done": 0}, is_blocking=False)
    assert read_entries(index) == {"b": {"done": 3, "link": "url"}}
    index.path.with_suffix(".new").mkdir()
    index.update_entry("b", {"done": 4})
    assert not index.path.exists()


def read_entries(index):
    return json.loads(index.path.read_text())["sweeps"]
