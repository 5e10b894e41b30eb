"""Times SweepClassifier against GridSearchCV over MLPClassifier, on the same grid, folds, epochs and cores.

Usage: python -m benchmarks.estimator [--cores N] [--batch-sizes 32 200]
"""

import argparse
import os
import time
import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from sweeper import SweepClassifier
from sweeper.engine.cpu_limits import count_usable_cpus

HIDDEN_WIDTHS, LEARNING_RATES, ALPHAS = [(50,), (100,), (50, 50)], [0.001, 0.003, 0.01], [0.0001, 0.1]
FOLD_COUNT, EPOCH_COUNT = 5, 40
TARGET_RATIO = 10


def create_peer(batch_size: int, epoch_count: int, core_count: int) -> GridSearchCV:
    """Return the grid search. It trains every epoch, as the sweep does."""
    network = MLPClassifier(batch_size=batch_size, max_iter=epoch_count, n_iter_no_change=epoch_count, random_state=0)
    grid = {"hidden_layer_sizes": HIDDEN_WIDTHS, "learning_rate_init": LEARNING_RATES, "alpha": ALPHAS}
    return GridSearchCV(
        Pipeline([("scaler", StandardScaler()), ("network", network)]),
        {f"network__{name}": values for name, values in grid.items()},
        cv=StratifiedKFold(FOLD_COUNT, shuffle=True, random_state=0),
        n_jobs=core_count,
    )


def create_sweep(batch_size: int, epoch_count: int, core_count: int) -> SweepClassifier:
    """Return the same search. MLPClassifier divides `alpha` by the batch size."""
    space = {"hidden": HIDDEN_WIDTHS, "learning_rate": LEARNING_RATES, "lambda": np.divide(ALPHAS, batch_size)}
    fixed = {"optimizer": "adam", "batch_size": batch_size, "epochs": epoch_count}
    return SweepClassifier(space, fixed=fixed, folds=FOLD_COUNT, n_jobs=core_count)


def measure_fit(estimator: BaseEstimator, splits: list[Any]) -> tuple[float, float]:
    """Return the seconds of `fit`, and the accuracy on the held-out rows."""
    x_train, x_test, y_train, y_test = splits
    start_time = time.perf_counter()
    estimator.fit(x_train, y_train)
    return time.perf_counter() - start_time, estimator.score(x_test, y_test)


def main() -> None:
    """Print a Markdown table. An untimed fit of one epoch first loads each contender's libraries and workers."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, default=count_usable_cpus())
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[32, 200])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    os.environ["PYTHONWARNINGS"] = "ignore"  # for joblib's worker processes
    x, y = load_digits(return_X_y=True)
    splits = train_test_split(x, y, test_size=0.2, stratify=y, random_state=0)
    print(f"| Batch size | SweepClassifier | GridSearchCV | Ratio (target {TARGET_RATIO}x) | Test accuracies |")
    print("| --- | --- | --- | --- | --- |")
    with threadpool_limits(arguments.cores):
        for create_estimator in (create_sweep, create_peer):
            measure_fit(create_estimator(200, 1, arguments.cores), splits)
        for batch_size in arguments.batch_sizes:
            (seconds, accuracy), (peer_seconds, peer_accuracy) = (
                measure_fit(create_estimator(batch_size, EPOCH_COUNT, arguments.cores), splits)
                for create_estimator in (create_sweep, create_peer)
            )
            print(
                f"| {batch_size} | {seconds:.2f} s | {peer_seconds:.1f} s | {peer_seconds / seconds:.1f}x "
                f"| {accuracy:.3f} and {peer_accuracy:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
