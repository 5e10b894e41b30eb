"""The queue of fits that can train now, synchronized with the plan."""

import time
from dataclasses import replace

from ..planning.packing import Pack, Packer, PackScale
from ..planning.planner import TrainingPlan, TrainingTask, plan_training
from ..planning.point_generation import propose_initial
from ..planning.samplers import create_sampler
from ..planning.sweep_builder import PreparedSweep
from ..results.formatting import format_count
from .crash_policy import CrashPolicy
from .events import EventListener, NoteEvent
from .sweep_state import SweepState
from .watchdog import Watchdog

_MIN_JOBS_TO_DEFER_REFILL = 16
_REFILL_INTERVAL_FACTOR = 9
"""A refill reads every candidate. With many jobs, the next one waits this multiple of its duration."""


class TaskQueue:
    """Holds the planned tasks of the highest priority.

    Those of `search.initial` come first, and fits that stalled or ran out of memory come last.
    """

    def __init__(
        self,
        sweep_state: SweepState,
        sweep: PreparedSweep,
        crash_policy: CrashPolicy,
        watchdog: Watchdog,
        listener: EventListener,
    ) -> None:
        self._sweep_state, self._sweep = sweep_state, sweep
        self._crash_policy, self._watchdog = crash_policy, watchdog
        self._listener = listener
        self._holds_retries = self._has_withheld_tasks = self._has_announced_continuation = False
        self._initial_ids = {proposal.id for proposal in propose_initial(sweep.metadata.spec, sweep.resolver)}
        self._next_refill_time = 0.0
        self.packer = Packer(sweep_state.metadata)
        self.is_stale = True
        """Whether the plan may have changed since the last refill."""
        self.is_timed_out = False
        """Whether the time limit expired before all fits were trained."""

    def __len__(self) -> int:
        return len(self.packer)

    def needs_refill(self, is_out_of_time: bool, job_count: int) -> bool:
        """Return whether to plan again. Planning is costly, so the queued tasks are consumed first."""
        if len(self) and is_out_of_time:
            return True
        is_deferred = job_count >= _MIN_JOBS_TO_DEFER_REFILL and time.monotonic() < self._next_refill_time
        return self.is_stale and not is_deferred and (not len(self) or self._holds_retries)

    def refill_tasks(self, is_out_of_time: bool, has_active_jobs: bool) -> None:
        """Replace the queued tasks with the current plan's, pruning and proposing candidates as it requires."""
        sweep_state, start_time = self._sweep_state, time.monotonic()
        plan = self._plan_training()
        while (
            len(sweep_state.proposals) < sweep_state.metadata.candidate_count
            and plan.is_search_complete
            and not (is_out_of_time or plan.has_reached_target)
        ):
            self._propose_batch()
            plan = self._plan_training()
        if is_out_of_time:
            has_all_proposals = len(sweep_state.proposals) >= sweep_state.metadata.candidate_count
            self.is_timed_out = bool(plan.tasks) or not (has_all_proposals or plan.has_reached_target)
            plan.tasks = []
        tasks = self._select_tasks(plan.tasks, has_active_jobs)
        isolated_keys = self._crash_policy.get_isolated_keys()
        if not sweep_state.metadata.trainer_type.uses_builtin_loop:
            isolated_keys.update(self._watchdog.preemption_counts)
        self.packer.set_tasks(tasks, isolated_keys)
        self.is_stale, self._has_withheld_tasks = False, len(tasks) < len(plan.tasks)
        self._next_refill_time = time.monotonic() + _REFILL_INTERVAL_FACTOR * (time.monotonic() - start_time)

    def discard_tasks(self) -> None:
        """Empty the queue, so that the next refill plans again."""
        self.packer.set_tasks([], set())
        self.is_stale = True

    def pop_pack(self, idle_count: int, on_gpu: bool, scale: PackScale) -> Pack:
        """Remove and return the next pack, sized for one of `idle_count` workers."""
        pack = self.packer.pop_pack(idle_count, on_gpu, scale)
        assert pack is not None
        self.is_stale |= self._has_withheld_tasks and not len(self)
        return pack

    def _plan_training(self) -> TrainingPlan:
        sweep_state = self._sweep_state
        plan = plan_training(sweep_state.metadata, sweep_state.proposals, sweep_state.fits)
        # Each task continues no further than its rung, so that halving prunes what it would prune in a fresh run.
        while continued_fits := sweep_state.continue_stored_fits(plan.tasks):
            self._announce_continuation(len(continued_fits), len(plan.tasks))
            plan = plan_training(sweep_state.metadata, sweep_state.proposals, sweep_state.fits)
        sweep_state.set_fit_states(plan.pruned_keys, "pruned")
        if stalled_keys := [key for key in self._watchdog.get_stalled_keys() if not sweep_state.fits[key].is_terminal]:
            # Rungs, proposal batches and finalists proceed as if the stalled fits had failed. That plan prunes nothing.
            fits = {**sweep_state.fits, **{key: replace(sweep_state.fits[key], state="failed") for key in stalled_keys}}
            assumed_plan = plan_training(sweep_state.metadata, sweep_state.proposals, fits)
            plan.tasks = list({task.key: task for task in (*plan.tasks, *assumed_plan.tasks)}.values())
            plan.is_search_complete = assumed_plan.is_search_complete
        return plan

    def _announce_continuation(self, fit_count: int, task_count: int) -> None:
        if not self._has_announced_continuation:
            self._has_announced_continuation = True
            fits = f"{fit_count:,} of {format_count(task_count, 'queued fit')}"
            self._listener(NoteEvent(text=f"Continuing {fits} from those stored for another value of `epochs`"))

    def _propose_batch(self) -> None:
        metadata, proposals = self._sweep_state.metadata, self._sweep_state.proposals
        scores = {result.id: result.score for result in self._sweep_state.rank_candidates()}
        sampler = create_sampler(metadata.spec, self._sweep.resolver, metadata.objective)
        self._sweep_state.add_proposals(
            sampler.propose_batch(proposals, [scores[proposal.id] for proposal in proposals])
        )

    def _select_tasks(self, tasks: list[TrainingTask], has_active_jobs: bool) -> list[TrainingTask]:
        preemption_counts, exclusive_keys = self._watchdog.preemption_counts, self._crash_policy.exclusive_keys
        concurrent_tasks = [task for task in tasks if task.key not in exclusive_keys]
        lowest_count = min((preemption_counts[task.key] for task in concurrent_tasks), default=0)
        self._holds_retries = lowest_count > 0 or not concurrent_tasks
        if concurrent_tasks:
            selected_tasks = [task for task in concurrent_tasks if preemption_counts[task.key] == lowest_count]
            return [task for task in selected_tasks if task.key.candidate_id in self._initial_ids] or selected_tasks
        return [] if has_active_jobs else tasks[:1]
