"""Estimates a sweep's completed fraction and remaining time."""

import math
import time

from ..planning.halving import compute_rungs
from ..results.ranking import CandidateResult, get_winner
from ..store.records import ACTIVE_STATES
from .events import ProgressEvent
from .sweep_state import SweepState


class ProgressEstimator:
    """Measures progress in member epochs, and extrapolates the rate of the current run."""

    def __init__(self, sweep_state: SweepState, deadline: float | None) -> None:
        self._sweep_state, self._deadline = sweep_state, deadline
        self._first_sample: tuple[float, float] | None = None
        """The time and the fraction when the fraction first increased."""
        self._initial_fraction: float | None = None
        self._next_estimate_time = 0.0

    def estimate_progress_if_due(self) -> ProgressEvent | None:
        """Return an estimate at most twice a second and for at most 2% of the time, and otherwise None."""
        now = time.monotonic()
        if now < self._next_estimate_time:
            return None
        progress = self.estimate_progress()
        self._next_estimate_time = now + max(0.5, 50 * (time.monotonic() - now))
        return progress

    def estimate_progress(self) -> ProgressEvent:
        """Return the current progress."""
        metadata, results = self._sweep_state.metadata, self._sweep_state.rank_candidates()
        fraction, winner = self._estimate_fraction(results), get_winner(results)
        return ProgressEvent(
            done=sum(result.state not in ACTIVE_STATES for result in results),
            running=sum(result.state == "running" for result in results),
            total=metadata.candidate_count,
            fraction=fraction,
            best=f"{metadata.metric} {winner.score:.5g}" if winner else None,
            remaining_seconds=self._estimate_remaining_seconds(fraction),
        )

    def _estimate_fraction(self, results: list[CandidateResult]) -> float:
        metadata, spec = self._sweep_state.metadata, self._sweep_state.metadata.spec
        rungs = compute_rungs(spec)
        trained_epochs = remaining_epochs = 0.0
        for result in results:
            member_count = result.params["bags"] if metadata.trainer_type.uses_builtin_loop else 1
            for fit in result.fits:
                epochs = result.params.get("epochs") or max(fit.epoch + 1, 1)
                if "epochs" not in result.params or metadata.trainer_type.runs_subprocess:
                    # A fit of unknown length counts as one step.
                    trained_epochs += fit.state not in ACTIVE_STATES
                    remaining_epochs += fit.state in ACTIVE_STATES
                    continue
                trained_epochs += member_count * fit.epoch
                if fit.state in ACTIVE_STATES:
                    remaining_epochs += member_count * self._estimate_remaining_epochs(fit.epoch, epochs, rungs)
        total_epochs = (trained_epochs + remaining_epochs) * metadata.candidate_count / max(1, len(results))
        replicated_count = sum(len(result.fits) > 1 for result in results)
        replicate_overhead = (
            max(0, (spec.finalists or 0) - replicated_count) * (spec.seed_count - 1) / metadata.candidate_count
        )
        return trained_epochs / (total_epochs * (1 + min(replicate_overhead, spec.seed_count))) if total_epochs else 0.0

    def _estimate_remaining_epochs(self, epoch: int, epochs: int, rungs: list[int]) -> float:
        """Return the remaining epochs, each weighted by the probability of passing the rungs before it."""
        halving, probability, expected_epochs = self._sweep_state.metadata.spec.halving, 1.0, 0.0
        for rung in [*(rung for rung in rungs if epoch <= rung < epochs), epochs]:
            expected_epochs += probability * (rung - epoch)
            epoch, probability = rung, probability / (halving.factor if halving else 1)
        return expected_epochs

    def _estimate_remaining_seconds(self, fraction: float) -> float | None:
        now = time.monotonic()
        if self._initial_fraction is None:
            self._initial_fraction = fraction
        if self._first_sample is None and fraction > self._initial_fraction:
            self._first_sample = now, fraction
        if self._first_sample is None or fraction <= self._first_sample[1] or now - self._first_sample[0] < 1:
            return None
        remaining_seconds = (1 - fraction) * (now - self._first_sample[0]) / (fraction - self._first_sample[1])
        return max(0.0, min(remaining_seconds, (self._deadline or math.inf) - now))
