"""Successive halving, decided per candidate.

The outcome equals that of synchronous rounds, in whatever order results arrive. A candidate is promoted as soon as no
outstanding result can displace it, so workers do not wait for the end of a round.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import batched, groupby
from typing import Any, NamedTuple

from ..results.ranking import get_sort_key
from ..spec.parameters import MAX_EPOCHS, PARAMETERS
from ..spec.search_space import Range, count_grid_points
from ..spec.sweep_spec import SweepSpec
from ..spec.trainer_type import TrainerType
from ..store.records import FAILURE_STATES, Fit, Proposal, SweepMetadata


class HalvingDecision(NamedTuple):
    """The state of a candidate that has not been promoted past a rung."""

    target_epoch: int
    """The epoch up to which the candidate may currently train."""
    is_pruned: bool = False


def compute_rungs(spec: SweepSpec) -> list[int]:
    """Return the epochs after which candidates are compared, which are none without halving."""
    if spec.halving is None:
        return []
    halving = spec.halving
    fixed_epochs = [spec.fixed.get("epochs", PARAMETERS["epochs"].default)]
    axes = [block.get("epochs", fixed_epochs) for block in spec.blocks]
    max_epochs = max(axis.max if isinstance(axis, Range) else max(axis) for axis in axes)
    max_rung_count = math.inf
    if spec.trainer_type.runs_subprocess:  # each rung costs a restart, so none follows the one that selects the last
        candidate_count = spec.search.candidates or sum(map(count_grid_points, spec.blocks))
        max_rung_count = math.ceil(math.log(candidate_count / (spec.finalists or 1), halving.factor) - 1e-9)
        if halving.min_epochs or halving.rungs:  # a command may report more often than once per `epochs`
            max_epochs = MAX_EPOCHS
    epoch = float(halving.min_epochs or max(1, round(max_epochs / 9)))
    rungs = sorted(set(halving.rungs or ()))
    while not halving.rungs and epoch < max_epochs:
        rungs.append(math.ceil(epoch))
        epoch *= halving.factor
    return [rung for index, rung in enumerate(rungs) if rung < max_epochs and index < max_rung_count]


def compute_halving_decisions(
    metadata: SweepMetadata, proposals: Sequence[Proposal], fits: Mapping[str, Sequence[Fit]]
) -> dict[str, HalvingDecision]:
    """Return the decision for each candidate that is paused or pruned at a rung, by candidate id.

    Each batch of proposals competes with the batches before it.
    """
    spec, decisions = metadata.spec, dict[str, HalvingDecision]()
    rankings_by_rung: dict[int, list[tuple[Any, str]]] = {rung: [] for rung in compute_rungs(spec)}
    candidate_count = 0
    for _, batch in groupby(proposals, key=lambda proposal: proposal.batch_index):
        rung_proposals, undecided_count = list(batch), 0
        candidate_count += len(rung_proposals)
        for level, (rung, ranking) in enumerate(rankings_by_rung.items(), 1):
            assert spec.halving is not None
            promotion_limit = max(math.ceil(candidate_count / spec.halving.factor**level), spec.finalists or 1)
            reported_proposals = {}
            for proposal in rung_proposals:
                candidate_fits, stop_epoch = fits[proposal.id], _get_stop_epoch(proposal, rung, metadata.trainer_type)
                decisions[proposal.id] = HalvingDecision(stop_epoch)
                failed_fits = [fit for fit in candidate_fits if fit.state in FAILURE_STATES]
                if failed_fits and level == len(rankings_by_rung):  # no later rung depends on it, so it is not ranked
                    continue
                if all(fit.state == "finished" or fit.epoch >= stop_epoch + fit.is_terminal for fit in candidate_fits):
                    ranking.append((_get_sort_key_at_epoch(metadata, candidate_fits, stop_epoch), proposal.id))
                    reported_proposals[proposal.id] = proposal
                elif not any(fit.epoch <= stop_epoch for fit in failed_fits):
                    undecided_count += 1
            outstanding_count, rung_proposals = undecided_count, []
            ranking.sort()
            for rank, (_, candidate_id) in enumerate(ranking):
                if candidate_id not in reported_proposals:
                    continue
                if rank >= promotion_limit:
                    decisions[candidate_id] = decisions[candidate_id]._replace(is_pruned=True)
                elif rank + outstanding_count < promotion_limit:
                    rung_proposals.append(reported_proposals[candidate_id])
                    del decisions[candidate_id]
                else:
                    undecided_count += 1
    _promote_replacements(spec, rankings_by_rung, fits, decisions)
    return decisions


def _promote_replacements(
    spec: SweepSpec,
    rankings_by_rung: dict[int, list[tuple[Any, str]]],
    fits: Mapping[str, Sequence[Fit]],
    decisions: dict[str, HalvingDecision],
) -> None:
    """If too few promoted candidates survive, remove the decisions of the best pruned ones, so that they finish.

    They are promoted in groups of the last rung's size, and only once every rung is decided, so the outcome does not
    depend on the order of results.
    """

    def is_alive(candidate_id: str) -> bool:
        return not any(fit.state in FAILURE_STATES for fit in fits[candidate_id])

    ranked_ids = dict.fromkeys(entry[1] for ranking in reversed(rankings_by_rung.values()) for entry in ranking)
    missing_count = (spec.finalists or 1) - sum(is_alive(key) for key in ranked_ids if key not in decisions)
    if not spec.halving or missing_count <= 0:
        return
    if any(not decision.is_pruned and is_alive(candidate_id) for candidate_id, decision in decisions.items()):
        return
    pruned_ids = [key for key in ranked_ids if key in decisions and decisions[key].is_pruned]
    group_size = max(spec.finalists or 1, math.ceil(len(ranked_ids) / spec.halving.factor ** len(rankings_by_rung)))
    for group in batched(pruned_ids, group_size, strict=False):
        for candidate_id in filter(is_alive, group):
            del decisions[candidate_id]
            missing_count -= 1
        if missing_count <= 0:
            return


def _get_stop_epoch(proposal: Proposal, rung: int, trainer_type: TrainerType) -> int:
    """Return the first epoch at or after `rung` at which the candidate is validated."""
    if trainer_type.runs_subprocess:
        return rung
    interval = proposal.params["evaluate_every"] if trainer_type.uses_builtin_loop else 1
    return min(math.ceil(rung / interval) * interval, proposal.params["epochs"])


def _get_sort_key_at_epoch(metadata: SweepMetadata, fits: Sequence[Fit], epoch: int) -> tuple[float, float]:
    """Return the sort key of the fits' mean best score up to `epoch`."""
    records = [
        next(record for record in reversed(fit.get_rung_history(epoch)) if record.epoch <= epoch) for fit in fits
    ]
    _, scores, losses = zip(*records, strict=True)
    return get_sort_key(metadata, math.fsum(scores) / len(scores), math.fsum(losses) / len(losses))
