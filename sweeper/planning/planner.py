"""Determines which fits can train now, and up to which epoch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..results.ranking import get_sort_key
from ..spec.parameters import MAX_EPOCHS
from ..store.records import FAILURE_STATES, Fit, FitKey, Proposal, SweepMetadata
from .halving import HalvingDecision, compute_halving_decisions


class TrainingTask(NamedTuple):
    """A fit to train from `epoch` to `target_epoch`."""

    key: FitKey
    params: dict[str, Any]
    epoch: int
    target_epoch: int


@dataclass
class TrainingPlan:
    """The tasks that can run now, and the fits to prune."""

    tasks: list[TrainingTask] = field(default_factory=list)
    pruned_keys: list[FitKey] = field(default_factory=list)
    """The pruned fits whose state the journal does not yet record."""
    is_search_complete: bool = True
    """Whether all candidates proposed so far are fully trained, excluding the finalists' additional seeds."""
    has_reached_target: bool = False
    """Whether a candidate has reached `search.target`, so that no further one starts."""


def reaches_target(metadata: SweepMetadata, fit: Fit) -> bool:
    """Return whether the fit has finished with a score at least as good as `search.target`."""
    target, sign = metadata.spec.search.target, metadata.objective.sign
    return target is not None and fit.state == "finished" and sign * fit.best_history[-1].score >= sign * target


def plan_training(metadata: SweepMetadata, proposals: Sequence[Proposal], fits: Mapping[FitKey, Fit]) -> TrainingPlan:
    """Return the plan for the current proposals and fits. The arguments are not modified."""
    spec, plan = metadata.spec, TrainingPlan()

    def get_fits(proposal: Proposal, replicates: range) -> list[Fit]:
        return [fits.get(FitKey(proposal.id, replicate)) or Fit(proposal.id, replicate) for replicate in replicates]

    def schedule_fits(proposal: Proposal, candidate_fits: list[Fit], decision: HalvingDecision | None) -> bool:
        """Add the candidate's fits to the plan, and return whether any training remains for it."""
        unfinished_fits = [fit for fit in candidate_fits if not fit.is_terminal]
        is_running = any(fit.state == "running" for fit in unfinished_fits)
        if decision and decision.is_pruned:
            plan.pruned_keys += [fit.key for fit in unfinished_fits if fit.state == "pending"]
            return is_running
        last_epoch = MAX_EPOCHS if metadata.trainer_type.runs_subprocess else proposal.params.get("epochs", MAX_EPOCHS)
        target_epoch = decision.target_epoch if decision else last_epoch
        runnable_fits = [fit for fit in unfinished_fits if fit.state != "running" and fit.epoch < target_epoch]
        # One failed seed disqualifies the candidate; under halving, its other seeds train only to their rung.
        is_permanently_paused = decision is not None and any(fit.state in FAILURE_STATES for fit in candidate_fits)
        plan.tasks += [TrainingTask(fit.key, proposal.params, fit.epoch, target_epoch) for fit in runnable_fits]
        return bool(runnable_fits) or is_running or (bool(unfinished_fits) and not is_permanently_paused)

    search_fits = {
        proposal.id: get_fits(proposal, range(1 if spec.finalists else spec.seed_count)) for proposal in proposals
    }
    plan.has_reached_target = any(reaches_target(metadata, fit) for group in search_fits.values() for fit in group)
    unstarted_ids = {
        candidate_id
        for candidate_id, group in (search_fits.items() if plan.has_reached_target else ())
        if all(fit.state in ("pending", "pruned") and not fit.epoch for fit in group)
    }
    competitors = [proposal for proposal in proposals if proposal.id not in unstarted_ids]
    decisions = compute_halving_decisions(metadata, competitors, search_fits)
    decisions |= dict.fromkeys(unstarted_ids, HalvingDecision(0, is_pruned=True))
    plan.is_search_complete = not sum(
        schedule_fits(proposal, search_fits[proposal.id], decisions.get(proposal.id)) for proposal in proposals
    )

    has_all_proposals = plan.has_reached_target or len(proposals) >= metadata.candidate_count
    if spec.finalists and plan.is_search_complete and has_all_proposals:
        finished_proposals = [proposal for proposal in proposals if search_fits[proposal.id][0].state == "finished"]
        finished_proposals.sort(
            key=lambda proposal: (
                get_sort_key(metadata, *search_fits[proposal.id][0].best_history[-1][1:]),
                proposal.id,
            )
        )
        remaining_finalist_count = spec.finalists
        for proposal in finished_proposals:
            finalist_fits = get_fits(proposal, range(1, spec.seed_count))
            if remaining_finalist_count and not any(fit.state in FAILURE_STATES for fit in finalist_fits):
                schedule_fits(proposal, finalist_fits, None)
                remaining_finalist_count -= 1
    return plan
