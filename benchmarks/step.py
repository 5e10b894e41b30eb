"""Times one training step and one validation row of one network on one core, beside the floor, torch and JAX.

Usage: python -m benchmarks.step [--peers torch jax] [--match TEXT]
"""

import argparse
import os
import time
import timeit
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trainers.cross_validation import CrossValidation
from trainers.input_features import InputSettings
from trainers.interface import PARAM_DEFAULTS, Problem
from trainers.model import Model
from trainers.training_data import TrainingData
from trainers.training_loop import Member

from .floor import measure_flops_per_second
from .measurement import print_header, print_row

REPEAT_COUNT, VALIDATION_ROW_COUNT, CATEGORY_COUNT = 7, 2048, 12


class Case(NamedTuple):
    """A network on random rows. Each categorical column adds CATEGORY_COUNT one-hot features."""

    widths: tuple[int, ...]
    """From the number of numeric columns to the number of classes."""
    batch_size: int
    optimizer: str = "sgd"
    activation: str = "relu"
    categorical_count: int = 0
    bins: int = 0
    frequencies: int = 0
    density: float = 1
    """The fraction of nonzero numeric values."""

    def format_name(self) -> str:
        """Return the widths, the batch size and the fields that differ from their defaults."""
        changed = [
            value if isinstance(value := getattr(self, name), str) else f"{name} {value}"
            for name, default in self._field_defaults.items()
            if getattr(self, name) != default
        ]
        return ", ".join(["-".join(map(str, self.widths)), str(self.batch_size), *changed])

    def count_row_flops(self, is_training: bool) -> int:
        """Return the operations of the dense products. Bins and one-hot columns count as one input per column."""
        input_count = self.widths[0] * (1 + bool(self.bins) + self.frequencies) + self.categorical_count
        first, *others = (2 * fan_in * fan_out for fan_in, fan_out in pairwise([input_count, *self.widths[1:]]))
        periodic = 2 * self.widths[0] * self.frequencies * self.widths[1]
        return 2 * first + periodic + 3 * sum(others) if is_training else first + sum(others)


CASES = [
    Case((11, 64, 64, 6), 32),
    Case((11, 64, 64, 6), 32, "adam"),
    Case((64, 100, 10), 32),
    Case((784, 30, 10), 10),
    Case((784, 30, 10), 10, "adam"),
    Case((784, 30, 10), 10, density=0.19),
    Case((80, 96, 96, 2), 256, "adam"),
    Case((784, 100, 10), 64),
    Case((784, 100, 10), 64, density=0.19),
    Case((784, 800, 800, 10), 100),
    Case((784, 2048, 2048, 10), 256),
    Case((64, 100, 10), 4096),
    Case((16, 256, 256, 26), 128, "adamw", "gelu"),
    Case((8, 64, 64, 2), 32, "adamw", "gelu", bins=16),
    Case((8, 128, 128, 2), 128, "adamw", "gelu", bins=64),
    Case((8, 128, 128, 2), 256, "adamw", categorical_count=8, bins=128),
    Case((60, 128, 128, 2), 64, "adamw", bins=32),
    Case((20, 128, 128, 128, 2), 128, "adamw", frequencies=8),
]


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the least processor time of a call."""
    return min(timeit.repeat(function, number=1, repeat=REPEAT_COUNT, timer=time.thread_time))


def time_backend(case: Case, device: str | None) -> tuple[float, float]:
    """Return the seconds per member of a step and of a validation row.

    Half the members use dropout, and under SGD half use momentum, as in the JAX peer.
    """
    rng, step_flops = np.random.default_rng(0), case.count_row_flops(True) * case.batch_size
    step_count, member_count = int(np.clip(5e8 // step_flops, 2, 100)), 4 if step_flops > 5e7 else 16
    row_count = step_count * case.batch_size
    shape = (max(row_count, VALIDATION_ROW_COUNT), case.widths[0])
    categories = rng.integers(CATEGORY_COUNT, size=(shape[0], case.categorical_count))
    numeric = rng.standard_normal(shape) * (rng.random(shape) < case.density)
    x = np.hstack([numeric, np.eye(CATEGORY_COUNT)[categories].reshape(len(numeric), -1)], dtype=np.float32)
    y = rng.integers(case.widths[-1], size=len(x))
    problem = Problem("val_loss", "min", x.shape[1:], case.widths[-1], 0.0, 1.0)
    data = TrainingData(problem, (x[:row_count], y[:row_count]), (x, y), device)
    params = PARAM_DEFAULTS | case._asdict() | {
        "hidden": case.widths[1:-1], "loss": "cross_entropy", "learning_rate": 1e-3, "lr_decay": 1, "lambda": 1e-4,
        "l1": 1e-4 if case.bins else 0, "lambda_per_sample": False, "max_norm": None, "init": "fan_in",
        "init_scale": 1, "bias_init": 0, "epochs": 1, "train_size": None, "shift": 0,
    }  # fmt: skip
    members = [
        Member(params | {"keep_prob": (0.8, 1)[index % 2], "momentum": (0, 0.9)[index // 2 % 2]}, 0)
        for index in range(member_count)
    ]
    (loop,) = CrossValidation(data, Model(problem, params, {}, None), 0, members, [], False).loops
    rows = data.prepare_inputs(InputSettings.from_params(params))[0].validation_rows
    indices = np.arange(min(row_count, VALIDATION_ROW_COUNT))
    return (
        measure_seconds(partial(loop.train_epoch_, 1)) / member_count / step_count,
        measure_seconds(lambda: list(loop.backend.iterate_logits(rows, indices))) / member_count / len(indices),
    )


def time_peer(name: str, case: Case) -> str:
    """Return the peer's microseconds per step, or nothing if it lacks one of the case's features."""
    if name == "torch":
        return f"{time_backend(case, 'cpu')[0] * 1e6:.0f}"
    if case.optimizer == "adamw" or case.density < 1:
        return ""
    from .peers.jax_loop import time_training_step

    step_count = int(np.clip(5e8 // (case.count_row_flops(True) * case.batch_size), 2, 50))
    return f"{time_training_step(case.widths, case.batch_size, case.optimizer, step_count) * 1e6:.0f}"


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=["torch", "jax"], default=["torch", "jax"])
    parser.add_argument("--match", default="", help="Time only the cases whose name contains this text.")
    arguments = parser.parse_args()
    if arguments.peers and hasattr(os, "sched_setaffinity"):  # torch and XLA size their thread pools from the mask
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    peak = measure_flops_per_second()
    print(f"Peak: {peak / 1e9:.0f} GFLOP/s\n")
    print_header("Network, batch", "Step, µs", "Floor", "Ratio", *arguments.peers, "Validation ratio")
    for case in CASES:
        if arguments.match in case.format_name():
            step, row = time_backend(case, None)
            floor, row_floor = case.count_row_flops(True) * case.batch_size / peak, case.count_row_flops(False) / peak
            cells = [case.format_name(), f"{step * 1e6:.1f}", f"{floor * 1e6:.1f}", f"{step / floor:.2f}"]
            cells += [*(time_peer(name, case) for name in arguments.peers), f"{row / row_floor:.2f}"]
            print_row(*cells)


if __name__ == "__main__":
    main()
