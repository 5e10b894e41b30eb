"""Runs a sweep through the real driver and Tune on a simulated cluster, and then synchronizes it to MLflow."""

import gc
import itertools
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import yaml

from sweeper.driver.process_control import StopRequested, StopSignalHandler
from sweeper.driver.sweep_run import build_worker_context, open_sweep_run
from sweeper.engine.executor import JobSource, TickCallback
from sweeper.engine.messages import JobReport, TrainJob
from sweeper.engine.tuner import run_tuner
from sweeper.planning.sweep_builder import PreparedSweep, prepare_sweep
from sweeper.spec.loader import parse_spec
from sweeper.spec.yaml_document import parse_document
from sweeper.store.journal import Journal
from sweeper.store.records import ACTIVE_STATES
from sweeper.store.workspace import SweepDirectory, Workspace
from sweeper.tracking.owner import record_owner
from sweeper.tracking.sinks.factory import open_sink
from sweeper.tracking.synchronizer import MlflowSynchronizer

from .calibration import RayCosts
from .clock import SimulatedClock
from .replay import Recording, ReplayWorker
from .simulated_ray import SimulatedCluster

_MAX_SYNC_BATCHES = 2


class Throughput(NamedTuple):
    """Totals from the first trial's launch to the last fit's end, or to the simulation's timeout."""

    seconds: float
    busy_seconds: float
    """The driver's CPU time and disk waits."""
    disk_seconds: float
    training_seconds: float
    fit_count: int
    """The finished and the pruned fits."""
    report_count: int
    received_bytes: int
    is_complete: bool
    synchronized_fits_per_second: float = 0


def prepare_content(content: dict[str, Any]) -> PreparedSweep:
    """Return the prepared sweep for a sweep file's `content`."""
    document = parse_document(yaml.safe_dump(content, sort_keys=False), "sweep.yaml")
    return prepare_sweep(parse_spec(document, Path(__file__).parent.parent, "sweep"), document)


def simulate_sweep(
    sweep: PreparedSweep, recording: Recording, worker_count: int, costs: RayCosts, max_busy_seconds: float
) -> Throughput:
    """Run `sweep` until its fits have ended or the driver has been busy for `max_busy_seconds`. Ray must be running."""
    with TemporaryDirectory() as directory:
        sweep_directory = Workspace.from_path(Path(directory, ".sweeper")).get_sweep_directory("sweep")
        sweep_directory.path.mkdir(parents=True)
        record_owner(sweep_directory)
        gc.collect()
        with open_sweep_run(sweep, sweep_directory, lambda event: None, StopSignalHandler()) as run:
            executor = _SimulatedExecutor(run.sweep, recording, worker_count, costs, max_busy_seconds, Path(directory))
            run.train_sweep(lambda cleanup: executor)
        fits = run.sweep_state.fits.values()
        return executor.throughput._replace(
            training_seconds=sum(fit.training_seconds for fit in fits),
            fit_count=sum(fit.state not in ACTIVE_STATES for fit in fits),
            synchronized_fits_per_second=_measure_sync_rate(sweep_directory),
        )


def _measure_sync_rate(directory: SweepDirectory) -> float:
    """Return the runs per CPU second that the synchronizer writes to the workspace's store."""
    sink = open_sink(directory.workspace)
    synchronizer = MlflowSynchronizer(directory, sink)
    rates, start_seconds = [], time.process_time()
    with patch.object(sink, "write_runs", wraps=sink.write_runs) as write_runs:
        for _ in itertools.islice(synchronizer.sync_runs(is_live=False), _MAX_SYNC_BATCHES):
            rates.append(len(write_runs.call_args.args[1]) / (time.process_time() - start_seconds))
            start_seconds = time.process_time()
    return max(rates)  # the first batch also reads every fit


def _charge_commits(clock: SimulatedClock) -> AbstractContextManager[object]:
    """Return a context in which the journal's outermost transactions add their disk waits to `clock`."""
    transaction = Journal.transaction

    @contextmanager
    def charge_transaction(journal: Journal) -> Iterator[None]:
        with clock.charge_disk_waits(), transaction(journal):
            yield

    return patch.object(
        Journal,
        "transaction",
        lambda journal: (transaction if journal._connection.in_transaction else charge_transaction)(journal),
    )


class _CountingJobSource:
    """Counts the reports, and stops the sweep at its final evaluation, for which there are no weights."""

    def __init__(self, job_source: JobSource, clock: SimulatedClock) -> None:
        self._job_source, self._clock = job_source, clock
        self._has_started = False
        self.report_count = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._job_source, name)

    def acquire_job(self, *arguments: Any) -> TrainJob | None:
        if not self._has_started:
            self._has_started = True
            self._clock.reset_totals()
        job = self._job_source.acquire_job(*arguments)
        if job is None or isinstance(job, TrainJob):
            return job
        raise StopRequested("its fits have ended")

    def record_report(self, job_id: str, report: JobReport) -> None:
        self.report_count += 1
        self._job_source.record_report(job_id, report)


class _SimulatedExecutor:
    def __init__(
        self,
        sweep: PreparedSweep,
        recording: Recording,
        worker_count: int,
        costs: RayCosts,
        max_busy_seconds: float,
        temporary_directory: Path,
    ) -> None:
        self._sweep, self._recording, self._worker_count, self._costs = sweep, recording, worker_count, costs
        self._max_busy_seconds, self._temporary_directory = max_busy_seconds, temporary_directory

    @contextmanager
    def start_workers(self, job_source: JobSource) -> Iterator[None]:
        yield

    def run_jobs(self, job_source: JobSource, tick: TickCallback) -> None:
        context, clock = build_worker_context(self._sweep, None, None), SimulatedClock()
        cluster = SimulatedCluster(
            self._worker_count, lambda request: ReplayWorker(context, request, self._recording), clock, self._costs
        )
        counting_source: Any = _CountingJobSource(job_source, clock)

        def tick_until_timeout(slot_count: int) -> None:
            tick(slot_count)
            if counting_source.report_count and clock.get_busy_seconds() > self._max_busy_seconds:
                raise StopRequested("the simulation has timed out")

        with clock.install(), cluster.install(), _charge_commits(clock):
            try:
                arguments = (context, self._sweep.metadata.spec.resources, True, self._temporary_directory)
                run_tuner(counting_source, *arguments, tick_until_timeout, print, lambda: None)
            finally:
                busy_seconds = clock.get_busy_seconds()
                self.throughput = Throughput(
                    busy_seconds + clock.idle_seconds,
                    busy_seconds,
                    clock.disk_seconds,
                    0,
                    0,
                    counting_source.report_count,
                    cluster.received_bytes,
                    is_complete=busy_seconds <= self._max_busy_seconds,
                )
