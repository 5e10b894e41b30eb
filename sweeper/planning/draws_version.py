"""Keeps the fits whose dropout masks came from an earlier generator apart from new fits.

The version of the draws is in the id of each candidate with dropout, so one search never holds two versions. A
search keeps the ids of version 1 only while it needs no training.
"""

from dataclasses import replace

from ..spec.candidates import FIRST_DRAWS_VERSION
from ..store.journal import Journal
from ..store.records import ACTIVE_STATES, Fit, FitKey, Proposal, SweepMetadata
from .planner import plan_training
from .sweep_builder import PreparedSweep, assign_context_hash


def select_draws_version(sweep: PreparedSweep, journal: Journal) -> PreparedSweep:
    """Return the sweep with the ids of version 1 if `journal` has all of those fits, and otherwise with its own."""
    metadata, metadata_by_hash = sweep.metadata, {each.search_hash: each for each in journal.read_metadata_history()}
    if metadata.search_hash in metadata_by_hash:
        return sweep
    old_resolver = replace(sweep.resolver, draws_version=FIRST_DRAWS_VERSION)
    old_sweep = assign_context_hash(replace(sweep, resolver=old_resolver), metadata.context_hash, {})
    proposals, fits = old_sweep.proposals or journal.read_proposals(old_sweep.metadata), journal.read_fits()
    outdated_ids = [
        proposal.id
        for proposal in proposals
        if old_resolver.has_versioned_draws(proposal.params) and FitKey(proposal.id, 0) in fits
    ]
    if not outdated_ids:
        return sweep
    stored_metadata = metadata_by_hash.get(old_sweep.metadata.search_hash)
    is_exhausted = stored_metadata and stored_metadata.candidate_count < (stored_metadata.spec.search.candidates or 0)
    if (is_exhausted or len(proposals) >= metadata.candidate_count) and not _needs_training(
        old_sweep.metadata, proposals, fits
    ):
        return old_sweep
    note = (
        f"{len(outdated_ids):,} stored candidates drew their dropout with an earlier version's random numbers, so they "
        "cannot be ranked with new fits, and get new ids and train again. Their results stay stored: "
        f"`--candidate {outdated_ids[0]}` opens one"
    )
    return replace(sweep, notes=(*sweep.notes, note))


def _needs_training(metadata: SweepMetadata, proposals: list[Proposal], fits: dict[FitKey, Fit]) -> bool:
    """Return whether a run would train. It also retries the failed and the interrupted fits."""
    retried_fits = {
        key: replace(fit, state="pending") for key, fit in fits.items() if fit.state in ("failed", *ACTIVE_STATES)
    }
    return bool(plan_training(metadata, proposals, fits | retried_fits).tasks)
