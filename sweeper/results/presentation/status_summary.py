"""The summary of a sweep that `list` and `status` show."""

from collections import Counter

from ...store.records import ACTIVE_STATES, SweepMetadata, SweepStatus
from ...store.status_index import StatusSummary
from ..ranking import CandidateResult, get_winner


def count_states(metadata: SweepMetadata, candidates: list[CandidateResult]) -> dict[str, int]:
    """Return the number of candidates in each state, the most frequent first. Those not yet proposed are pending."""
    counts = Counter[str](candidate.state for candidate in candidates)
    counts["pending"] += metadata.candidate_count - len(candidates)
    return {state: count for state, count in counts.most_common() if count > 0}


def summarize_status(
    metadata: SweepMetadata, status: SweepStatus, candidates: list[CandidateResult], mlflow_link: str | None
) -> StatusSummary:
    """Return a sweep's state, progress and best score, as `list --json` and `status --json` print them."""
    best = get_winner(candidates)
    return {
        "name": metadata.spec.name,
        "owner": metadata.owner,
        **status.model_dump(include={"state", "reason", "start_time", "end_time", "job"}),
        "done": sum(candidate.state not in ACTIVE_STATES for candidate in candidates),
        "total": metadata.candidate_count,
        "counts": count_states(metadata, candidates),
        "epochs": sum(fit.epoch for candidate in candidates for fit in candidate.fits),
        "metric": metadata.metric,
        "best": best and best.score,
        "best_label": best and best.format_label(metadata.spec.swept_names),
        "link": mlflow_link,
    }
