"""The JAX peer's sweep: one process pinned to each core, which trains chunks of candidates that fit its cache."""

import math
import multiprocessing
import os
import statistics
import time
from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from .workload import Params, PeerReport, group_candidates

_VECTORIZED_NAMES = ("learning_rate", "lambda", "init_scale", "momentum", "keep_prob", "epochs", "bags")
_data: dict[str, Any] = {}
"""Inherited through the fork."""


def run_jax(candidates: list[Params], data: dict[str, Any], fraction: float) -> PeerReport:
    """Train every candidate for `fraction` of its epochs. It logs nothing."""
    _data.update(data)
    os.environ["JAX_PLATFORMS"] = "cpu"
    cpu_count, shapes, tasks = os.process_cpu_count() or 1, group_candidates(candidates, _VECTORIZED_NAMES), []
    for shape in shapes:
        bag_sizes = sorted({params["bags"] for params in shape})
        settings = sorted((group[0] for group in group_candidates(shape, ["bags"])), key=lambda each: -each["epochs"])
        part_count = min(len(settings), math.ceil(cpu_count / len(shapes)))
        tasks += [(settings[index::part_count], bag_sizes) for index in range(part_count)]
    context = multiprocessing.get_context("fork")
    with context.Pool(cpu_count, _pin_process, [context.Value("i")]) as pool:
        reports = pool.starmap(partial(_train_settings, fraction=fraction), tasks, chunksize=1)
    return PeerReport(
        [score for report in reports for score in report.scores],
        sum(report.omitted_seconds for report in reports) / cpu_count,
        sum(report.compile_seconds for report in reports) / cpu_count,
    )


def _pin_process(process_count: Any) -> None:
    """Restrict the process to its own core. XLA sizes its thread pools by the affinity mask."""
    if hasattr(os, "sched_setaffinity"):
        with process_count.get_lock():
            os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[process_count.value]])
            process_count.value += 1


def _train_settings(settings: list[Params], bag_sizes: list[int], fraction: float) -> PeerReport:
    """Train `settings`, which share a shape and are sorted by descending epochs, with each of `bag_sizes`."""
    from .jax_loop import VectorizedTrainer, compute_member_limit

    def count_padded_epochs(chunk_size: int) -> int:
        return chunk_size * sum(params["epochs"] for params in settings[::chunk_size])

    widths = [_data["x_train"].shape[1], *settings[0]["hidden"], int(_data["classes"])]
    size_limit = max(1, min(len(settings), compute_member_limit(widths) // max(bag_sizes)))
    chunk_size = min(range(size_limit, size_limit // 4, -1), key=count_padded_epochs)
    trainer, scores, omitted_seconds = VectorizedTrainer(settings, _data, chunk_size, bag_sizes), [], 0.0
    for chunk in batched(settings, chunk_size, strict=False):
        trainer.start_chunk(chunk)
        accuracies, durations = [], []
        for _ in range(math.ceil(fraction * chunk[0]["epochs"])):
            start_time = time.perf_counter()
            accuracies.append(trainer.train_epoch()[1])
            durations.append(time.perf_counter() - start_time)
        omitted_seconds += (chunk[0]["epochs"] - len(durations)) * statistics.median_low(durations)
        for index, params in enumerate(chunk):
            scores += np.array(accuracies)[: params["epochs"], index].max(0).tolist()
    return PeerReport(scores, omitted_seconds, trainer.compile_seconds)
