"""Workers get only the usable cores and GPUs. These tests use real Ray with declared, nonexistent GPUs."""

import json
import os

import pytest
import torch

from tests.commands.test_faults import make_loop_sweep, run_sweep
from tests.support import run_cli

requires_no_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
ONE_GPU = {"RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": 2, "GPU": 1}), "CUDA_VISIBLE_DEVICES": "0"}

ENVIRONMENT_LOOP = """
import os, ray

def fit(params):
    assert ray.cluster_resources()["CPU"] == 1
    assert os.environ["CUDA_VISIBLE_DEVICES"] == ""
    assert os.nice(0) == int(os.environ["EXPECTED_NICENESS"])
    yield {"pid": os.getpid()}
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_workers_inherit_affinity_and_priority_and_gpus_0_hides_gpus(tmp_path):
    variables = ONE_GPU | {
        "RAY_OVERRIDE_RESOURCES": json.dumps({"GPU": 1}),
        "EXPECTED_NICENESS": str(os.nice(0)),
    }
    original_affinity = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(original_affinity)])
    try:
        content = make_loop_sweep([1, 2], resources={"gpus": 0})
        _, results, _ = run_sweep(tmp_path, ENVIRONMENT_LOOP, content, **variables)
    finally:
        os.sched_setaffinity(0, original_affinity)
    assert results["state"] == "finished"


# Each fit waits for the other, so the sweep ends only if both run concurrently.
CONCURRENT_LOOP = """
import os, pathlib, time

def fit(params):
    directory = pathlib.Path(os.environ["MARKER_DIRECTORY"])
    (directory / str(params["x"])).touch()
    while len(list(directory.iterdir())) < 2:
        time.sleep(0.05)
    yield {"pid": os.getpid()}
"""


@requires_no_cuda
@pytest.mark.extended
def test_unusable_gpu_is_ignored_and_all_cores_are_used(tmp_path, tmp_path_factory):
    variables = ONE_GPU | {"MARKER_DIRECTORY": str(tmp_path_factory.mktemp("markers"))}
    output, _, candidates = run_sweep(tmp_path, CONCURRENT_LOOP, make_loop_sweep([1, 2]), **variables)
    assert "Not using 1 of a node's 1 GPUs" in output
    assert candidates[1]["score"] != candidates[2]["score"]


@requires_no_cuda
@pytest.mark.extended
def test_request_for_unusable_gpu_is_rejected(tmp_path):
    (tmp_path / "sweep.yaml").write_text("data: circle\nresources: {gpus: 1}\n")
    assert "no GPU is usable" in run_cli("run", "sweep.yaml", cwd=tmp_path, expected_exit_code=2, **ONE_GPU).stderr


# Replaces trainers.device in every Python process, without importing torch: only GPU 1 is usable.
FAKE_DEVICE_MODULE = """
import os, sys, types

def get_gpu_error(index=0):
    return None if os.environ["CUDA_VISIBLE_DEVICES"].split(",")[index] == "1" else "no kernel image"

sys.modules["trainers.device"] = module = types.ModuleType("trainers.device")
module.get_gpu_error, module.is_cuda_context_healthy = get_gpu_error, lambda: True
"""
GPU_LOOP = "import os\ndef fit(params):\n    yield {'pid': int(os.environ['CUDA_VISIBLE_DEVICES'])}\n"


@pytest.mark.extended
def test_packs_run_only_on_usable_gpu_of_node(tmp_path, tmp_path_factory):
    site_directory = tmp_path_factory.mktemp("site")
    (site_directory / "sitecustomize.py").write_text(FAKE_DEVICE_MODULE)
    variables = {
        "RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": 1, "GPU": 2}),
        "CUDA_VISIBLE_DEVICES": "0,1",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(site_directory), os.environ.get("PYTHONPATH")])),
    }
    output, _, candidates = run_sweep(tmp_path, GPU_LOOP, make_loop_sweep([1, 2, 3]), **variables)
    assert "Not using 1 of a node's 2 GPUs: no kernel image" in output
    assert [candidate["score"] for candidate in candidates.values()] == [1, 1, 1]
