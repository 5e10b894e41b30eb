"""Signals the driver and its workers at random times. Set CHAOS_SEEDS=50 for more extended cases."""

import os
import random
import signal
import time
from contextlib import suppress

import psutil
import pytest
from mlflow import MlflowClient

from sweeper.results.results import Results
from sweeper.tracking.embedded_store import resolve_tracking_uri
from tests.commands.background_run import BackgroundRun
from tests.support import run_inline
from tests.tracking.support import assert_synchronized

# Each training step appends a line to a log, which reveals repeated steps, and sleeps, so that a fault lands mid-sweep.
SEED_COUNT = int(os.environ.get("CHAOS_SEEDS", 3))
EXTENDED_SEEDS = [pytest.param(seed, marks=pytest.mark.extended) for seed in range(1, SEED_COUNT)]
MODEL = """
import os, time
from torch import nn

class Net(nn.Sequential):
    def __init__(self, width):
        super().__init__(nn.Linear(2, width), nn.Tanh(), nn.Dropout(0.1), nn.Linear(width, 2))

    def forward(self, x):
        if self.training and len(x) == 200 and "CHAOS_STEP_LOG" in os.environ:
            time.sleep(0.1)
            with open(os.environ["CHAOS_STEP_LOG"], "a") as step_log:
                print(self[0].out_features, file=step_log)
        return super().forward(x)
"""
EPOCHS, WIDTHS = 30, [3, 4, 5, 6]
SWEEP = {
    "name": "chaos",
    "data": "circle",
    "model": "net.py:Net",
    "fixed": {"epochs": EPOCHS, "batch_size": "full", "momentum": 0.9},
    "sweep": {"width": WIDTHS, "bags": [2, 3]},
}
FAULTS = ["kill the driver", "kill a worker", "ctrl-c", "terminate", "kill everything"]


@pytest.fixture(scope="module")
def expected_losses(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    (directory / "net.py").write_text(MODEL)
    return get_validation_losses(run_inline(SWEEP, directory))


def get_validation_losses(results):
    return {
        (candidate.id, point.epoch): point.metrics["val_loss"]
        for candidate in results.candidates
        for point in results.curve(candidate.id)
    }


def inject_fault(run, fault, rng):
    with suppress(ProcessLookupError, psutil.NoSuchProcess):
        if fault == "kill a worker":
            run.wait_until(run.list_workers)
            for worker in rng.sample(run.list_workers(), min(1, len(run.list_workers()))):
                worker.kill()
        elif fault == "ctrl-c":
            os.killpg(run.process.pid, signal.SIGINT)
        elif fault == "kill everything":
            run.__exit__()
        else:
            run.list_live_processes()
            run.process.send_signal(signal.SIGKILL if fault == "kill the driver" else signal.SIGTERM)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", [0, *EXTENDED_SEEDS])
def test_fault_loses_no_work_repeats_no_step_and_leaks_no_process(seed, expected_losses, tmp_path, monkeypatch):
    rng, fault, step_log = random.Random(seed), FAULTS[seed % len(FAULTS)], tmp_path / "steps.log"
    (tmp_path / "net.py").write_text(MODEL)
    step_log.touch()
    monkeypatch.setenv("CHAOS_STEP_LOG", str(step_log))

    def read_steps():
        return step_log.read_text().split()

    # The first seeds inject the fault during training. Later seeds also cover Ray's startup (< 0) and shutdown (> 1).
    fault_progress = rng.uniform(0.4, 0.8) if seed < len(FAULTS) else rng.uniform(-0.3, 1.2)
    with BackgroundRun(SWEEP, tmp_path) as run:
        run.wait_until(lambda: len(read_steps()) >= min(fault_progress, 1) * EPOCHS * len(WIDTHS))
        fault_time = time.monotonic() + (-20 * fault_progress if fault_progress < 0 else 15 * (fault_progress - 1))
        run.wait_until(lambda: time.monotonic() >= fault_time)
        fits_before = run.read_fits()
        inject_fault(run, fault, rng)
        exit_code = run.wait_for_exit()
    fits_after, step_count = run.read_fits(), len(read_steps())
    assert all(fits_after[key].epoch >= fit.epoch for key, fit in fits_before.items())
    assert all(fits_after[key] == fit for key, fit in fits_before.items() if fit.is_terminal)

    if fault == "kill a worker":
        assert exit_code == 0, run.output
        assert step_count <= EPOCHS * len(WIDTHS) + 21  # the two seconds since its last checkpoint
    else:
        with BackgroundRun(SWEEP, tmp_path) as run:
            assert run.wait_for_exit() == 0, run.output
        params = {candidate.id: candidate.params for candidate in Results(run.directory).candidates}
        saved_epochs = {str(params[fit.candidate_id]["width"]): fit.epoch for fit in fits_after.values()}
        assert {width: read_steps()[step_count:].count(width) for width in map(str, WIDTHS)} == {
            width: EPOCHS - saved_epochs.get(width, 0) for width in map(str, WIDTHS)
        }

    results = Results(run.directory)
    assert get_validation_losses(results) == pytest.approx(expected_losses, rel=1e-4)
    assert_synchronized(MlflowClient(resolve_tracking_uri(run.directory.workspace)), results)
