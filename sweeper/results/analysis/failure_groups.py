"""Group failed, diverged and pruned candidates by cause."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from ...spec.candidates import format_parameter
from ...store.records import FAILURE_STATES, FitState
from ..formatting import format_count, format_list, truncate_text
from ..ranking import CandidateResult
from .parameter_levels import is_number

_MAX_DESCRIBED_GROUPS = 20
"""Finding a group's common values reads every candidate, and there can be as many groups as candidates."""


@dataclass(frozen=True)
class FailureGroup:
    """Candidates that ended in the same state for the same cause."""

    state: FitState
    candidates: list[CandidateResult]
    cause: str
    """One line; for an error, that of the first candidate."""
    common_values: str
    """The swept values that distinguish these candidates from the others."""

    @property
    def description(self) -> str:
        """The candidate count, the common values and the cause in one line."""
        count = len(self.candidates)
        qualifier = f", {'all ' if count > 1 else ''}with {self.common_values}" if self.common_values else ""
        return f"{format_count(count, 'candidate')}{qualifier}: {self.cause}"


def group_failures(candidates: list[CandidateResult], swept_names: list[str]) -> list[FailureGroup]:
    """Return the failed groups, largest first, then the diverged group, then the pruned groups by epoch."""
    candidates_by_cause: dict[tuple[FitState, str], list[CandidateResult]] = defaultdict(list)
    for candidate in candidates:
        if candidate.state == "pruned":
            candidates_by_cause["pruned", _describe_cause(candidate)].append(candidate)
        elif candidate.state in FAILURE_STATES:
            pattern = re.sub(r"\d+(\.\d+)?", "", _describe_cause(candidate)) if candidate.state == "failed" else ""
            candidates_by_cause[candidate.state, pattern].append(candidate)

    failure_groups = []
    for index, group in enumerate(sorted(candidates_by_cause.values(), key=_get_group_sort_key)):
        names = swept_names if index < _MAX_DESCRIBED_GROUPS else []
        phrases = [phrase for name in names if (phrase := _describe_common_value(name, group, candidates))]
        state, cause = group[0].state, _describe_cause(group[0])
        if state != "pruned" and any(_describe_cause(candidate) != cause for candidate in group):
            cause += ", or the like"
        failure_groups.append(FailureGroup(state, group, cause, format_list(phrases) if phrases else ""))
    return failure_groups


def _get_group_sort_key(group: list[CandidateResult]) -> tuple[int, int]:
    state = group[0].state
    return ("failed", "diverged", "pruned").index(state), group[0].trained_epochs if state == "pruned" else -len(group)


def _describe_common_value(name: str, group: list[CandidateResult], candidates: list[CandidateResult]) -> str:
    """Return the value or bound of parameter `name` that distinguishes `group` from all `candidates`, or ""."""
    if any(name not in candidate.params for candidate in group):
        return ""
    group_values = [candidate.params[name] for candidate in group]
    all_values: list[Any] = [candidate.params.get(name) for candidate in candidates]
    text = format_parameter(name, group_values[0])
    if all(format_parameter(name, value) == text for value in group_values):
        return f"{name}={text}" if any(format_parameter(name, value) != text for value in all_values) else ""
    if len(group) >= 3 and all(map(is_number, group_values)):
        numbers, low, high = list(filter(is_number, all_values)), min(group_values), max(group_values)
        max_match_count = max(len(group), len(numbers) / 4)
        if sum(value >= low for value in numbers) <= max_match_count < len(numbers):
            return f"{name} of {format_parameter(name, low)} or more"
        if sum(value <= high for value in numbers) <= max_match_count < len(numbers):
            return f"{name} of {format_parameter(name, high)} or less"
    return ""


def _describe_cause(candidate: CandidateResult) -> str:
    if candidate.state == "pruned":
        return f"behind the others after {format_count(candidate.trained_epochs, 'epoch')}"
    lines = (candidate.error or candidate.state).strip().splitlines() or [candidate.state]
    # A traceback's message starts at the first unindented line after the last frame.
    frame_index = max((index for index, line in enumerate(lines) if line.startswith('  File "')), default=0)
    return truncate_text(next((line for line in lines[frame_index:] if line[:1].strip()), lines[-1]), 300)
