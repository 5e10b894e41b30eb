"""A loop's `state` survives serialization, also in the format without random states."""

import json
import random

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from tests.trainers.loops.harness import EPOCHS, compute_curve, run_loop
from trainers.loops.checkpoint import LoopCheckpoint, deserialize_checkpoint, serialize_checkpoint

DTYPES = st.sampled_from([np.float32, np.float64, np.int64, np.uint8, np.bool_]).map(np.dtype)
ARRAYS = numpy_strategies.arrays(DTYPES, numpy_strategies.array_shapes(min_dims=0, min_side=0, max_side=3))
LEAVES = st.one_of(
    st.none(),
    st.integers(),
    st.floats(),
    st.text(max_size=5),
    DTYPES.flatmap(numpy_strategies.from_dtype),
    ARRAYS.map(np.transpose),
    ARRAYS.map(torch.tensor),
)
VALUES = st.recursive(
    LEAVES,
    lambda items: st.lists(items) | st.tuples(items) | st.dictionaries(st.integers(), items),
    max_leaves=5,
)


def round_trip(state):
    return deserialize_checkpoint(serialize_checkpoint(LoopCheckpoint(1, state, {}, {})), 0).state


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(VALUES)
def test_round_trip_preserves_values_and_types(value):
    assert repr(round_trip({"value": value})) == repr({"value": value})


def test_round_trip_preserves_parameters_and_bfloat16():
    state = {
        "parameter": torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16)),
        "leaf": torch.ones(2, requires_grad=True),
        "reversed": np.arange(3)[::-1],
    }
    assert repr(round_trip(state)) == repr(state)


def test_unsupported_type_raises_with_type_name():
    with pytest.raises(TypeError, match=r"not Linear.*state_dict"):
        round_trip({"model": torch.nn.Linear(1, 1)})


@pytest.mark.parametrize("draws_numbers", [False, True])
def test_checkpoint_without_random_states_resumes_to_the_same_curve(draws_numbers):
    executed_epochs = []

    def fit(params, state):
        total, step = state.setdefault("total", torch.zeros(1)), random.random()
        while True:
            total += 1
            executed_epochs.append(int(total))
            yield {"score": total * (random.random() if draws_numbers else step)}

    expected, previous = compute_curve(fit), run_loop(fit, 2)
    layout = json.dumps(["dict", [[["plain", "total"], ["tensor", "0"]]]]).encode()
    tensors = {"0": torch.tensor([2.0]), "layout": torch.tensor(list(layout), dtype=torch.uint8)}
    previous.checkpoint = safetensors.torch.save(tensors)
    executed_epochs.clear()
    assert run_loop(fit, previous=previous).curve == expected[2:]
    assert draws_numbers or executed_epochs == list(range(3, EPOCHS + 1))
