"""Combines a spec with its data and code, and performs the validation that requires all three."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from trainers.interface import Problem

from ..data.dataset import Dataset
from ..data.dataset_builder import load_dataset
from ..data.source import InMemoryRows
from ..spec.candidates import DROPOUT_NAMES, CandidateResolver, add_types_to_hash
from ..spec.code_inspection import CodeReference, ModelSignature, UserCode, collect_user_code, parse_signature
from ..spec.parameter_parsing import to_canonical_json
from ..spec.parameters import CLASSIFICATION_METRICS, METRIC_GOALS, REGRESSION_METRICS
from ..spec.search_space import Axis, Range
from ..spec.sweep_spec import SweepSpec
from ..spec.yaml_document import YamlDocument
from ..store.records import DatasetMetadata, ProjectFile, Proposal, SweepMetadata, SweepOrigin
from ..user_code.inputs import InputTracker
from ..user_code.snapshot import ProjectSnapshot
from .command_code import collect_command_code, read_command_variables
from .data_checks import check_against_data, check_loop_arguments
from .samplers import create_sampler


@dataclass(frozen=True)
class PreparedSweep:
    """A validated sweep with its data and code loaded."""

    metadata: SweepMetadata
    dataset: Dataset | None
    code: UserCode | None
    resolver: CandidateResolver
    proposals: list[Proposal]
    """The proposals known before training: all for grid and random search, and none for tpe."""
    project_snapshot: ProjectSnapshot | None = None
    """Set by `bind_sweep_to_journal` if there is user code, as are the next two."""
    input_tracker: InputTracker | None = None
    project_files: list[ProjectFile] = field(default_factory=list)
    """The records to write to the journal before training."""
    notes: tuple[str, ...] = ()
    """Messages for the user from `bind_sweep_to_journal`."""
    spec_notes: tuple[str, ...] = ()
    """See `YamlDocument.notes`."""
    command_variables: dict[str, str] = field(default_factory=dict)
    """The value of each `${envvar:NAME}` of the command, by NAME. They are hashed, and never stored."""

    def build_problem(self) -> Problem:
        """Return the problem that the workers solve, with the dataset's folds and row weights."""
        names = ("folds", "row_weights", "jackknife_folds") if self.dataset else ()
        return Problem.from_json(
            self.metadata.get_problem_json(), **{name: getattr(self.dataset, name) for name in names}
        )


def prepare_sweep(
    spec: SweepSpec, document: YamlDocument, in_memory_rows: Mapping[str, InMemoryRows] | None = None
) -> PreparedSweep:
    """Load the spec's data and code, and return the prepared sweep. Errors are located in `document`.

    `in_memory_rows` has the rows of each placeholder under `data`.
    """
    trainer_type = spec.trainer_type
    source, code = spec.build_data_source(in_memory_rows), collect_spec_code(spec)
    signatures = {
        "trainer": _read_signature(spec, spec.code_reference if spec.trainer else None),
        "tester": _read_signature(spec, spec.tester_reference),
    }
    frame_readers = [key for key, signature in signatures.items() if "frames" in signature.required_arguments[1:]]
    if source and frame_readers:
        source = replace(source, keeps_raw_rows=True)
    dataset = load_dataset(source, spec.seed) if source else None
    if dataset and dataset.raw_rows and "trainer" in frame_readers:
        dataset = replace(dataset, has_raw_inputs=True)
    metric = spec.metric or (CLASSIFICATION_METRICS if dataset and dataset.classes else REGRESSION_METRICS)[0]
    goal = spec.goal or METRIC_GOALS[metric]
    if goal != METRIC_GOALS.get(metric, goal):
        document.add_error(("goal",), f"{goal} would select the worst {metric}; remove it")
    data = _build_dataset_metadata(spec, dataset) if dataset else None
    if data and trainer_type.uses_builtin_loop:
        check_against_data(spec, document, data, metric)
    command_variables = read_command_variables(spec, document)
    check_loop_arguments(document, dataset, signatures)
    if spec.tester and dataset and not dataset.test:
        document.add_error(("tester",), "requires test rows; set data.test above 0")
    document.raise_errors()
    if code and command_variables:
        code = replace(code, entry_name=compute_hash(code.entry_name, command_variables))

    # The metric is hashed because it selects the best epoch, and therefore the stored weights.
    context_hash = compute_hash(dataset and dataset.fingerprint, code and code.fingerprint, spec.seed, metric, goal)
    required_arguments = (
        parse_signature(Path(code.root, code.entry_file), code.entry_name).required_arguments
        if code and spec.code_reference
        else ()
    )
    class_count, row_count = (len(dataset.classes), dataset.max_training_row_count) if dataset else (0, 0)
    resolver = CandidateResolver(
        context_hash, spec.fixed, trainer_type, class_count, row_count, required_arguments, spec.extension_names
    )
    origin = SweepOrigin(
        requested_name=spec.name, is_named=document.content.get("name") is not None, file_name=document.file_name
    )
    metadata = SweepMetadata(
        spec=spec,
        trainer_type=trainer_type,
        context_hash=context_hash,
        base_context_hash=context_hash,
        origin=origin,
        search_hash="",
        candidate_count=0,
        metric=metric,
        goal=goal,
        data=data,
        entry_point=(code.entry_file, code.entry_name) if code else None,
        versions={name: version(name) for name in ("sweeper-tune", "torch", "ray", "mlflow", "numpy")},
        tester_hash=_compute_tester_hash(spec, dataset),
    )
    sweep = PreparedSweep(
        metadata, dataset, code, resolver, [], spec_notes=tuple(document.notes), command_variables=command_variables
    )
    return assign_context_hash(sweep, context_hash, {})


def replace_dataset(sweep: PreparedSweep, dataset: Dataset) -> PreparedSweep:
    """Return the sweep, which has no user code, with `dataset` and the context hash derived from it."""
    metadata = sweep.metadata
    context_hash = compute_hash(dataset.fingerprint, None, metadata.spec.seed, metadata.metric, metadata.goal)
    metadata = metadata.model_copy(
        update={"data": _build_dataset_metadata(metadata.spec, dataset), "base_context_hash": context_hash}
    )
    return assign_context_hash(replace(sweep, metadata=metadata, dataset=dataset), context_hash, {})


def assign_context_hash(sweep: PreparedSweep, context_hash: str, hash_aliases: dict[str, str]) -> PreparedSweep:
    """Return the sweep with `context_hash`, and with the search hash and the proposals derived from it."""
    spec = sweep.metadata.spec
    resolver = replace(sweep.resolver, context_hash=context_hash, hash_aliases=hash_aliases)
    method, candidate_count = spec.search.method, spec.search.candidates or 0
    proposals = (
        [] if method == "tpe" else create_sampler(spec, resolver, sweep.metadata.objective).propose_batch([], [])
    )
    content = spec.to_dict()
    versioned_hash = resolver.add_draws_version(context_hash, _find_lowest_keep_probabilities(spec))
    search_hash = compute_hash(versioned_hash, method, content["fixed"], content["sweep"], spec.swept_names)
    if spec.search.probabilities:
        search_hash = compute_hash(search_hash, spec.search.probabilities)
    if spec.search.initial:
        search_hash = compute_hash(search_hash, json.dumps(spec.search.initial, sort_keys=True))
    search_hash = add_types_to_hash(search_hash, spec.list_user_values())
    fields = {
        "context_hash": context_hash,
        "search_hash": hash_aliases.get(search_hash, search_hash),
        "candidate_count": len(proposals) or candidate_count,
    }
    return replace(sweep, metadata=sweep.metadata.model_copy(update=fields), resolver=resolver, proposals=proposals)


def collect_spec_code(spec: SweepSpec) -> UserCode | None:
    """Return the user's code that the spec references, or None if it references none."""
    if spec.command:
        return collect_command_code(spec)
    if not spec.code_reference:
        return None
    file, name = spec.code_reference
    return collect_user_code(
        Path(spec.resolve_path(file)), name, [Path(spec.resolve_path(path)) for path in spec.files]
    )


def collect_tester_code(spec: SweepSpec) -> UserCode | None:
    """Return the code of the `tester`, if there is one. It is no part of the context."""
    reference = spec.tester_reference
    return collect_user_code(Path(spec.resolve_path(reference.path)), reference.name, ()) if reference else None


def _read_signature(spec: SweepSpec, reference: CodeReference | None) -> ModelSignature:
    return parse_signature(Path(spec.resolve_path(reference.path)), reference.name) if reference else ModelSignature()


def _compute_tester_hash(spec: SweepSpec, dataset: Dataset | None) -> str | None:
    if (code := collect_tester_code(spec)) is None:
        return None
    return compute_hash(code.fingerprint, dataset and dataset.compute_raw_fingerprint("train", "validation", "test"))


def compute_hash(*parts: Any) -> str:
    """Return 16 hexadecimal digits that identify JSON values."""
    return hashlib.sha256(to_canonical_json(list(parts)).encode()).hexdigest()[:16]


def _find_lowest_keep_probabilities(spec: SweepSpec) -> dict[str, float]:
    def get_minimum(axis: Axis) -> float:
        return axis.min if isinstance(axis, Range) else min(axis)

    return {
        name: min(get_minimum(block.get(name, [spec.fixed.get(name, 1)])) for block in spec.blocks)
        for name in DROPOUT_NAMES
        if spec.trainer_type.uses_builtin_network
    }


def _build_dataset_metadata(spec: SweepSpec, dataset: Dataset) -> DatasetMetadata:
    splits = {"train": dataset.train, "validation": dataset.validation, "test": dataset.test}
    has_embeddings = not {"bins", "frequencies"}.isdisjoint(spec.extension_names)
    derived_fields: dict[str, Any] = {
        "row_counts": {name: len(split.y) if split else 0 for name, split in splits.items()},
        "numeric_feature_count": dataset.count_numeric_features() if has_embeddings else 0,
    }
    copied_names = DatasetMetadata.model_fields.keys() - derived_fields.keys()
    return DatasetMetadata(**derived_fields, **{name: getattr(dataset, name) for name in copied_names})
