"""Runs a sweep in the caller's process, without Ray or MLflow."""

from contextlib import ExitStack

from ..engine.in_process_executor import InProcessExecutor
from ..errors import InputError
from ..planning.sweep_builder import PreparedSweep
from ..store.workspace import SweepDirectory
from .events import EventListener
from .process_control import InterruptHandler
from .sweep_run import build_worker_context, open_sweep_run


def run_sweep_in_process(
    sweep: PreparedSweep, sweep_directory: SweepDirectory, listener: EventListener, cpu_count: int
) -> None:
    """Train the unfinished fits on `cpu_count` cores. A KeyboardInterrupt is raised once their state is stored."""
    if sweep.metadata.spec.resources.gpus:
        raise InputError('resources.gpus requires backend="ray": a sweep in this process uses only CPUs')

    def create_executor(cleanup: ExitStack) -> InProcessExecutor:
        return InProcessExecutor(build_worker_context(run.sweep, None, run.extract_snapshot(cleanup)), cpu_count)

    signal_handler = InterruptHandler()
    with open_sweep_run(sweep, sweep_directory, listener, signal_handler) as run:
        run.train_sweep(create_executor)
        if signal_handler.signal_count:
            raise KeyboardInterrupt
        run.sweep_state.journal.compact_database()
