"""The fits that an ensemble is selected from. The driver and the readers of a journal share this rule."""

import hashlib
import json

from ..store.evaluation_records import EnsembleEvaluation, FinalEvaluation
from ..store.records import Fit, SweepMetadata
from .ranking import CandidateResult

_MAX_POOL_SIZE = 32
_MAX_SEEDS_PER_CANDIDATE = 3


def list_pool_fits(candidates: list[CandidateResult]) -> list[Fit]:
    """Return the best fits of the ranked `candidates`, pruned ones too. The winner's model is the first."""
    pool: list[Fit] = []
    for candidate in candidates:
        if candidate.best_fit and len(pool) < _MAX_POOL_SIZE:
            other_fits = [fit for fit in candidate.fits if fit.best_history and fit is not candidate.best_fit]
            pool += [candidate.best_fit, *other_fits][:_MAX_SEEDS_PER_CANDIDATE]
    return pool[:_MAX_POOL_SIZE]


def compute_pool_hash(pool: list[Fit]) -> str:
    """Return a hash that changes when a fit enters or leaves `pool`, or improves."""
    return hashlib.sha256(json.dumps([(fit.key, fit.best_history[-1]) for fit in pool]).encode()).hexdigest()[:12]


def get_current_ensemble(
    metadata: SweepMetadata, candidates: list[CandidateResult], evaluation: FinalEvaluation | None
) -> EnsembleEvaluation | None:
    """Return the ensemble of the winner's current `evaluation`, unless it is disabled or its pool has changed."""
    if not (metadata.spec.ensemble and evaluation and evaluation.ensemble):
        return None
    is_current = evaluation.ensemble.pool_hash == compute_pool_hash(list_pool_fits(candidates))
    return evaluation.ensemble if is_current else None
