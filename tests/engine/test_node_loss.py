"""A worker whose node is lost, on real Ray. An embedded Ray has one node, so the node's id is simulated."""

import subprocess
import sys

import pytest
import yaml

from tests.support import build_environment, read_results_json

# No epoch ends in the first three attempts, so there is no progress that would reset a count of crashes.
LOOP = """
import os, signal, tempfile

def fit(params):
    tempfile.mkstemp(dir=os.environ["MARKER_DIRECTORY"])
    if (attempt_count := len(os.listdir(os.environ["MARKER_DIRECTORY"]))) <= 3:
        os.kill(os.getpid(), signal.SIGKILL)
    yield {"attempts": attempt_count}
"""
COMMAND_WITH_LOST_NODES = """
from sweeper.cli import app
from sweeper.engine.ray_executor import RayExecutor

def run_with_lost_nodes(*arguments, run=RayExecutor.run_jobs):
    from sweeper.engine import supervisor

    lost_node_id, locate_actor = supervisor.ray.NodeID.from_random().hex(), supervisor.locate_actor
    supervisor.locate_actor = lambda actor: locate_actor(actor)._replace(node_id=lost_node_id)
    run(*arguments)

RayExecutor.run_jobs = run_with_lost_nodes
app(["run", "sweep.yaml"])
"""


@pytest.mark.slow
def test_a_loop_that_loses_its_node_three_times_finishes(tmp_path, tmp_path_factory):
    (tmp_path / "train.py").write_text(LOOP)
    content = {"trainer": "train.py:fit", "metric": "attempts", "goal": "min"}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(content))
    variables = build_environment(MARKER_DIRECTORY=str(tmp_path_factory.mktemp("markers")))
    subprocess.run([sys.executable, "-c", COMMAND_WITH_LOST_NODES], cwd=tmp_path, env=variables, check=True)
    assert read_results_json("sweep", tmp_path)["best"]["score"] == 4
