"""A loop with `state` gives the same curve with and without interruptions."""
# ruff: noqa: B020

import itertools
import random
import subprocess
import sys
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

from tests.trainers.loops.harness import EPOCHS, compute_curve, run_loop
from trainers.loops.tracing import _TOOL_ID

MODULE_RNG = np.random.default_rng(3)
executed_epochs = []


def get_remaining_epochs(state):
    return range(state.get("epoch", 0) + 1, EPOCHS + 1)


def report_score(score):
    executed_epochs.append(score)
    return {"score": score}


def draw_from_global_rngs(params, state):
    offset = random.gauss() + np.random.randn() + torch.randn(()).item()
    for state["epoch"] in get_remaining_epochs(state):
        yield report_score(offset + random.gauss() + np.random.randn() + torch.randn(()).item())


def train_network(params, state, device="cpu", loader_rng=False):
    dataset = TensorDataset(torch.randn(24, 3), torch.randn(24, 1))
    model = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.3), nn.Linear(8, 1)).to(device)
    train, validation = random_split(dataset, [16, 8])
    loader = DataLoader(train, 8, shuffle=True, generator=torch.Generator() if loader_rng else None)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    if state:
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
    for epoch in get_remaining_epochs(state):
        for x, y in loader:
            optimizer.zero_grad()
            (model.train()(x.to(device)) - y.to(device)).square().mean().backward()
            optimizer.step()
        state.update(epoch=epoch, model=model.state_dict(), optimizer=optimizer.state_dict())
        with torch.no_grad():
            yield report_score(model.eval()(validation[:][0].to(device)).sum())


def delegate_to_network(params, state):
    random.random()
    yield from train_network(params, state, loader_rng=True)


def return_network_generator(params, state):
    return train_network(params, state)


def initialize_only_once(params, state):
    if not state:
        state["weight"] = np.random.randn(3)
    split = np.random.permutation(100)
    while True:
        state["weight"] += np.random.randn(3)
        yield report_score(state["weight"].sum() + split[0])


def keep_rngs_in_state(params, state, seed):
    numpy_rng = state.setdefault("numpy", np.random.default_rng(seed))
    others = state.setdefault("others", [random.Random(1), np.random.RandomState(2), torch.Generator()])
    offset = numpy_rng.random() + others[0].random()
    for state["epoch"] in get_remaining_epochs(state):
        draws = others[0].random() + others[1].randn() + torch.rand((), generator=others[2]).item()
        yield report_score(offset + draws + numpy_rng.random())


def create_rngs_in_setup(params, state, seed):
    draw_python, rngs = random.Random(seed).random, [np.random.default_rng(index) for index in range(210)]
    offset = rngs[-1].random()
    for _, state["epoch"] in enumerate(get_remaining_epochs(state)):
        epoch_rng = np.random.default_rng(state["epoch"])
        yield report_score(offset + draw_python() + rngs[-1].random() + epoch_rng.random() + MODULE_RNG.random())
        print(end="")


def store_rng_and_order_after_setup(params, state):
    rng = state.get("rng") or np.random.default_rng(0)
    offset = rng.random()
    order = state.get("order", list(range(50)))
    while True:
        rng.shuffle(order)
        state.update(rng=rng, order=order)
        yield report_score(offset + order[0])


def hold_unusual_objects(params, state):
    layer = nn.Linear(1, 1, device="meta")
    objects = [
        weakref.proxy(layer),
        layer.weight.data,
        torch.eye(2).to_sparse(),
        np.ones((0, 2)),
        np.array(1),
    ]
    for state["epoch"] in get_remaining_epochs(state):
        yield report_score(len(objects) + random.random())


def restore_rng_manually(params, state):
    if state:
        torch.set_rng_state(state["rng"])
    while torch.rand(()) < 2:
        score = torch.rand(())
        state["rng"] = torch.get_rng_state()
        yield report_score(score)


def draw_after_yield(params, state):
    for state["epoch"] in get_remaining_epochs(state):
        yield report_score(random.random())
        random.random()


def keep_iterator(params, state):
    batches = itertools.cycle(np.random.rand(5))
    for state["epoch"] in get_remaining_epochs(state):
        yield report_score(next(batches))


def shuffle_list_in_place(params, state):
    order = list(range(50))
    for state["epoch"] in get_remaining_epochs(state):
        random.shuffle(order)
        yield report_score(order[0])


def shuffle_tensor_cumulatively(params, state):
    x = torch.randn(50, 2)
    for state["epoch"] in get_remaining_epochs(state):
        x = x[torch.randperm(50)]
        yield report_score(x[0, 0])


def shuffle_attribute_in_place(params, state):
    sampler = SimpleNamespace(order=np.arange(50))
    for state["epoch"] in get_remaining_epochs(state):
        np.random.shuffle(sampler.order)
        yield report_score(sampler.order[0])


def iterate_over_inner_generator(params, state):
    for _, metrics in enumerate(draw_from_global_rngs(params, state)):
        yield metrics


def initialize_in_helper(params, state):
    def create_split():
        if not state:
            random.random()
        return random.random()

    split = create_split()
    for state["epoch"] in get_remaining_epochs(state):
        yield report_score(split + random.random())


def create_rng_lazily(params, state):
    rng = None
    for state["epoch"] in get_remaining_epochs(state):
        rng = rng or random.Random(0)
        yield report_score(rng.random())


def spawn_from_setup_rng(params, state):
    rng = np.random.default_rng(0)
    for state["epoch"] in get_remaining_epochs(state):
        yield report_score(rng.spawn(1)[0].random())


def yield_baseline_first(params, state):
    yield report_score(random.random())
    for state["epoch"] in get_remaining_epochs(state):
        yield report_score(random.random())


def train_in_two_phases(params, state):
    for state["epoch"] in range(state.get("epoch", 0) + 1, 3):
        yield report_score(random.random())
    head = random.random()
    for state["epoch"] in get_remaining_epochs(state):
        yield report_score(head + random.random())


def fail_to_load_state(params, state):
    if state:
        raise FileNotFoundError("a file on a lost node")
    for state["epoch"] in range(EPOCHS):
        yield report_score(random.random())


@torch.no_grad()
def use_decorator(params, state):
    yield from draw_from_global_rngs(params, state)


RESUMABLE_LOOPS = [
    draw_from_global_rngs,
    train_network,
    delegate_to_network,
    return_network_generator,
    initialize_only_once,
    keep_rngs_in_state,
    create_rngs_in_setup,
    store_rng_and_order_after_setup,
    hold_unusual_objects,
    restore_rng_manually,
]
REPLAYED_LOOPS = [
    draw_after_yield,
    keep_iterator,
    shuffle_list_in_place,
    shuffle_tensor_cumulatively,
    shuffle_attribute_in_place,
    iterate_over_inner_generator,
    initialize_in_helper,
    create_rng_lazily,
    spawn_from_setup_rng,
    yield_baseline_first,
    train_in_two_phases,
    fail_to_load_state,
    use_decorator,
]


@pytest.mark.parametrize("function", RESUMABLE_LOOPS)
def test_resumed_loop_has_same_curve_and_repeats_no_epoch(function, capsys):
    expected = compute_curve(function)
    executed_epochs.clear()
    assert compute_curve(function, [1, 2, 5]) == expected
    assert capsys.readouterr().err == ""
    assert len(executed_epochs) == EPOCHS


@pytest.mark.parametrize("function", REPLAYED_LOOPS)
def test_loop_that_cannot_resume_exactly_is_replayed_with_a_logged_reason(function, capsys):
    assert compute_curve(function, [1, 2, 4]) == compute_curve(function)
    assert "replay" in capsys.readouterr().err


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(RESUMABLE_LOOPS + REPLAYED_LOOPS), st.sets(st.integers(1, EPOCHS - 1), min_size=1))
def test_curve_is_independent_of_interruptions(function, interruptions):
    assert compute_curve(function, sorted(interruptions)) == compute_curve(function)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_rngs_and_tensors_are_restored(capsys):
    def draw_on_gpu(params, state):
        rng = state.setdefault("rng", torch.Generator("cuda").manual_seed(1))
        total = state.setdefault("total", torch.zeros((), device="cuda"))
        offset = torch.rand((), device="cuda")
        assert total.is_cuda
        for state["epoch"] in get_remaining_epochs(state):
            total += torch.rand((), device="cuda") + torch.rand((), device="cuda", generator=rng)
            yield report_score(total + offset)

    for function in (draw_on_gpu, lambda params, state: train_network(params, state, "cuda")):
        assert compute_curve(function, [1, 4]) == compute_curve(function)
    assert "replay" not in capsys.readouterr().err


def test_tracing_ends_before_first_epoch():
    def report_events(params, state):
        for state["epoch"] in get_remaining_epochs(state):
            has_tool = sys.monitoring.get_tool(_TOOL_ID) is not None
            yield {"score": has_tool and sys.monitoring.get_local_events(_TOOL_ID, report_events.__code__)}

    assert [metrics["score"] for _, metrics in run_loop(report_events).curve] == [0] * EPOCHS
    assert sys.monitoring.get_tool(_TOOL_ID) is None


LAZY_IMPORT_SCRIPT = """
import sys
import numpy as np
from trainers.interface import FitRequest, Problem
from trainers.generator_trainer import GeneratorTrainer

def use_numpy(params, state):
    total = state.setdefault("total", np.zeros(2))
    while True:
        total += np.random.rand(2)
        yield {"score": total.sum()}

def import_torch(params, state):
    for state["epoch"] in range(state.get("epoch", 0) + 1, 4):
        import torch
        yield {"score": torch.rand(())}

def run_fit(function, *progress):
    fit_request = FitRequest({"epochs": 3, "evaluate_every": 1, "patience": None}, *progress)
    trainer = GeneratorTrainer(Problem("score", "min"), function, None, 7, [fit_request])
    return trainer.train_until_report(lambda: False)[0]

for function in (use_numpy, import_torch):
    assert "torch" not in sys.modules
    first = run_fit(function, 1)
    resumed = run_fit(function, 3, 1, first.best_history, first.checkpoint)
    assert first.checkpoint and len(resumed.curve) == 2, (first.error, resumed.error)
    assert first.curve + resumed.curve == run_fit(function, 3).curve
"""


def test_torch_is_imported_only_by_the_loop_and_then_seeded(tmp_path):
    (tmp_path / "script.py").write_text(LAZY_IMPORT_SCRIPT)
    command = [sys.executable, "-c", f"import runpy; runpy.run_path({str(tmp_path / 'script.py')!r})"]
    result = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
