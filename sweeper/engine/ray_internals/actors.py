"""Reaches the actor of a trial and its status file, also while the actor hangs and after it has died."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray._private import state


class ActorLocation(NamedTuple):
    """The process that runs an actor, or that ran it last."""

    actor_id: str
    node_id: str
    process_id: int


def get_trial_actor(trial: Any) -> Any:
    """Return the handle of a running trial's actor. Tune has no public accessor, and cannot kill a hung trial."""
    return trial.temporary_state.ray_actor


def resume_trial(controller_wrapper: Any, trial: Any) -> None:
    """Start the next step of a trial for which a scheduler returned NOOP. Tune has no public call for it."""
    if trial.status == trial.RUNNING:  # Tune may have stopped all trials meanwhile
        controller_wrapper._tune_controller._schedule_trial_train(trial)


def locate_actor(actor: Any) -> ActorLocation:
    """Return the actor's location. The public `ray.util.state` needs the dashboard, which an embedded Ray lacks."""
    actor_id = actor._actor_id.hex()
    record = state.actors(actor_id)
    return ActorLocation(actor_id, record["Address"]["NodeID"], record["Pid"])


def get_status_path(actor_id: str) -> Path:
    """Return the path of a worker's status file. Call it on the worker's node.

    Ray's log directory is removed with the session, but has no public accessor. The fallback is the system's
    temporary directory.
    """
    node = getattr(ray._private.worker, "_global_node", None)
    return Path(node.get_logs_dir_path() if node else tempfile.gettempdir(), f"sweeper-{actor_id}.status")
