"""The interface between the driver, which has the jobs, and an executor, which runs them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from .messages import Crash, Job, JobReport, WorkerStatus

TickCallback = Callable[[int], None]
"""Called with the number of slots in each iteration of an executor's loop. It may raise to stop the executor."""


class JobSource(Protocol):
    """The driver's side. `is_finished`, `count_ready_jobs` and `get_preemption_estimate` have no side effects."""

    @property
    def is_finished(self) -> bool:
        """Whether no job is running and none remains."""

    def count_ready_jobs(self) -> int:
        """Return how many jobs could start now, at most."""

    def get_preemption_estimate(self, job_id: str) -> tuple[float, bool] | None:
        """If the job can be preempted without loss, return its remaining seconds and whether it can be split."""

    def update_queue(self) -> None:
        """Bring the ready jobs up to date with the results so far and with the time limit."""

    def acquire_job(self, job_id: str, idle_worker_count: int, on_gpu: bool) -> Job | None:
        """Return the next job, sized for one of `idle_worker_count` workers, or None."""

    def record_start(self, job_id: str) -> None:
        """Record that the job has acquired its worker."""

    def record_worker_loss(self, job_id: str) -> None:
        """Record that the job's worker has died. `release_job` follows when the cause is known."""

    def record_report(self, job_id: str, report: JobReport) -> None:
        """Store a report. Sets `report.is_done` if the job should end early."""

    def release_job(self, job_id: str, crash: Crash | None = None) -> None:
        """End the job. Its unfinished fits are queued again, unless they have crashed too often."""

    def begin_inspections(self) -> list[str]:
        """Return the jobs that are late with a report, for each of which `record_inspection` is expected."""

    def record_inspection(self, job_id: str, status: WorkerStatus) -> None:
        """Record what the job's worker is doing."""

    def select_jobs_to_abort(self, slot_count: int) -> list[str]:
        """Return the jobs whose worker must be killed. The caller releases them."""


class Executor(Protocol):
    """Runs jobs on workers, which receive the `WorkerContext` that it was constructed with."""

    def start_workers(self, job_source: JobSource) -> AbstractContextManager[None]:
        """Return a context in which `run_jobs` may be called. Leaving it releases the workers."""

    def run_jobs(self, job_source: JobSource, tick: TickCallback) -> None:
        """Run jobs until `job_source` is finished."""
