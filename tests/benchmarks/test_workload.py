"""A sampled workload represents all of a sweep's training."""

from collections import Counter
from itertools import product

import pytest

from benchmarks.peers.workload import sample_workload

CANDIDATES = [
    {"learning_rate": rate, "momentum": momentum, "bags": bags, "epochs": 30 if rate < 3 else 4}
    for rate, momentum, bags in product(range(20), (0, 0.9), (1, 5))
]


def count_epochs_by_cost(workload):
    counts = Counter()
    for params, weight in workload:
        counts[params["momentum"], params["bags"]] += weight * params["epochs"]
    return counts


@pytest.mark.parametrize("fraction", [0.01, 0.1, 0.5])
def test_sample_workload_weights_restore_the_epochs_of_each_group(fraction):
    workload, expected = sample_workload(CANDIDATES, fraction), count_epochs_by_cost((each, 1) for each in CANDIDATES)
    assert count_epochs_by_cost(workload) == pytest.approx(expected)
    assert sum(params["epochs"] for params, _ in workload) <= (fraction + 0.15) * expected.total()


def test_sample_workload_of_fraction_1_is_complete():
    workload = sample_workload(CANDIDATES, 1)
    assert {weight for _, weight in workload} == {1}
    assert sorted(repr(params) for params, _ in workload) == sorted(map(repr, CANDIDATES))
