"""The driver's work per report and per pack does not grow with the number of workers."""

import cProfile
import itertools
from types import SimpleNamespace

import pytest

from sweeper.driver import task_queue
from sweeper.engine.messages import JobReport, ResourceRequest, TrainJob
from sweeper.engine.resource_allocation import SlotAllocation
from sweeper.engine.trial_scheduler import TrialScheduler
from tests.support import InlineRunner
from trainers.interface import FitUpdate, ScoreRecord

LOOP_SWEEP = {"trainer": "train.py:fit", "metric": "x", "goal": "max", "fixed": {"epochs": 1}}


@pytest.fixture
def create_runner(tmp_path):
    (tmp_path / "train.py").write_text("def fit(params):\n    yield {}\n")
    runners = []

    def create(content, slot_count):
        runners.append(runner := InlineRunner(content | {"name": f"sweep{len(runners)}"}, tmp_path))
        runner.close_worker()
        runner.journal._connection.execute("PRAGMA synchronous = OFF")
        runner.dispatcher.slot_count = slot_count
        return runner

    yield create
    for runner in runners:
        runner.journal.close()


def start_loops(create_runner, slot_count, candidate_count):
    runner = create_runner(LOOP_SWEEP | {"sweep": {"x": list(range(candidate_count))}}, slot_count)
    scheduler = TrialScheduler(runner.dispatcher, SlotAllocation({ResourceRequest(1): slot_count}))
    for trial_id in map(str, range(slot_count)):
        assert scheduler.start_trial(trial_id)
        scheduler.mark_started(trial_id)
    return scheduler


def build_final_report(seconds=1.0):
    return JobReport([FitUpdate(0, "finished", 1, [ScoreRecord(1, 0, 0)], [(1, {"x": 0})], seconds)])


def test_call_count_of_report_is_independent_of_worker_count(create_runner):
    call_counts = []
    for slot_count in (4, 256):
        scheduler = start_loops(create_runner, slot_count, candidate_count=slot_count + 2)
        with cProfile.Profile() as profile:
            assert isinstance(scheduler.handle_report("0", build_final_report()), TrainJob)
        call_counts.append(sum(entry.callcount for entry in profile.getstats()))
    assert call_counts[1] < 1.2 * call_counts[0]


def test_ending_jobs_share_one_plan_until_few_remain(create_runner, monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr(task_queue, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    scheduler = start_loops(create_runner, slot_count=128, candidate_count=128)
    plan_training, plans = task_queue.plan_training, []
    monkeypatch.setattr(task_queue, "plan_training", lambda *args: plans.append(plan_training(*args)) or plans[-1])
    for trial_id in map(str, range(100)):
        assert scheduler.handle_report(trial_id, build_final_report()) == "park"
    assert 0 < len(plans) < 25
    for trial_id in map(str, range(100, 128)):
        scheduler.handle_report(trial_id, build_final_report())
    assert scheduler.job_source.is_finished


@pytest.mark.parametrize(
    ("slot_count", "candidate_count", "loop_count"), [(64, 1000, 2), (128, 1000, 4), (128, 512, 3)]
)
def test_loop_packs_grow_with_cluster_while_queue_is_long(create_runner, slot_count, candidate_count, loop_count):
    scheduler = start_loops(create_runner, slot_count, candidate_count)
    job = scheduler.handle_report("0", build_final_report(seconds=0.5))
    assert (len(job.fit_requests), job.interval_scale) == (loop_count, slot_count / 64)


def test_small_sweep_on_large_cluster_keeps_its_intervals(create_runner):
    runner = create_runner(LOOP_SWEEP | {"sweep": {"x": list(range(20))}}, slot_count=1024)
    assert runner.dispatcher.acquire_job("a", 1024, False).interval_scale == 1
