"""The benchmark sweeps and their target speedups over each peer."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sweeper.data.dataset_builder import load_dataset
from sweeper.data.source import Source

_USER_CODE_DIRECTORY = Path(__file__).parent / "user_code"
_MOMENTUM_AND_DROPOUT_AXES = {"momentum": [0, 0.9], "keep_prob": [0.8, 1]}
WINE_PATH = Path(os.environ.get("SWEEPER_DATA", "."), "tables", "winequality-red.csv").absolute()
DENSE_FILE_NAME = "dense.npz"
JAX_TARGET_SPEEDUP, FLOOR_TARGET_FACTOR = 2, 1.5
"""A job meets its target against JAX by that speedup, or within that factor of its floor plus the fixed cost."""


class BenchmarkJob(NamedTuple):
    """A sweep file's content and the target speedup for each peer name."""

    content: dict[str, Any]
    target_speedups: dict[str, float]


def write_dense_dataset(path: Path) -> None:
    """Write MNIST rows times a random orthogonal matrix, which removes their zeros and keeps their distances."""
    dataset = load_dataset(Source("mnist"), seed=0)
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((784, 784)))[0].astype(np.float32)
    assert dataset.test is not None
    arrays: dict[str, Any] = {}
    for name, split, row_count in (
        ("train", dataset.train, 1000),
        ("val", dataset.validation, None),
        ("test", dataset.test, None),
    ):
        arrays |= {f"x_{name}": split.x[:row_count] @ rotation, f"y_{name}": split.y[:row_count]}
    np.savez(path, **arrays)


def make_log_range(low: float, high: float, count: int | None) -> dict[str, Any]:
    """Return a log-scale range in sweep file syntax. With `count` None it is continuous."""
    return {"min": low, "max": high, "scale": "log", "count": count}


def _make_mnist_sweep(fixed: dict[str, Any], sweep: dict[str, Any], **settings: Any) -> dict[str, Any]:
    return {"data": "mnist", "fixed": fixed, "sweep": _MOMENTUM_AND_DROPOUT_AXES | sweep} | settings


_SMALL_NETWORK_PARAMS = {"hidden": [30], "batch_size": 10, "train_size": 1000, "epochs": 30}
_GRID_72 = {
    "lambda": [0, 1e-5, 1e-4, 1e-3],
    "learning_rate": make_log_range(0.003, 0.03, 6),
    "init_scale": [0.5, 0.7, 1],
}
_GRID_12 = {"lambda": [0, 1e-5, 1e-4], "learning_rate": make_log_range(0.002, 0.016, 4)}
_GRID_6 = {"lambda": [0, 1e-4], "learning_rate": make_log_range(0.003, 0.03, 3)}


def _make_targets(pool_speedup: float, **speedups: float) -> dict[str, float]:
    return {"pool": pool_speedup, "jax": JAX_TARGET_SPEEDUP} | speedups


def _make_small_sweep(**fixed: Any) -> dict[str, Any]:
    return _make_mnist_sweep(_SMALL_NETWORK_PARAMS | fixed, _GRID_72)


JOBS = {
    "small": BenchmarkJob(_make_small_sweep(), _make_targets(9, tune=20)),
    # The rows are standardized, which multiplies their variance by 10, so the rates are a tenth of the small job's.
    "dense": BenchmarkJob(
        _make_mnist_sweep(
            _SMALL_NETWORK_PARAMS, _GRID_72 | {"learning_rate": make_log_range(3e-4, 3e-3, 6)}, data=DENSE_FILE_NAME
        ),
        _make_targets(7),
    ),
    "full": BenchmarkJob(
        _make_mnist_sweep({"hidden": [30], "batch_size": 10, "epochs": 5}, _GRID_12), _make_targets(13, tune=10)
    ),
    "table": BenchmarkJob(
        {
            "data": {"source": str(WINE_PATH), "target": "quality"},
            "fixed": {"hidden": [64, 64], "batch_size": 32, "epochs": 30},
            "sweep": _MOMENTUM_AND_DROPOUT_AXES
            | {
                "lambda": make_log_range(1e-6, 1e-2, 5),
                "learning_rate": make_log_range(0.003, 0.05, 5),
                "init_scale": make_log_range(0.5, 1.5, 5),
            },
        },
        _make_targets(10, tune=15, optuna=1, sklearn=1),
    ),
    "bags": BenchmarkJob(
        _make_mnist_sweep(_SMALL_NETWORK_PARAMS, _GRID_6 | {"bags": [1, 3, 5, 10]}), _make_targets(13)
    ),
    "medium": BenchmarkJob(
        _make_mnist_sweep({"hidden": [100], "batch_size": 64, "epochs": 6}, _GRID_12), _make_targets(3.2)
    ),
    "wide": BenchmarkJob(
        _make_mnist_sweep(
            {"hidden": [800, 800], "batch_size": 100, "max_norm": 3, "epochs": 5}, {"learning_rate": [0.02, 0.05]}
        ),
        _make_targets(1.8),
    ),
    "adam": BenchmarkJob(
        _make_mnist_sweep(
            _SMALL_NETWORK_PARAMS | {"optimizer": "adam"},
            _GRID_72 | {"momentum": 0, "learning_rate": make_log_range(3e-4, 3e-3, 12)},
        ),
        _make_targets(9),
    ),
    "l1": BenchmarkJob(_make_small_sweep(l1=1e-5), _make_targets(9)),
    "max-norm": BenchmarkJob(_make_small_sweep(max_norm=1.5), _make_targets(9)),
    "input-dropout": BenchmarkJob(_make_small_sweep(input_keep_prob=0.8), _make_targets(9)),
    "model": BenchmarkJob(
        _make_small_sweep(init="fan_in", bias_init=0) | {"model": f"{_USER_CODE_DIRECTORY / 'net.py'}:Net"},
        _make_targets(3.3),
    ),
    "trainer": BenchmarkJob(
        {
            "trainer": f"{_USER_CODE_DIRECTORY / 'instant.py'}:fit",
            "metric": "val_accuracy",
            "sweep": {"a": make_log_range(0.1, 1, 25), "b": make_log_range(0.1, 1, 20)},
        },
        {"tune": 5},
    ),
    "fixed-cost": BenchmarkJob(
        {"data": "mnist", "fixed": _SMALL_NETWORK_PARAMS | {"epochs": 1}, "sweep": {"learning_rate": [0.01, 0.03]}},
        {"tune": 1},
    ),
    # For a search, the peer receives the candidates that sweeper proposed and the epoch count of each.
    "shapes": BenchmarkJob(
        {
            "data": "digits",
            "sweep": _MOMENTUM_AND_DROPOUT_AXES
            | _GRID_6
            | {"hidden": [[20], [200], [48, 48], [32, 32, 32]], "batch_size": [16, 50, 128]},
        },
        _make_targets(6),
    ),
    "halving": BenchmarkJob(_make_small_sweep() | {"halving": True}, _make_targets(6)),
    "tpe": BenchmarkJob(
        _make_mnist_sweep(
            _SMALL_NETWORK_PARAMS,
            {"lambda": make_log_range(1e-6, 1e-3, None), "learning_rate": make_log_range(0.003, 0.03, None)},
            search={"method": "tpe", "candidates": 100},
        ),
        _make_targets(6),
    ),
}
