"""Changes to Tune for which it has no options. Without them, it has its default behaviour."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError

from .optional_patch import patch_if_present

OUT_OF_MEMORY_CAUSE = "Ray killed it because its node ran out of memory"
_ACTOR_MANAGER = "ray.air.execution._internal.actor_manager.RayActorManager"
_FUNCTION_MANAGER = "ray._private.function_manager.FunctionActorManager"
_BATCH_WAIT_SECONDS_PER_FUTURE = 1e-4
"""Batches are at least this far apart, which keeps the scans at a few percent of the time."""
_MIN_BATCHED_FUTURES = 16
_MAX_BATCH_SECONDS = 0.25
"""Signals are handled and parked trials woken only between two batches."""


@contextmanager
def patch_tune() -> Iterator[None]:
    """Apply the patches for the duration of the block."""
    with (
        patch_if_present(f"{_ACTOR_MANAGER}._actor_task_failed", _treat_errors_as_actor_deaths),
        patch_if_present(f"{_ACTOR_MANAGER}.next", _handle_events_in_batches),
        # Each new trial would fetch its class from Ray's key-value store several times.
        patch_if_present("ray.tune.experiment.trial.get_trainable_cls", cache),
        patch_if_present("ray.tune.experiment.trial.validate_trainable", cache),
        # For its usage statistics, Tune would import MLflow. That costs 1.7 s.
        patch_if_present("ray.air._internal.usage.tag_callbacks", lambda _: lambda callbacks: False),
        patch_if_present("ray.tune.execution.tune_controller.TuneController.checkpoint", _skip_periodic_snapshots),
        # Ray disassembles each actor class for an identifier that it does not use. That costs 0.1 s.
        patch_if_present(f"{_FUNCTION_MANAGER}.compute_collision_identifier", lambda _: lambda manager, code: b""),
        # Tune would send the driver's AWS keys to workers, in a runtime environment that needs new processes.
        patch_if_present("ray.tune.execution.class_cache.DEFAULT_ENV_VARS", lambda _: {}),
        patch_if_present("ray.tune.execution.class_cache.ENV_VARS_TO_PROPAGATE", lambda _: ()),
    ):
        yield


def _handle_events_in_batches(handle_next_event: Callable[..., bool]) -> Callable[..., bool]:
    """A step of Tune's loop scans all trials and futures, and would then handle only one event."""
    start_time = 0.0

    def handle_ready_events(manager: Any, timeout: float | None = None) -> bool:
        nonlocal start_time  # of the last batch
        has_event = handle_next_event(manager, timeout)
        events = (manager._actor_state_events, manager._actor_task_events)
        futures = [future for event_manager in events for future in event_manager.get_futures()]
        if not (has_event or futures or manager._resource_manager.get_resource_futures()):
            time.sleep(timeout or 0)  # all trials are parked, and `ray.wait` has returned at once
        elif len(futures) >= _MIN_BATCHED_FUTURES:
            wait_seconds = max(0, start_time + len(futures) * _BATCH_WAIT_SECONDS_PER_FUTURE - time.monotonic())
            ready_futures, _ = ray.wait(futures, num_returns=len(futures), timeout=wait_seconds)
            random.shuffle(ready_futures)
            start_time = time.monotonic()
            for future in ready_futures:
                for event_manager in events:
                    if future in event_manager._tracked_futures:  # an earlier event may have discarded it
                        event_manager.resolve_future(future)
                if time.monotonic() - start_time > _MAX_BATCH_SECONDS:
                    break
        return has_event

    return handle_ready_events


def _skip_periodic_snapshots(save_snapshot: Callable[..., None]) -> Callable[..., None]:
    """The journal holds all state. Tune's first snapshot would import Ray Data, which costs 0.6 s."""

    def save_forced_snapshot(controller: Any, force: bool = False, wait: bool = False) -> None:
        if force:  # Tune reads it when `fit` returns
            save_snapshot(controller, force, wait)

    return save_forced_snapshot


def _treat_errors_as_actor_deaths(handle_error: Callable[..., None]) -> Callable[..., None]:
    """Tune would abort all trials on Ray's other errors, as when the memory monitor kills one worker."""

    def handle_any_error(manager: Any, tracked_actor_task: Any, exception: Exception) -> None:
        if not isinstance(exception, RayActorError | RayTaskError):
            cause = OUT_OF_MEMORY_CAUSE if isinstance(exception, OutOfMemoryError) else type(exception).__name__
            exception = RayActorError(error_msg=f"{exception}\n{cause}")
        handle_error(manager, tracked_actor_task, exception)

    return handle_any_error
