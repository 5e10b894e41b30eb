"""The commands against a plain `ray start` on loopback."""

import os

import pytest

import sweeper
from sweeper.cluster import client
from sweeper.errors import SweeperError
from sweeper.store.sweep_reference import get_current_owner
from tests.cluster.cluster_user import HEAD_SECRET, SHELL_METACHARACTER_NAME, ClusterUser

pytestmark = pytest.mark.extended

TRAINER = """
import os
from parts import inverse

def fit(params):
    yield {"loss": inverse(params["x"]) + int(os.environ["CUDA_VISIBLE_DEVICES"])}
"""
SWEEP = {
    "name": SHELL_METACHARACTER_NAME,
    "trainer": "train.py:fit",
    "metric": "loss",
    "goal": "min",
    "files": ["top.txt"],
}


@pytest.fixture
def user(head, tmp_path):
    return ClusterUser(tmp_path, head.address, head.token)


def test_submit_uploads_ignored_files_uses_gpu_and_exits_1_on_failed_candidate(user, tmp_path):
    (tmp_path / ".gitignore").write_text("*")
    (tmp_path / "top.txt").write_text("8")
    (tmp_path / "train.py").write_text(TRAINER)
    (tmp_path / "parts.py").write_text("def inverse(x):\n    return int(open('top.txt').read()) / x")
    output = user.submit_sweep(
        SWEEP | {"sweep": {"x": [0, 2, 4]}, "resources": {"gpus": 1}}, "--wait", expected_exit_code=1
    ).stdout
    assert "ZeroDivisionError" in output
    assert "3/3 done" in output
    assert "2 finished, 1 failed" in output
    assert "View detailed results" not in user("logs", SHELL_METACHARACTER_NAME).stdout  # Tune's directory is deleted
    assert "MLflow:" not in output  # a browser cannot open the store on the head's disk
    candidates = user.read_json("results", SHELL_METACHARACTER_NAME)["candidates"]
    assert [candidate["score"] for candidate in candidates] == [9, 11, None]


def test_submitted_command_gets_its_files_and_gpu_but_no_ray_token(user, tmp_path):
    (tmp_path / "train.sh").write_text('#!/bin/sh\ntest -z "$RAY_AUTH_TOKEN" && python report.py')
    (tmp_path / "report.py").write_text(
        "import os, wandb\n"
        "offset = int(open('offset.txt').read()) + int(os.environ['CUDA_VISIBLE_DEVICES'])\n"
        "wandb.init().log({'loss': wandb.config.x + offset})"
    )
    (tmp_path / "offset.txt").write_text("100")
    content = {"name": "script", "program": "./train.sh", "command": ["${env}", "${program}"], "method": "grid"}
    content |= {"metric": {"name": "loss"}, "parameters": {"x": {"values": [2, 1]}}, "resources": {"gpus": 1}}
    assert "2 finished" in user.submit_sweep(content, "--wait").stdout
    assert [candidate["score"] for candidate in user.read_json("results", "script")["candidates"]] == [108, 109]


@pytest.mark.parametrize(("epochs", "extra_job_count"), [(2, 0), (50_001, 1)])
def test_only_large_sweep_needs_extra_job_for_results(user, tmp_path, monkeypatch, epochs, extra_job_count):
    monkeypatch.setenv("RAY_AUTH_TOKEN", user.token)
    (tmp_path / "train.py").write_text("def fit(params):\n    yield from [{'loss': 7}] * params['n']\n")
    jobs_client = client.ClusterClient(user.address).jobs_client
    initial_job_count = len(jobs_client.list_job_states())
    sweep = {"name": f"of-{epochs}", "trainer": "train.py:fit", "metric": "loss", "goal": "min"}
    assert "1 finished" in user.submit_sweep(sweep | {"sweep": {"n": [epochs]}}, "--wait").stdout
    assert len(jobs_client.list_job_states()) - initial_job_count == 1 + extra_job_count


def test_delete_removes_results_from_job_logs(user, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", user.token)
    (tmp_path / "train.py").write_text("def fit(params):\n    yield {'loss': 7}\n")
    for name in ("kept", "deleted"):
        user.submit_sweep({"name": name, "trainer": "train.py:fit", "metric": "loss", "goal": "min"}, "--wait")
    user("delete", "deleted", "--yes")
    jobs_client = client.ClusterClient(user.address).jobs_client
    logs_by_sweep = {
        state.metadata.get("sweep"): jobs_client.get_job_logs(state.id) for state in jobs_client.list_job_states()
    }
    assert '"journal"' in logs_by_sweep[f"{get_current_owner()}/kept"]
    assert logs_by_sweep[f"{get_current_owner()}/deleted"] == ""


def test_head_credentials_are_not_sent_to_workers(user, tmp_path):
    """This worker inherits the head's environment, so the test inspects the runtime environment that Ray was given."""
    (tmp_path / "train.py").write_text(
        "import ray\n"
        "def fit(params):\n"
        "    runtime_env = ray.get_runtime_context().get_runtime_env_string()\n"
        f"    yield {{'leaks': runtime_env.count({HEAD_SECRET!r})}}\n"
    )
    user.submit_sweep({"name": "secret", "trainer": "train.py:fit", "metric": "leaks", "goal": "min"}, "--wait")
    assert user.read_json("results", "secret")["best"]["score"] == 0


def test_unusable_gpu_is_hidden_and_workers_have_normal_priority(user, tmp_path):
    (tmp_path / "train.py").write_text(
        "import os\n"
        "def fit(params):\n"
        "    assert os.environ['CUDA_VISIBLE_DEVICES'] == ''\n"
        "    yield {'niceness': os.nice(0)}\n"
    )
    sweep = {"name": "cores", "trainer": "train.py:fit", "metric": "niceness", "goal": "min"}
    assert "Not using 1 of a node's 1 GPUs" in user.submit_sweep(sweep, "--wait").stdout
    assert user.read_json("results", "cores")["best"]["score"] == os.nice(0)


def test_file_missing_on_head_is_input_error(user):
    stderr = user.submit_sweep({"data": "/not/on/the/head.npz"}, expected_exit_code=2).stderr
    assert "/not/on/the/head.npz" in stderr
    assert stderr.count("\n") == 1


def test_unsatisfiable_resource_request_is_rejected(user):
    stderr = user.submit_sweep({"data": "circle", "resources": {"cpus": 2}}, expected_exit_code=2).stderr
    assert "no node has more than 1 cores" in stderr


@pytest.mark.parametrize(("token", "cause"), [("", "needs its token"), ("wrong", "refused the token")])
def test_missing_or_wrong_token_prints_one_line(user, token, cause):
    (line,) = user("list", expected_exit_code=1, RAY_AUTH_TOKEN=token).stderr.splitlines()
    assert cause in line


def test_sweeper_version_mismatch_is_rejected(user, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", user.token)
    monkeypatch.setattr(client, "version", lambda _: "0.0.1")
    with pytest.raises(SweeperError, match=r"runs sweeper \S+, and this is 0\.0\.1"):
        client.ClusterClient(user.address).call_operation("overview")


@pytest.mark.slow
def test_estimator_trains_on_uploaded_dataframe(user, tmp_path, monkeypatch):
    from sklearn.datasets import load_iris

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_AUTH_TOKEN", user.token)
    x, y = load_iris(as_frame=True, return_X_y=True)
    arguments = {"search_space": {"learning_rate": [0.03, 0.1]}, "settings": {"resources": {"gpus": 0}}}
    remote = sweeper.SweepClassifier(**arguments, address=user.address).fit(x, y)
    local = sweeper.SweepClassifier(**arguments).fit(x, y)
    assert remote.predict_proba(x) == pytest.approx(local.predict_proba(x), abs=1e-4)
    assert (remote.results_.predict(x) == remote.predict(x)).all()
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_interrupt_before_the_start_stops_the_sweep(user, tmp_path, monkeypatch):
    def interrupt_once(*arguments):
        monkeypatch.setattr(client.ClusterClient, "stream_messages", stream_messages)
        raise KeyboardInterrupt

    stream_messages = client.ClusterClient.stream_messages
    monkeypatch.setattr(client.ClusterClient, "stream_messages", interrupt_once)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_AUTH_TOKEN", user.token)
    sweep = {"name": "long", "data": "circle", "fixed": {"epochs": 100_000}, "resources": {"gpus": 0}}
    with pytest.raises(KeyboardInterrupt):
        sweeper.run(sweep, address=user.address)
    assert sweeper.results_of("long", address=user.address).state == "stopped"


def test_cross_validated_ensemble_is_trained_and_predicts_through_submit(user, tmp_path):
    rows = [f"{index % 17},{index % 7},{'high' if index % 17 > 8 else 'low'}\n" for index in range(119)]
    (tmp_path / "levels.csv").write_text("a,b,level\n" + "".join(rows))
    (tmp_path / "new.csv").write_text("b,a\n1,16\n1,0\n")
    sweep = {
        "name": "folds",
        "data": {"source": "levels.csv", "target": "level"},
        "folds": 3,
        "ensemble": True,
        "resources": {"gpus": 0},
        "fixed": {"optimizer": "adamw", "learning_rate": 0.02, "schedule": "cosine", "bins": 4},
        "sweep": {"hidden": [[8], [16, 16]]},
    }
    assert "2 finished" in user.submit_sweep(sweep, "--wait").stdout
    assert user.read_json("results", "folds")["ensemble"]["members"]
    predictions = user("predict", "folds", "new.csv").stdout.splitlines()[1:]
    assert [line.split(",")[0].strip('"') for line in predictions] == ["high", "low"]
