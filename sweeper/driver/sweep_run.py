"""One run of a sweep on any executor, from acquiring the driver lock to writing the final status."""

import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from ..command.invocation import CommandSettings
from ..engine.executor import Executor
from ..engine.messages import LocalWorkerPaths, WorkerContext
from ..errors import SweeperError
from ..planning.journal_binding import bind_sweep_to_journal
from ..planning.sweep_builder import PreparedSweep
from ..results.ranking import get_winner
from ..spec.settings import parse_duration
from ..store.journal import Journal
from ..store.records import TIME_LIMIT_REASON, SweepStatus
from ..store.workspace import SweepDirectory
from ..user_code.snapshot import ProjectSnapshot
from .dispatcher import Dispatcher
from .events import EventListener, LinkEvent, NoteEvent
from .process_control import StopRequested, StopSignalHandler
from .progress import ProgressEstimator
from .status_publisher import StatusPublisher
from .sweep_state import SweepState


@contextmanager
def open_sweep_run(
    sweep: PreparedSweep,
    sweep_directory: SweepDirectory,
    listener: EventListener,
    signal_handler: StopSignalHandler,
    job_id: str | None = None,
) -> Iterator[SweepRun]:
    """Yield the run, with the driver lock held, `signal_handler` installed and the journal open."""
    sweep = bind_sweep_to_journal(sweep, sweep_directory)
    for note in sweep.notes:
        listener(NoteEvent(text=note))
    with (
        sweep_directory.acquire_driver_lock(sweep.metadata.spec.name),
        signal_handler,
        Journal(sweep_directory.journal_file, writable=True) as journal,
    ):
        yield SweepRun(sweep, sweep_directory, journal, listener, signal_handler, job_id)


class SweepRun:
    """Connects the dispatcher to an executor, reports progress, and records how the run ended."""

    def __init__(
        self,
        sweep: PreparedSweep,
        sweep_directory: SweepDirectory,
        journal: Journal,
        listener: EventListener,
        signal_handler: StopSignalHandler,
        job_id: str | None,
    ) -> None:
        sweep_directory.stop_reason_file.unlink(missing_ok=True)
        time_limit = sweep.metadata.spec.time_limit
        deadline = time.monotonic() + parse_duration(time_limit) if time_limit else None
        driver = f"process {os.getpid()} on {socket.gethostname()}"
        self._status = SweepStatus(state="running", driver=driver, job=job_id, start_time=time.time())
        self.sweep, self.sweep_state = sweep, SweepState(journal, sweep, self._status)
        self._sweep_directory, self._listener, self._signal_handler = sweep_directory, listener, signal_handler
        self._dispatcher = Dispatcher(self.sweep_state, sweep, listener, deadline)
        self._progress_estimator = ProgressEstimator(self.sweep_state, deadline)
        self._status_publisher = StatusPublisher(sweep_directory, self.sweep_state)
        self._status_publisher.publish_status(self._status)
        self._is_waiting = self._has_sent_link = False

    def train_sweep(
        self, create_executor: Callable[[ExitStack], Executor], signal_completion: Callable[[], None] = lambda: None
    ) -> None:
        """Train the unfinished fits. `create_executor` is called only if there are any, with the stack of cleanups.

        `signal_completion` is called once the final status is written, and before the workers are released.
        """

        def write_final_status(state: str, reason: str | None) -> None:
            status = self._status.model_copy(update={"state": state, "reason": reason, "end_time": time.time()})
            self.sweep_state.write_final_status(status)
            self._status_publisher.publish_status(status)
            signal_completion()

        with ExitStack() as cleanup:
            try:
                self._dispatcher.update_queue()
                if not self._dispatcher.is_finished:
                    self._listener(self._progress_estimator.estimate_progress())
                    executor = create_executor(cleanup)
                    cleanup.enter_context(executor.start_workers(self._dispatcher))
                    executor.run_jobs(self._dispatcher, self._handle_tick)
            except StopRequested as stop_request:
                reason_file = self._sweep_directory.stop_reason_file
                write_final_status("stopped", (reason_file.exists() and reason_file.read_text()) or str(stop_request))
            except Exception as error:
                with suppress(SweeperError):  # the journal itself may be what failed
                    write_final_status("failed", str(error))
                raise
            else:
                self._listener(self._progress_estimator.estimate_progress())
                write_final_status(*get_final_state(self.sweep_state, self._dispatcher))

    def extract_snapshot(self, cleanup: ExitStack) -> ProjectSnapshot | None:
        """Return the project snapshot for workers on this machine. It exists until `cleanup` closes."""
        return cleanup.enter_context(self.sweep_state.extract_snapshot(self._sweep_directory.snapshot_directory))

    def _handle_tick(self, slot_count: int) -> None:
        self._signal_handler.raise_if_signaled()
        self._dispatcher.slot_count = max(1, slot_count)
        self._status_publisher.publish_status_if_due(self._status)
        if self._is_waiting != (not slot_count):
            self._is_waiting = not slot_count
            self._listener(
                NoteEvent(
                    text="Waiting for a worker with enough resources to join the cluster"
                    if self._is_waiting
                    else "A worker has joined"
                )
            )
        if progress := self._progress_estimator.estimate_progress_if_due():
            self._listener(progress)
            if not self._has_sent_link and (link := self._sweep_directory.read_mlflow_link()):
                self._has_sent_link = True
                self._listener(LinkEvent(address=link))


def build_worker_context(
    sweep: PreparedSweep, local_paths: LocalWorkerPaths | None, snapshot: ProjectSnapshot | None
) -> WorkerContext:
    """Return the data and code that every worker receives."""
    metadata, dataset = sweep.metadata, sweep.dataset
    train = validation = (dataset.train.x, dataset.train.y) if dataset else None
    if dataset and dataset.validation is not dataset.train:  # pickle stores a shared split once
        validation = (dataset.validation.x, dataset.validation.y)
    spec = metadata.spec
    command = CommandSettings(spec.command, spec.nested, sweep.command_variables) if spec.command else None
    raw_rows = (dataset.raw_rows["train"], dataset.raw_rows["validation"]) if dataset and dataset.raw_rows else None
    return WorkerContext(
        metadata.trainer_type,
        sweep.build_problem(),
        train,
        validation,
        snapshot,
        local_paths,
        command,
        raw_rows,
        has_explicit_metric=spec.metric is not None,
    )


def get_final_state(sweep_state: SweepState, dispatcher: Dispatcher) -> tuple[str, str | None]:
    """Return the sweep's state and the reason for it. Call it once the dispatcher has finished."""
    if dispatcher.is_timed_out:
        return "stopped", TIME_LIMIT_REASON
    results = sweep_state.rank_candidates()
    if get_winner(results):
        return "finished", None
    states = " or ".join(sorted({result.state for result in results}))
    cause = (results[0].error or "").strip().rpartition("\n")[2]
    return "failed", f"every candidate {states}; the first: {cause}"
