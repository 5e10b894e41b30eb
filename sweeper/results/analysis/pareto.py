"""Find the candidates that no other beats in both score and cost."""

import statistics
from typing import Literal, NamedTuple

from ...store.records import Fit, SweepMetadata
from ..ranking import CandidateResult, get_sort_key

type CostName = Literal["weights", "seconds"]
COST_NAMES: tuple[CostName, ...] = ("weights", "seconds")


class CostPoint(NamedTuple):
    """A candidate's cost, and its score on the seeds that all candidates share."""

    candidate: CandidateResult
    cost: float
    score: float


def list_cost_points(
    metadata: SweepMetadata, candidates: list[CandidateResult], cost_name: CostName
) -> list[CostPoint]:
    """Return the candidates that have this cost and comparable scores, in their order.

    A pruned or unfinished candidate has trained for fewer epochs, so it has no point. With `finalists`, only the
    first seed is shared.
    """
    points = []
    for candidate in candidates:
        fits = candidate.fits[:1] if metadata.spec.finalists else candidate.fits
        is_complete = candidate.score is not None and all(fit.state == "finished" and fit.best_history for fit in fits)
        if is_complete and (cost := _get_cost(fits[0], cost_name)) > 0:
            points.append(CostPoint(candidate, cost, statistics.fmean(fit.best_history[-1].score for fit in fits)))
    return points


def select_pareto_front(metadata: SweepMetadata, points: list[CostPoint]) -> list[CostPoint]:
    """Return the points that score better than every cheaper one, cheapest first. Of equal ones, the first."""

    def get_score_key(point: CostPoint) -> tuple[float, float]:
        return get_sort_key(metadata, point.score, 0)

    front: list[CostPoint] = []
    for point in sorted(points, key=lambda point: (point.cost, get_score_key(point))):
        if not front or get_score_key(point) < get_score_key(front[-1]):
            front.append(point)
    return front


def _get_cost(first_fit: Fit, cost_name: CostName) -> float:
    # Only the first seed is timed: a finalist's other seeds train in small packs, which cost more per member.
    return first_fit.training_seconds if cost_name == "seconds" else first_fit.summary.get("weights", 0)
