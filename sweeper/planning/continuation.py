"""Finds the stored fit whose training a task would repeat, because their candidates differ only in `epochs`.

Random numbers depend on the seed and the epoch, so such fits are equal up to the shorter one's end, unless the
learning rate depends on `epochs`. A user's loop receives `epochs` and may use it in any way, so it never continues.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from trainers.fit_tracker import FitTracker
from trainers.interface import FitRequest, Problem

from ..spec.candidates import CandidateResolver, has_epoch_dependent_schedule
from ..store.journal import Journal
from ..store.records import FAILURE_STATES, Fit, FitKey, Proposal, SweepMetadata
from .planner import TrainingTask

_DURATION_NAMES = ("epochs", "evaluate_every")
"""The parameters that change no weight. The default of the second depends on the first."""


class Continuation(NamedTuple):
    """The state that a task's fit would reach by training, taken from the fit `source`."""

    source: Fit
    fit: Fit
    curve: list[tuple[int, dict[str, float]]]


class ContinuationFinder:
    """Searches the fits that were stored before this run."""

    def __init__(
        self, journal: Journal, metadata: SweepMetadata, resolver: CandidateResolver, fits: Mapping[FitKey, Fit]
    ) -> None:
        self._journal, self._metadata, self._resolver = journal, metadata, resolver
        self._stored_fits = {
            key: fit
            for key, fit in (fits.items() if metadata.trainer_type.uses_builtin_loop else ())
            if fit.best_history and fit.state not in FAILURE_STATES and not fit.summary.get("has_unsaved_state")
        }

    def iterate_continuations(self, task: TrainingTask) -> Iterator[Continuation]:
        """Yield the states that `task` would pass through or end in, the furthest first."""
        if not self._stored_fits or has_epoch_dependent_schedule(self._metadata.split_params(task.params)[0]):
            return
        sources = [
            source
            for proposal in self._proposals_by_key.get(_build_training_key(task.params), {}).values()
            if proposal.id != task.key.candidate_id
            and (source := self._stored_fits.get(task.key._replace(candidate_id=proposal.id)))
            and source.epoch > task.epoch
            # The id also covers the data, the code, the seed, the metric and the version of the dropout draws.
            and self._resolver.identify_params(task.params | _select_duration(proposal.params)) == proposal.id
        ]
        for source in sorted(sources, key=lambda source: -source.epoch):
            if continuation := self._replay_curve(task, source):
                yield continuation

    @cached_property
    def _proposals_by_key(self) -> dict[str, dict[str, Proposal]]:
        proposals_by_key: dict[str, dict[str, Proposal]] = {}
        for _, proposal in self._journal.find_proposals(""):
            proposals_by_key.setdefault(_build_training_key(proposal.params), {})[proposal.id] = proposal
        return proposals_by_key

    def _replay_curve(self, task: TrainingTask, source: Fit) -> Continuation | None:
        """Apply the task's `evaluate_every`, `patience` and target epoch to the curve of `source`."""
        metadata = self._metadata
        request = FitRequest(metadata.split_params(task.params)[0], task.target_epoch)
        if source.epoch > task.target_epoch and source.best_history[-1].epoch > task.target_epoch:
            return None
        tracker = FitTracker(0, request, Problem(metadata.metric, metadata.goal))
        metrics_by_epoch = {point.epoch: point.metrics for point in self._journal.read_curve(source.key)}
        while tracker.is_active and tracker.epoch < source.epoch:
            tracker.epoch += 1
            if tracker.is_validation_due(tracker.epoch):
                if tracker.epoch not in metrics_by_epoch:
                    return None
                tracker.record_metrics(metrics_by_epoch[tracker.epoch])
        # Only the best epoch's weights are stored, with their summary once finished, and the last epoch's checkpoint.
        is_finished = tracker.state == "finished"
        has_state = source.state == "finished" if is_finished else tracker.epoch == source.epoch
        if not has_state or tracker.best_history[-1:] != source.best_history[-1:]:
            return None
        fit = replace(
            source,
            candidate_id=task.key.candidate_id,
            state="finished" if is_finished else "pending",
            epoch=tracker.epoch,
            best_history=tracker.best_history,
            training_seconds=source.training_seconds * tracker.epoch / source.epoch,
            summary=source.summary if is_finished else {},
        )
        return Continuation(source, fit, tracker.build_update(None, None).curve)


def _select_duration(params: dict[str, Any]) -> dict[str, Any]:
    return {name: params[name] for name in _DURATION_NAMES if name in params}


def _build_training_key(params: dict[str, Any]) -> str:
    return json.dumps({name: value for name, value in params.items() if name not in _DURATION_NAMES}, sort_keys=True)
