"""Hung and slow candidates, with the real dispatcher and simulated workers on a simulated clock."""

import math
import random
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from sweeper.driver import dispatcher as dispatcher_module
from sweeper.driver import watchdog
from sweeper.engine.messages import JobReport, TrainJob, WorkerStatus
from tests.support import InlineRunner
from trainers.interface import FitUpdate, ScoreRecord

EPOCHS = 4


@dataclass
class SimulatedWorker:
    job: TrainJob
    index: int = 0
    epoch: int = 0
    epoch_end_time: float = 0.0


class Simulation:
    """`get_seconds` maps a candidate's parameter `x` to the duration of its epochs."""

    def __init__(self, directory, monkeypatch, get_seconds, slot_count=1, is_idle=True, **settings):
        self.time = 0.0
        monkeypatch.setattr(watchdog, "monotonic", lambda: self.time)
        monkeypatch.setattr(dispatcher_module, "time", SimpleNamespace(monotonic=lambda: self.time))
        (directory / "train.py").write_text("def fit(params):\n    yield {}\n")
        content = {"trainer": "train.py:fit", "metric": "x", "goal": "max", "fixed": {"epochs": EPOCHS}}
        deadline = int(settings["time_limit"][:-1]) if "time_limit" in settings else None
        self.runner = InlineRunner(content | {"sweep": {"x": list(range(8))}} | settings, directory, deadline)
        self.runner.close_worker()
        self.dispatcher, self.workers, self.aborted_values = self.runner.dispatcher, {}, []
        self._get_seconds, self._slot_count, self._is_idle = get_seconds, slot_count, is_idle

    def run(self, max_seconds):
        """Return the state of each candidate, by `x`."""
        dispatcher = self.dispatcher
        while not dispatcher.is_finished and self.time < max_seconds:
            for job_id in sorted({str(index) for index in range(self._slot_count)} - set(self.workers)):
                if job := dispatcher.acquire_job(job_id, self._slot_count - len(self.workers), False):
                    dispatcher.record_start(job_id)
                    self.workers[job_id] = worker = SimulatedWorker(job, epoch=job.fit_requests[0].epoch)
                    self._begin_epoch(worker)
            end_times = [worker.epoch_end_time for worker in self.workers.values()]
            self.time = min([self.time + max(1, self.time / 200), *end_times])
            for job_id in [job_id for job_id, worker in self.workers.items() if worker.epoch_end_time <= self.time]:
                self._end_epoch(job_id)
            for job_id in dispatcher.begin_inspections():
                dispatcher.record_inspection(job_id, WorkerStatus(self.workers[job_id].index, self._is_idle))
            for job_id in dispatcher.select_jobs_to_abort(self._slot_count):
                self.aborted_values.append(self._get_value(self.workers.pop(job_id)))
                dispatcher.release_job(job_id)
        return {result.params["x"]: result.state for result in self.runner.sweep_state.rank_candidates()}

    def _get_value(self, worker):
        return worker.job.fit_requests[worker.index].user_arguments["x"]

    def _begin_epoch(self, worker):
        worker.epoch_end_time = self.time + self._get_seconds(self._get_value(worker))

    def _end_epoch(self, job_id):
        worker = self.workers[job_id]
        value, fit_requests = self._get_value(worker), worker.job.fit_requests
        worker.epoch += 1
        state = "finished" if worker.epoch == EPOCHS else "running"
        seconds = self._get_seconds(value)
        report = JobReport(
            [FitUpdate(worker.index, state, worker.epoch, [ScoreRecord(1, value, 0)], [], seconds)], False
        )
        if worker.epoch == fit_requests[worker.index].target_epoch:
            worker.index += 1
            report.is_done = worker.index == len(fit_requests) or seconds >= 4
            worker.epoch = 0 if report.is_done else fit_requests[worker.index].epoch
        self.dispatcher.record_report(job_id, report)
        if report.is_done:
            del self.workers[job_id]
            self.dispatcher.release_job(job_id)
        else:
            self._begin_epoch(worker)


@pytest.mark.parametrize("seed", range(12))
def test_no_candidate_fails_and_all_that_do_not_hang_finish(tmp_path, monkeypatch, seed):
    generator = random.Random(seed)
    durations = generator.choices([0.01, 0.01, 3, 200, math.inf], k=8)
    slot_count, is_idle = generator.randint(1, 3), generator.random() < 0.5
    simulation = Simulation(tmp_path, monkeypatch, durations.__getitem__, slot_count, is_idle)
    states = simulation.run(max_seconds=10**6)
    assert {x for x, state in states.items() if state == "finished"} == {
        x for x, seconds in enumerate(durations) if seconds < math.inf
    }
    assert "failed" not in states.values()


def test_uniformly_slow_epochs_that_use_the_cpu_are_never_aborted(tmp_path, monkeypatch):
    simulation = Simulation(tmp_path, monkeypatch, lambda x: 1800, slot_count=2, is_idle=False)
    assert set(simulation.run(max_seconds=10**6).values()) == {"finished"}
    assert (simulation.aborted_values, simulation.runner.events) == ([], [])


def test_a_slow_loop_keeps_running_while_another_slot_takes_the_rest_of_its_pack(tmp_path, monkeypatch):
    simulation = Simulation(tmp_path, monkeypatch, lambda x: 500 if x == 3 else 0.01, slot_count=2)
    assert [x for x, state in simulation.run(max_seconds=20).items() if state != "finished"] == [3]
    assert set(simulation.run(max_seconds=2100).values()) == {"finished"}
    assert simulation.aborted_values == []


@pytest.mark.parametrize("slot_count", [1, 2])
def test_proposal_batches_and_rungs_do_not_wait_for_a_hung_candidate(tmp_path, monkeypatch, slot_count):
    settings = {"search": {"method": "tpe", "candidates": 16}, "halving": {"min_epochs": 1}}
    settings |= {"sweep": {"x": {"min": 0.0, "max": 1.0}}}
    simulation = Simulation(tmp_path, monkeypatch, lambda x: math.inf if x == hung_value else 1, slot_count, **settings)
    hung_value = simulation.runner.sweep_state.proposals[2].params["x"]
    states = simulation.run(max_seconds=200)
    assert len(states) == 16
    assert states.pop(hung_value) == "running"
    assert states[max(states)] == "finished"
    assert simulation.runner.events[0].text.startswith(f"Stalled, x={hung_value}")


@pytest.mark.parametrize("hung_value", [0, 3])
def test_the_time_limit_stops_and_names_a_hung_candidate(tmp_path, monkeypatch, hung_value):
    simulation = Simulation(tmp_path, monkeypatch, lambda x: math.inf if x == hung_value else 0.01, time_limit="25s")
    states = simulation.run(max_seconds=37)
    assert simulation.dispatcher.is_finished
    assert simulation.dispatcher.is_timed_out
    assert {x: state for x, state in states.items() if state != "finished"} == {hung_value: "pending"}
    assert simulation.runner.events[-1].text.startswith(f"Stopped at the time limit, x={hung_value}:")


def test_an_epoch_of_the_usual_length_may_end_after_the_time_limit(tmp_path, monkeypatch):
    simulation = Simulation(tmp_path, monkeypatch, lambda x: 90, is_idle=False, time_limit="100s")
    simulation.run(max_seconds=1000)
    assert (simulation.time, simulation.aborted_values) == (180, [])


def test_a_job_whose_worker_has_died_is_not_reported_as_hung(tmp_path, monkeypatch):
    simulation = Simulation(tmp_path, monkeypatch, lambda x: math.inf, time_limit="25s")
    simulation.run(max_seconds=1)
    simulation.dispatcher.record_worker_loss("0")
    simulation.time = 100
    assert (simulation.dispatcher.select_jobs_to_abort(1), simulation.runner.events) == ([], [])
