"""Trains and validates a pack of fits with equal shape and seed, and removes each fit when it ends."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .arrays import Arrays, make_indices, take_indices, to_device, to_numpy
from .checkpoint_budget import CheckpointBudget
from .cross_validation import CrossValidation
from .ensemble import Ensemble
from .fit_summary import summarize_fits
from .fit_tracker import FitTracker
from .interface import PARAM_DEFAULTS, FitRequest, FitUpdate, count_optimizer_moments
from .metrics import METRICS, PROBABILITY_METRIC_NAMES, list_epoch_metrics
from .model import Model, ModuleFactory
from .pack_state import deserialize_arrays, restore_members_, serialize_arrays
from .training_data import TrainingData
from .training_loop import Member


@dataclass
class _ActiveFit:
    tracker: FitTracker
    ensemble: Ensemble
    best_indices: range
    """Its entries in the stacked best weights. Fits that share members can differ in their best epoch."""
    has_unreported_best: bool = False


class PackTrainer:
    """Implements `Trainer`. All requests must have the same epoch, and the same parameters that affect pack shape."""

    @np.errstate(all="ignore")
    def __init__(
        self,
        data: TrainingData,
        seed: int,
        fit_requests: Sequence[FitRequest],
        module_factory: ModuleFactory | None = None,
        checkpoint_budget: CheckpointBudget | None = None,
    ) -> None:
        self._checkpoint_budget = checkpoint_budget or CheckpointBudget()
        self._data, self._epoch = data, fit_requests[0].epoch
        member_by_network: dict[tuple[int, int], int] = {}
        members: list[Member] = []
        self._fits: list[_ActiveFit] = []
        for index, request in enumerate(fit_requests):
            params = PARAM_DEFAULTS | request.params
            network_key = -1 - index if request.network_key is None else request.network_key
            member_indices = []
            for bag in range(1, params["bags"] + 1) if params["bags"] > 1 else [0]:
                member_indices.append(member_by_network.setdefault((network_key, bag), len(members)))
                members += [Member(params, bag)] * (len(member_by_network) - len(members))
            start = self._fits[-1].best_indices.stop if self._fits else 0
            ensemble = Ensemble(member_indices, params["bag_combine"] == "vote")
            tracker = FitTracker(index, request, data.problem)
            self._fits.append(_ActiveFit(tracker, ensemble, range(start, start + len(member_indices))))

        pairs = list(zip(self._fits, fit_requests, strict=True))
        checkpoints = [
            (fit.ensemble.member_indices, deserialize_arrays(request.checkpoint))
            for fit, request in pairs
            if request.checkpoint
        ]
        model = Model(data.problem, members[0].params, fit_requests[0].user_arguments, module_factory)
        is_divisible = len({network_key for network_key, _ in member_by_network}) > 1
        self._folds = CrossValidation(data, model, seed, members, checkpoints, is_divisible)
        self._best_weights = self._folds.get_weights(_list_members(self._fits))
        for fit, request in pairs:
            if request.best_weights:
                saved = deserialize_arrays(request.best_weights)
                saved = {name: to_device(saved[name], data.device) for name in self._best_weights}
                restore_members_(self._best_weights, fit.best_indices, saved)
        self._y = to_device(data.validation[1], data.device)
        row_weights = data.problem.row_weights.get("validation")
        self._row_weights = None if row_weights is None else to_device(row_weights, data.device)

    @property
    def is_done(self) -> bool:
        """Whether every fit has ended or reached its target epoch."""
        return not self._fits

    @property
    def member_count(self) -> int:
        """The number of members that are still training, on each fold."""
        return len(set(_list_members(self._fits)))

    @np.errstate(all="ignore")  # a diverging member overflows, and is recognized by its metrics
    def train_until_report(self, should_report: Callable[[], bool]) -> list[FitUpdate]:
        """Train at least one epoch, and more until `should_report` returns True. Return an update for each fit."""
        updates: list[FitUpdate] = []
        while self._fits:
            self._train_epoch()
            if ended_fits := [fit for fit in self._fits if not fit.tracker.is_active]:
                self._summarize_fits([fit for fit in ended_fits if fit.tracker.state == "finished"])
                updates += self._build_updates(ended_fits)
                self._retain_fits([fit for fit in self._fits if fit.tracker.is_active])
            if should_report():
                break
        return updates + self._build_updates(self._fits)

    def _train_epoch(self) -> None:
        start_time = time.perf_counter()
        self._epoch += 1
        train_metrics = self._folds.train_epoch_(self._epoch)
        for fit in self._fits:
            fit.tracker.epoch = self._epoch
        if due_fits := [fit for fit in self._fits if fit.tracker.is_validation_due(self._epoch)]:
            self._validate_fits(due_fits, train_metrics.tolist())
        self._checkpoint_budget.training_seconds += (seconds := time.perf_counter() - start_time)
        seconds_per_member = seconds / sum(len(fit.best_indices) for fit in self._fits)
        for fit in self._fits:
            fit.tracker.training_seconds += seconds_per_member * len(fit.best_indices)

    def _validate_fits(self, fits: list[_ActiveFit], train_metrics: list[list[float]]) -> None:
        problem = self._data.problem
        with_probabilities = problem.objective.metric_name in PROBABILITY_METRIC_NAMES
        predictions = self._folds.predict_validation_rows([fit.ensemble for fit in fits], with_probabilities)
        scores = {
            name: [sum(map(values.__getitem__, fit.ensemble.member_indices)) / len(fit.best_indices) for fit in fits]
            for name, values in zip(("train_loss", "train_accuracy"), train_metrics, strict=True)
            if problem.class_count or name == "train_loss"
        }
        for name in list_epoch_metrics(problem):
            scores[f"val_{name}"] = METRICS[name](predictions, self._y, problem, self._row_weights).tolist()
        improved_fits = [
            fit
            for fit, *values in zip(fits, *scores.values(), strict=True)
            if fit.tracker.record_metrics(dict(zip(scores, values, strict=True)))
        ]
        if improved_fits:
            best_indices = make_indices(_list_best_indices(improved_fits), self._y)
            for name, weights in self._folds.get_weights(_list_members(improved_fits)).items():
                self._best_weights[name][best_indices] = weights
            for fit in improved_fits:
                fit.has_unreported_best = True

    def _gather_best_weights(self, fits: list[_ActiveFit]) -> Arrays:
        indices = make_indices(_list_best_indices(fits), self._y)
        return {name: take_indices(weights, indices) for name, weights in self._best_weights.items()}

    def _summarize_fits(self, fits: list[_ActiveFit]) -> None:
        if fits:
            ensembles = [fit.ensemble for fit in fits]
            summaries = summarize_fits(self._data, self._folds, ensembles, self._gather_best_weights(fits))
            for fit, summary in zip(fits, summaries, strict=True):
                fit.tracker.summary = summary

    def _build_updates(self, fits: list[_ActiveFit]) -> list[FitUpdate]:
        saved_fits = [fit for fit in fits if fit.tracker.state == "running" or self._reserve_final_checkpoint(fit)]
        improved_fits = [fit for fit in fits if fit.has_unreported_best and fit.tracker.state != "diverged"]
        checkpoints = best_weights = dict[int, bytes]()
        if saved_fits:
            checkpoints = _serialize_fits(saved_fits, self._folds.get_checkpoint(_list_members(saved_fits)), {})
        if improved_fits:
            weights = {name: to_numpy(array) for name, array in self._gather_best_weights(improved_fits).items()}
            best_weights = _serialize_fits(improved_fits, weights, self._folds.fitted_arrays)
        for fit in fits:
            fit.has_unreported_best = False
            if fit.tracker.state == "running" and self._folds.loops[0].has_unsaved_state:
                fit.tracker.summary = {"has_unsaved_state": True}
        return [
            fit.tracker.build_update(checkpoints.get(index := fit.tracker.request_index), best_weights.get(index))
            for fit in fits
        ]

    def _reserve_final_checkpoint(self, fit: _ActiveFit) -> bool:
        if not fit.tracker.needs_final_checkpoint or self._folds.loops[0].has_unsaved_state:
            return False
        member_bytes = sum(weights.nbytes // len(weights) for weights in self._best_weights.values())
        tensor_count = 1 + count_optimizer_moments([fit.tracker.params])
        return self._checkpoint_budget.reserve_bytes(member_bytes * tensor_count * len(fit.best_indices))

    def _retain_fits(self, fits: list[_ActiveFit]) -> None:
        self._fits = fits
        if retained_members := sorted(set(_list_members(fits))):
            self._folds.retain_members(retained_members)
            new_indices = {member: index for index, member in enumerate(retained_members)}
            for fit in fits:
                member_indices = [new_indices[member] for member in fit.ensemble.member_indices]
                fit.ensemble = fit.ensemble._replace(member_indices=member_indices)


def _list_members(fits: list[_ActiveFit]) -> list[int]:
    return [member for fit in fits for member in fit.ensemble.member_indices]


def _list_best_indices(fits: list[_ActiveFit]) -> list[int]:
    return [index for fit in fits for index in fit.best_indices]


def _serialize_fits(fits: list[_ActiveFit], stacked: Arrays, shared: Arrays) -> dict[int, bytes]:
    """Return, by request index, each fit's consecutive members of `stacked` together with `shared`."""
    serialized, stop = {}, 0
    for fit in fits:
        members = slice(stop, stop := stop + len(fit.best_indices))
        arrays = {name: array[members] for name, array in stacked.items()}
        serialized[fit.tracker.request_index] = serialize_arrays(arrays | shared)
    return serialized
