"""Binds a prepared sweep to its journal: determines which stored results apply, and under which ids."""

import os
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce
from itertools import chain
from pathlib import Path

from ..store.records import ProjectFile, SweepMetadata
from ..store.workspace import SweepDirectory
from ..user_code.access_recorder import FileAccesses
from ..user_code.inputs import InputTracker
from ..user_code.references import find_referenced_files
from ..user_code.snapshot import capture_project
from .draws_version import select_draws_version
from .feature_order import restore_feature_order
from .sweep_builder import PreparedSweep, assign_context_hash, collect_tester_code, compute_hash


def bind_sweep_to_journal(sweep: PreparedSweep, sweep_directory: SweepDirectory) -> PreparedSweep:
    """Return the sweep with a snapshot of its project, and the context hash that the snapshot's files select.

    A stored context hash applies if its data, code and recorded inputs are all unchanged.
    """
    assert sweep.metadata.origin is not None
    relative_directory = os.path.relpath(sweep.metadata.spec.base_directory, sweep_directory.workspace.path)
    origin = sweep.metadata.origin.model_copy(update={"directory": relative_directory})
    sweep = replace(sweep, metadata=sweep.metadata.model_copy(update={"origin": origin}))
    if sweep.code is None:
        if sweep_directory.load_metadata():
            with sweep_directory.open_journal() as stored_journal:
                sweep = reduce(restore_feature_order, stored_journal.read_metadata_history(), sweep)
                sweep = select_draws_version(sweep, stored_journal)
        return sweep
    with ExitStack() as stack:
        journal = stack.enter_context(sweep_directory.open_journal()) if sweep_directory.load_metadata() else None
        metadata_by_hash = (
            {metadata.context_hash: metadata for metadata in journal.read_metadata_history()} if journal else {}
        )
        records = (
            {context_hash: journal.read_project_files(context_hash) for context_hash in metadata_by_hash}
            if journal
            else {}
        )
        aliases = journal.read_hash_aliases() if journal else {}

    spec, code = sweep.metadata.spec, sweep.code
    if Path(code.root).is_relative_to(spec.base_directory):  # for the code, ".." is the physical parent
        real_directory = spec.base_directory.resolve()
        code = replace(code, root=str(real_directory / Path(code.root).relative_to(spec.base_directory)))
        spec, sweep = spec.model_copy(update={"base_directory": real_directory}), replace(sweep, code=code)
    referenced_paths = find_referenced_files(code, spec.base_directory)
    input_paths = list_recorded_inputs(spec.base_directory, list(chain.from_iterable(records.values())))
    if tester_code := collect_tester_code(spec):
        input_paths |= {Path(tester_code.root, path) for path in tester_code.files}
    data_paths = list(map(spec.resolve_path, spec.data_paths.values()))
    snapshot = capture_project(
        code, spec.base_directory, sweep_directory.workspace.path, referenced_paths | input_paths, data_paths
    )
    tracker = InputTracker(snapshot, code, stores_contents=sweep.metadata.trainer_type.uses_user_module)

    code_records = tracker.build_code_records()
    changes: dict[str, str] = {}
    for context_hash, stored_metadata in reversed(metadata_by_hash.items()):
        if not _has_same_data_and_code(sweep, code_records, stored_metadata, records[context_hash], tracker):
            continue
        if changed_inputs := tracker.find_changes(records[context_hash]):
            changes |= changed_inputs
            continue
        if stored_metadata.origin is None:  # format 1 recorded no inputs, so use the files that the code references
            accesses = FileAccesses(snapshot_reads=set(map(str, referenced_paths)) & snapshot.contents.keys())
            code_records += tracker.build_records(accesses, {}, includes_absent=False)
        break
    else:
        context_hash = sweep.metadata.context_hash
        while context_hash in metadata_by_hash:
            context_hash = compute_hash(context_hash, changes)
    if context_hash != sweep.metadata.context_hash or aliases:
        sweep = assign_context_hash(sweep, context_hash, aliases)
    return replace(sweep, project_snapshot=snapshot, input_tracker=tracker, project_files=code_records)


def list_recorded_inputs(project_directory: Path, records: list[ProjectFile]) -> set[Path]:
    """Return the inputs among `records` that exist and are neither hidden nor outputs."""
    outputs = {record.path for record in records if record.role == "output"}
    relative_paths = {record.path for record in records if record.role == "input"} - outputs
    paths = {Path(os.path.abspath(project_directory / path)) for path in relative_paths}
    return {path for path in paths if not path.name.startswith(".") and os.path.isfile(path)}


def _has_same_data_and_code(
    sweep: PreparedSweep,
    code_records: list[ProjectFile],
    stored_metadata: SweepMetadata,
    stored_records: list[ProjectFile],
    tracker: InputTracker,
) -> bool:
    """Compare data and code, ignoring outputs under `files`, which change the code's hash but are not code."""
    metadata, code = sweep.metadata, sweep.code
    assert code is not None
    if (stored_metadata.base_context_hash or stored_metadata.context_hash) == metadata.base_context_hash:
        return True
    outputs = tracker.list_outputs(stored_records)

    def build_comparison_key(metadata: SweepMetadata, records: list[ProjectFile]) -> tuple[object, ...]:
        digests = {
            record.path: record.digest
            for record in records
            if record.role == "code" and os.path.join(code.root, record.path) not in outputs
        }
        fingerprint = metadata.data and metadata.data.fingerprint
        return (
            fingerprint,
            metadata.trainer_type,
            metadata.entry_point,
            metadata.spec.seed,
            metadata.metric,
            metadata.goal,
            digests,
        )

    return build_comparison_key(metadata, code_records) == build_comparison_key(stored_metadata, stored_records)
