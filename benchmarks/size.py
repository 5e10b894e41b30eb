"""Measures time and memory as sweeps grow: `python -m benchmarks.size candidates|rows|commands|serving`."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from .jobs import make_log_range
from .measurement import SWEEPER_EXECUTABLE, measure_command, measure_local_sweep, print_header, print_row
from .serving import benchmark_serving


def benchmark_candidate_count(directory: Path) -> None:
    """Print time, memory and workspace size for 1,000 and 10,000 candidates."""
    print_header("Candidates", "`run`", "Driver", "All processes", "`run` again", "`results`", "`report`", "Workspace")
    for count in (1_000, 10_000):
        shutil.rmtree(directory / ".sweeper", ignore_errors=True)
        sweep = {
            "learning_rate": make_log_range(0.003, 0.1, count // 100),
            "lambda": make_log_range(1e-6, 1e-2, 10),
            "keep_prob": {"min": 0.6, "max": 1, "count": 5},
            "momentum": [0, 0.9],
        }
        measurement = measure_local_sweep(
            {"data": "digits", "fixed": {"hidden": [32], "epochs": 10}, "sweep": sweep}, directory
        )
        command_seconds = [
            measure_command([SWEEPER_EXECUTABLE, *command], directory).seconds
            for command in (("run", "sweep.yaml"), ("results", "sweep"), ("report", "sweep"))
        ]
        workspace_bytes = sum(file.stat().st_size for file in (directory / ".sweeper").rglob("*") if file.is_file())
        print_row(
            f"{count:,}",
            f"{measurement.seconds:.0f} s",
            f"{measurement.driver_peak_gigabytes:.2f} GB",
            f"{measurement.peak_gigabytes:.1f} GB",
            *(f"{seconds:.1f} s" for seconds in command_seconds),
            f"{workspace_bytes / 1e6:.0f} MB",
        )


def benchmark_row_count(directory: Path) -> None:
    """Print time and memory for a table of one million rows."""
    x = np.random.default_rng(0).normal(size=(1_000_000, 100))
    table = pd.DataFrame(x).add_prefix("x").assign(label=np.where(x[:, 0] * x[:, 1] > x[:, 2], "yes", "no"))
    table.to_parquet(directory / "rows.parquet")
    del x, table
    content = {
        "data": {"source": "rows.parquet", "target": "label"},
        "fixed": {"hidden": [32], "epochs": 2, "batch_size": 256},
        "sweep": {"learning_rate": [0.03, 0.1], "lambda": [0, 1e-4], "momentum": [0, 0.9], "bags": [1, 3]},
    }
    measurement = measure_local_sweep(content, directory)
    print_header("Table", "`run`", "Driver", "All processes")
    print_row(
        "1,000,000 × 100",
        f"{measurement.seconds:.0f} s",
        f"{measurement.driver_peak_gigabytes:.1f} GB",
        f"{measurement.peak_gigabytes:.1f} GB",
    )


def benchmark_commands(directory: Path) -> None:
    """Print the time of the common commands on the demo sweep."""
    demo_file = Path(__file__).parents[1] / "experiments" / "digits.yaml"
    print_header("Command", "Time")
    print_row(
        "`run` of the demo", f"{measure_command([SWEEPER_EXECUTABLE, 'run', demo_file], directory).seconds:.1f} s"
    )
    for command in (
        ["--help"],
        ["check", str(demo_file)],
        ["status", "digits"],
        ["results", "digits"],
        ["report", "digits"],
    ):
        seconds = min(measure_command([SWEEPER_EXECUTABLE, *command], directory).seconds for _ in range(3))
        print_row(f"`{command[0]}`", f"{seconds:.2f} s")


if __name__ == "__main__":
    benchmarks = {
        "candidates": benchmark_candidate_count,
        "rows": benchmark_row_count,
        "commands": benchmark_commands,
        "serving": benchmark_serving,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=benchmarks)
    with tempfile.TemporaryDirectory() as directory:
        benchmarks[parser.parse_args().study](Path(directory))
