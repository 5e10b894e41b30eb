"""Failures, retries and the end of a user's loop."""
# ruff: noqa: B020

import itertools
import random
import sys

import pytest

from tests.trainers.loops.harness import EPOCHS, compute_curve, create_trainer, run_loop


@pytest.mark.parametrize("checkpoint_epoch", [0, 1])
def test_retry_interrupted_during_replay_keeps_checkpoint_and_epoch_numbers(checkpoint_epoch):
    failing_epochs, executed_epochs = {5}, []

    def fit(params, state):
        for state["epoch"] in itertools.count(state.get("epoch", 0) + 1):
            if state["epoch"] in failing_epochs:
                raise OSError("disk full")
            executed_epochs.append(state["epoch"])
            yield {"score": state["epoch"] + random.random()}

    first = run_loop(fit, checkpoint_epoch) if checkpoint_epoch else None
    failed = run_loop(fit, previous=first)
    assert (failed.state, failed.epoch, failed.checkpoint) == ("failed", 4, first and first.checkpoint)
    failing_epochs.clear()
    executed_epochs.clear()
    (interrupted,) = create_trainer(fit, previous=failed).train_until_report(lambda: True)
    assert (interrupted.epoch, interrupted.curve) == (4, [])
    resumed = run_loop(fit, previous=interrupted)
    assert executed_epochs == list(range(checkpoint_epoch + 1, EPOCHS + 1))
    assert resumed.curve == compute_curve(fit)[4:]


def iterate_over_range(events):
    for _ in range(EPOCHS):
        events.append("epoch")
        yield {"score": 1}
    events.append("save")


def iterate_over_longer_range(events):
    for _ in enumerate(range(10**9)):
        events.append("epoch")
        yield {"score": 1}
    events.append("save")


def break_before_epoch(events):
    while True:
        if len(events) == EPOCHS:
            break
        events.append("epoch")
        yield {"score": 1}
    events.append("save")


def save_in_last_iteration(events):
    while True:
        with open(__file__):
            events.append("epoch")
            yield {"score": 1}
        if len(events) == EPOCHS:
            events.append("save")


def save_in_finally(events):
    try:
        for _ in itertools.count():
            try:
                events.append("epoch")
            except OSError:
                continue
            yield {"score": 1}
    finally:
        events.append("save")


def save_after_delegation(events):
    yield from ({"score": events.append("epoch") or 1} for _ in range(EPOCHS))
    events.append("save")


@pytest.mark.parametrize(
    "function",
    [
        iterate_over_range,
        iterate_over_longer_range,
        break_before_epoch,
        save_in_last_iteration,
        save_in_finally,
        save_after_delegation,
    ],
)
def test_code_after_last_yield_runs_and_no_further_epoch_does(function):
    events = []
    update = run_loop(lambda params: function(events))
    assert (update.state, update.epoch) == ("finished", EPOCHS)
    assert events == ["epoch"] * EPOCHS + ["save"]


def test_endless_iterator_stops_at_epochs():
    update = run_loop(lambda params: itertools.repeat({"score": 1}))
    assert (update.state, len(update.curve)) == ("finished", EPOCHS)


@pytest.mark.parametrize(("function", "expected"), [(iterate_over_range, []), (save_in_finally, ["save"])])
def test_pause_at_rung_runs_only_finally_blocks(function, expected):
    events = []
    assert run_loop(lambda params: function(events), target_epoch=2).state == "running"
    assert events == ["epoch"] * 2 + expected


def test_error_after_last_yield_fails_fit_and_leaves_an_epoch_to_retry():
    def fit(params):
        yield from [{"score": 1}] * EPOCHS
        raise OSError("cannot save")

    update = run_loop(fit)
    assert (update.state, update.epoch) == ("failed", EPOCHS - 1)
    assert "OSError: cannot save" in update.error


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated eagerly")
def test_loop_annotation_may_name_a_type_that_is_not_imported():
    def fit(params: Undefined, seed: missing.Seed):  # noqa: F821
        yield {"score": seed}

    assert run_loop(fit).curve == [(1, {"score": 7})]
