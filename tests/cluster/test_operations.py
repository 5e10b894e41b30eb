"""The local `list`, `status`, `logs`, `stop` and `delete` commands, and journal snapshots."""

import json
import shlex
import subprocess

import pytest
from typer.testing import CliRunner

from sweeper.cli import app
from sweeper.cli.management_commands import format_command
from sweeper.cluster import journal_snapshot
from sweeper.cluster.messages import JournalSnapshot
from sweeper.errors import InputError
from sweeper.results.results import Results
from sweeper.store.records import FitKey
from sweeper.store.workspace import Workspace
from tests.cluster.cluster_user import SHELL_METACHARACTER_NAME
from tests.support import SWEEPER_EXECUTABLE, build_environment, run_inline, wait_until

SWEEP = {"data": "circle", "fixed": {"epochs": 2}, "sweep": {"learning_rate": [0.1, 0.2]}}
ENDLESS_LOOP = """
import time

def fit(params):
    print("hello from the loop", flush=True)
    while not time.sleep(0.05):
        yield {"loss": 1}
"""


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)

    def invoke_cli(*arguments, stdin=None):
        command_line = [arguments[0], "--workspace", str(tmp_path / ".sweeper"), *arguments[1:]]
        return CliRunner().invoke(app, command_line, input=stdin, catch_exceptions=False).stdout

    return invoke_cli


def test_list_sorts_newest_first_and_tolerates_corrupt_journal(run_command, tmp_path):
    assert "No sweeps yet" in run_command("list")
    for name in ("corrupt", "older", SHELL_METACHARACTER_NAME):
        run_inline(SWEEP | {"name": name}, tmp_path)
    Workspace.from_path(tmp_path / ".sweeper").get_sweep_directory("corrupt").journal_file.write_text("junk" * 100)
    rows = json.loads(run_command("list", "--json"))
    assert [(row["name"], row["done"], row["epochs"]) for row in rows[:2]] == [
        (SHELL_METACHARACTER_NAME, 2, 4),
        ("older", 2, 4),
    ]
    assert rows[2]["state"] == "unreadable"
    assert SHELL_METACHARACTER_NAME in run_command("list")


@pytest.mark.parametrize("name", [SHELL_METACHARACTER_NAME, "--yes"])
def test_status_prints_valid_logs_command_after_failure(run_command, tmp_path, name):
    (tmp_path / "train.py").write_text("def fit(params):\n    yield {'loss': 1 / params['x']}")
    sweep = {"name": name, "trainer": "train.py:fit", "metric": "loss", "goal": "min", "sweep": {"x": [0, 1]}}
    run_inline(sweep, tmp_path)
    output = run_command("status", "--", name)
    assert "1 finished, 1 failed" in output
    assert (hint := format_command("logs", name, None)) in output
    assert "ZeroDivisionError" in run_command(*shlex.split(hint)[1:])


def test_delete_requires_confirmation_and_keeps_other_sweeps(run_command, tmp_path):
    deleted_directory, other_directory = (
        run_inline(SWEEP | {"name": name}, tmp_path).directory for name in (SHELL_METACHARACTER_NAME, "other")
    )
    for stdin in ("n\n", "\n", ""):
        assert f"Delete {SHELL_METACHARACTER_NAME} from" in run_command("delete", SHELL_METACHARACTER_NAME, stdin=stdin)
        assert deleted_directory.load_metadata()
    assert f"Deleted {SHELL_METACHARACTER_NAME}" in run_command("delete", SHELL_METACHARACTER_NAME, stdin="y\n")
    assert not deleted_directory.path.exists()
    assert Results(other_directory).is_successful
    with pytest.raises(InputError, match="no sweep named"):
        run_command("delete", "..", "--yes")


def test_running_sweep_shows_logs_rejects_delete_and_stops(run_command, tmp_path):
    (tmp_path / "train.py").write_text(ENDLESS_LOOP)
    (tmp_path / "long.yaml").write_text("{trainer: 'train.py:fit', metric: loss, goal: min}")
    driver = subprocess.Popen([SWEEPER_EXECUTABLE, "run", "long.yaml"], cwd=tmp_path, env=build_environment())
    try:
        wait_until(lambda: any(sweep["epochs"] for sweep in json.loads(run_command("list", "--json"))), 200)
        wait_until(lambda: "hello from the loop" in run_command("logs", "long"))
        assert "epochs trained" in run_command("status", "long")
        with pytest.raises(InputError, match="is running"):
            run_command("delete", "long", "--yes")
        assert run_command("stop", "long").startswith("long stopped")
        assert driver.wait(60) == 1
        assert "was not running" in run_command("stop", "long")
    finally:
        driver.terminate()


@pytest.mark.parametrize("candidate", [None, "best"])
def test_snapshot_has_all_scores_and_curves_and_only_requested_weights(tmp_path, candidate):
    original = run_inline(SWEEP, tmp_path)
    snapshot = JournalSnapshot.model_validate_json(
        journal_snapshot.create_snapshot(original.directory, candidate).model_dump_json()
    )
    with (
        journal_snapshot.open_snapshot(original.name, snapshot) as sweep_directory,
        sweep_directory.open_journal() as journal,
    ):
        assert (snapshot_results := Results(sweep_directory)).to_json() == original.to_json()
        assert all(snapshot_results.curve(result.id) == original.curve(result.id) for result in original.candidates)
        assert [bool(journal.read_tensors(FitKey(result.id, 0), "best")) for result in snapshot_results.candidates] == [
            bool(candidate),
            False,
        ]
