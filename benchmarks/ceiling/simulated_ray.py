"""Replaces Ray's core beneath Tune: actors are greenlets on a simulated clock, and calls cost their calibrated time."""

import heapq
import itertools
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import ray
from greenlet import getcurrent, greenlet
from ray.air.execution.resources import PlacementGroupResourceManager

from sweeper.engine.messages import Job, ResourceRequest, WorkerStatus
from sweeper.engine.trainable import SingleUsePayload
from sweeper.engine.worker import Worker

from .calibration import RayCosts
from .clock import SimulatedClock

_CORES_PER_NODE = 16
_LATENCY_SECONDS = 1e-3
_PLACEMENT_MODULE = "ray.air.execution.resources.placement_group"


class _Future:
    def __init__(self, pickled_value: bytes | None = None) -> None:
        self.pickled_value = pickled_value
        self.payload_bytes = 0
        """The size of the tensors, which `pickled_value` only describes."""


class _PlacementGroup:
    def __init__(self) -> None:
        self.future = _Future()

    def ready(self) -> _Future:
        return self.future


class _ResourceManager(PlacementGroupResourceManager):
    def __del__(self) -> None:
        """Keep the simulated placement groups from reaching Ray after the simulation."""


class SimulatedCluster:
    """A cluster of `worker_count` cores, each of which holds one placement group."""

    def __init__(
        self,
        worker_count: int,
        create_worker: Callable[[ResourceRequest], Worker],
        clock: SimulatedClock,
        costs: RayCosts,
    ) -> None:
        self.create_worker, self.clock, self.costs = create_worker, clock, costs
        self._worker_count = worker_count
        self._placement_groups: list[_PlacementGroup] = []
        self._wakeups: list[tuple[float, int, greenlet]] = []
        self._sequence_numbers = itertools.count()
        self.completed_futures: list[_Future] = []
        """Those completed during the current `ray.wait`."""
        self.requested_trial_ids: set[str] = set()
        self.received_bytes = 0

    @contextmanager
    def install(self) -> Iterator[None]:
        """Replace the functions through which Tune and sweeper reach Ray's core."""
        nodes = [
            {"NodeID": str(index), "Alive": True, "Resources": {"CPU": len(cores)}}
            for index, cores in enumerate(itertools.batched(range(self._worker_count), _CORES_PER_NODE, strict=False))
        ]
        actor_class = SimpleNamespace(remote=partial(_Actor, self))
        replacements = {
            "ray.nodes": lambda: nodes,
            "ray.wait": self._wait_for_futures,
            "ray.get": self._get_result,
            "ray.kill": lambda actor: None,
            "ray.cancel": lambda future: None,
            "ray.util.remove_placement_group": self._remove_placement_group,
            f"{_PLACEMENT_MODULE}.remove_placement_group": self._remove_placement_group,
            f"{_PLACEMENT_MODULE}.ResourceRequest.to_placement_group": lambda request: self._create_placement_group(),
            f"{_PLACEMENT_MODULE}.AcquiredResources.annotate_remote_entities": lambda *_: [actor_class],
            "ray.tune.execution.tune_controller.PlacementGroupResourceManager": _ResourceManager,
            "sweeper.engine.tuner.request_report": self._request_report,
            "sweeper.engine.supervisor.locate_actor": lambda actor: ("", "0", 0),
            "sweeper.engine.supervisor.run_on_node": self._inspect_worker,
        }
        with ExitStack() as patches:
            for target, replacement in replacements.items():
                patches.enter_context(patch(target, replacement))
            yield

    def schedule_wakeup(self, wakeup_time: float, coroutine: greenlet) -> None:
        """Resume `coroutine` once the driver's clock has reached `wakeup_time`."""
        heapq.heappush(self._wakeups, (wakeup_time, next(self._sequence_numbers), coroutine))

    def _create_placement_group(self) -> _PlacementGroup:
        self._placement_groups.append(group := _PlacementGroup())
        self._place_last_group()
        return group

    def _remove_placement_group(self, group: _PlacementGroup) -> None:
        self._placement_groups.remove(group)
        self._place_last_group()

    def _place_last_group(self) -> None:
        """Mark the last group that has a core as ready."""
        for group in self._placement_groups[: self._worker_count][-1:]:
            group.future.pickled_value = pickle.dumps(None)

    def _request_report(self, trial_id: str) -> None:
        self.clock.charge_time(self.costs.call_seconds)
        self.requested_trial_ids.add(trial_id)

    def _inspect_worker(self, node_id: str, inspect: Callable[[], object]) -> _Future:
        self.clock.charge_time(self.costs.call_seconds)
        return _Future(pickle.dumps(WorkerStatus(-1, is_idle=False)))

    def _get_result(self, future: _Future, timeout: float | None = None) -> Any:
        assert future.pickled_value is not None
        self.received_bytes += (byte_count := len(future.pickled_value) + future.payload_bytes)
        self.clock.charge_time(byte_count * self.costs.received_byte_seconds)
        return pickle.loads(future.pickled_value)

    def _wait_for_futures(
        self, futures: list[_Future], num_returns: int = 1, timeout: float = 0
    ) -> tuple[list[_Future], list[_Future]]:
        self.clock.charge_time(len(futures) * self.costs.waited_future_seconds)
        with self.clock.pause() as start_time:
            self._run_workers(now := start_time)
            ready_futures = [future for future in futures if future.pickled_value is not None]
            awaited_futures = set(futures)
            while len(ready_futures) < min(num_returns, len(futures)) and now < start_time + timeout:
                now = min(start_time + timeout, self._wakeups[0][0] if self._wakeups else start_time + timeout)
                self._run_workers(now)
                ready_futures += awaited_futures.intersection(self.completed_futures)
            del ready_futures[num_returns:]
            other_futures = list(awaited_futures.difference(ready_futures))
        self.clock.skip_time(now - start_time)
        return ready_futures, other_futures

    def _run_workers(self, end_time: float) -> None:
        self.completed_futures.clear()
        while self._wakeups and self._wakeups[0][0] <= end_time:
            self.clock.paused_time, _, coroutine = heapq.heappop(self._wakeups)
            coroutine.switch()


class _Actor:
    """The handle of a `_SimulatedTrial`, which executes its calls in order."""

    def __init__(self, cluster: SimulatedCluster, **arguments: Any) -> None:
        self._cluster, self._trial = cluster, _SimulatedTrial(cluster)
        self._calls: deque[tuple[str, bytes, _Future]] = deque()
        cluster.clock.charge_time(cluster.costs.actor_seconds)
        self._submit_call("reset", arguments["config"], storage=arguments["storage"])

    def __getattr__(self, method_name: str) -> SimpleNamespace:
        return SimpleNamespace(remote=partial(self._submit_call, method_name))

    def _submit_call(self, method_name: str, *args: Any, **kwargs: Any) -> _Future:
        cluster, message, future = self._cluster, ray.cloudpickle.dumps((args, kwargs)), _Future()
        cluster.clock.charge_time(cluster.costs.call_seconds + len(message) * cluster.costs.sent_byte_seconds)
        if not self._calls:
            cluster.schedule_wakeup(time.monotonic() + _LATENCY_SECONDS, greenlet(self._execute_calls))
        self._calls.append((method_name, message, future))
        return future

    def _execute_calls(self) -> None:
        while self._calls:
            method_name, message, future = self._calls[0]
            args, kwargs = pickle.loads(message)
            result: Any = getattr(self._trial, method_name, lambda *_, **__: {})(*args, **kwargs)
            _wait_for_driver_clock(self._cluster)
            future.pickled_value = pickle.dumps(result)
            future.payload_bytes = self._trial.payload_bytes if method_name == "train" else 0
            self._cluster.completed_futures.append(future)
            self._calls.popleft()


class _SimulatedTrial:
    """The methods of `PackTrial` that have an effect. Tune calls others, which return an empty dict."""

    def __init__(self, cluster: SimulatedCluster) -> None:
        self._cluster = cluster
        self._worker: Worker | None = None
        self.payload_bytes = 0

    def reset(self, config: dict[str, Any], storage: object) -> bool:
        self._worker = self._worker or self._cluster.create_worker(config["resource_request"])
        self._trial_id, self._config = config.pop("__trial_info__").trial_id, config
        self.assign_job(config["job"].consume())
        return True

    def assign_job(self, job: Job) -> None:
        assert self._worker is not None
        self._worker.assign_job(job)

    def train(self) -> dict[str, Any]:
        assert self._worker is not None
        report = self._worker.run_until_report(self._consume_report_request)
        self.payload_bytes = sum(
            len(update.checkpoint or b"") + len(update.best_weights or b"") for update in report.fit_updates
        )
        tune_fields = {"done": False, "training_iteration": 1, "time_this_iter_s": 1.0, "config": self._config}
        return {"report": SingleUsePayload(report), **tune_fields}

    def _consume_report_request(self) -> bool:
        _wait_for_driver_clock(self._cluster)
        is_requested = self._trial_id in self._cluster.requested_trial_ids
        self._cluster.requested_trial_ids.discard(self._trial_id)
        return is_requested


def _wait_for_driver_clock(cluster: SimulatedCluster) -> None:
    """Suspend the calling worker, whose clock runs ahead as it trains, until the driver's has caught up."""
    cluster.schedule_wakeup(time.monotonic(), getcurrent())
    getcurrent().parent.switch()
