"""Describe a prepared sweep before it trains."""

import math
import shlex
from collections import Counter

from rich.console import Console

from ..command.invocation import CommandSettings
from ..engine.cpu_limits import count_usable_cpus
from ..planning.halving import compute_rungs
from ..planning.packing import Packer
from ..planning.planner import plan_training
from ..planning.point_generation import sample_random_points
from ..planning.sweep_builder import PreparedSweep
from ..results.formatting import format_count
from ..spec.candidates import format_label, format_parameter, format_value
from ..spec.command_template import list_macros
from ..spec.parameters import EXTENSION_NAMES
from ..spec.search_space import Axis, Range, count_grid_points, is_continuous, list_axis_values
from ..spec.sweep_spec import SweepSpec
from .output import build_table, sanitize_text

_MAX_LISTED_VALUES = 12


def summarize_sweep(sweep: PreparedSweep) -> list[str]:
    """Return sanitized lines on the sweep's candidates, data, halving and seeds."""
    metadata, dataset, spec = sweep.metadata, sweep.dataset, sweep.metadata.spec
    method = "a grid" if spec.search.method == "grid" else f"{spec.search.method} search"
    candidates = format_count(metadata.candidate_count, "candidate")
    lines = [f"{spec.name}: {candidates} by {method}, ranked by {metadata.metric}"]
    if metadata.origin and (requested_name := metadata.origin.requested_name) != spec.name:
        lines.insert(0, f"Another sweep in this workspace is named {requested_name}, so this one is {spec.name}.")
    if dataset and metadata.data and spec.data:
        inputs = format_count(math.prod(dataset.input_shape), "input")
        task = f"{len(dataset.classes)} classes" if dataset.classes else "regression"
        counts = metadata.data.row_counts
        if spec.folds:
            counts = {f"in {spec.folds} folds": counts["train"], "test": counts["test"]}
        row_counts = ", ".join(f"{count:,} {split}" for split, count in counts.items())
        lines.append(f"Data: {spec.data.source}, {inputs}, {task}; rows: {row_counts}")
        lines += [*dataset.notes, *(decision.text for decision in dataset.split.decisions)]
        if excluded_names := [name for name, description in dataset.columns if description.startswith("left out")]:
            ellipsis = ", …" if len(excluded_names) > _MAX_LISTED_VALUES else ""
            lines.append(f"Columns left out: {', '.join(excluded_names[:_MAX_LISTED_VALUES])}{ellipsis}")
    lines += sweep.spec_notes
    point_count = sum(map(count_grid_points, spec.blocks))
    if spec.search.method == "grid" and point_count > metadata.candidate_count:
        reason = "; ".join(sweep.resolver.normalization_notes) or "some are the same"
        lines.append(f"The grid's {point_count:,} points make {candidates}: {reason}")
    else:
        lines += sweep.resolver.normalization_notes
    if names := [name for name in EXTENSION_NAMES if spec.model and _is_model_argument(spec, name)]:
        lines.append(
            f"Passed to the model, whose constructor accepts them, and not used in training: {', '.join(names)}"
        )
    if metadata.candidate_count < (spec.search.candidates or 0):
        lines.append(f"The space has only {candidates}")
    if spec.halving:
        if rungs := ", ".join(map(str, compute_rungs(spec))):
            restart_text = "; a promoted command starts again" if spec.command else ""
            lines.append(f"Halving keeps one in {spec.halving.factor:g} after epoch {rungs}{restart_text}")
        else:
            lines.append(f"Too few epochs{' or candidates' if spec.command else ''} to halve")
    if spec.seed_count > 1:
        subject = f"the best {spec.finalists}" if spec.finalists else "each candidate"
        lines.append(f"{spec.seed_count} seeds for {subject}")
        if spec.command and ("seed" not in list_macros(spec.command) or "seed" in spec.fixed | spec.blocks[0]):
            lines[-1] += "; the command must read its seed from SWEEPER_SEED"
    if spec.search.target is not None:
        lines.append(
            f"No candidate starts after one has finished with {metadata.metric} {spec.search.target:g} or better"
        )
    return [sanitize_text(line) for line in lines]


def print_plan(console: Console, sweep: PreparedSweep) -> None:
    """Print the sweep's summary, column types, search space, constant parameters and packs."""
    spec = sweep.metadata.spec
    console.print("\n".join(summarize_sweep(sweep)))
    if sweep.dataset and sweep.dataset.columns:
        console.print("", build_table(["Column", "Read as"], sweep.dataset.columns), soft_wrap=False)
    for block_number, block in enumerate(spec.blocks, 1):
        if rows := [(name, _format_axis(name, axis, spec.search.method == "grid")) for name, axis in block.items()]:
            headers = [f"Block {block_number}" if len(spec.blocks) > 1 else "Swept", "Values"]
            console.print("", build_table(headers, rows), soft_wrap=False)
    params = sweep.proposals[0].params if sweep.proposals else spec.fixed
    constant_names = [
        name
        for name, value in params.items()
        if name not in spec.swept_names and all(proposal.params.get(name) == value for proposal in sweep.proposals)
    ]
    console.print(sanitize_text(f"\nThe same for all: {format_label(params, constant_names) or 'nothing'}"))
    if spec.command:
        console.print(sanitize_text(f"The first command: {_format_first_command(sweep)}"))
    if sweep.proposals and sweep.metadata.trainer_type.uses_builtin_loop:
        console.print(_describe_packs(sweep))


def _format_first_command(sweep: PreparedSweep) -> str:
    spec = sweep.metadata.spec
    assert spec.command is not None
    params = sweep.proposals[0].params if sweep.proposals else spec.fixed | next(sample_random_points(spec))
    settings = CommandSettings(spec.command, spec.nested, {name: f"${name}" for name in sweep.command_variables})
    invocation = settings.build_invocation(params, "ID", spec.seed, "params.json")
    return shlex.join([*map("=".join, invocation.assignments.items()), *invocation.arguments])


def _is_model_argument(spec: SweepSpec, name: str) -> bool:
    return name not in spec.extension_names and any(name in section for section in (spec.fixed, *spec.blocks))


def _format_axis(name: str, axis: Axis, is_grid: bool) -> str:
    if isinstance(axis, Range) and not is_grid and is_continuous(axis):
        shape = ", normal" * (axis.distribution == "normal") + f", in multiples of {axis.multiple_of}" * bool(
            axis.multiple_of
        )
        return f"{format_value(axis.min)} to {format_value(axis.max)}, {axis.scale}{shape}"
    texts = [format_parameter(name, value) for value in list_axis_values(axis)]
    if len(texts) > _MAX_LISTED_VALUES:
        texts[_MAX_LISTED_VALUES - 2 : -1] = ["…"]
    return ", ".join(texts)


def _describe_packs(sweep: PreparedSweep) -> str:
    packer, cpu_count = Packer(sweep.metadata), count_usable_cpus()
    packer.set_tasks(plan_training(sweep.metadata, sweep.proposals, {}).tasks)
    size_counts: Counter[int] = Counter()
    while pack := packer.pop_pack(max(1, cpu_count - size_counts.total())):
        size_counts[pack.member_count * (sweep.metadata.spec.folds or 1)] += 1
    size_range = f"{min(size_counts)} to {max(size_counts)}" if len(size_counts) > 1 else str(min(size_counts))
    networks, packs = format_count(sum(size_counts.elements()), "network"), format_count(size_counts.total(), "pack")
    return f"On this machine's {format_count(cpu_count, 'core')}: {networks} in {packs} of {size_range}"
