"""Measures the savings of halving and TPE, and their effect on the score: `python -m benchmarks.search halving|tpe`."""

import argparse
import tempfile
from statistics import fmean
from typing import Any

import sweeper
from sweeper.results.results import Results

from .jobs import WINE_PATH, make_log_range
from .measurement import print_header, print_row

_GRID = {
    "learning_rate": make_log_range(0.001, 0.1, 5),
    "lambda": [0, 1e-5, 1e-4, 1e-3, 1e-2],
    "keep_prob": [0.7, 1],
    "momentum": [0, 0.9],
}
_DATASETS: dict[str, tuple[Any, dict[str, Any]]] = {
    "digits": ("digits", {}),
    "MNIST, 2,000 rows": ("mnist", {"train_size": 2000, "hidden": [30]}),
    "wine, as regression": ({"source": str(WINE_PATH), "target": "quality", "task": "regression"}, {}),
}
_SEARCH_SPACE = {
    "learning_rate": make_log_range(1e-4, 1, None),
    "lambda": make_log_range(1e-6, 0.1, None),
    "keep_prob": {"min": 0.3, "max": 1},
    "momentum": {"min": 0, "max": 0.95},
    "init_scale": make_log_range(0.1, 10, None),
    "lr_decay": {"min": 0.7, "max": 1},
}
_CANDIDATE_COUNT = 100


def benchmark_halving(workspace: str) -> None:
    """Print the fraction of epochs that halving trains, and its winner's score beside that of the full grid."""
    print_header("Data", "Epochs trained", "Full grid's winner", "Halving's winner", "Same winner")
    for name, (data, fixed) in _DATASETS.items():
        epoch_fractions, full_runs, halving_runs = [], [], []
        for seed in range(5):
            content = {"data": data, "seed": seed, "fixed": fixed | {"epochs": 27}, "sweep": _GRID}
            content["name"] = f"{name} {seed}"
            halving_runs.append(sweeper.run(content | {"halving": True}, workspace, quiet=True))
            full_runs.append(sweeper.run(content, workspace, quiet=True))  # resumes the pruned candidates
            epoch_count = sum(candidate.fits[0].epoch for candidate in halving_runs[-1].candidates)
            epoch_fractions.append(epoch_count / (27 * len(full_runs[-1].candidates)))
        same_winner_count = sum(
            left.candidates[0].id == right.candidates[0].id for left, right in zip(full_runs, halving_runs, strict=True)
        )
        scores = (f"{fmean(run.candidates[0].score or 0 for run in runs):.4f}" for runs in (full_runs, halving_runs))
        print_row(name, f"{max(epoch_fractions):.1%}", *scores, f"{same_winner_count} of 5")


def benchmark_tpe(workspace: str) -> None:
    """Print the mean best score of random search and of TPE after increasing numbers of candidates."""
    counts = (25, 50, 100)
    print_header("Best validation accuracy after", *(f"{count} candidates" for count in counts))
    for method in ("random", "tpe"):
        runs = [_run_search(method, seed, workspace) for seed in range(10)]
        print_row(method, *(f"{fmean(_get_best_score(run, count) for run in runs):.4f}" for count in counts))


def _run_search(method: str, seed: int, workspace: str) -> Results:
    content = {
        "name": f"{method} {seed}",
        "data": "mnist",
        "seed": seed,
        "search": {"method": method, "candidates": _CANDIDATE_COUNT},
        "fixed": {"train_size": 2000, "hidden": [30], "epochs": 10, "evaluate_every": 5},
        "sweep": _SEARCH_SPACE,
    }
    return sweeper.run(content, workspace, quiet=True)


def _get_best_score(results: Results, count: int) -> float:
    """Return the best score among the first `count` proposals."""
    with results.directory.open_journal() as journal:
        candidate_ids = {proposal.id for proposal in journal.read_proposals(results.metadata)[:count]}
    return max(candidate.score or 0 for candidate in results.candidates if candidate.id in candidate_ids)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["halving", "tpe"])
    benchmark = {"halving": benchmark_halving, "tpe": benchmark_tpe}[parser.parse_args().study]
    with tempfile.TemporaryDirectory() as directory:
        benchmark(directory)
