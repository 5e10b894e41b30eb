"""Measures the driver's throughput with simulated workers: `python -m benchmarks.ceiling [SWEEP…]`."""

import argparse
import math
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

from sweeper.engine.ray_session import open_ray_session
from sweeper.spec.settings import MAX_CANDIDATES

from ..jobs import WINE_PATH, make_log_range
from ..measurement import parse_benchmark_arguments, print_header, print_row


class CeilingSweep(NamedTuple):
    """A sweep file's content without its axes."""

    content: dict[str, Any]
    trained_fraction: float = 1
    """The mean fraction of `epochs` that a candidate trains."""
    is_saturating: bool = False
    """Whether it exists to overload the driver, and so runs at one size only."""
    report_interval_seconds: float | None = None


_MNIST = {"data": "mnist", "fixed": {"hidden": [30], "batch_size": 10, "epochs": 30, "momentum": 0.5}}
_TRAINER = {"data": "digits", "trainer": "user_code/loop.py:fit", "metric": "val_accuracy", "fixed": {"epochs": 30}}
_ADULT = {
    "data": {"source": str(WINE_PATH.with_name("adult.csv.gz")), "target": "income"},
    "folds": 5,
    "metric": "val_auc",
    "fixed": {"hidden": [64, 64], "optimizer": "adamw", "schedule": "cosine", "batch_size": 256, "epochs": 26},
}
_WINE = {
    "data": {"source": str(WINE_PATH), "target": "quality"},
    "fixed": {"hidden": [64, 64], "batch_size": 32, "epochs": 30},
}
SWEEPS = {
    "table": CeilingSweep(_ADULT),
    "mnist": CeilingSweep(_MNIST),
    "halving": CeilingSweep(_MNIST | {"halving": True}, trained_fraction=0.24),
    "trainer": CeilingSweep(_TRAINER),
    "short-fits": CeilingSweep(_WINE, is_saturating=True),
    "short-reports": CeilingSweep(_TRAINER, is_saturating=True, report_interval_seconds=0),
}
_SATURATING_WORKER_COUNT, _SATURATING_CANDIDATE_COUNT, _SATURATING_BUSY_SECONDS = 64, 5000, 10


def add_axes(content: dict[str, Any], candidate_count: int) -> dict[str, Any]:
    """Return `content` with a grid of at least `candidate_count` equally costly candidates."""
    rates = make_log_range(0.01, 0.03, max(2, math.ceil(candidate_count / 10)))
    return content | {"sweep": {"learning_rate": rates, "lambda": make_log_range(1e-6, 1e-4, 10)}}


def run_benchmark(arguments: argparse.Namespace) -> None:
    """Print the calibration, a row for each sweep and worker count, and the recorded fits."""
    from sweeper.engine import worker

    from .calibration import measure_ray_costs
    from .replay import record_fit
    from .simulation import prepare_content, simulate_sweep

    costs = measure_ray_costs()
    print(
        f"Ray costs the driver {costs.actor_seconds * 1e3:.0f} ms per actor, {costs.call_seconds * 1e3:.2f} ms per "
        f"call, {costs.sent_byte_seconds * 1e9:.2f} ms per MB sent, {costs.received_byte_seconds * 1e9:.2f} ms per MB "
        f"received, and {costs.waited_future_seconds * 1e6:.1f} µs per awaited future.\n"
    )
    print_header(
        "Sweep", "Workers", "Fits", "Fits/s", "Reports/s", "MB/s", "Driver", "Of it disk", "Utilization", "MLflow"
    )
    recordings = {}
    for name in arguments.names:
        content, trained_fraction, is_saturating, report_interval = SWEEPS[name]
        key = str(content["data"])
        if key not in recordings:
            recordings[key] = name, record_fit(prepare_content(add_axes(content, 1)))
        recording = recordings[key][1]
        fit_seconds = recording.epoch_seconds * content["fixed"]["epochs"] * trained_fraction
        for worker_count in [_SATURATING_WORKER_COUNT] if is_saturating else arguments.workers:
            candidate_count = min(MAX_CANDIDATES, round(worker_count * arguments.seconds / fit_seconds))
            sweep = prepare_content(
                add_axes(content, _SATURATING_CANDIDATE_COUNT if is_saturating else candidate_count)
            )
            timeout = _SATURATING_BUSY_SECONDS if is_saturating else arguments.timeout
            max_interval = worker._MAX_REPORT_INTERVAL_SECONDS if report_interval is None else report_interval
            with patch.object(worker, "_MAX_REPORT_INTERVAL_SECONDS", max_interval):
                result = simulate_sweep(sweep, recording, worker_count, costs, timeout)
            print_row(
                name,
                f"{worker_count:,}",
                f"{result.fit_count:,}" + ("" if result.is_complete else f" of {len(sweep.proposals):,}"),
                *(
                    f"{count / result.seconds:,.0f}"
                    for count in (result.fit_count, result.report_count, result.received_bytes / 1e6)
                ),
                f"{result.busy_seconds / result.seconds:.0%}",
                f"{result.disk_seconds / result.busy_seconds:.0%}",
                f"{result.training_seconds / worker_count / result.seconds:.0%}",
                f"{result.fit_count / result.seconds / result.synchronized_fits_per_second:.0%}",
            )
    print()
    print_header("Recorded fit", "Epoch", "Checkpoint", "Best weights")
    for name, recording in recordings.values():
        sizes = (f"{count / 1e3:.0f} kB" for count in (recording.checkpoint_bytes, recording.weight_bytes))
        print_row(name, f"{recording.epoch_seconds * 1e3:.3g} ms", *sizes)


def main() -> None:
    """Parse the command line, start Ray, and run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[64, 256, 1024])
    parser.add_argument("--seconds", type=float, default=40, help="the training time per worker that a sweep has")
    parser.add_argument("--timeout", type=float, default=45, help="the driver's busy seconds at which a sweep stops")
    arguments = parse_benchmark_arguments(parser, "sweep", SWEEPS)
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with TemporaryDirectory() as directory, open_ray_session(False, Path(directory, "marker"), None):
        run_benchmark(arguments)


if __name__ == "__main__":
    main()
