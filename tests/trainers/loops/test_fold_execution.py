"""A loop under `folds` has the mean curve of separate calls, with or without interruptions."""
# ruff: noqa: B020

import itertools
import random

import numpy as np
import pytest
import torch

from trainers.generator_trainer import GeneratorTrainer
from trainers.interface import FitRequest, Fold, Problem

EPOCHS = 6
MODULE_RNG = np.random.default_rng(3)
FOLDS = [Fold(np.arange(2), np.arange(2, 4)), Fold(np.arange(2, 4), np.arange(2))]


def draw_score():
    return random.random() + np.random.rand() + torch.rand(()).item() + MODULE_RNG.random()


def fit_with_state(params, state, fold):
    for state["epoch"] in range(state.get("epoch", 0) + 1, EPOCHS + 1):
        state["total"] = state.get("total", 0) + draw_score() * (fold + 1)
        yield {"score": state["total"]}


def fit_without_state(params, fold):
    while True:
        assert torch.is_grad_enabled()
        with torch.no_grad():
            yield {"score": draw_score() + fold}
            assert not torch.is_grad_enabled()


def fit_with_one_replayed_fold(params, state, fold):
    values = state if fold else {}
    for values["epoch"] in range(values.get("epoch", 0) + 1, EPOCHS + 1):
        yield {"score": draw_score() * values["epoch"]}


def fit_with_early_end(params, state, fold):
    for state["epoch"] in range(state.get("epoch", 0) + 1, 3 + 4 * fold):
        yield {"score": draw_score() + fold}


def compute_scores(function, folds, should_report=lambda: False):
    """Return the score of each epoch. A new trainer resumes from every report."""
    params = {"epochs": EPOCHS, "evaluate_every": 1, "patience": None}
    request, scores = FitRequest(params, EPOCHS), []
    while True:
        trainer = GeneratorTrainer(Problem("score", "min", folds=folds), function, None, 7, [request])
        (update,) = trainer.train_until_report(should_report)
        assert update.error is None, update.error
        scores += [metrics["score"] for _, metrics in update.curve]
        if update.state == "finished":
            return scores
        request = FitRequest(params, EPOCHS, update.epoch, update.best_history, update.checkpoint)


LOOPS = [fit_with_state, fit_without_state, fit_with_one_replayed_fold, fit_with_early_end]


@pytest.mark.parametrize("function", LOOPS)
def test_curve_is_the_mean_of_separate_calls(function):
    curves = []
    for index in range(2):

        def fit_alone(params, index=index):
            yield from function(params, index) if function is fit_without_state else function(params, {}, index)

        scores = compute_scores(fit_alone, [])
        curves.append(scores + scores[-1:] * (EPOCHS - len(scores)))
    assert compute_scores(function, FOLDS) == pytest.approx(np.mean(curves, 0))


@pytest.mark.parametrize("function", LOOPS)
@pytest.mark.parametrize("step_counts", [(1, 1, 2, 1, 3), (2, 1, 3, 2, 5)])
def test_interruptions_do_not_change_the_curve(function, step_counts):
    # Each report asks twice. One in a replay finds the folds at different epochs.
    answers = itertools.chain(*([False] * (count - 1) + [True, True] for count in step_counts), itertools.repeat(False))
    assert compute_scores(function, FOLDS, answers.__next__) == compute_scores(function, FOLDS)
