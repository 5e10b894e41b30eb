"""Measures what Ray's calls cost the driver's process, on real actors."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

_ACTOR_COUNT, _PAYLOAD_BYTES, _PENDING_COUNT = 4, 1_000_000, 500
_IDLE_SAMPLE_SECONDS = 1.0


class RayCosts(NamedTuple):
    """CPU seconds of all threads of the driver's process."""

    actor_seconds: float
    """To create a placement group and its actor."""
    call_seconds: float
    """To call an actor, wait for the result and get it."""
    sent_byte_seconds: float
    received_byte_seconds: float
    waited_future_seconds: float
    """For each future that `ray.wait` is given."""


def measure_ray_costs() -> RayCosts:
    """Return the costs on the Ray instance that this process is connected to."""

    @ray.remote(num_cpus=0.01)
    class Responder:
        def create_response(self, payload: bytes = b"", byte_count: int = 0, delay_seconds: float = 0) -> bytes:
            time.sleep(delay_seconds)
            return bytes(byte_count)

    def start_actor() -> None:
        groups.append(ray.util.placement_group([{"CPU": 0.01}]))
        ray.get(groups[-1].ready())
        strategy = PlacementGroupSchedulingStrategy(groups[-1])
        actors.append(Responder.options(scheduling_strategy=strategy).remote())  # type: ignore[attr-defined]
        ray.get(actors[-1].create_response.remote())

    def call_actors(*arguments: Any) -> None:
        for future in [actor.create_response.remote(*arguments) for actor in actors[:_ACTOR_COUNT]]:
            ray.get(ray.wait([future])[0][0])

    actors: list[Any] = []
    groups: list[Any] = []
    start_actor()  # exports the class
    actor_seconds = _measure_cpu_seconds(start_actor, _ACTOR_COUNT - 1)
    call_seconds = _measure_cpu_seconds(call_actors, 250) / _ACTOR_COUNT
    sent_byte_seconds, received_byte_seconds = (
        max(0, _measure_cpu_seconds(call, 25) / _ACTOR_COUNT - call_seconds) / _PAYLOAD_BYTES
        for call in (lambda: call_actors(bytes(_PAYLOAD_BYTES)), lambda: call_actors(b"", _PAYLOAD_BYTES))
    )
    futures = [actors[0].create_response.remote(delay_seconds=60) for _ in range(_PENDING_COUNT)]
    future_seconds = _measure_cpu_seconds(lambda: ray.wait(futures, timeout=1e-3), 100) / _PENDING_COUNT
    for group in groups:
        ray.util.remove_placement_group(group)
    return RayCosts(actor_seconds, call_seconds, sent_byte_seconds, received_byte_seconds, future_seconds)


def _measure_cpu_seconds(function: Callable[[], object], repeat_count: int) -> float:
    """Return the mean CPU time of a call, less what Ray's threads use while the process is idle."""
    start_seconds = time.process_time()
    time.sleep(_IDLE_SAMPLE_SECONDS)
    idle_fraction = (time.process_time() - start_seconds) / _IDLE_SAMPLE_SECONDS
    start_seconds, start_time = time.process_time(), time.monotonic()
    for _ in range(repeat_count):
        function()
    return (time.process_time() - start_seconds - idle_fraction * (time.monotonic() - start_time)) / repeat_count
