"""The decisions of `GraphedFunction`, with a stand-in for CUDA's graphs. test_devices.py covers the real ones."""

import random
from contextlib import contextmanager, nullcontext

import pytest
import torch

from trainers import cuda_graph


class FakeGraph:
    """Replays the additions that were recorded while it captured, with the tensors that they had then."""

    capturing = None

    def __init__(self):
        self.additions = []

    def replay(self):
        for target, value in self.additions:
            target.add_(value)


@pytest.fixture(autouse=True)
def fake_cuda(monkeypatch):
    @contextmanager
    def capture(graph, **_):
        FakeGraph.capturing = graph
        yield
        FakeGraph.capturing = None

    monkeypatch.setattr(cuda_graph, "_forbid_synchronization", nullcontext)
    replacements = {"CUDAGraph": FakeGraph, "graph": capture, "get_rng_state": list, "set_rng_state": len}
    for name, replacement in replacements.items():
        monkeypatch.setattr(torch.cuda, name, replacement)


@pytest.mark.parametrize(
    ("fault", "expected_reason"),
    [(None, None), ("stale", "differs"), ("random", "on the host"), ("attribute", "Python attributes")],
)
def test_each_call_applies_function_once_with_or_without_graph(fault, expected_reason, caplog):
    total, eager_calls = torch.zeros(1), []

    def add_value(value):
        if fault == "random":
            random.random()
        if FakeGraph.capturing:
            FakeGraph.capturing.additions.append((total, value * 0 if fault == "stale" else value))
        else:
            eager_calls.append(total.add_(value))

    graphs = cuda_graph.GraphedFunction([total], lambda: fault == "attribute" and len(eager_calls))
    for value in (1.0, 10.0, 100.0, 1000.0):
        graphs.run_function(add_value, torch.tensor([value]))
    assert total.item() == 1111
    assert (len(eager_calls), graphs.fallback_reason) == (2, None) if fault is None else expected_reason in caplog.text
