"""Starts and stops a local Ray without the processes and delays that only a cluster needs.

Ray has no options for this. With two CPUs, a start costs 1.9 s of CPU time instead of 6.6 s. If this module cannot
be imported, `open_ray_session` falls back to a plain `ray.init`.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import ray
from ray._private import services, utils
from ray._private.node import Node
from ray._raylet import (  # type: ignore[attr-defined]
    DASHBOARD_AGENT_LISTEN_PORT_NAME,
    METRICS_AGENT_PORT_NAME,
    METRICS_EXPORT_PORT_NAME,
    RUNTIME_ENV_AGENT_PORT_NAME,
    persist_port,
)

from ..preload_plan import PRELOAD_MODULE, PreloadPlan

_WORKER_COUNT_OPTION = "--num_prestart_python_workers="
_SYSTEM_CONFIG = {
    "worker_niceness": 0,  # see NORMAL_PRIORITY_ENVIRONMENT
    "enable_metrics_collection": False,
    "gcs_rpc_server_reconnect_timeout_s": 10,  # after which the processes of a killed driver exit
    "raylet_client_connect_timeout_milliseconds": 20,  # between attempts
    "raylet_client_num_connect_attempts": 1500,
}
_STUB_AGENT_COMMAND = [sys.executable, "-S", "-c", "import sys; sys.stdin.read()"]
"""Replaces the agents for metrics and runtime environments, which the raylet requires. It exits with the raylet."""
_STUB_AGENT_PORTS = {
    METRICS_AGENT_PORT_NAME: -1,
    METRICS_EXPORT_PORT_NAME: -1,
    DASHBOARD_AGENT_LISTEN_PORT_NAME: -1,
    RUNTIME_ENV_AGENT_PORT_NAME: 9,
}
"""The raylet blocks until the agents publish these. The last must be valid, so it is a closed port."""


class _MinimalNode(Node):
    def start_api_server(self, **_: Any) -> None: ...

    def start_monitor(self) -> None: ...

    def start_log_monitor(self) -> None: ...

    def start_raylet(self, *args: Any, **kwargs: Any) -> None:
        for port_name, port in _STUB_AGENT_PORTS.items():
            persist_port(self._session_dir, self._node_id, port_name, port)
        with (
            patch.object(utils, "get_dashboard_dependency_error", ImportError),  # skips their import
            patch.object(
                services, "_build_python_executable_command_memory_profileable", lambda *_: _STUB_AGENT_COMMAND
            ),
        ):
            super().start_raylet(*args, **kwargs)
        for _ in range(100):  # Ray polls only once a second
            if self.get_gcs_client().get_all_node_info():
                break
            time.sleep(0.01)

    def kill_all_processes(self, *_: Any, **__: Any) -> None:
        """Send SIGKILL. The processes hold no state, and Ray would wait a second for each to exit."""
        for _name, process in self.live_processes():
            with suppress(psutil.NoSuchProcess):
                parent = psutil.Process(process.pid)
                parent.suspend()  # so that it starts no further child
                for descendant in (*parent.children(recursive=True), parent):
                    with suppress(psutil.NoSuchProcess):
                        descendant.kill()
            process.wait()


@contextmanager
def start_embedded_ray(
    temporary_directory: Path, preload_plan: PreloadPlan | None, **init_options: Any
) -> Iterator[None]:
    """Call `ray.init` with a minimal node, and kill its processes on exit.

    Ray starts one worker per CPU, or those of `preload_plan`, which costs no time or memory for idle CPUs.
    """
    system_config = _SYSTEM_CONFIG | {
        "preload_python_modules": [PRELOAD_MODULE] if preload_plan else [],
        # By default the limit is the free CPUs, so Ray kills the idle workers for which Tune has just reserved them.
        "num_workers_soft_limit": preload_plan.worker_count if preload_plan else init_options["num_cpus"],
    }
    start_process = services.start_ray_process

    def start_process_with_plan(command: list[str], *args: Any, **kwargs: Any) -> Any:
        if preload_plan:
            option = f"{_WORKER_COUNT_OPTION}{preload_plan.worker_count}"
            command = [option if part.startswith(_WORKER_COUNT_OPTION) else part for part in command]
        return start_process(command, *args, **kwargs)

    with (
        patch("ray._private.node.Node", _MinimalNode),
        patch.object(services, "start_ray_process", start_process_with_plan),
    ):
        ray.init(**init_options, _temp_dir=str(temporary_directory), _system_config=system_config)
    node = ray._private.worker._global_node
    assert node is not None
    try:
        yield
    finally:
        node.kill_all_processes()
