"""Runs a sweep on Ray, in a process that exists for it, and has it synchronized to MLflow."""

import os
from contextlib import ExitStack

from ..engine.messages import LocalWorkerPaths
from ..engine.ray_executor import RayExecutor
from ..garbage_collection import suspend_garbage_collection
from ..planning.sweep_builder import PreparedSweep
from ..results.results import Results
from ..store.workspace import SweepDirectory
from ..tracking.owner import record_owner
from ..tracking.sync_process import SyncProcess
from .events import EventListener, NoteEvent
from .process_control import StopSignalHandler, redirect_output
from .sweep_run import build_worker_context, open_sweep_run


def run_sweep(
    sweep: PreparedSweep, sweep_directory: SweepDirectory, listener: EventListener, job_id: str | None = None
) -> Results:
    """Train the unfinished fits, and return the results. With a Ray `job_id`, it uses that job's cluster.

    Call it from the main thread: it replaces the process's signal handlers and output streams.
    """
    on_cluster = job_id is not None

    def create_executor(cleanup: ExitStack) -> RayExecutor:
        cleanup.enter_context(redirect_output(sweep_directory.log_file))
        local_paths = (
            None if on_cluster else LocalWorkerPaths(os.path.expanduser("~"), str(sweep_directory.log_file.absolute()))
        )
        snapshot = run.sweep.project_snapshot if on_cluster else run.extract_snapshot(cleanup)
        return RayExecutor(
            build_worker_context(run.sweep, local_paths, snapshot),
            sweep.metadata.spec.resources,
            on_cluster,
            sweep_directory.path / "scratch-folder.txt",
            lambda text: listener(NoteEvent(text=text)),
        )

    record_owner(sweep_directory)
    signal_handler = StopSignalHandler()
    with open_sweep_run(sweep, sweep_directory, listener, signal_handler, job_id) as run:
        sync_process = SyncProcess(sweep_directory)
        try:
            run.train_sweep(create_executor, sync_process.signal_completion)  # the final sync overlaps Ray's shutdown
            with suspend_garbage_collection():  # the results need it, and this overlaps with the final MLflow sync
                import scipy.special  # noqa: F401
        finally:
            if sync_error := sync_process.wait(lambda: signal_handler.signal_count > 1):
                listener(NoteEvent(text=sync_error))
        if not signal_handler.signal_count:
            run.sweep_state.journal.compact_database()
    return Results(sweep_directory)
