"""oneDNN computes only large float32 products, so the float64 equality tests do not cover it."""

import random

import numpy as np
import pytest
import torch
from torch import nn

from tests.trainers.toy_problems import assert_same_curve, make_problem
from trainers import matmul


@pytest.fixture
def onednn_calls(monkeypatch):
    """Route products of any size to oneDNN, and return a list with one entry per call."""
    if not matmul._HAS_ONEDNN:
        pytest.skip("this processor does not use oneDNN")
    calls, original = [], matmul._multiply_with_onednn
    monkeypatch.setattr(matmul, "_multiply_with_onednn", lambda a, b: calls.append(1) or original(a, b))
    monkeypatch.setattr(matmul, "_MIN_ONEDNN_MULTIPLICATIONS", 1)
    return calls


def draw_matrix(rng, *shape):
    """Return a random tensor of `shape` that is contiguous, transposed, or a slice of a larger one."""
    *stack_shape, row_count, column_count = shape
    return rng.choice(
        [
            torch.randn(shape),
            torch.randn(*stack_shape, column_count, row_count).mT,
            torch.randn(*stack_shape, row_count + 1, column_count + 2)[..., 1:, 1:-1],
        ]
    )


@pytest.mark.parametrize("seed", range(60))
def test_onednn_product_equals_torch_for_any_layout_and_confines_nan_to_its_row(seed, onednn_calls):
    torch.manual_seed(seed)
    rng = random.Random(seed)
    m, k, n = (rng.choice([1, 2, 17, 70]) for _ in range(3))
    a, b = draw_matrix(rng, m, k), draw_matrix(rng, k, n)
    a[0, 0] = float("nan")
    expected = (a.double() @ b.double()).float()
    torch.testing.assert_close(matmul.multiply_matrices(a, b), expected, equal_nan=True, atol=1e-4, rtol=1e-4)
    assert onednn_calls


def build_module():
    return nn.Sequential(nn.Linear(400, 20), nn.Tanh(), nn.Linear(20, 4))


@pytest.mark.usefixtures("optimizer_implementation")
def test_curve_is_equal_with_onednn_and_mkl(onednn_calls, monkeypatch):
    problem = make_problem(4, 400, 253, 0.1, np.float32)._replace(module_factory=build_module)
    member_overrides = ({"lambda": 0.1}, {"momentum": 0.9}, {"bags": 2})
    configurations = [
        problem.resolve_params(batch_size=10, learning_rate=0.01, **overrides) for overrides in member_overrides
    ]
    updates = problem.train_configurations(configurations)
    assert onednn_calls
    monkeypatch.setattr(matmul, "_HAS_ONEDNN", False)
    for update, expected in zip(updates, problem.train_configurations(configurations), strict=True):
        assert_same_curve(update.curve, expected.curve, 1e-5)
