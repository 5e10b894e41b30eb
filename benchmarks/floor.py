"""Estimates a sweep's floor: the time of its dense matrix products alone, at this machine's peak throughput."""

import os
import time
import timeit
from functools import cache
from itertools import pairwise

import numpy as np
from threadpoolctl import threadpool_limits

from sweeper.results.results import Results


def estimate_minimum_seconds(results: Results) -> float:
    """Return the floor on all cores. Candidates that differ only in `bags` share their bootstrap networks."""
    data, flops_by_network = results.metadata.data, {}
    if data is None:
        return 0
    for candidate in results.candidates:
        params = candidate.params
        widths = [int(np.prod(data.input_shape)), *params["hidden"], len(data.classes)]
        input_layer_flops, *other_layer_flops = (2 * fan_in * fan_out for fan_in, fan_out in pairwise(widths))
        train_row_count = params["train_size"] or data.row_counts["train"]
        training_flops = (2 * input_layer_flops + 3 * sum(other_layer_flops)) * train_row_count
        validation_flops = (input_layer_flops + sum(other_layer_flops)) * data.row_counts["validation"]
        for bag_index in range(params["bags"]):
            network_key = repr(params | {"bags": params["bags"] > 1}), bag_index
            flops_by_network[network_key] = candidate.fits[0].epoch * (training_flops + validation_flops)
    return sum(flops_by_network.values()) / measure_flops_per_second() / (os.process_cpu_count() or 1)


@cache
def measure_flops_per_second() -> float:
    """Return the peak floating-point operations per second of one core."""
    matrix: np.ndarray = np.ones((1024, 1024), np.float32)
    with threadpool_limits(1):
        return 2 * 1024**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=20, timer=time.thread_time))
