"""Score and rank candidates. The planner and the leaderboard share this order."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..spec.candidates import format_label
from ..store.records import FAILURE_STATES, Fit, FitKey, FitState, Proposal, SweepMetadata

_STATE_PRECEDENCE: tuple[FitState, ...] = ("failed", "diverged", "running", "pruned", "pending", "finished")


class ModelCost(NamedTuple):
    """A candidate's cost, compared field by field. For a user's loop only `epoch_count` is known."""

    network_count: int
    weight_count: int
    epoch_count: int


@dataclass
class CandidateResult:
    """A candidate's state and score, aggregated over its fits."""

    id: str
    params: dict[str, Any]
    state: FitState
    fits: list[Fit]
    scored_fits: list[Fit]
    """The fits whose best scores are averaged into `score`: for a finalist, only the fresh seeds."""
    has_all_scores: bool
    """Whether it has a score on every seed that the winner is selected on. Such candidates rank first."""
    score: float | None = None
    loss: float | None = None
    best_fit: Fit | None = None
    """The best of `scored_fits`, whose weights are the candidate's model."""
    fold_count: int = 1

    @property
    def epoch(self) -> int | None:
        """The best epoch of `best_fit`."""
        return self.best_fit.best_history[-1].epoch if self.best_fit else None

    @property
    def scores(self) -> list[float]:
        """The best score of each of `scored_fits`."""
        return [fit.best_history[-1].score for fit in self.scored_fits]

    @property
    def spread(self) -> float | None:
        """The standard deviation of `scores`, or None for fewer than two."""
        if self.score is None or len(self.scored_fits) < 2:
            return None
        return math.hypot(*(score - self.score for score in self.scores)) / math.sqrt(len(self.scored_fits) - 1)

    @property
    def trained_epochs(self) -> int:
        """The maximum epoch count over its fits."""
        return max(fit.epoch for fit in self.fits)

    @property
    def cost(self) -> ModelCost:
        """The size of its model and the length of its training."""
        weight_count = self.best_fit.summary.get("weights", 0) if self.best_fit else 0
        return ModelCost(
            self.params["bags"] * self.fold_count if weight_count else 1, weight_count, self.trained_epochs
        )

    @property
    def training_seconds(self) -> float:
        """The total training time of its fits."""
        return sum(fit.training_seconds for fit in self.fits)

    @property
    def error(self) -> str | None:
        """The error of the first fit that is in the candidate's state."""
        return next((fit.error for fit in self.fits if fit.state == self.state), None)

    def format_label(self, swept_names: list[str]) -> str:
        """Return `name=value` for each swept parameter, or the id if there is none."""
        return format_label(self.params, swept_names) or self.id

    def get_evaluation_key(self, metadata: SweepMetadata) -> str:
        """Return the key that identifies a final evaluation of its best weights on the current test rows."""
        assert self.best_fit is not None
        return f"{self.id}/{self.best_fit.replicate}/{self.epoch}/{metadata.data and metadata.data.test_fingerprint}"

    def get_tester_key(self, metadata: SweepMetadata) -> str:
        """Return the key that identifies a result of the `tester`. A fit can add output files when it finishes."""
        assert self.best_fit is not None
        return f"{self.get_evaluation_key(metadata)}/{self.best_fit.state == 'finished'}/{metadata.tester_hash}"


def get_sort_key(metadata: SweepMetadata, score: float, loss: float) -> tuple[float, float]:
    """Return a key that sorts the best first. Scores that differ only by the rounding error of a mean are equal."""
    return metadata.objective.get_sort_key(float(f"{score:.12g}"), loss)


def build_candidate_result(metadata: SweepMetadata, proposal: Proposal, fits: Mapping[FitKey, Fit]) -> CandidateResult:
    """Aggregate the entries of `fits` that belong to `proposal`. A missing fit counts as pending."""
    candidate_fits = [
        fits.get(FitKey(proposal.id, replicate)) or Fit(proposal.id, replicate)
        for replicate in range(metadata.spec.seed_count)
    ]
    scored_fits, is_complete = candidate_fits, all(fit.best_history for fit in candidate_fits)
    if metadata.spec.finalists:
        search_fit, *fresh_fits = candidate_fits
        is_complete = all(fit.state == "finished" for fit in fresh_fits)
        scored_fits = fresh_fits if is_complete else [search_fit]
        candidate_fits = [search_fit, *(fit for fit in fresh_fits if fit.key in fits)]
    state = min((fit.state for fit in candidate_fits), key=_STATE_PRECEDENCE.index)
    scored_fits = [fit for fit in scored_fits if fit.best_history and state not in FAILURE_STATES]
    has_all_scores = is_complete and bool(scored_fits)
    result = CandidateResult(proposal.id, proposal.params, state, candidate_fits, scored_fits, has_all_scores)
    result.fold_count = metadata.spec.folds or 1
    if scored_fits:
        result.score = math.fsum(result.scores) / len(scored_fits)
        result.loss = math.fsum(fit.best_history[-1].loss for fit in scored_fits) / len(scored_fits)
        result.best_fit = min(scored_fits, key=lambda fit: get_sort_key(metadata, *fit.best_history[-1][1:]))
    return result


def rank_candidates(
    metadata: SweepMetadata, proposals: Iterable[Proposal], fits: Mapping[FitKey, Fit]
) -> list[CandidateResult]:
    """Return a result for each proposal: fully scored candidates best first, then partly scored, then unscored."""

    def get_rank_key(result: CandidateResult) -> tuple[Any, ...]:
        if result.score is None or result.loss is None:
            return 2, -_STATE_PRECEDENCE.index(result.state), result.id
        return not result.has_all_scores, get_sort_key(metadata, result.score, result.loss), result.id

    return sorted((build_candidate_result(metadata, proposal, fits) for proposal in proposals), key=get_rank_key)


def get_winner(candidate_results: list[CandidateResult]) -> CandidateResult | None:
    """Return the first of the ranked `candidate_results`, or None if it has no score."""
    return candidate_results[0] if candidate_results and candidate_results[0].best_fit else None
