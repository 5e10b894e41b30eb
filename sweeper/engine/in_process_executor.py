"""Runs jobs in the calling process, without Ray."""

import itertools
import random
import threading
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext, suppress

import numpy as np

from ..errors import SweeperError
from .executor import JobSource, TickCallback
from .messages import JobReport, ResourceRequest, WorkerContext
from .worker import Worker
from .worker_process import HostProcess

_TICK_INTERVAL_SECONDS = 0.1


class InProcessExecutor:
    """Trains the built-in network on `cpu_count` threads, as its kernel releases the GIL.

    User code runs on the calling thread, one job at a time, because it changes the working directory to that of its
    project snapshot. It is not isolated: if it hangs or crashes, so does the caller.
    """

    def __init__(self, context: WorkerContext, cpu_count: int = 1) -> None:
        self._uses_threads = context.trainer_type.uses_builtin_network
        worker_count, request = (
            (cpu_count, ResourceRequest(1)) if self._uses_threads else (1, ResourceRequest(cpu_count))
        )
        self.workers = [Worker(context, request, HostProcess()) for _ in range(worker_count)]
        self._imports_user_code = not (self._uses_threads or context.trainer_type.runs_subprocess)
        self._stop_event = threading.Event()

    @contextmanager
    def start_workers(self, job_source: JobSource) -> Iterator[None]:
        """Return a context that joins the threads on exit, and restores the global state that user code changes."""
        with _preserve_global_state() if self._imports_user_code else nullcontext():
            try:
                with ThreadPoolExecutor(len(self.workers), "sweeper") as self._thread_pool:
                    try:
                        yield
                    finally:
                        self._stop_event.set()
            finally:
                for worker in self.workers:
                    worker.close()

    def run_jobs(self, job_source: JobSource, tick: TickCallback) -> None:
        """Run jobs until `job_source` is finished. If `tick` raises, the running jobs report their state first."""
        job_ids: dict[Worker, str] = {}
        steps: dict[Worker, Future[JobReport]] = {}
        new_job_ids = map(str, itertools.count())
        while True:
            for worker in self.workers:
                if worker not in job_ids:
                    idle_count = len(self.workers) - len(job_ids)
                    if (job := job_source.acquire_job(job_id := next(new_job_ids), idle_count, False)) is None:
                        continue
                    worker.assign_job(job)
                    job_ids[worker] = job_id
                if worker not in steps:
                    steps[worker] = self._start_step(worker)
            if not steps:
                return
            wait(steps.values(), _TICK_INTERVAL_SECONDS, FIRST_COMPLETED)
            for worker in [worker for worker, step in steps.items() if step.done()]:
                job_source.record_report(job_ids[worker], report := steps.pop(worker).result())
                if report.is_done:
                    job_source.release_job(job_ids.pop(worker))
            try:
                tick(len(self.workers))
            except Exception:
                self._stop_event.set()
                with suppress(SweeperError):
                    for worker, step in steps.items():
                        job_source.record_report(job_ids[worker], step.result())
                raise

    def _start_step(self, worker: Worker) -> Future[JobReport]:
        """Return the future of the worker's next report."""
        if self._uses_threads:
            return self._thread_pool.submit(worker.run_until_report, self._stop_event.is_set)
        step = Future[JobReport]()
        step.set_result(worker.run_until_report())
        return step


@contextmanager
def _preserve_global_state() -> Iterator[None]:
    """Restore the random generators and torch's settings on exit."""
    import torch

    import trainers.device  # noqa: F401  (if the worker imported it, it would freeze the caller's objects)

    python_state, numpy_state = random.getstate(), np.random.get_state()
    thread_count = torch.get_num_threads()
    flushes_denormals = bool(torch.tensor(1e-30) * 1e-10 == 0)
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_num_threads(thread_count)
        torch.set_flush_denormal(flushes_denormals)
