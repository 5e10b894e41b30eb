"""Which fits a worker's death counts against, with the real dispatcher and worker but no Ray."""

import pytest

from sweeper.engine import worker
from sweeper.engine.messages import Crash
from tests.support import InlineRunner

SEGFAULT, KILLED = Crash("fault", "it received SIGSEGV"), Crash("killed", "it received SIGKILL")
LOOP = "def fit(params):\n    while True:\n        yield {'gap': params['x']}\n"
NET = "from torch import nn\ndef Net(in_features, out_features):\n    return nn.Linear(in_features, out_features)\n"
SWEEPS = {
    "mlp": {"data": "circle"},
    "model": {"data": "circle", "model": "net.py:Net"},
    "trainer": {"trainer": "train.py:fit", "metric": "gap", "goal": "min", "sweep": {"x": [1]}},
}


@pytest.fixture
def create_runner(tmp_path, monkeypatch):
    """Return a factory of runners whose worker reports after each epoch."""
    monkeypatch.setattr(worker, "_MIN_REPORT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(worker, "_MAX_REPORT_INTERVAL_SECONDS", 0)
    (tmp_path / "train.py").write_text(LOOP)
    (tmp_path / "net.py").write_text(NET)
    return lambda trainer_type, **settings: InlineRunner(
        SWEEPS[trainer_type] | {"fixed": {"epochs": 9}} | settings, tmp_path
    )


@pytest.mark.parametrize("trainer_type", SWEEPS)
@pytest.mark.parametrize("crash", [None, Crash("terminated", "it received SIGTERM")])
def test_node_loss_and_preemption_do_not_fail_a_fit(create_runner, trainer_type, crash):
    runner = create_runner(trainer_type)
    for _ in range(10):
        assert runner.dispatcher.acquire_job("a", 1, False)
        runner.dispatcher.release_job("a", crash)
    assert runner.finish_sweep().is_successful


@pytest.mark.parametrize("trainer_type", SWEEPS)
def test_crashes_with_progress_between_them_do_not_fail_a_fit(create_runner, trainer_type):
    runner = create_runner(trainer_type)
    for _ in range(8):
        runner.worker.assign_job(runner.dispatcher.acquire_job("a", 1, False))
        epochs = runner.sweep_state.rank_candidates()[0].trained_epochs
        while runner.sweep_state.rank_candidates()[0].trained_epochs == epochs:
            runner.dispatcher.record_report("a", runner.worker.run_until_report())
        runner.dispatcher.release_job("a", KILLED)
    assert runner.finish_sweep().is_successful


@pytest.mark.parametrize(("trainer_type", "crash_count"), [("mlp", 5), ("model", 4), ("trainer", 3)])
def test_repeated_crashes_without_progress_fail_a_fit_and_name_the_signal(create_runner, trainer_type, crash_count):
    runner = create_runner(trainer_type)
    for _ in range(crash_count):
        assert runner.dispatcher.acquire_job("a", 1, False)
        runner.dispatcher.release_job("a", SEGFAULT)
    (candidate,) = runner.finish_sweep().candidates
    assert candidate.state == "failed"
    assert "SIGSEGV" in candidate.error


def test_last_attempt_after_out_of_memory_runs_exclusively(create_runner):
    runner = create_runner("trainer", sweep={"x": [1, 2]})
    dispatcher = runner.dispatcher
    for _ in range(2):
        assert all(dispatcher.acquire_job(job_id, 2, False) for job_id in "ab")
        for job_id in "ab":
            dispatcher.release_job(job_id, KILLED)
    failing_value = dispatcher.acquire_job("a", 2, False).fit_requests[0].user_arguments["x"]
    assert dispatcher.acquire_job("b", 1, False) is None
    dispatcher.release_job("a", KILLED)
    states = {candidate.params["x"]: candidate.state for candidate in runner.finish_sweep().candidates}
    assert states == {failing_value: "failed", 3 - failing_value: "finished"}
