"""Runs a peer on the workload of a finished sweep and measures it."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from sweeper.data.dataset_builder import load_dataset
from sweeper.network_isolation import TELEMETRY_OPT_OUT_ENVIRONMENT, prepare_local_ray_environment
from sweeper.results.results import Results

from ..measurement import measure_command
from .workload import PeerReport


def measure_peer(peer: str, results: Results, fraction: float = 1.0) -> tuple[float, PeerReport]:
    """Run `peer` on the candidates in `results`, each for the same epoch count. Return its seconds and its report.

    With `fraction` below 1, the seconds include the report's `omitted_seconds`.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        candidates = [candidate.params | {"epochs": candidate.fits[0].epoch} for candidate in results.candidates]
        (directory / "candidates.json").write_text(json.dumps(candidates))
        if source := results.spec.build_data_source():
            dataset = load_dataset(source, results.spec.seed)
            (x, y), (x_val, y_val) = dataset.train, dataset.validation
            row_count = max(params["train_size"] or len(x) for params in candidates)
            x, y = x[:row_count], y[:row_count]
            np.savez(
                directory / "data.npz", x_train=x, y_train=y, x_val=x_val, y_val=y_val, classes=len(dataset.classes)
            )
        variables = (
            TELEMETRY_OPT_OUT_ENVIRONMENT
            | prepare_local_ray_environment(directory)
            | {"PYTHONPATH": str(Path(__file__).parents[2])}
        )
        command = [sys.executable, "-m", "benchmarks.peers.sweeps", peer, fraction]
        seconds = measure_command(command, directory, variables).seconds
        report = PeerReport(*json.loads((directory / "report.json").read_text()))
        assert report.omitted_seconds or len(report.scores) == len(candidates)
        return seconds + report.omitted_seconds, report
