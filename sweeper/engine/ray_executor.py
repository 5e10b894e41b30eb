"""Runs jobs on Ray: an embedded instance on this machine, or the cluster that this process runs on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..spec.settings import ResourceSettings
from .cpu_limits import count_usable_cpus
from .executor import JobSource, TickCallback
from .messages import WorkerContext
from .preload_plan import PreloadPlan
from .ray_session import open_ray_session


class RayExecutor:
    """`marker_file` names the temporary directory while Ray runs. `notify` receives messages for the user."""

    def __init__(
        self,
        context: WorkerContext,
        resources: ResourceSettings,
        on_cluster: bool,
        marker_file: Path,
        notify: Callable[[str], None],
    ) -> None:
        self._context, self._resources, self._on_cluster = context, resources, on_cluster
        self._marker_file, self._notify = marker_file, notify
        self._preload_plan: PreloadPlan | None = None

    @contextmanager
    def start_workers(self, job_source: JobSource) -> Iterator[None]:
        """Start Ray or connect to it."""
        trainer_type, thread_count = self._context.trainer_type, self._resources.cpus or 1
        if trainer_type.uses_builtin_loop and not self._on_cluster:
            worker_count = min(job_source.count_ready_jobs(), int(count_usable_cpus() / thread_count))
            self._preload_plan = PreloadPlan(worker_count, max(1, int(thread_count)), trainer_type.uses_user_module)
        with open_ray_session(self._on_cluster, self._marker_file, self._preload_plan) as self._temporary_directory:
            yield

    def run_jobs(self, job_source: JobSource, tick: TickCallback) -> None:
        """Run jobs until `job_source` is finished."""
        from .tuner import run_tuner  # Ray may be imported only after `open_ray_session` has set its environment

        def wait_for_workers() -> None:
            if self._preload_plan:
                self._preload_plan.wait_for_workers(self._temporary_directory, lambda: tick(1), self._notify)

        arguments = (job_source, self._context, self._resources, self._on_cluster, self._temporary_directory)
        run_tuner(*arguments, tick, self._notify, wait_for_workers)
