"""Lets the workers of an embedded Ray import their libraries while the driver imports Tune and sends the data."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path

PRELOAD_MODULE = f"{__package__}.preload"
COMPILING_MARKER_NAME = "compiling"
_VARIABLE = "SWEEPER_PRELOAD"
_MARKER_PREFIX = "preloaded-"
_TIMEOUT_SECONDS, _POLL_INTERVAL_SECONDS = 30.0, 0.01


@dataclass(frozen=True)
class PreloadPlan:
    """How many workers start with Ray, and what they load."""

    worker_count: int
    thread_count: int
    """The BLAS threads of each worker."""
    needs_torch: bool

    def build_environment(self, marker_directory: Path) -> dict[str, str]:
        """Return the variables from which a worker's `read_environment` restores the plan."""
        return {_VARIABLE: json.dumps([str(marker_directory), *astuple(self)])}

    def wait_for_workers(self, marker_directory: Path, poll: Callable[[], None], notify: Callable[[str], None]) -> None:
        """Wait until the workers have loaded. For a trial that came earlier, Ray would start a duplicate worker.

        `poll` may raise to end the wait. `notify` receives a message if the kernel is being compiled.
        """
        deadline = time.monotonic() + (_TIMEOUT_SECONDS if _VARIABLE in os.environ else 0)  # unset if Ray is unpatched
        is_announced = False
        while time.monotonic() < deadline:
            names = os.listdir(marker_directory)
            if COMPILING_MARKER_NAME in names and not is_announced:
                notify("Compiling the training kernel for this CPU. This takes a few seconds, once")
                is_announced = True
            if sum(name.startswith(_MARKER_PREFIX) for name in names) >= self.worker_count:
                return
            poll()
            time.sleep(_POLL_INTERVAL_SECONDS)


def read_environment() -> tuple[PreloadPlan, Path]:
    """Return the plan, and the marker file that this worker creates once it has loaded."""
    marker_directory, *fields = json.loads(os.environ.pop(_VARIABLE))
    return PreloadPlan(*fields), Path(marker_directory, f"{_MARKER_PREFIX}{os.getpid()}")
