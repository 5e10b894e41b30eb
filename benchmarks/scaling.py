"""Times sweeps on one and on two one-core workers of a compose cluster: `python -m benchmarks.scaling`."""

import argparse
from typing import Any

from .compose import ComposeCluster, start_temporary_cluster
from .jobs import JOBS, make_log_range
from .measurement import measure_submitted_sweep, parse_benchmark_arguments, print_header, print_row

TARGET_SPEEDUP = 1.7
_WORKER_COUNTS = (1, 2, 2, 1)
"""The worker count of each run, ordered so that a linear drift in machine speed cancels."""
SWEEPS: dict[str, tuple[dict[str, Any], int]] = {
    "full": (JOBS["full"].content, 75),
    "medium": (JOBS["medium"].content, 60),
    "cache-bound": (
        {
            "data": "digits",
            "fixed": {"hidden": [512, 512], "batch_size": 8, "momentum": 0.9},
            "sweep": {
                "learning_rate": make_log_range(0.001, 0.01, 4),
                "lambda": [0, 1e-5, 1e-4, 1e-3],
                "keep_prob": [0.5, 0.8],
            },
        },
        175,
    ),
}
"""Each sweep's content, and an epoch count at which it takes a few minutes."""


def measure_scaled_sweep(compose: ComposeCluster, name: str, worker_count: int, epoch_count: int | None) -> float:
    """Scale the cluster to `worker_count` workers and return the seconds of the sweep `name`."""
    content, default_epoch_count = SWEEPS[name]
    compose.scale_workers(worker_count)
    return measure_submitted_sweep(
        content | {"fixed": content["fixed"] | {"epochs": epoch_count or default_epoch_count}}, compose
    )


def main() -> None:
    """Print one table row per selected sweep."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, help="overrides each sweep's epoch count; use 1 for a smoke run")
    arguments = parse_benchmark_arguments(parser, "sweep", SWEEPS)
    print_header("Sweep", "One worker", "Two workers", "Ratio", "Target")
    with start_temporary_cluster(worker_count=1) as compose:
        for name in dict.fromkeys(arguments.names):
            measure_scaled_sweep(compose, name, 2, epoch_count=1)  # warm the page cache
            durations: dict[int, list[float]] = {1: [], 2: []}
            for worker_count in _WORKER_COUNTS:
                durations[worker_count].append(measure_scaled_sweep(compose, name, worker_count, arguments.epochs))
            one_worker_cell, two_worker_cell = (
                ", ".join(f"{seconds:.0f} s" for seconds in runs) for runs in durations.values()
            )
            print_row(
                name,
                one_worker_cell,
                two_worker_cell,
                f"{sum(durations[1]) / sum(durations[2]):.2f}x",
                f"{TARGET_SPEEDUP}x",
            )


if __name__ == "__main__":
    main()
