"""The clusters under test: a plain `ray start` on loopback, with a declared GPU and no MLflow server; and compose."""

import shutil

import pytest

from benchmarks.compose import start_temporary_cluster
from tests.cluster.cluster_user import HEAD_SECRET
from tests.cluster.local_head import start_local_head
from tests.cluster.scenario import MODEL_FILE, THROTTLED_SWEEP, ClusterScenario
from tests.support import run_inline


@pytest.fixture(scope="module")
def head():
    """Start a single-node cluster, and yield its address, token, home directory and process."""
    variables = {"CUDA_VISIBLE_DEVICES": "7", "AWS_SECRET_ACCESS_KEY": HEAD_SECRET}
    with start_local_head({"num-cpus": 1, "num-gpus": 1}, **variables) as head:
        yield head


@pytest.fixture(scope="session")
def compose():
    with start_temporary_cluster(worker_count=2) as compose:
        yield compose


@pytest.fixture(scope="session")
def reference_results(tmp_path_factory):
    """Return the throttled sweep's results from an in-process run without faults."""
    directory = tmp_path_factory.mktemp("reference")
    shutil.copy(MODEL_FILE, directory)
    (directory / "unthrottle").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(directory))
        return run_inline(THROTTLED_SWEEP, directory)


@pytest.fixture
def scenario(compose, reference_results, tmp_path, request, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", compose.settings["RAY_AUTH_TOKEN"])
    scenario = ClusterScenario(compose, reference_results, tmp_path, request.node.name)
    compose("up", "--detach", "--wait", "--no-recreate")
    scenario.run_on_workers("rm", "-f", "unthrottle")
    scenario.wait_for_worker_count(2)
    failure_count = request.session.testsfailed
    yield scenario
    if request.session.testsfailed > failure_count:  # print the logs and stop the remaining sweeps
        print(compose("logs", "--tail=12"))
        compose("up", "--detach", "--wait", "--no-recreate")
        print(compose("exec", "-T", "head", "sh", "-c", "tail -n 30 /workspace/sweeps/*/sweep.log"))
        for sweep in scenario.user.read_json("list"):
            if sweep["state"] == "running":
                scenario.user("stop", sweep["name"])
