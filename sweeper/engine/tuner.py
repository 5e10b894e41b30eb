"""Runs jobs on Ray Tune, which places, reuses and scales the workers."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import ray
from ray import tune

from ..errors import InputError
from ..spec.settings import ResourceSettings
from .autoscaling import MIN_DIVISIBLE_PACK_SECONDS, ScaleUpRequester
from .executor import JobSource, TickCallback
from .gpu_inventory import GpuInventory
from .interval_scale import compute_interval_scale
from .messages import JobReport, WorkerContext
from .nodes import list_live_nodes
from .ray_internals.actors import get_trial_actor, resume_trial
from .ray_internals.autoscaler_state import is_autoscaling_cluster
from .ray_internals.demand_registry import DemandRegistry
from .ray_internals.report_requests import request_report
from .ray_internals.tune_patches import patch_tune
from .resource_allocation import NodeResources, SlotAllocation, check_resources_available, count_slots
from .supervisor import Supervisor
from .trainable import PackTrial, SingleUsePayload
from .trial_scheduler import TrialAction, TrialScheduler

_ALLOCATION_INTERVAL_SECONDS = 2.0
_SUPERVISION_INTERVAL_SECONDS = 0.1
_PROBE_POLL_INTERVAL_SECONDS = 0.05
_MAX_NEW_TRIALS_PER_STEP = 64
"""Tune starts no worker and handles no report until the searcher has stopped suggesting trials."""


class _AbortTuneLoop(BaseException):
    """Ends `Tuner.fit` immediately. Tune would catch an Exception and attribute it to a trial."""


class _LoopState:
    """The state of Tune's searcher, stopper and callback. Tune pickles those, so they access it through `current`."""

    current: ClassVar[_LoopState]

    def __init__(
        self,
        job_source: JobSource,
        context: WorkerContext,
        resources: ResourceSettings,
        on_cluster: bool,
        tick: TickCallback,
        notify: Callable[[str], None],
    ) -> None:
        self._job_source, self._resources, self._on_cluster, self._tick = job_source, resources, on_cluster, tick
        self._uses_builtin_loop = context.trainer_type.uses_builtin_loop
        self._allocation_time = self._supervision_time = 0.0
        # A loop that requests GPUs may use them through another library than torch.
        needs_probe = resources.gpus is None or (resources.gpus > 0 and self._uses_builtin_loop)
        self._gpu_inventory = GpuInventory(notify) if needs_probe else None
        self._scale_up_requester = ScaleUpRequester(resources) if on_cluster and is_autoscaling_cluster() else None
        self._has_had_slots = False
        self.demand_registry = DemandRegistry()
        self.context_ref = ray.put(context)
        self.scheduler = TrialScheduler(job_source, SlotAllocation({}))
        self.supervisor = Supervisor(self.scheduler)
        self.new_trial_count = 0
        self.last_action: TrialAction = "continue"
        """For the report that Tune is passing to its stopper, scheduler and callback, in that order."""
        self.resume_callbacks: dict[str, Callable[[], None]] = {}
        """By the id of a parked trial."""
        self.error: Exception | None = None

    def poll(self) -> None:
        """Do the periodic work, and abort Tune's loop if all jobs are finished."""
        self.new_trial_count = 0
        self.call_guarded(self._update_state)
        if self.call_guarded(lambda: self._job_source.is_finished):
            raise _AbortTuneLoop

    def call_guarded(self, function: Callable[..., Any], *args: Any) -> Any:
        """Return `function(*args)`. If it raises, store the exception in `error` and abort Tune's loop."""
        try:
            return function(*args)
        except Exception as error:
            self.error = error
            raise _AbortTuneLoop from None

    def handle_report(self, trial_id: str, report: JobReport) -> None:
        """Set `last_action`, and send the trial its next job if it gets one."""
        action = self.scheduler.handle_report(trial_id, report)
        if not isinstance(action, str):
            self.supervisor.send_job(trial_id, action)
        elif action == "end":
            self.supervisor.record_end(trial_id)
        self.last_action = action if isinstance(action, str) else "continue"

    def _update_state(self) -> None:
        self._job_source.update_queue()
        allocation_age = time.monotonic() - self._allocation_time
        if not self._allocation_time or (self._on_cluster and allocation_age > _ALLOCATION_INTERVAL_SECONDS):
            self._allocate_slots()
            self._allocation_time = time.monotonic()
        scale = compute_interval_scale(self.scheduler.slots.total_count)
        if time.monotonic() - self._supervision_time > _SUPERVISION_INTERVAL_SECONDS * scale:
            self.supervisor.poll()
            for trial_id in self.scheduler.select_early_report_trials():
                request_report(trial_id)
            self._supervision_time = time.monotonic()
        for trial_id in self.scheduler.select_trials_to_wake():
            self.resume_callbacks.pop(trial_id)()
        self._tick(self.scheduler.slots.total_count)

    def _allocate_slots(self) -> None:
        node_ids, nodes = self._get_usable_nodes()
        if not self._on_cluster:  # on a cluster `submit` has checked, and after a restart nodes join one by one
            check_resources_available(nodes, self._resources)
        all_slots = count_slots(nodes, self._resources, allow_mixed_devices=self._uses_builtin_loop)
        pack_count = self.scheduler.count_runnable_packs()
        demand = all_slots.compute_demand(pack_count)
        self.scheduler.slots = all_slots.compute_fair_share(self.demand_registry.exchange_demands(demand), demand)
        self._has_had_slots |= bool(all_slots.total_count)
        if self._scale_up_requester:
            pack_count += self.scheduler.count_divisible_packs(MIN_DIVISIBLE_PACK_SECONDS)
            is_probing = len(nodes) < len(node_ids)  # a new node's slots are not counted yet
            self._scale_up_requester.update_requests(node_ids, self.scheduler.slots, 0 if is_probing else pack_count)

    def _get_usable_nodes(self) -> tuple[list[str], list[NodeResources]]:
        """Return the live nodes' ids, and the resources of those that are probed. The first call waits for all."""
        inventory, live_nodes = self._gpu_inventory, list_live_nodes()
        if inventory is None:
            return list(live_nodes), list(live_nodes.values())
        nodes = inventory.get_usable_nodes(live_nodes)
        while inventory.is_pending and not self._allocation_time:
            self._tick(1)
            time.sleep(_PROBE_POLL_INTERVAL_SECONDS)
            nodes = inventory.get_usable_nodes(live_nodes := list_live_nodes())
        has_usable_gpu = self._has_had_slots or inventory.is_pending or any(gpu_count for _, gpu_count in nodes)
        if self._resources.gpus and inventory.error and not has_usable_gpu:
            raise InputError(
                f"resources requests gpus: {self._resources.gpus:g} per pack, but no GPU is usable: "
                f"{inventory.error}. Remove resources.gpus to train on CPUs"
            )
        return list(live_nodes), nodes


class _Searcher(tune.search.Searcher):
    def suggest(self, trial_id: str) -> Any:
        state = _LoopState.current
        if state.new_trial_count >= _MAX_NEW_TRIALS_PER_STEP:
            return None
        assignment = state.call_guarded(state.scheduler.start_trial, trial_id)
        if assignment:
            state.new_trial_count += 1
            return {
                "job": SingleUsePayload(assignment[0]),
                "resource_request": assignment[1],
                "context": SingleUsePayload(state.context_ref),
            }
        if not state.scheduler.has_live_trials:  # Tune then calls only this method, once a second
            state.poll()
        return None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None: ...

    def save(self, checkpoint_path: str) -> None: ...


class _Stopper(tune.Stopper):
    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        state = _LoopState.current
        state.call_guarded(state.handle_report, trial_id, result.pop("report").consume())
        return state.last_action == "end"

    def stop_all(self) -> bool:
        return _LoopState.current.scheduler.has_unschedulable_trial()


class _Scheduler(tune.schedulers.FIFOScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Any, result: Any) -> str:
        state = _LoopState.current
        if state.last_action != "park":
            return self.CONTINUE
        state.resume_callbacks[trial.trial_id] = partial(resume_trial, tune_controller, trial)
        return self.NOOP


class _TrialCallback(tune.Callback):
    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        trial.config["job"].discard()
        state = _LoopState.current
        state.call_guarded(state.supervisor.record_start, trial.trial_id, get_trial_actor(trial))

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: Any, **info: Any) -> None:
        state = _LoopState.current
        if message := state.scheduler.release_messages.pop(trial.trial_id, None):
            state.supervisor.kill_worker(trial.trial_id, message)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        state = _LoopState.current
        trial.config["job"].discard()
        state.call_guarded(lambda: state.supervisor.record_error(trial.trial_id, Path(trial.error_file).read_text()))

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        _LoopState.current.poll()


def run_tuner(
    job_source: JobSource,
    context: WorkerContext,
    resources: ResourceSettings,
    on_cluster: bool,
    temporary_directory: Path,
    tick: TickCallback,
    notify: Callable[[str], None],
    wait_for_workers: Callable[[], None],
) -> None:
    """Run jobs until `job_source` is finished. `notify` receives messages for the user."""
    state = _LoopState.current = _LoopState(job_source, context, resources, on_cluster, tick, notify)
    try:
        wait_for_workers()
        while True:
            state.poll()
            with patch_tune():
                _create_tuner(temporary_directory).fit()
            state.scheduler.release_all_jobs()
    except _AbortTuneLoop:
        if state.error:
            raise state.error from None
    finally:
        state.demand_registry.unregister_sweep()


def _create_tuner(temporary_directory: Path) -> tune.Tuner:
    return tune.Tuner(
        PackTrial,
        tune_config=tune.TuneConfig(
            search_alg=_Searcher(),
            scheduler=_Scheduler(),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=_get_trial_directory_name,
        ),
        run_config=tune.RunConfig(
            storage_path=str(temporary_directory / "tune"),
            stop=_Stopper(),
            callbacks=[_TrialCallback()],
            verbose=0,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )


def _get_trial_directory_name(trial: Any) -> str:
    return trial.trial_id
