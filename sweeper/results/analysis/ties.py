"""Find the candidates that are statistically tied with the winner."""

from dataclasses import dataclass

import numpy as np

from ...store.records import SweepMetadata
from ..ranking import CandidateResult
from .subset_selection import CONFIDENCE_LEVEL, select_best_subset


@dataclass(frozen=True)
class Ties:
    """The tied set, and the samples that it was computed from."""

    candidates: list[CandidateResult]
    """Best first, starting with the winner."""
    is_tied_by_id: dict[str, bool]
    """Has an entry for each candidate that finished on the winner's seeds, so none for a pruned candidate."""
    seed_count: int
    fold_count: int
    """0 for a user's loop, whose validation rows are not available to sweeper."""
    level: float = CONFIDENCE_LEVEL

    @property
    def compared_count(self) -> int:
        """The number of compared candidates, including the winner."""
        return len(self.is_tied_by_id)

    @property
    def cheapest(self) -> CandidateResult:
        """The tied candidate of lowest cost; at equal cost, the best ranked."""
        return min(self.candidates, key=lambda candidate: candidate.cost)


def compute_ties(metadata: SweepMetadata, candidates: list[CandidateResult]) -> Ties | None:
    """Return the tied set of the ranked `candidates`; None if the winner is unfinished or has one seed and no folds."""
    layout = _get_sample_layout(candidates[0])
    if not layout or (len(layout) == 1 and not layout[0][1]):
        return None
    compared = [candidate for candidate in candidates if _get_sample_layout(candidate) == layout]
    samples = [
        [fit.summary.get("samples") or [fit.best_history[-1].score] for fit in candidate.scored_fits]
        for candidate in compared
    ]
    tied_mask = select_best_subset(metadata.objective.sign * np.array(samples, float))
    is_tied_by_id = {candidate.id: bool(is_tied) for candidate, is_tied in zip(compared, tied_mask, strict=True)}
    tied = [candidate for candidate in compared if is_tied_by_id[candidate.id]]
    return Ties(tied, is_tied_by_id, seed_count=len(layout), fold_count=layout[0][1])


def _get_sample_layout(candidate: CandidateResult) -> list[tuple[int, int]]:
    """Return (replicate, fold count) for each scored fit, or an empty list if one is unfinished."""
    if any(fit.state != "finished" for fit in candidate.scored_fits):
        return []
    return [(fit.replicate, len(fit.summary.get("samples", ()))) for fit in candidate.scored_fits]
