"""The stack of a crashed worker process."""

import signal
import subprocess
import sys

import pytest

from sweeper.engine.worker_status import inspect_dead_worker
from tests.support import REPOSITORY_ROOT

CRASHING_LOOP = "import os, signal\ndef fit(params):\n    os.kill(os.getpid(), signal.SIGTERM)\n    yield {'gap': 0}\n"
WORKER_SCRIPT = """
import sys
from pathlib import Path
from sweeper.driver.sweep_run import build_worker_context
from sweeper.engine.messages import ResourceRequest, TrainJob
from sweeper.engine.worker import Worker
from sweeper.engine.worker_process import DedicatedProcess
from sweeper.engine.worker_status import StatusFile
from tests.support import InlineRunner
from trainers.interface import FitRequest

project, status_path = map(Path, sys.argv[1:3])
sweep = InlineRunner({"trainer": "train.py:fit", "metric": "gap", "goal": "min"}, project).sweep
snapshot = sweep.project_snapshot
if sys.argv[3] == "local":
    (directory := status_path.parent / "snapshot").mkdir()
    snapshot = snapshot.extract_files(directory, with_links=True)
process = DedicatedProcess(StatusFile(status_path), runs_user_code=True)
worker = Worker(build_worker_context(sweep, None, snapshot), ResourceRequest(1), process)
worker.assign_job(TrainJob(0, [FitRequest({}, 1)]))
sys.exit(str(worker.run_until_report()))
"""


@pytest.mark.parametrize("location", ["local", "cluster"])
def test_crash_stack_shows_project_paths(tmp_path, monkeypatch, location):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (project := tmp_path / "café").mkdir()
    (project / "train.py").write_text(CRASHING_LOOP)
    status_path = tmp_path / "worker.status"
    command = [sys.executable, "-c", WORKER_SCRIPT, project, status_path, location]
    assert subprocess.run(command, cwd=REPOSITORY_ROOT).returncode == -signal.SIGTERM
    assert inspect_dead_worker(status_path).stack.splitlines()[-1] == f'  File "{project}/train.py", line 3 in fit'
