"""Finds a candidate by id prefix, among a sweep's current and earlier searches."""

from ..errors import InputError
from ..spec.candidates import hash_candidate
from .journal import Journal
from .records import Proposal, SweepMetadata


def find_candidate(journal: Journal, metadata: SweepMetadata, id_prefix: str) -> tuple[SweepMetadata, Proposal]:
    """Return the only candidate whose id has this prefix, with the metadata under which it was last proposed.

    Candidates of the current `metadata` take precedence. Raises InputError unless exactly one matches.
    """
    matches = journal.find_proposals(id_prefix)
    matches = [match for match in matches if match[0] == metadata.search_hash] or matches
    if (match_count := len({proposal.id for _, proposal in matches})) != 1:
        raise InputError(
            f"{metadata.spec.name} has {match_count or 'no'} candidates with the id prefix {id_prefix!r}; "
            "`sweeper results` shows the ids"
        )
    search_hashes, proposal = {search_hash for search_hash, _ in matches}, matches[0][1]
    if metadata.search_hash in search_hashes:
        return metadata, proposal
    for stored_metadata in reversed(journal.read_metadata_history()):
        # Format 1 stored no metadata for earlier searches, but the id can be recomputed from the context hash.
        if (
            stored_metadata.search_hash in search_hashes
            or hash_candidate(stored_metadata.context_hash, proposal.params) == proposal.id
        ):
            return stored_metadata, proposal
    raise InputError(
        f"candidate {proposal.id} was trained on other data or code, which journal format 1 did not store; "
        "restore them and run the sweep again, which trains nothing"
    )
