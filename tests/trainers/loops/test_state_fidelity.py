"""A resumed loop gets back the types and the shared objects of its `state`, or is replayed."""

# ruff: noqa: B020

from collections import Counter, defaultdict

import numpy as np
import pytest

from tests.trainers.loops.harness import compute_curve


def use_dict_subclasses(params, state):
    history, counts = state.setdefault("history", defaultdict(list)), state.setdefault("counts", Counter())
    for state["epoch"] in range(state.get("epoch", 0) + 1, params["epochs"] + 1):
        history[state["epoch"]].append(np.random.rand())
        counts.update([state["epoch"]])
        yield {"score": sum(map(sum, history.values())) + counts.total()}


def share_an_array(params, state):
    weights = state.setdefault("weights", np.zeros(3))
    layers = state.setdefault("layers", [(weights,)])
    for state["epoch"] in range(state.get("epoch", 0) + 1, params["epochs"] + 1):
        weights += np.random.rand(3)
        yield {"score": layers[0][0].sum()}


def restart_the_counter(params, state):
    weights = state.setdefault("weights", np.zeros(3))
    for epoch in range(params["epochs"]):
        weights += 0.9**epoch
        yield {"score": weights.sum()}


@pytest.mark.parametrize(
    ("function", "is_replayed"), [(use_dict_subclasses, False), (share_an_array, False), (restart_the_counter, True)]
)
def test_interruptions_do_not_change_the_curve(function, is_replayed, capsys):
    assert compute_curve(function, (1, 3)) == compute_curve(function)
    assert ("replayed" in capsys.readouterr().err) == is_replayed
