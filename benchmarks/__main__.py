"""Times `sweeper run` against its peers: `python -m benchmarks [JOB…] [--peers pool,jax] [--fraction 0.1]`."""

import argparse
import os
import statistics
import tempfile
import timeit
from pathlib import Path

import sweeper
from trainers.kernel.codegen.compiler import compile_kernel
from trainers.kernel.library import get_host_target

from .floor import estimate_minimum_seconds, measure_flops_per_second
from .jobs import FLOOR_TARGET_FACTOR, JOBS
from .measurement import Measurement, measure_local_sweep, parse_benchmark_arguments, print_header, print_row
from .peers.launch import measure_peer

_JOB_COLUMNS = ("Job", "sweeper", "Floor", "Memory", "Score")
_PEER_COLUMNS = ("Peer", "Its time", "Its score", "Ratio", "Target")


def compare_with_peers(name: str, peers: list[str], fraction: float, fixed_seconds: float) -> None:
    """Measure the job `name` with sweeper and with those of `peers` that apply, and print one table row per peer."""
    job = JOBS[name]
    with tempfile.TemporaryDirectory() as directory:
        seconds, gigabytes, _ = measure_local_sweep(job.content, Path(directory))
        results = sweeper.results_of("sweep", Path(directory, ".sweeper"))
        median_score = statistics.median(candidate.score or 0 for candidate in results.candidates)
        floor_seconds = estimate_minimum_seconds(results)
        row = [name, f"{seconds:.1f} s", f"{floor_seconds:.1f} s", f"{gigabytes:.2f} GB", f"{median_score:.3f}"]
        target_speedups = {peer: speedup for peer, speedup in job.target_speedups.items() if peer in peers}
        for peer, target_speedup in target_speedups.items():
            peer_seconds, report = measure_peer(peer, results, fraction)
            prefix, score = ("~", "") if report.omitted_seconds else ("", f"{statistics.median(report.scores):.3f}")
            durations, target, is_met = {peer: peer_seconds}, f"{target_speedup}x", False
            if peer == "jax":
                durations["jax, compiled"] = peer_seconds - report.compile_seconds
                floor_factor = seconds / (floor_seconds + fixed_seconds)
                target += f", or {FLOOR_TARGET_FACTOR}x of floor plus fixed cost (is {floor_factor:.2f}x)"
                is_met = floor_factor <= FLOOR_TARGET_FACTOR
            for label, duration in durations.items():
                verdict = "met" if is_met or duration / seconds >= target_speedup else "missed"
                ratio = f"{prefix}{duration / seconds:.1f}x"
                print_row(*row, label, f"{prefix}{duration:.1f} s", score, ratio, f"{target}: {verdict}")
                row = [""] * len(row)
        if not target_speedups:
            print_row(*row, *[""] * len(_PEER_COLUMNS))


def measure_fixed_cost() -> Measurement:
    """Measure the `fixed-cost` job."""
    with tempfile.TemporaryDirectory() as directory:
        return measure_local_sweep(JOBS["fixed-cost"].content, Path(directory))


def measure_compilation() -> float:
    """Return the seconds that the kernel's compilation adds to the first run on a machine."""
    target = get_host_target()
    return timeit.timeit(lambda: compile_kernel(target.create_machine(), target.lane_count), number=1)


def main() -> None:
    """Print the comparison table for the selected jobs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default="pool,jax,tune,optuna,sklearn", help="`none` times sweeper alone")
    parser.add_argument(
        "--fraction", type=float, default=1.0, help="the pool and JAX train this fraction; their times are estimates"
    )
    arguments = parse_benchmark_arguments(parser, "job", JOBS)
    if not 0 < arguments.fraction <= 1:
        parser.error(f"--fraction must be above 0 and at most 1, not {arguments.fraction:g}")
    print(f"{os.process_cpu_count()} cores at {measure_flops_per_second() / 1e9:.0f} GFLOP/s each", flush=True)
    measure_fixed_cost()  # warms the page cache, the bytecode and the kernel's cache
    fixed_seconds = statistics.median(measure_fixed_cost().seconds for _ in range(3))
    print(f"Fixed cost: {fixed_seconds:.1f} s. Compiling the kernel, once: {measure_compilation():.1f} s", flush=True)
    if arguments.fraction < 1:
        print(f"~ marks an estimate, scaled up from {arguments.fraction:.0%} of the peer's training or more")
    print()
    print_header(*_JOB_COLUMNS, *_PEER_COLUMNS)
    for name in arguments.names:
        compare_with_peers(name, arguments.peers.split(","), arguments.fraction, fixed_seconds)


if __name__ == "__main__":
    main()
