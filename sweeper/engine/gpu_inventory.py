"""Detects which of Ray's declared GPUs torch can use. Nodes without a GPU are not probed."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .nodes import run_on_node
from .resource_allocation import NodeResources

_PROBE_TIMEOUT_SECONDS = 120.0
_RESERVATION_TIMEOUT_SECONDS = 30.0


def _get_gpu_errors(gpu_count: int) -> list[str | None]:
    from trainers.device import get_gpu_error

    return [get_gpu_error(index) for index in range(gpu_count)]


@ray.remote(num_cpus=0, num_gpus=1)
class _Reservation:
    """Occupies one GPU. Ray cannot be told to avoid a device, so an unusable one is kept occupied."""

    def is_usable(self) -> bool:
        """Return whether torch can run on the reserved GPU."""
        return _get_gpu_errors(1) == [None]


@dataclass
class _Probe:
    result: ray.ObjectRef
    deadline: float
    errors: list[str | None] | None = None
    """For each GPU, why it is unusable. None until the probe has returned."""
    reservations: dict[ray.ObjectRef, Any] = field(default_factory=dict)
    """Actors, by the result of their `is_usable`."""
    is_reserving: bool = False


class GpuInventory:
    """Probes each node once. `notify` receives a message about unusable GPUs."""

    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._probes: dict[str, _Probe] = {}
        self.is_pending = False
        """Whether the last call of `get_usable_nodes` omitted a node that is still being probed."""
        self.error: str | None = None
        """The error of the first unusable GPU."""

    def get_usable_nodes(self, nodes: Mapping[str, NodeResources]) -> list[NodeResources]:
        """Advance the probes, and return the probed nodes with their usable GPUs only. Does not block."""
        probes = {
            node_id: self._poll_probe(node_id, int(gpu_count))
            for node_id, (_, gpu_count) in nodes.items()
            if gpu_count >= 1
        }
        if any(None in (probe.errors or ()) for probe in probes.values()):  # else no trial requests a GPU
            for node_id, probe in probes.items():
                self._reserve_unusable_gpus(node_id, probe)
        pending_ids = {node_id for node_id, probe in probes.items() if probe.errors is None or probe.is_reserving}
        self.is_pending = bool(pending_ids)
        return [
            (cpu_count, (probes[node_id].errors or []).count(None) if node_id in probes else 0)
            for node_id, (cpu_count, _) in nodes.items()
            if node_id not in pending_ids
        ]

    def _poll_probe(self, node_id: str, gpu_count: int) -> _Probe:
        if node_id not in self._probes:
            # With max_calls=1 the process exits, which frees its CUDA contexts.
            result = run_on_node(node_id, lambda: _get_gpu_errors(gpu_count), max_calls=1)
            self._probes[node_id] = _Probe(result, time.monotonic() + _PROBE_TIMEOUT_SECONDS)
        probe = self._probes[node_id]
        if probe.errors is None and (_is_ready(probe.result) or time.monotonic() > probe.deadline):
            try:
                probe.errors = ray.get(probe.result, timeout=1)
            except RayError as error:
                probe.errors = [f"the probe failed with {type(error).__name__}"] * gpu_count
            if errors := [error for error in probe.errors or () if error]:
                self.error = self.error or errors[0]
                self._notify(f"Not using {len(errors)} of a node's {gpu_count} GPUs: {errors[0]}")
        return probe

    def _reserve_unusable_gpus(self, node_id: str, probe: _Probe) -> None:
        """Occupy all of the node's GPUs at once, with one actor each, then release the usable ones."""
        if not any(probe.errors or ()):
            return
        if not probe.reservations:
            strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
            for _ in probe.errors or ():
                actor = _Reservation.options(scheduling_strategy=strategy).remote()  # type: ignore[attr-defined]
                probe.reservations[actor.is_usable.remote()] = actor
            probe.is_reserving, probe.deadline = True, time.monotonic() + _RESERVATION_TIMEOUT_SECONDS
        ready_results = list(filter(_is_ready, probe.reservations))
        probe.is_reserving &= len(ready_results) < len(probe.reservations) and time.monotonic() < probe.deadline
        for result in () if probe.is_reserving else ready_results:
            if probe.reservations[result] and _is_true(result):
                ray.kill(probe.reservations[result])
                probe.reservations[result] = None


def _is_ready(result: ray.ObjectRef) -> bool:
    return bool(ray.wait([result], timeout=0)[0])


def _is_true(result: ray.ObjectRef) -> bool:
    try:
        return bool(ray.get(result))
    except RayError:
        return False
