"""Starts a Ray head on loopback, with its own ports, token and home directory."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from benchmarks.compose import find_free_ports
from sweeper.engine.jobs_api import JobsClient
from sweeper.errors import SweeperError
from sweeper.network_isolation import prepare_local_ray_environment
from tests.support import build_environment, wait_until

BIN_DIRECTORY = Path(sys.executable).parent


@contextmanager
def start_local_head(options, **variables):
    """Run `ray start --head` with the dict `options`, and yield its address, token, home directory and process."""
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home:
        path = f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"
        environment = build_environment(**prepare_local_ray_environment(Path(home)), PATH=path, **variables)
        ports = dict(zip(("port", "dashboard-port", "ray-client-server-port"), find_free_ports(3), strict=True))
        options = ports | {"object-store-memory": 10**8, "node-ip-address": "127.0.0.1"} | options
        options |= {"dashboard-agent-listen-port": 0, "min-worker-port": 0, "max-worker-port": 0}
        arguments = [f"--{name}={value}" for name, value in options.items()]
        command = [BIN_DIRECTORY / "ray", "start", "--head", "--block", *arguments]
        process = psutil.Popen(command, cwd=home, env=environment, stdout=subprocess.DEVNULL)
        try:
            address, token = f"http://127.0.0.1:{options['dashboard-port']}", environment["RAY_AUTH_TOKEN"]
            wait_until(lambda: list_nodes(address, token) or process.poll() is not None, 200)
            assert process.returncode is None, "`ray start` has exited"
            yield SimpleNamespace(address=address, token=token, home=Path(home), process=process)
        finally:
            kill_process_tree(process)


def list_nodes(address, token):
    """Return the resources of the live nodes, or None if the cluster does not respond."""
    with pytest.MonkeyPatch.context() as patch, suppress(SweeperError):
        patch.setenv("RAY_AUTH_TOKEN", token)
        return JobsClient(address).list_nodes()
    return None


def kill_process_tree(root_process):
    """Kill a `psutil.Popen` and its descendants."""
    descendants = root_process.children(recursive=True) if root_process.poll() is None else []
    for process in (root_process, *descendants):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    root_process.wait()
