"""Which trial gets a pack and when it gives up its worker, with the real dispatcher and worker but no Ray."""

import itertools

import pytest
import torch

from sweeper.engine import trial_scheduler
from sweeper.engine.messages import JobReport, ResourceRequest
from sweeper.engine.resource_allocation import SlotAllocation
from sweeper.engine.trial_scheduler import TrialScheduler
from tests.support import InlineRunner, run_inline
from trainers.interface import FitUpdate
from trainers.pack_trainer import PackTrainer

CPU_REQUEST, GPU_REQUEST = ResourceRequest(1), ResourceRequest(0, 1)
SWEEP = {
    "data": "circle",
    "metric": "val_loss",
    "fixed": {"epochs": 2},
    "sweep": {"learning_rate": [0.01, 0.02, 0.03, 0.04], "lambda": [0, 0.01]},
}
PARTIAL_REPORT = JobReport(is_done=False)


@pytest.fixture
def dispatcher(tmp_path):
    runner = InlineRunner(SWEEP, tmp_path)
    with runner.journal:
        yield runner.dispatcher


@pytest.fixture
def long_pack_estimates(dispatcher, monkeypatch):
    get_estimate = dispatcher.get_preemption_estimate
    monkeypatch.setattr(dispatcher, "get_preemption_estimate", lambda trial_id: (60, get_estimate(trial_id)[1]))


def start_all_trials(scheduler, prefix="t"):
    """Return the size and the resource request of each pack that starts."""
    assignments = itertools.takewhile(bool, (scheduler.start_trial(f"{prefix}{index}") for index in itertools.count()))
    return [(len(job.fit_requests), request) for job, request in assignments]


def test_start_trial_fills_every_slot_starting_with_gpus(dispatcher):
    assert start_all_trials(TrialScheduler(dispatcher, SlotAllocation({GPU_REQUEST: 1, CPU_REQUEST: 3}))) == [
        (2, GPU_REQUEST),
        (2, CPU_REQUEST),
        (2, CPU_REQUEST),
        (2, CPU_REQUEST),
    ]


@pytest.mark.usefixtures("long_pack_estimates")
def test_pack_is_split_when_worker_joins(dispatcher):
    scheduler = TrialScheduler(dispatcher, SlotAllocation({CPU_REQUEST: 1}))
    assert start_all_trials(scheduler) == [(8, CPU_REQUEST)]
    assert scheduler.handle_report("t0", PARTIAL_REPORT) == "continue"
    scheduler.slots = SlotAllocation({CPU_REQUEST: 2})
    assert len(scheduler.handle_report("t0", PARTIAL_REPORT).fit_requests) == 4
    assert start_all_trials(scheduler, "u") == [(4, CPU_REQUEST)]


@pytest.mark.usefixtures("long_pack_estimates")
def test_pack_moves_from_cpu_to_idle_gpu(dispatcher):
    scheduler = TrialScheduler(dispatcher, SlotAllocation({CPU_REQUEST: 1}))
    start_all_trials(scheduler)
    scheduler.slots = SlotAllocation({GPU_REQUEST: 1, CPU_REQUEST: 1})
    assert scheduler.handle_report("t0", PARTIAL_REPORT) == "park"
    assert start_all_trials(scheduler, "u") == [(4, GPU_REQUEST)]
    assert scheduler.select_trials_to_wake() == ["t0"]
    assert len(scheduler.handle_report("t0", JobReport()).fit_requests) == 4


def start_two_trials_and_finish_first(dispatcher, is_second_started=True):
    """Return the scheduler, and its action for the first trial, whose fits have all failed."""
    scheduler = TrialScheduler(dispatcher, SlotAllocation({CPU_REQUEST: 2}))
    start_all_trials(scheduler)
    if is_second_started:
        scheduler.mark_started("t1")
    updates = [FitUpdate(index, "failed", 0, [], []) for index in range(4)]
    return scheduler, scheduler.handle_report("t0", JobReport(updates))


def test_idle_trial_is_parked_until_a_job_is_ready(dispatcher):
    scheduler, action = start_two_trials_and_finish_first(dispatcher)
    assert (action, scheduler.select_trials_to_wake()) == ("park", [])
    scheduler.detach_trial("t1")
    dispatcher.release_job("t1")
    assert (scheduler.select_trials_to_wake(), scheduler.select_trials_to_wake()) == (["t0"], [])
    assert len(scheduler.handle_report("t0", JobReport()).fit_requests) == 2


def test_idle_trial_passes_its_worker_to_pending_trial(dispatcher):
    assert start_two_trials_and_finish_first(dispatcher, is_second_started=False)[1] == "end"


@pytest.mark.parametrize("message", [trial_scheduler.IDLE_MESSAGE, trial_scheduler.YIELD_MESSAGE])
def test_parked_trial_is_released_after_timeout_or_for_another_sweep(dispatcher, monkeypatch, message):
    scheduler, _ = start_two_trials_and_finish_first(dispatcher)
    if message == trial_scheduler.IDLE_MESSAGE:
        monkeypatch.setattr(trial_scheduler, "_IDLE_TIMEOUT_SECONDS", -1)
    else:
        scheduler.slots = scheduler.slots.compute_fair_share([scheduler.slots.compute_demand(5)])
    assert scheduler.select_trials_to_wake() == ["t0"]
    assert scheduler.handle_report("t0", JobReport()) == "release"
    assert scheduler.release_messages == {"t0": message}


def test_early_report_is_requested_once_from_longest_pack(dispatcher, monkeypatch):
    scheduler = TrialScheduler(dispatcher, SlotAllocation({CPU_REQUEST: 3}))
    start_all_trials(scheduler)
    remaining_seconds = {"t0": 30, "t1": 60, "t2": 1}
    monkeypatch.setattr(dispatcher, "get_preemption_estimate", lambda trial_id: (remaining_seconds[trial_id], True))
    for trial_id in remaining_seconds:
        scheduler.mark_started(trial_id)
    assert scheduler.select_early_report_trials() == []
    scheduler.slots = SlotAllocation({CPU_REQUEST: 4})
    assert (scheduler.select_early_report_trials(), scheduler.select_early_report_trials()) == (["t1"], [])
    scheduler.slots = SlotAllocation({CPU_REQUEST: 9})
    assert scheduler.select_early_report_trials() == ["t0"]
    remaining_seconds["t1"] = 1
    assert scheduler.handle_report("t1", PARTIAL_REPORT) == "continue"
    remaining_seconds["t1"] = 60
    assert scheduler.select_early_report_trials() == ["t1"]


def test_sweep_releases_slots_above_its_share_and_requeues_fits(dispatcher):
    scheduler = TrialScheduler(dispatcher, all_slots := SlotAllocation({CPU_REQUEST: 2}))
    start_all_trials(scheduler)
    scheduler.handle_report("t0", PARTIAL_REPORT)
    scheduler.slots = all_slots.compute_fair_share([all_slots.compute_demand(5)])
    assert [scheduler.handle_report(trial_id, PARTIAL_REPORT) for trial_id in ("t1", "t0")] == ["release", "continue"]
    assert (start_all_trials(scheduler, "u"), dispatcher.count_ready_jobs(), scheduler.count_runnable_packs()) == (
        [],
        4,
        5,
    )


def test_oversubscribed_slot_is_released_after_time_slice(dispatcher, monkeypatch):
    single_slot = SlotAllocation({CPU_REQUEST: 1})
    scheduler = TrialScheduler(dispatcher, single_slot.compute_fair_share([single_slot.compute_demand(1)]))
    start_all_trials(scheduler)
    assert scheduler.handle_report("t0", PARTIAL_REPORT) == "continue"
    monkeypatch.setattr(trial_scheduler, "_TIME_SLICE_SECONDS", -1)
    assert scheduler.handle_report("t0", PARTIAL_REPORT) == "release"


def test_pack_of_dead_worker_is_dispatched_again(dispatcher):
    scheduler = TrialScheduler(dispatcher, SlotAllocation({CPU_REQUEST: 2}))
    start_all_trials(scheduler)
    assert scheduler.detach_trial("t1")
    dispatcher.release_job("t1")
    assert start_all_trials(scheduler, "u") == [(4, CPU_REQUEST)]


def test_pending_gpu_pack_moves_to_cpu_when_gpu_is_lost(dispatcher):
    scheduler = TrialScheduler(dispatcher, SlotAllocation({GPU_REQUEST: 1}))
    start_all_trials(scheduler)
    scheduler.slots = SlotAllocation({})
    assert not scheduler.has_unschedulable_trial()
    scheduler.slots = SlotAllocation({CPU_REQUEST: 1})
    assert scheduler.has_unschedulable_trial()
    scheduler.release_all_jobs()
    assert start_all_trials(scheduler, "u") == [(8, CPU_REQUEST)]


def test_out_of_memory_pack_is_halved_until_it_fits(tmp_path, monkeypatch):
    expected = run_inline(SWEEP | {"name": "reference"}, tmp_path)
    train_until_report = PackTrainer.train_until_report

    def train_with_memory_limit(pack, should_report):
        if len(runner.jobs[-1].fit_requests) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return train_until_report(pack, should_report)

    monkeypatch.setattr(PackTrainer, "train_until_report", train_with_memory_limit)
    runner = InlineRunner(SWEEP, tmp_path)
    results = runner.finish_sweep()
    assert [len(job.fit_requests) for job in runner.train_jobs] == [8, 4, 2, 2, 2, 2]
    assert results.is_successful
    assert {candidate.id: candidate.score for candidate in results.candidates} == pytest.approx(
        {candidate.id: candidate.score for candidate in expected.candidates}, rel=1e-4
    )
