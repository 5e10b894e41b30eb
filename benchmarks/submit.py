"""Times `submit --wait` on a compose cluster against `run` and a peer: `python -m benchmarks.submit`."""

import argparse
import os
import tempfile
from pathlib import Path

import sweeper

from .compose import start_temporary_cluster
from .jobs import JOBS
from .measurement import (
    measure_local_sweep,
    measure_submitted_sweep,
    parse_benchmark_arguments,
    print_header,
    print_row,
)
from .peers.launch import measure_peer

PEERS = {"small": "pool", "full": "pool", "table": "pool", "shapes": "pool", "fixed-cost": "tune"}


def main() -> None:
    """Print one table row per selected job."""
    names = parse_benchmark_arguments(argparse.ArgumentParser(description=__doc__), "job", PEERS).names
    # The cluster is removed before the local commands are timed.
    with start_temporary_cluster(worker_count=os.cpu_count() or 1) as compose:
        measure_submitted_sweep(JOBS["fixed-cost"].content, compose)  # warm the page cache
        submit_seconds_by_job = {name: measure_submitted_sweep(JOBS[name].content, compose) for name in names}
    print_header("Job", "`submit --wait`", "`run`", "Peer", "Its time", "Ratio to `submit`")
    for name, submit_seconds in submit_seconds_by_job.items():
        with tempfile.TemporaryDirectory() as directory:
            run_seconds = measure_local_sweep(JOBS[name].content, Path(directory)).seconds
            peer_seconds = measure_peer(PEERS[name], sweeper.results_of("sweep", Path(directory, ".sweeper")))[0]
        print_row(
            name,
            f"{submit_seconds:.1f} s",
            f"{run_seconds:.1f} s",
            PEERS[name],
            f"{peer_seconds:.0f} s",
            f"{peer_seconds / submit_seconds:.1f}x",
        )


if __name__ == "__main__":
    main()
