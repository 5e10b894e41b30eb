"""Write journals of synthetic curves, for sweeps that are too large or too unusual to train in a test."""

import math
import random
from pathlib import Path

from sweeper.planning.point_generation import propose_random
from sweeper.results.results import Results
from sweeper.store.journal import Journal
from sweeper.store.records import Fit, FitKey, SweepStatus
from sweeper.store.workspace import Workspace
from tests.support import prepare_test_sweep
from trainers.fit_tracker import FitTracker
from trainers.interface import FitRequest, Problem


def make_trainer_sweep(sweep, **overrides):
    """Return the content of a sweep over a user's loop, which `write_synthetic_journal` never calls."""
    return {"trainer": "loop.py:train", "metric": "reward", "goal": "max", "sweep": sweep} | overrides


def write_synthetic_journal(
    content, directory, compute_curve, noise=None, prune=None, select_proposals=None, state="finished"
):
    """Write a journal in `directory` without training, and return its results.

    `compute_curve(params, seed)` returns each epoch's score or metrics; a ValueError makes the fit fail. `noise` is
    the standard deviation of the fold scores. `prune(params)` returns the epoch at which to prune, if any.
    """
    Path(directory, "loop.py").write_text("def train(params):\n    yield {}\n")
    sweep = prepare_test_sweep(content, directory)
    metadata, spec = sweep.metadata, sweep.metadata.spec
    selected_proposals = sweep.proposals or propose_random(spec, sweep.resolver, metadata.candidate_count)
    selected_proposals = select_proposals(selected_proposals) if select_proposals else selected_proposals
    metadata.candidate_count = len(selected_proposals)
    sweep_directory = Workspace.from_path(Path(directory, ".sweeper")).get_sweep_directory(spec.name)
    sweep_directory.path.mkdir(parents=True, exist_ok=True)
    with Journal(sweep_directory.journal_file, writable=True) as journal, journal.transaction():
        journal.write_document(metadata)
        journal.write_proposals(metadata, 0, selected_proposals)
        fits = [
            _simulate_fit(journal, metadata, proposal, seed, compute_curve, noise, prune and prune(proposal.params))
            for proposal in selected_proposals
            for seed in range(spec.seed_count)
        ]
        journal.write_fits(fits)
        journal.write_document(SweepStatus(state=state, start_time=1.7e9, end_time=1.7e9 + 60))
    return Results(sweep_directory)


def _simulate_fit(journal, metadata, proposal, seed, compute_curve, noise, prune_epoch):
    try:
        epoch_metrics = [
            value if isinstance(value, dict) else {metadata.metric: value}
            for value in compute_curve(proposal.params, seed)
        ]
    except ValueError as error:
        traceback = f'Traceback (most recent call last):\n  File "loop.py", line 2\n    raise\nValueError: {error}'
        return Fit(proposal.id, seed, 0, "failed", error=traceback)
    params = {"epochs": len(epoch_metrics), "evaluate_every": 1, "patience": None}
    tracker = FitTracker(
        0, FitRequest(params, prune_epoch or len(epoch_metrics)), Problem.from_json(metadata.get_problem_json())
    )
    while tracker.is_active:
        tracker.epoch += 1
        tracker.record_metrics(epoch_metrics[tracker.epoch - 1])
    journal.write_curve(FitKey(proposal.id, seed), tracker.build_update(None, None).curve)
    rng, bag_count = random.Random(f"{proposal.id}{seed}"), proposal.params.get("bags", 1)
    fit = Fit(proposal.id, seed, 0, tracker.state, tracker.epoch, tracker.best_history, error=tracker.error)
    fit.training_seconds = tracker.epoch * bag_count * rng.uniform(0.01, 0.015)
    if fit.state == "running":
        fit.state = "pruned"
    elif noise and fit.state == "finished":
        deviations = [rng.gauss(0, noise) for _ in range(10)]
        samples = [fit.best_history[-1].score + sign * value for value in deviations for sign in (1, -1)]
        fit.summary = {"samples": samples, "weights": bag_count * sum(proposal.params.get("hidden", [1]))}
    return fit


def write_large_sweep(directory, candidate_count=5000):
    """Return the results of a random search with halving, in which some candidates diverge and some fail."""
    content = {
        "name": "large",
        "data": "circle",
        "search": {"method": "random", "candidates": candidate_count},
        "halving": True,
        "fixed": {"epochs": 12},
        "sweep": {
            "learning_rate": {"min": 1e-4, "max": 1, "scale": "log"},
            "lambda": {"min": 1e-6, "max": 0.1, "scale": "log"},
            "keep_prob": {"min": 0.3, "max": 1},
            "activation": ["relu", "tanh", "sigmoid"],
            "hidden": [[16], [64], [64, 64]],
            "bags": [1, 3, 10],
        },
    }

    def compute_error(params):
        rate, penalty = math.log10(params["learning_rate"]), math.log10(params["lambda"])
        return (
            0.04 + 0.02 * (rate + 1.7) ** 2 + 0.003 * (penalty + 3.5) ** 2 + 0.03 * (params["activation"] == "sigmoid")
        )

    def compute_curve(params, seed):
        if params["keep_prob"] < 0.31:
            raise ValueError(f"only {params['keep_prob']} of the units are left")
        rng = random.Random(str(params))
        for epoch in range(1, 13):
            error_rate = (
                math.nan
                if params["learning_rate"] > 0.7
                else compute_error(params) * (1 + 2 / epoch) + rng.gauss(0, 0.003)
            )
            losses = {"train_loss": 2 * error_rate * 0.97**epoch, "val_loss": 2 * error_rate}
            yield losses | {"train_accuracy": 1 - error_rate * 0.97**epoch, "val_accuracy": 1 - error_rate}

    return write_synthetic_journal(
        content,
        directory,
        compute_curve,
        0.01,
        prune=lambda params: 2 if compute_error(params) > 0.065 else 6 if compute_error(params) > 0.047 else None,
    )
