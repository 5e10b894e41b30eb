"""Placement by a real Ray. Its GPUs are only declared."""

import json

import pytest
import yaml

from tests.support import read_results_json, run_cli

# Each loop waits for the others, so the sweep ends only if all four run concurrently.
TRAINER = """
import os, pathlib, time

def fit(params):
    pathlib.Path(f"{params['index']}.started").touch()
    while len(list(pathlib.Path().glob("*.started"))) < 4:
        time.sleep(0.05)
    yield {"gpu_index": int(os.environ["CUDA_VISIBLE_DEVICES"])}
"""


@pytest.mark.extended
def test_half_gpu_request_runs_two_packs_per_gpu_regardless_of_cpu_count(tmp_path):
    (tmp_path / "train.py").write_text(TRAINER)
    sweep = {"trainer": "train.py:fit", "metric": "gpu_index", "goal": "min", "sweep": {"index": [0, 1, 2, 3]}}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep | {"resources": {"gpus": 0.5}}))
    declared_resources = json.dumps({"CPU": 1, "GPU": 2})
    run_cli("run", "sweep.yaml", cwd=tmp_path, RAY_OVERRIDE_RESOURCES=declared_resources, CUDA_VISIBLE_DEVICES="0,1")
    assert [candidate["score"] for candidate in read_results_json("sweep", tmp_path)["candidates"]] == [0, 0, 1, 1]


def test_workers_are_reused_across_proposal_batches(tmp_path):
    (tmp_path / "train.py").write_text("import os\ndef fit(params):\n    yield {'pid': os.getpid()}\n")
    sweep = {"trainer": "train.py:fit", "metric": "pid", "goal": "min", "sweep": {"x": {"min": 0.1, "max": 1.0}}}
    sweep["search"] = {"method": "tpe", "candidates": 80}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    run_cli("run", "sweep.yaml", cwd=tmp_path, RAY_OVERRIDE_RESOURCES=json.dumps({"CPU": 2}))
    assert len({candidate["score"] for candidate in read_results_json("sweep", tmp_path)["candidates"]}) <= 2


# With this report interval, a pack reports only on request. The slow pack sleeps until it has been split.
MODEL = """
import os, pathlib, time
from torch import nn
from sweeper.engine import worker

worker.Worker._report_interval = property(lambda _: 1e9, lambda *_: None)

class Net(nn.Linear):
    def __init__(self, in_features, out_features, slow):
        super().__init__(in_features, out_features)
        self.slow = slow

    def forward(self, x):
        if self.slow and self.training:
            pathlib.Path(f"{os.getpid()}.slow").touch()
            time.sleep(0.05 * (len(list(pathlib.Path().glob("*.slow"))) < 2))
        return super().forward(x)
"""


@pytest.mark.extended
def test_pack_is_split_for_idle_worker_before_next_checkpoint(tmp_path):
    (tmp_path / "net.py").write_text(MODEL)
    sweep = {"data": "circle", "model": "net.py:Net", "fixed": {"epochs": 800, "batch_size": "full"}}
    sweep["sweep"] = {"slow": [0, 1], "learning_rate": [0.01, 0.02]}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    run_cli("run", "sweep.yaml", cwd=tmp_path, RAY_OVERRIDE_RESOURCES=json.dumps({"CPU": 2}))
    assert len(list(tmp_path.glob("*.slow"))) == 2
