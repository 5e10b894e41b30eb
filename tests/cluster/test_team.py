"""Several owners on one cluster, and the status index, against a plain `ray start`."""

import re

import psutil
import pytest

from sweeper.cluster import client
from sweeper.engine.jobs_api import JobsClient
from tests.cluster.cluster_user import ClusterUser
from tests.cluster.test_operations import ENDLESS_LOOP
from tests.support import run_cli, run_inline, wait_until

pytestmark = pytest.mark.extended

TRAINER = "def fit(params):\n    yield {'loss': params['x']}\n"
SWEEP = {"trainer": "train.py:fit", "metric": "loss", "goal": "min", "resources": {"gpus": 0}}


@pytest.fixture
def create_user(head, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", head.token)

    def create_owner(owner, trainer=TRAINER):
        (directory := tmp_path / owner).mkdir()
        (directory / "train.py").write_text(trainer)
        return ClusterUser(directory, head.address, head.token, SWEEPER_OWNER=owner)

    return create_owner


def list_job_ids(head):
    return {state.id for state in JobsClient(head.address).list_job_states()}


def test_two_owners_sweeps_of_one_name_are_separate(create_user):
    first, second, third = map(create_user, ("first", "second", "third"))
    first.submit_sweep(SWEEP | {"name": "baseline", "sweep": {"x": [1]}}, "--wait")
    assert second("results", "baseline").stderr == "Using first/baseline\n"
    assert "use first/baseline" in second("delete", "baseline", "--yes", expected_exit_code=2).stderr
    second.submit_sweep(SWEEP | {"name": "baseline", "sweep": {"x": [2]}}, "--wait")
    assert [user.read_json("status", "baseline")["best"] for user in (first, second)] == [1, 2]
    assert first.read_json("results", "second/baseline")["best"]["score"] == 2
    assert "first/baseline or second/baseline" in third("status", "baseline", expected_exit_code=2).stderr
    assert re.search(r"baseline +second +finished", third("list").stdout)
    third("delete", "first/baseline", "--yes")
    assert [sweep["owner"] for sweep in third.read_json("list") if sweep["name"] == "baseline"] == ["second"]


def test_sweep_without_owner_is_taken_over_only_with_same_code(create_user, head):
    stranger, author = create_user("stranger", TRAINER + "    print()\n"), create_user("author")
    sweep = SWEEP | {"name": "older", "sweep": {"x": [1]}}
    (head.home / "train.py").write_text(TRAINER)
    stored_results = run_inline(sweep, head.home)
    stranger.submit_sweep(sweep, "--wait")
    author.submit_sweep(sweep | {"sweep": {"x": [1, 2]}}, "--wait")
    assert stored_results.directory.load_metadata().owner == "author"
    assert [user.read_json("status", "older")["total"] for user in (stranger, author)] == [1, 2]
    assert len(list((head.home / ".sweeper" / "sweeps").glob("older-*"))) == 2


def test_status_and_list_start_no_job_and_notice_stop_and_driver_death(create_user, head):
    user = create_user("operator", ENDLESS_LOOP)
    user.submit_sweep(sweep := SWEEP | {"name": "endless"})
    job_ids = list_job_ids(head)
    assert user.read_json("status", "endless")["state"] == "running"
    user.wait_for_status("endless", lambda status: status["epochs"] > 0)
    assert list_job_ids(head) == job_ids
    user("stop", "endless")
    assert "endless stopped (by `sweeper stop` from operator): 1 pending" in user("status", "endless").stdout

    user.submit_sweep(sweep)
    local_status = run_cli("status", "operator/endless", "--json", cwd=head.home).stdout
    job_id = user.read_json("status", "endless")["job"]
    assert job_id in local_status
    drivers = [child for child in head.process.children(recursive=True) if is_driver(child)]
    min(drivers, key=psutil.Process.create_time).kill()
    wait_until(lambda: JobsClient(head.address).get_job_state(job_id).is_terminal)
    assert user.read_json("status", "endless")["state"] == "interrupted"
    job_ids = list_job_ids(head)
    assert "interrupted" in user("list").stdout
    assert list_job_ids(head) == job_ids
    assert "Resuming operator/endless" in create_user("administrator")("resume").stdout
    user.wait_for_status("endless", lambda status: status["state"] == "running")
    user("stop", "endless")


def is_driver(process):
    try:
        return any("/endless-" in file.path and file.path.endswith("job.lock") for file in process.open_files())
    except psutil.Error:
        return False


def test_operation_deletes_old_operation_jobs(head, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", head.token)
    monkeypatch.setattr(client, "OPERATION_RETENTION_SECONDS", 5)
    cluster_client = client.ClusterClient(head.address)
    cluster_client.call_operation("unfinished")
    old_job_ids = {job_id for job_id in list_job_ids(head) if job_id.startswith("sweeper-ask-")}
    assert old_job_ids

    def are_old_jobs_deleted():
        cluster_client.call_operation("unfinished")
        return not old_job_ids & list_job_ids(head)

    wait_until(are_old_jobs_deleted)
