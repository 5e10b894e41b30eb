"""A candidate that hangs, leaks or crashes does not affect the others. These tests use real Ray."""

import json

import psutil
import pytest
import yaml

from tests.support import read_results_json, run_cli

pytestmark = pytest.mark.extended

ONE_CORE = {"RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": 1})}
TWO_CORES = {"RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": 2})}


def run_sweep(directory, source, content, expected_exit_code=0, **variables):
    """Return the command's output, and the results with the candidates indexed by their parameter `x`."""
    (directory / "code_under_test.py").write_text(source)
    (directory / "sweep.yaml").write_text(yaml.safe_dump(content))
    process = run_cli(
        "run", "sweep.yaml", cwd=directory, expected_exit_code=expected_exit_code, timeout=280, **(ONE_CORE | variables)
    )
    results = read_results_json("sweep", directory)
    return (
        " ".join(process.stdout.split()),
        results,
        {candidate["params"]["x"]: candidate for candidate in results["candidates"]},
    )


def make_loop_sweep(values, **settings):
    """Return a sweep of the user trainer over `values` of the parameter `x`."""
    return {
        "trainer": "code_under_test.py:fit",
        "metric": "pid",
        "goal": "min",
        "sweep": {"x": values},
    } | settings


FAULTY_LOOP = """
import ctypes, os, signal

retained, is_context_corrupt = [], False

def fit(params):
    global is_context_corrupt
    is_context_corrupt |= params["x"] == "assert"
    if is_context_corrupt:
        raise RuntimeError("CUDA error: device-side assert triggered")
    if params["x"] == "segfault":
        ctypes.string_at(0)
    if params["x"] == "preempted" and not os.path.exists(os.environ["MARKER"]):
        open(os.environ["MARKER"], "w").close()
        os.kill(os.getpid(), signal.SIGTERM)
    if params["x"] == "leak":
        retained.append(b"x" * 300_000_000)
    else:
        assert not retained
    yield {"pid": os.getpid()}
"""


def test_only_faulty_loops_fail_and_only_corrupt_workers_are_replaced(tmp_path):
    values = ["a", "b", "leak", "c", "assert", "d", "e", "segfault", "f", "preempted"]
    marker = str(tmp_path.with_suffix(".marker"))
    _, _, candidates = run_sweep(tmp_path, FAULTY_LOOP, make_loop_sweep(values), 1, MARKER=marker)
    assert {x for x, candidate in candidates.items() if candidate["state"] != "finished"} == {"assert", "segfault"}
    assert "device-side assert" in candidates["assert"]["error"]
    assert "died 3 times in a row without progress: it received SIGSEGV" in candidates["segfault"]["error"]
    assert 'code_under_test.py", line 12 in fit' in candidates["segfault"]["error"]
    assert candidates["a"]["score"] == candidates["b"]["score"] == candidates["leak"]["score"]
    log = next(tmp_path.glob(".sweeper/sweeps/*/*.log")).read_text()
    assert (log.count("A worker was replaced"), log.count("A worker has died")) == (2, 4)
    assert "ray.kill" not in log


HANGING_LOOP = """
import os, time

def fit(params):
    time.sleep(1e6 * (params["x"] == 3))
    yield {"pid": os.getpid()}
"""


def test_time_limit_stops_and_reports_hung_loop(tmp_path):
    content = make_loop_sweep([3, 1], time_limit="15s")
    output, results, candidates = run_sweep(tmp_path, HANGING_LOOP, content, **TWO_CORES)
    assert "Stopped at the time limit, x=3: no epoch has ended" in output
    assert results["state"] == "stopped"
    assert {x: candidate["state"] for x, candidate in candidates.items()} == {1: "finished", 3: "pending"}


# The epoch of x=4 ends only after all other loops have run, some of which are queued after it in its pack.
BLOCKING_LOOP = """
import os, pathlib, time

def fit(params):
    directory = pathlib.Path(os.environ["MARKER_DIRECTORY"])
    (directory / str(params["x"])).touch()
    while params["x"] == 4 and len(list(directory.iterdir())) < 16:
        time.sleep(0.1)
    yield {"pid": os.getpid()}
"""


def test_fits_queued_behind_slow_loop_move_to_another_worker(tmp_path, tmp_path_factory):
    variables = TWO_CORES | {"MARKER_DIRECTORY": str(tmp_path_factory.mktemp("markers"))}
    _, _, candidates = run_sweep(tmp_path, BLOCKING_LOOP, make_loop_sweep(list(range(16))), **variables)
    assert {candidate["state"] for candidate in candidates.values()} == {"finished"}
    assert len({candidate["score"] for candidate in candidates.values()}) == 2


FAULTY_NET = """
import ctypes, time
from torch import nn

class Net(nn.Linear):
    def __init__(self, in_features, out_features, x):
        super().__init__(in_features, out_features)
        self.x = x

    def forward(self, rows):
        if self.x == "segfault":
            ctypes.string_at(0)
        time.sleep(1e6 * (self.x == "hang"))
        return super().forward(rows)
"""


MODEL_SWEEP = {"data": "circle", "model": "code_under_test.py:Net", "fixed": {"epochs": 2}}


@pytest.mark.slow
def test_winner_is_evaluated_at_time_limit_while_another_model_hangs(tmp_path):
    content = MODEL_SWEEP | {"sweep": {"x": ["a", "hang"]}, "time_limit": "60s"}
    output, results, candidates = run_sweep(tmp_path, FAULTY_NET, content)
    assert {x: candidate["state"] for x, candidate in candidates.items()} == {"a": "finished", "hang": "pending"}
    assert "Stopped at the time limit, x=hang" in output
    assert results["best"]["test"]


@pytest.mark.slow
def test_model_segfault_fails_only_its_candidate(tmp_path):
    content = MODEL_SWEEP | {"sweep": {"x": ["segfault", "a"]}}
    _, results, candidates = run_sweep(tmp_path, FAULTY_NET, content, expected_exit_code=1)
    assert "SIGSEGV" in candidates["segfault"]["error"]
    assert candidates["a"]["state"] == "finished"
    assert results["best"]["test"]


GROWING_LOOP = """
import os, time

def fit(params):
    retained = []
    while params["x"] == 2 and len(retained) < 60:
        retained.append(b"x" * 100_000_000)
        time.sleep(0.05)
    time.sleep(5 * bool(retained))
    yield {"pid": os.getpid()}
"""


@pytest.mark.slow
def test_memory_monitor_kill_fails_only_its_candidate(tmp_path):
    memory = psutil.virtual_memory()
    if memory.available < 8e9:
        pytest.skip("needs 8 GB of free memory")
    threshold = str(1 - (memory.available - 2e9) / memory.total)
    content = make_loop_sweep([1, 2, 3])
    _, _, candidates = run_sweep(tmp_path, GROWING_LOOP, content, 1, RAY_memory_usage_threshold=threshold)
    assert [candidates[x]["state"] for x in (1, 2, 3)] == ["finished", "failed", "finished"]
    assert "its node ran out of memory" in candidates[2]["error"]
