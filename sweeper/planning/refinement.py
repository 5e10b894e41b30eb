"""Builds the refined sweep: narrowed around the winner, and extended past the range boundaries at which it lies."""

import os
import re
from pathlib import Path
from typing import Any

from ..data.source import BUILT_IN
from ..errors import InputError
from ..results.analysis.sweep_analysis import SweepAnalysis
from ..results.presentation.summary import summarize_winner
from ..results.ranking import CandidateResult
from ..spec.search_space import Block, count_grid_points, find_block_index
from ..spec.sweep_spec import SweepSpec
from ..spec.yaml_writer import dump_sweep_yaml
from .refined_space import RefinedSpace

_MIN_GRID_SIZE_LIMIT = 36


def get_refined_name(name: str) -> str:
    """Return the next name in the sequence NAME, NAME-refined, NAME-refined-2, …."""
    if match := re.fullmatch(r"(.*)-refined(?:-(\d{1,6}))?", name):
        return f"{match[1][:180]}-refined-{int(match[2] or 1) + 1}"
    return f"{name[:180]}-refined"


def build_refined_sweep(results: SweepAnalysis, name: str, output_directory: Path | None) -> tuple[str, list[str]]:
    """Return the text of the refined sweep file, and a description of each change.

    Paths are made relative to `output_directory`, or are unchanged if it is None. Raises InputError if there is no
    winner.
    """
    if results.best is None:
        raise InputError(f"{results.name} has no winner to refine. {summarize_winner(results)[0].text}")
    spec, search = (
        results.spec,
        results.spec.search.model_copy(update={"target": None, "probabilities": {}, "initial": []}),
    )
    spaces = [RefinedSpace(results, center) for center in _list_centers(results, results.best)]
    fixed, blocks = _merge_spaces(spaces)
    changes = [f"{key}: {change}" for key, change in spaces[0].changes.items()]
    reason = "is in the ensemble" if results.ensemble else "may be as good"
    changes += [
        f"block {number}: likewise around {space.center.id}, which {reason}"
        for number, space in enumerate(spaces[1:], 2)
    ]
    max_candidate_count = max(results.metadata.candidate_count, _MIN_GRID_SIZE_LIMIT)
    grid_size = sum(map(count_grid_points, blocks))
    if search.method == "grid" and grid_size > max_candidate_count:
        search = search.model_copy(update={"method": "random", "candidates": max_candidate_count})
        changes.append(f"search: {max_candidate_count:,} at random, since the grid would have {grid_size:,}")
    update = {"name": name, "fixed": fixed, "blocks": blocks, "search": search}
    has_ties = len(results.candidates) > 1 and (not results.ties or len(results.ties.candidates) > 1)
    if spec.seed_count == 1 and has_ties and not spec.ensemble:  # an ensemble averages tied candidates
        if results.importance.needs_replicates and results.metadata.candidate_count <= _MIN_GRID_SIZE_LIMIT:
            update["replicates"] = 3
            changes.append("replicates: 3 seeds each, to tell effects from noise")
        else:
            update["finalists"], update["replicates"] = 5, None
            changes.append("finalists: the best 5 also train on fresh seeds")
    refined_spec = spec.model_copy(update=update)
    if output_directory:
        refined_spec = refined_spec.rewrite_paths(lambda path: _rebase_path(path, spec, output_directory))
    comments = "".join(
        f"# {''.join(character if character.isprintable() else '?' for character in line)}\n" for line in changes
    )
    title = f"# Around the winner of the previous sweep, {results.best.id}.\n"
    return title + comments + dump_sweep_yaml(refined_spec.to_dict()), changes


def _list_centers(results: SweepAnalysis, winner: CandidateResult) -> list[CandidateResult]:
    """Return the winner, and the best candidate of each other block that is in the ensemble or may be as good."""
    member_ids = {member.key.candidate_id for member in results.ensemble.members} if results.ensemble else None
    centers: dict[int, CandidateResult] = {}
    for candidate in results.candidates:
        if candidate is winner or (candidate.id in member_ids if member_ids else candidate.state == "finished"):
            centers.setdefault(find_block_index(results.spec.blocks, results.search_points[candidate.id]), candidate)
    others = [center for center in centers.values() if center is not winner]
    return [winner, *(center for center in others if member_ids or not _is_behind(results, center, winner))]


def _is_behind(results: SweepAnalysis, candidate: CandidateResult, winner: CandidateResult) -> bool:
    """Return whether the candidate is outside the tied set or, if they were not compared, has a clearly worse value."""
    if (is_tied := results.is_tied(candidate)) is not None:
        return not is_tied
    importance = results.importance
    return any(
        importance.parameter_effects[name].is_worse(level, winner_level)
        for name in importance.list_parameters("clear")
        if (level := importance.get_level_index(name, candidate)) is not None
        and (winner_level := importance.get_level_index(name, winner)) is not None
    )


def _merge_spaces(spaces: list[RefinedSpace]) -> tuple[dict[str, Any], list[Block]]:
    """Return the fixed values that all `spaces` share, and their blocks with the other fixed values."""
    fixed = {
        name: value
        for name, value in spaces[0].fixed.items()
        if all(name in space.fixed and repr(space.fixed[name]) == repr(value) for space in spaces)
    }
    return fixed, [
        {name: [value] for name, value in space.fixed.items() if name not in fixed} | space.block for space in spaces
    ]


def _rebase_path(configured_path: str, spec: SweepSpec, directory: Path) -> str:
    """Return the path as it must appear in a sweep file in `directory`."""
    if configured_path.startswith("~") or spec.resolve_path(configured_path) == configured_path:
        return configured_path
    path = os.path.relpath(spec.resolve_path(configured_path), directory)
    return f"./{path}" if path in BUILT_IN or path.startswith("~") else path
