"""The workloads of `benchmarks.gpu`, and how each contender trains them. The rows are dense and random."""

from __future__ import annotations

import math
import statistics
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from trainers.interface import FitRequest, Fold, Problem

_DEFAULT_PARAMS = {
    "activation": "relu", "loss": "cross_entropy", "init": "fan_in", "init_scale": 1.0, "bias_init": 0.0,
    "lambda": 1e-4, "l1": 0.0, "lambda_per_sample": False, "input_keep_prob": 1.0, "max_norm": None,
    "lr_decay": 1.0, "bags": 1, "bag_combine": "mean", "evaluate_every": 1, "patience": None, "train_size": None,
    "shift": 0, "weight_decay": 0.0,
}  # fmt: skip
_MAX_PLAIN_STEP_COUNT = 100
"""The plain loop's time is linear in networks and steps, so it is scaled up from this many steps of two networks."""


class Timing(NamedTuple):
    """The result of one contender on one workload."""

    epoch_seconds: float
    """Training and validating all networks once: the median of the epochs after the first."""
    setup_seconds: float
    """The rest of the run: uploads, initialization, compilation or graph capture, and saving the weights."""
    accuracy: float
    """That of the first candidate after the last epoch; NaN if it trained on a prefix of the rows."""


class Workload(NamedTuple):
    """A sweep of one shape. Half the candidates use dropout, and under SGD half use momentum."""

    candidate_count: int
    widths: list[int]
    batch_size: int
    row_counts: tuple[int, int]
    """Training and validation rows. With folds, those of each fold."""
    optimizer: str = "sgd"
    fold_count: int = 1
    bin_count: int = 0

    @property
    def network_count(self) -> int:
        """The networks of all candidates and folds."""
        return self.candidate_count * self.fold_count

    def scale_size(self, factor: float) -> Workload:
        """Return the workload with `factor` times the candidates and the rows."""
        validation_count = math.ceil(self.row_counts[1] * factor)
        train_count = self.row_counts[0] * validation_count // self.row_counts[1]
        return self._replace(
            candidate_count=max(2, round(self.candidate_count * factor)), row_counts=(train_count, validation_count)
        )

    def build_candidates(self, epoch_count: int) -> list[dict[str, Any]]:
        """Return each candidate's parameters."""
        params = _DEFAULT_PARAMS | {"hidden": self.widths[1:-1], "batch_size": self.batch_size, "epochs": epoch_count}
        params |= {"optimizer": self.optimizer, "bins": self.bin_count}
        params |= {"lambda": 0.0, "weight_decay": 0.01} if self.optimizer == "adamw" else {}
        momenta = (0.9, 0.0) if self.optimizer == "sgd" else (0.0, 0.0)
        return [
            params | {"learning_rate": rate, "keep_prob": (1.0, 0.8)[index % 2], "momentum": momenta[index // 2 % 2]}
            for index, rate in enumerate(np.geomspace(0.002, 0.0002, self.candidate_count).tolist())
        ]

    def generate_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the training rows followed by the validation rows, labelled by a random linear map."""
        rng = np.random.default_rng(0)
        x = rng.standard_normal((sum(self.row_counts), self.widths[0]), dtype=np.float32)
        return x, np.asarray((x @ rng.standard_normal((self.widths[0], self.widths[-1]))).argmax(1))

    def build_peer_data(self) -> dict[str, Any]:
        """Return the peers' arrays. They get the embeddings precomputed, and train every fold on the same rows."""
        (x, y), train_count = self.generate_rows(), self.row_counts[0]
        if self.bin_count:
            positions = x.argsort(0).argsort(0)[..., None] * self.bin_count / len(x)
            features = (positions - np.arange(self.bin_count)).clip(0, 1).reshape(len(x), -1)
            x = np.hstack([x, (features - features.mean(0)) / 2], dtype=np.float32)
        splits = {
            "x_train": x[:train_count],
            "y_train": y[:train_count],
            "x_val": x[train_count:],
            "y_val": y[train_count:],
        }
        return splits | {"classes": np.array(self.widths[-1])}


WORKLOADS = {
    "small": Workload(288, [784, 30, 10], 10, (1000, 10_000)),
    "long": Workload(48, [784, 30, 10], 10, (10_000, 2000)),
    "table": Workload(500, [11, 64, 64, 6], 32, (960, 320)),
    "many": Workload(4096, [11, 64, 64, 6], 32, (960, 320)),
    "deep": Workload(512, [32, 256, 256, 256, 2], 256, (16_384, 4096), "adam"),
    "medium": Workload(48, [784, 100, 10], 64, (49_984, 10_000)),
    "folds": Workload(64, [14, 96, 96, 2], 256, (16_384, 4096), "adamw", fold_count=5, bin_count=16),
}


def time_pack(workload: Workload, device_name: str, epoch_count: int) -> Timing:
    """Train all candidates as one pack, as a worker does. On a CPU that is the kernel."""
    from trainers.device import configure_device
    from trainers.pack_trainer import PackTrainer
    from trainers.training_data import TrainingData

    (x, y), train_count, device = workload.generate_rows(), workload.row_counts[0], None
    train, validation, folds = (x[:train_count], y[:train_count]), (x[train_count:], y[train_count:]), []
    if workload.fold_count > 1:
        train = validation = x, y
        is_held_out = np.arange(len(y)) % workload.fold_count == np.arange(workload.fold_count)[:, None]
        folds = [Fold(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in is_held_out]
    if device_name == "cuda":
        _print_device(device_name)
        device = configure_device(1, 1)
    problem = Problem("val_accuracy", "max", (x.shape[1],), workload.widths[-1], folds=folds)
    # One more epoch, because the last also summarizes and serializes the fits.
    requests = [FitRequest(params, epoch_count + 1) for params in workload.build_candidates(epoch_count + 1)]
    times = [time.perf_counter()]

    def record_time() -> bool:
        times.append(time.perf_counter())  # each epoch ends by reading its metrics from the device
        return False

    updates = PackTrainer(TrainingData(problem, train, validation, device), 0, requests).train_until_report(record_time)
    total_seconds = time.perf_counter() - times[0]
    assert {update.state for update in updates} == {"finished"}
    curve = next(update.curve for update in updates if update.request_index == 0)
    epoch_seconds = _compute_median_epoch(times[: epoch_count + 1])
    return Timing(epoch_seconds, total_seconds - (epoch_count + 1) * epoch_seconds, curve[-2][1]["val_accuracy"])


def time_torch_loop(workload: Workload, device_name: str, epoch_count: int) -> Timing:
    """Train two candidates one after the other, on a prefix of the training rows, and scale their time up."""
    import torch

    from .peers.torch_loop import train_candidate

    _print_device(device_name)
    data = {name: torch.from_numpy(array).to(device_name) for name, array in workload.build_peer_data().items()}
    row_count = min(workload.row_counts[0], _MAX_PLAIN_STEP_COUNT * workload.batch_size)
    timings = []
    for params in workload.build_candidates(epoch_count)[:2]:
        times, accuracy = [time.perf_counter()], math.nan
        for metrics in train_candidate(params | {"train_size": row_count}, data):
            times.append(time.perf_counter())
            accuracy = metrics["val_accuracy"] if row_count == workload.row_counts[0] else math.nan
        timings.append(_summarize_times(times, accuracy))
    factor = workload.network_count * workload.row_counts[0] / row_count
    return timings[0]._replace(epoch_seconds=factor * statistics.fmean(timing.epoch_seconds for timing in timings))


def time_jax(workload: Workload, device_name: str, epoch_count: int) -> Timing:
    """Train all networks in one `vmap`. JAX_PLATFORMS selects the device."""
    from .peers.jax_loop import VectorizedTrainer

    candidates, data = workload.build_candidates(epoch_count) * workload.fold_count, workload.build_peer_data()
    times = [time.perf_counter()]
    trainer = VectorizedTrainer(candidates, data, len(candidates))
    trainer.start_chunk(candidates)
    for _ in range(epoch_count):
        metrics = trainer.train_epoch()
        times.append(time.perf_counter())
    return _summarize_times(times, float(metrics[1, 0, 0]))


def _print_device(device_name: str) -> None:
    """Also creates the CUDA context, which is then in no timing."""
    import torch

    name = torch.cuda.get_device_name(torch.zeros(1).cuda().device) if device_name == "cuda" else "CPU"
    print(f"{name}, torch {torch.__version__}", end="; ", file=sys.stderr)


def _compute_median_epoch(times: list[float]) -> float:
    return statistics.median(end - start for start, end in pairwise(times[1:]))


def _summarize_times(times: list[float], accuracy: float) -> Timing:
    epoch_seconds = _compute_median_epoch(times)
    return Timing(epoch_seconds, times[-1] - times[0] - (len(times) - 1) * epoch_seconds, accuracy)


CONTENDERS: dict[str, Callable[[Workload, str, int], Timing]] = {
    "sweeper": time_pack,
    "torch": time_torch_loop,
    "jax": time_jax,
}
