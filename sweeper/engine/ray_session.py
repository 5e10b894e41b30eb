"""Connects to Ray: an embedded instance on loopback, or the cluster that this process runs on."""

import atexit
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ..garbage_collection import suspend_garbage_collection
from ..network_isolation import TELEMETRY_OPT_OUT_ENVIRONMENT, prepare_local_ray_environment
from .cpu_limits import count_usable_cpus
from .preload_plan import PreloadPlan
from .ray_internals.settings import LEGACY_OUTPUT_ENVIRONMENT, NORMAL_PRIORITY_ENVIRONMENT
from .ray_internals.tune_import import import_tune
from .temporary_directory import create_temporary_directory

_DRIVER_ENVIRONMENT = LEGACY_OUTPUT_ENVIRONMENT | {
    "RAY_DEDUP_LOGS": "0",
    "RAY_SCHEDULER_EVENTS": "0",  # a cluster at its maximum size would log each pending request every few seconds
    "RAY_COLOR_PREFIX": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # the journal holds all state
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # the searcher limits the pending trials
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",  # the supervisor logs them, except for the workers that it kills
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_WARN_THRESHOLD_S": "1000",
}
_SHUTDOWN_TIMEOUT_SECONDS = 5.0


@contextmanager
def open_ray_session(on_cluster: bool, marker_file: Path, preload_plan: PreloadPlan | None) -> Iterator[Path]:
    """Connect to Ray, and yield a private temporary directory, whose path `marker_file` holds meanwhile."""
    with create_temporary_directory(marker_file) as temporary_directory, patch.dict(os.environ), ExitStack() as cleanup:
        os.environ.update(TELEMETRY_OPT_OUT_ENVIRONMENT | _DRIVER_ENVIRONMENT)
        if not on_cluster:
            os.environ.update(prepare_local_ray_environment(temporary_directory))
        # Ray adds the working directory to its workers' path, where a user's trainers.py would shadow our package.
        with chdir(temporary_directory), suspend_garbage_collection():
            import ray

            if on_cluster:
                cleanup.callback(_disconnect_ray)
                ray.init(
                    address=os.environ.get("RAY_ADDRESS", "auto"),
                    logging_level=logging.WARNING,
                    runtime_env={"env_vars": NORMAL_PRIORITY_ENVIRONMENT},
                )
            else:
                _start_local_ray(cleanup, temporary_directory, preload_plan)
                cleanup.callback(_disconnect_ray)
            import_tune()
        yield temporary_directory


def _start_local_ray(cleanup: ExitStack, temporary_directory: Path, preload_plan: PreloadPlan | None) -> None:
    import ray

    options: dict[str, Any] = {
        "address": "local",
        "num_cpus": count_usable_cpus(),
        "include_dashboard": False,
        "log_to_driver": False,
        "logging_level": logging.WARNING,
    }
    try:
        from .ray_internals.embedded_node import start_embedded_ray
    except ImportError:
        ray.init(**options)
    else:
        os.environ.update(preload_plan.build_environment(temporary_directory) if preload_plan else {})
        cleanup.enter_context(start_embedded_ray(temporary_directory, preload_plan, **options))


def _disconnect_ray() -> None:
    """Call `ray.shutdown` with a timeout, because it can hang and nothing depends on its completion."""
    import ray

    atexit.unregister(ray.shutdown)
    thread = threading.Thread(target=ray.shutdown, daemon=True)
    thread.start()
    thread.join(_SHUTDOWN_TIMEOUT_SECONDS)
