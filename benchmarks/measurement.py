"""Measures the wall-clock time and peak memory of commands, and prints Markdown tables."""

import argparse
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import yaml

from sweeper.data.readers.mnist import get_mnist_files

from .compose import ComposeCluster
from .jobs import DENSE_FILE_NAME, write_dense_dataset

SWEEPER_EXECUTABLE = str(Path(sys.executable).with_name("sweeper"))
_SAMPLING_INTERVAL_SECONDS = 1.0
_EXCLUDED_VARIABLES = ("SWEEPER_WORKSPACE", "MLFLOW_TRACKING_URI", "PYTHONDONTWRITEBYTECODE")
"""Without the last, a checkout caches its bytecode, as an installed package does."""


class Measurement(NamedTuple):
    """The wall-clock time and peak memory of one command."""

    seconds: float
    peak_gigabytes: float
    """The peak total memory of the process tree, with shared pages counted once."""
    driver_peak_gigabytes: float
    """The peak resident memory of the root process, which for sweeper is the driver."""


def measure_command(
    command: Sequence[object], directory: Path, variables: Mapping[str, str] | None = None
) -> Measurement:
    """Run `command` in `directory` and return its Measurement. Raises RuntimeError if it fails."""
    environment = {name: value for name, value in os.environ.items() if name not in _EXCLUDED_VARIABLES}
    if "SWEEPER_DATA" in environment:
        environment["SWEEPER_DATA"] = os.path.abspath(environment["SWEEPER_DATA"])
    with tempfile.TemporaryFile("w+") as output:
        start_time, peak_tree_bytes, peak_root_bytes = time.perf_counter(), 0, 0
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=directory,
            env=environment | dict(variables or {}),
            stdout=output,
            stderr=output,
        )
        while not _wait_for_exit(process):
            with suppress(psutil.Error):
                root = psutil.Process(process.pid)
                peak_root_bytes = max(peak_root_bytes, root.memory_info().rss)
                peak_tree_bytes = max(
                    peak_tree_bytes, sum(map(_get_memory_bytes, [root, *root.children(recursive=True)]))
                )
        seconds = time.perf_counter() - start_time
        if process.wait():
            output.seek(0)
            raise RuntimeError(f"{command} failed:\n{output.read()[-4000:]}")
    return Measurement(seconds, peak_tree_bytes / 1e9, peak_root_bytes / 1e9)


def measure_local_sweep(content: dict[str, Any], directory: Path) -> Measurement:
    """Measure `sweeper run` on `content`. The sweep is named "sweep", and its workspace is `directory/.sweeper`."""
    if content.get("data") == DENSE_FILE_NAME:
        write_dense_dataset(directory / DENSE_FILE_NAME)
    (directory / "sweep.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    return measure_command([SWEEPER_EXECUTABLE, "run", "sweep.yaml"], directory)


def measure_submitted_sweep(content: dict[str, Any], compose: ComposeCluster) -> float:
    """Return the seconds of `submit --wait`, including the upload, worker startup and the last MLflow write."""
    if content.get("data") == "mnist":  # upload the files, so that the head downloads nothing
        content = content | {"data": str(Path(get_mnist_files()["train-images"]).parent.absolute())}
    with tempfile.TemporaryDirectory() as directory:
        (file := Path(directory, f"sweep-{secrets.token_hex(4)}.yaml")).write_text(yaml.safe_dump(content))
        start_time = time.perf_counter()
        process = subprocess.run(
            [SWEEPER_EXECUTABLE, "submit", file, "--wait", "--address", compose.address],
            env={"RAY_AUTH_TOKEN": compose.settings["RAY_AUTH_TOKEN"], "HOME": directory},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if process.returncode or "incomplete" in process.stdout:  # an aborted MLflow sync understates the time
            raise RuntimeError(f"submit failed:\n{process.stdout[-4000:]}")
        return time.perf_counter() - start_time


def parse_benchmark_arguments(
    parser: argparse.ArgumentParser, item_name: str, choices: Collection[str]
) -> argparse.Namespace:
    """Parse the command line. `names` in the result holds the selected `choices`, by default all of them."""
    parser.add_argument("names", nargs="*", metavar=item_name.upper(), help=f"default: all of {', '.join(choices)}")
    arguments = parser.parse_args()
    if unknown_names := set(arguments.names) - set(choices):
        parser.error(f"no {item_name} named {', '.join(unknown_names)}; there are {', '.join(choices)}")
    arguments.names = arguments.names or list(choices)
    return arguments


def print_row(*cells: object) -> None:
    """Print one Markdown table row."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    """Print a Markdown table's header and separator rows."""
    print_row(*cells)
    print_row(*["---"] * len(cells))


def _wait_for_exit(process: subprocess.Popen[bytes]) -> bool:
    """Wait one sampling interval at most, and return whether `process` has exited."""
    try:
        process.wait(_SAMPLING_INTERVAL_SECONDS)
    except subprocess.TimeoutExpired:
        return False
    return True


def _get_memory_bytes(process: psutil.Process) -> int:
    """Return the proportional set size, or the unique set size where that is unavailable; 0 if it cannot be read."""
    with suppress(psutil.Error):
        memory = process.memory_full_info()
        return getattr(memory, "pss", memory.uss)
    return 0
