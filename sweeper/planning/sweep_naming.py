"""Assigns a sweep's name in its workspace, so that unrelated sweeps that request the same name stay separate."""

import os
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count

from ..errors import SweeperError
from ..store.records import SweepMetadata
from ..store.workspace import SweepDirectory, Workspace
from .feature_order import restore_feature_order
from .sweep_builder import PreparedSweep


def assign_name(sweep: PreparedSweep, workspace: Workspace) -> PreparedSweep:
    """Return the sweep under the name of the stored sweep that it continues, or the first unused NAME, NAME-2, …."""
    spec = sweep.metadata.spec
    stored_sweeps = _list_sweeps_by_name(workspace, spec.name)
    matches = chain(
        (metadata for _, metadata in stored_sweeps if _has_same_source(sweep.metadata, metadata)),
        (metadata for sweep_directory, metadata in stored_sweeps if _is_continuation(sweep, sweep_directory, metadata)),
    )
    name = next((metadata.spec.name for metadata in matches), None)
    if name is None:
        names = (spec.name if number == 1 else f"{spec.name[:190]}-{number}" for number in count(1))
        name = next(name for name in names if not workspace.get_sweep_directory(name).load_metadata())
    return replace(sweep, metadata=sweep.metadata.model_copy(update={"spec": spec.model_copy(update={"name": name})}))


def has_same_context(sweep: PreparedSweep, stored_metadata: SweepMetadata) -> bool:
    """Return whether the sweep has the stored one's data, code, seed and metric."""
    base_context_hash = restore_feature_order(sweep, stored_metadata).metadata.base_context_hash
    return (stored_metadata.base_context_hash or stored_metadata.context_hash) == base_context_hash


def _list_sweeps_by_name(workspace: Workspace, name: str) -> list[tuple[SweepDirectory, SweepMetadata]]:
    """Return the sweeps that have this name or requested it, the former first."""
    named_directory = workspace.get_sweep_directory(name)
    matches = [(named_directory, metadata)] if (metadata := named_directory.load_metadata()) else []
    prefix = named_directory.path.name.rpartition("-")[0] if any(map(str.isalnum, name)) and name.isascii() else ""
    for sweep_directory in workspace.list_sweep_directories():
        if sweep_directory != named_directory and sweep_directory.path.name.startswith(prefix):
            with suppress(SweeperError):  # an unreadable journal of another sweep
                if (
                    (metadata := sweep_directory.load_metadata())
                    and metadata.origin
                    and metadata.origin.requested_name == name
                ):
                    matches.append((sweep_directory, metadata))
    return matches


def _has_same_source(metadata: SweepMetadata, stored_metadata: SweepMetadata) -> bool:
    """Return whether both come from one sweep file, or from named dicts in one directory."""
    assert metadata.origin is not None
    if os.path.realpath(metadata.spec.base_directory) != os.path.realpath(stored_metadata.spec.base_directory):
        return False
    if metadata.origin.file_name is None and not metadata.origin.is_named:
        return False
    return stored_metadata.origin is None or stored_metadata.origin.file_name == metadata.origin.file_name


def _is_continuation(sweep: PreparedSweep, sweep_directory: SweepDirectory, stored_metadata: SweepMetadata) -> bool:
    """Return whether a sweep from another source has the stored one's data and code, and extends or replaces it."""
    if not has_same_context(sweep, stored_metadata):
        return False
    sweep = restore_feature_order(sweep, stored_metadata)
    metadata, origin = sweep.metadata, sweep.metadata.origin
    assert origin is not None
    if origin.is_named:
        return True
    stored_file_name = (
        stored_metadata.origin.file_name if stored_metadata.origin else f"{stored_metadata.spec.name}.yaml"
    )
    if stored_file_name and os.path.exists(stored_metadata.spec.base_directory / stored_file_name):
        return False
    if origin.file_name:  # the file has moved
        return stored_file_name is not None
    if (metadata.spec.fixed, metadata.spec.blocks) == (stored_metadata.spec.fixed, stored_metadata.spec.blocks):
        return True
    with sweep_directory.open_journal() as journal:
        stored_proposals = journal.read_proposals(stored_metadata)
    stored_params = {repr(sorted(proposal.params.items())) for proposal in stored_proposals}
    stored_ids = {proposal.id for proposal in stored_proposals}  # equal even if an extension is added at its default
    return set(stored_metadata.spec.swept_names) <= set(metadata.spec.swept_names) and any(
        proposal.id in stored_ids or repr(sorted(proposal.params.items())) in stored_params
        for proposal in sweep.proposals
    )
