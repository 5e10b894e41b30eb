"""A user's model or loop, through the planner and the worker."""

import sys

import pytest

from sweeper.errors import InputError
from tests.support import InlineRunner, prepare_test_sweep, run_inline

NET = """
from torch import nn
from {sibling} import block

class Net(nn.Sequential):
    def __init__(self, in_features, out_features, keep_prob, width: int = 4):
        if width == 13:
            raise ValueError("invalid width")
        super().__init__(block(in_features, width), nn.Dropout(1 - keep_prob), nn.Linear(width, out_features))
"""
BLOCK = """
from torch import nn
def block(in_features, out_features):
    return nn.Sequential(nn.Linear(in_features, out_features), nn.Tanh())
"""


@pytest.fixture
def model_sweep(tmp_path):
    (tmp_path / "net.py").write_text(NET.format(sibling="net_parts"))
    (tmp_path / "net_parts.py").write_text(BLOCK)
    (tmp_path / "unrelated.py").touch()
    yield {"data": "circle", "model": "net.py:Net", "fixed": {"epochs": 2}}
    sys.modules.pop("net_parts", None)


def test_model_exception_fails_only_its_candidate_with_traceback(model_sweep, tmp_path):
    runner = InlineRunner(model_sweep | {"sweep": {"width": [4, 13], "lambda": [0, 0.1]}}, tmp_path)
    results = runner.finish_sweep()
    assert [(candidate.params["width"], candidate.state) for candidate in results.candidates] == [
        (4, "finished")
    ] * 2 + [(13, "failed")] * 2
    assert results.test
    assert not results.is_successful
    lines = runner.events[0].error.splitlines()
    assert "net.py" in lines[1]
    assert lines[-1] == "ValueError: invalid width"


def test_candidate_ids_depend_on_entry_file_and_its_imports(model_sweep, tmp_path):
    original = prepare_test_sweep(model_sweep, tmp_path)
    assert sorted(original.code.files) == ["net.py", "net_parts.py"]
    (tmp_path / "unrelated.py").write_text("x = 1")
    assert prepare_test_sweep(model_sweep, tmp_path).proposals == original.proposals
    (tmp_path / "net_parts.py").write_text(BLOCK.replace("Tanh", "ReLU"))
    assert prepare_test_sweep(model_sweep, tmp_path).proposals[0].id != original.proposals[0].id


def test_code_edits_during_sweep_do_not_affect_workers(model_sweep, tmp_path):
    runner = InlineRunner(model_sweep, tmp_path)
    (tmp_path / "net_parts.py").write_text("raise SystemExit")
    assert runner.finish_sweep().is_successful


def test_constructor_arguments_are_validated_and_int_range_yields_integers(model_sweep, tmp_path):
    with pytest.raises(InputError, match=r"widht is not an argument of the model.*did you mean width"):
        prepare_test_sweep(model_sweep | {"sweep": {"widht": [1]}}, tmp_path)
    with pytest.raises(InputError, match="defines no Nett; did you mean Net"):
        prepare_test_sweep(model_sweep | {"model": "net.py:Nett"}, tmp_path)
    sweep = prepare_test_sweep(model_sweep | {"sweep": {"width": {"min": 2, "max": 4}}}, tmp_path)
    assert [repr(proposal.params["width"]) for proposal in sweep.proposals] == ["2", "3", "4"]


def write_loop_sweep(tmp_path, source, **settings):
    (tmp_path / "train.py").write_text(source)
    return {"trainer": "train.py:fit", "metric": "gap", "goal": "min", "sweep": {"x": [1, 2, 3, 4]}} | settings


def test_loop_accepts_arbitrary_parameters_and_reads_project_files(tmp_path):
    (tmp_path / "goal.txt").write_text("3")
    source = """
def fit(params):
    assert params["optimizer"] == "rmsprop" and params["momentum"] == "high"
    for noise in (2, 0, 1):
        yield {"gap": abs(params["x"] - int(open("goal.txt").read())) + noise, "other": 1}
"""
    results = run_inline(
        write_loop_sweep(tmp_path, source, fixed={"optimizer": "rmsprop", "momentum": "high"}), tmp_path
    )
    assert (results.best.params["x"], results.best.score, results.best.epoch) == (3, 0, 2)
    assert [point.metrics for point in results.curve(results.best.id)][-1] == {"gap": 1, "other": 1}


@pytest.mark.parametrize(
    ("body", "state", "expected_message"),
    [
        ("yield {'gap': 1 / 0}", "failed", "ZeroDivisionError"),
        ("raise SystemExit(3)", "failed", "SystemExit: 3"),
        ("yield {'loss': 1}", "failed", "`metric` can be one of: loss"),
        ("yield 0.5", "failed", "must yield a dict"),
        ("yield {'gap': 'low'}", "failed", "must be a number"),
        ("return", "failed", "yielded no metrics"),
        ("yield {'gap': float('nan')}", "diverged", "gap was nan at epoch 1"),
    ],
)
def test_loop_error_ends_only_its_candidate(tmp_path, body, state, expected_message):
    source = f"def fit(params):\n    if params['x'] == 2:\n        {body}\n    yield {{'gap': 1}}"
    *other_candidates, faulty_candidate = run_inline(write_loop_sweep(tmp_path, source), tmp_path).candidates
    assert [candidate.state for candidate in other_candidates] == ["finished"] * 3
    assert (faulty_candidate.params["x"], faulty_candidate.state) == (2, state)
    assert expected_message in faulty_candidate.error


def test_failed_candidate_is_retried_by_next_run(tmp_path):
    sweep = write_loop_sweep(
        tmp_path, "def fit(params):\n    yield {'gap': float(open(f\"{params['x']}.txt\").read())}"
    )
    for x in (1, 2, 3):
        (tmp_path / f"{x}.txt").write_text("1")
    assert not run_inline(sweep, tmp_path).is_successful
    (tmp_path / "4.txt").write_text("0")
    second_runner = InlineRunner(sweep, tmp_path)
    assert second_runner.finish_sweep().best.params == {"x": 4}
    assert len(second_runner.jobs) == 1


STATEFUL_LOOP = """
import torch
def fit(params, state):
    weight = torch.nn.Parameter(state.get("weight", torch.tensor([10.0 * params["x"]])))
    optimizer = torch.optim.Adam([weight], 0.5)
    if state:
        optimizer.load_state_dict(state["optimizer"])
    while True:
        open("epochs.txt", "a").write(".")
        optimizer.zero_grad()
        (weight + torch.randn(1)).square().backward()
        optimizer.step()
        state.update(weight=weight, optimizer=optimizer.state_dict())
        yield {"gap": weight.abs()[0].detach()}
"""


@pytest.mark.parametrize(("is_stateful", "expected_epoch_count"), [(True, 4 * 2 + 6), (False, 4 * 2 + 8)])
def test_halving_resumes_stateful_loop_and_replays_stateless_loop(tmp_path, is_stateful, expected_epoch_count):
    source = STATEFUL_LOOP if is_stateful else STATEFUL_LOOP.replace("params, state):", "params):\n    state = {}")
    sweep = write_loop_sweep(tmp_path, source, fixed={"epochs": 8})
    halving_results = run_inline(sweep | {"halving": {"min_epochs": 2, "factor": 4}}, tmp_path)
    assert len((tmp_path / "epochs.txt").read_text()) == expected_epoch_count
    full_results = run_inline(sweep | {"name": "full"}, tmp_path)
    assert [candidate.state for candidate in halving_results.candidates] == ["finished", "pruned", "pruned", "pruned"]
    assert [point.metrics for point in halving_results.curve(halving_results.best.id)] == [
        point.metrics for point in full_results.curve(full_results.best.id)
    ]


def test_loop_receives_data_and_seed(tmp_path):
    source = """
import random
def fit(params, data, seed):
    assert sorted(data) == ["x_train", "x_val", "y_train", "y_val"]
    assert random.random() == random.Random(seed).random()
    yield {"gap": seed + len(data["y_train"])}
"""
    assert run_inline(
        write_loop_sweep(tmp_path, source, data="circle", seed=5, replicates=2), tmp_path
    ).best.scores == [205, 206]
