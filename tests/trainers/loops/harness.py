"""Runs a user's loop as a worker does, with interruptions at chosen epochs."""

import random

import numpy as np
import torch

from trainers.generator_trainer import GeneratorTrainer
from trainers.interface import FitRequest, Problem

EPOCHS = 6


def create_trainer(function, target_epoch=EPOCHS, previous=None, epochs=EPOCHS):
    """Return a trainer that continues from the update `previous`, in a process with other random states."""
    random.seed()
    np.random.seed()
    torch.seed()
    params = {"epochs": epochs, "evaluate_every": 1, "patience": None}
    fit_request = FitRequest(params, target_epoch, user_arguments={"epochs": epochs})
    if previous:
        fit_request.epoch, fit_request.best_history = previous.epoch, previous.best_history
        fit_request.checkpoint = previous.checkpoint
    return GeneratorTrainer(Problem("score", "min"), function, None, 7, [fit_request])


def run_loop(function, target_epoch=EPOCHS, previous=None, epochs=EPOCHS):
    """Run `function` to `target_epoch`, and return its update."""
    (update,) = create_trainer(function, target_epoch, previous, epochs).train_until_report(lambda: False)
    return update


def compute_curve(function, interruptions=()):
    """Return the complete curve of `function`, resumed after each epoch in `interruptions`."""
    curve, update = [], None
    for target_epoch in (*interruptions, EPOCHS):
        update = run_loop(function, target_epoch, update)
        assert update.error is None, update.error
        curve += update.curve
    assert update.state == "finished"
    assert [epoch for epoch, _ in curve] == list(range(1, EPOCHS + 1))
    return curve
