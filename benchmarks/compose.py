"""A temporary compose cluster, started through `make cluster` and isolated from the user's cluster."""

import os
import secrets
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_REPOSITORY_ROOT = Path(__file__).parents[1]


class ComposeCluster:
    """A compose project with a unique name and free ports. Its settings file is written to `directory`."""

    def __init__(self, directory: Path) -> None:
        jobs_port, mlflow_port = find_free_ports(2)
        self.address, self.mlflow_url = f"http://127.0.0.1:{jobs_port}", f"http://127.0.0.1:{mlflow_port}"
        self.settings_file = directory / "cluster.env"
        excluded_prefixes = ("RAY_", "POSTGRES_", "SWEEPER_MLFLOW_", "MAKE")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)}
        self._variables = inherited | {
            "COMPOSE_PROJECT_NAME": f"sweeper-test-{secrets.token_hex(3)}",
            "SWEEPER_IMAGE": "sweeper:test",
            "SWEEPER_JOBS_PORT": str(jobs_port),
            "SWEEPER_MLFLOW_PORT": str(mlflow_port),
            "SWEEPER_WORKER_CPUS": "1",
            "SWEEPER_OBJECT_STORE_BYTES": "1000000000",
        }

    @property
    def settings(self) -> dict[str, str]:
        """The variables that `make cluster` wrote, including the secrets."""
        return dict(line.split("=", 1) for line in self.settings_file.read_text().splitlines())

    @property
    def mlflow_password(self) -> str:
        """The password of MLflow's user `sweeper`."""
        return self.settings["SWEEPER_MLFLOW_PASSWORD"]

    def run_make(self, *arguments: str) -> str:
        """Run `make` for this cluster and return its standard output."""
        return self.run_command("make", "--old-file=install", f"CLUSTER_ENV={self.settings_file}", *arguments)

    def __call__(self, *arguments: str, **variables: str) -> str:
        """Run `docker compose` for this cluster and return its standard output."""
        file_options = ("--env-file", str(self.settings_file), "--file", "docker/compose.yaml")
        return self.run_command("docker", "compose", *file_options, *arguments, **variables)

    def scale_workers(self, worker_count: int) -> None:
        """Set the number of worker containers and wait until they are healthy."""
        self("up", "--detach", "--wait", "--no-recreate", "--no-deps", f"--scale=worker={worker_count}", "worker")

    def run_command(self, *command: str, **variables: str) -> str:
        """Run `command` in the repository root and return its standard output. Raises RuntimeError if it fails."""
        environment = self._variables | variables
        process = subprocess.run(command, cwd=_REPOSITORY_ROOT, env=environment, capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(f"{' '.join(command)} failed:\n{(process.stdout + process.stderr)[-4000:]}")
        return process.stdout


@contextmanager
def start_temporary_cluster(worker_count: int) -> Iterator[ComposeCluster]:
    """Yield a running cluster of `worker_count` single-core workers, then remove it and its volumes."""
    with tempfile.TemporaryDirectory(prefix="sweeper-compose-") as directory:
        compose = ComposeCluster(Path(directory))
        try:
            compose.run_make("cluster", f"WORKERS={worker_count}")
            yield compose
        finally:
            if compose.settings_file.exists():
                compose("down", "--volumes", "--remove-orphans", "--timeout=0")


def find_free_ports(count: int) -> list[int]:
    """Return `count` distinct unused loopback ports."""
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]
