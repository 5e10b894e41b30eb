"""Runs a request on the selected backend, shows its progress, and turns its outcome into results or an exception."""

from contextlib import suppress
from numbers import Integral
from typing import get_args

from ..driver.events import Event, EventListener, NoteEvent
from ..engine.cpu_limits import count_usable_cpus
from ..errors import InputError, SweeperError
from ..store.workspace import Workspace
from . import Backend, PathLike, results_of
from .model_results import ModelResults
from .request import SweepRequest, announce_sweep


class CandidateTraceback(Exception):
    """The traceback of a failed candidate, as the cause of a SweeperError."""


class SweepLauncher:
    """The arguments of `sweeper.run` that say where a sweep runs. Raises InputError for invalid ones."""

    def __init__(
        self, workspace: PathLike | None, backend: Backend, n_jobs: int | None, address: str | None, quiet: bool
    ) -> None:
        if backend not in get_args(Backend):
            raise InputError(f"backend must be {' or '.join(map(repr, get_args(Backend)))}, not {backend!r}")
        self._workspace, self._cpu_count = Workspace.from_path(workspace), _count_cpus(n_jobs)
        self._backend, self._address, self._quiet = backend, address, quiet
        self._name: str | None = None
        self.notes: list[str] = []
        """The lines of the plan, and the driver's later notes."""
        self.results: ModelResults | None = None
        """Set after a KeyboardInterrupt too, if the sweep had started."""

    def run_request(self, request: SweepRequest) -> ModelResults:
        """Run the sweep, and return its results. See `sweeper.run` for the exceptions."""
        try:
            if self._quiet:
                self._run_on_backend(request, lambda event: None)
            else:
                from .progress_display import open_progress_view

                with open_progress_view() as view:
                    self._run_on_backend(request, view)
        except KeyboardInterrupt as interrupt:
            if self._name is not None:
                with suppress(SweeperError):  # the sweep has no journal yet
                    self._load_results(self._name)
                    interrupt.add_note(self._describe_interruption())
                    interrupt.__traceback__ = None  # a clean stop needs no frames of sweeper
            raise
        assert self._name is not None
        results = self._load_results(self._name)
        if results.best is None:
            tracebacks = (candidate.error for candidate in results.candidates if "\n" in (candidate.error or ""))
            cause = next((CandidateTraceback(f"\n{traceback}") for traceback in tracebacks), None)
            raise SweeperError(f"{results.name} has no winner: {results.status.reason}") from cause
        return results

    def _run_on_backend(self, request: SweepRequest, view: EventListener) -> None:
        def handle_event(event: Event) -> None:
            self.notes += event.text.splitlines() if isinstance(event, NoteEvent) else []
            view(event)

        def record_name(name: str) -> None:
            self._name = name

        if self._address is not None:
            from .cluster_run import run_on_cluster

            run_on_cluster(request, self._workspace, self._address, handle_event, record_name)
        elif self._backend == "ray":
            from .driver_process import run_in_subprocess

            run_in_subprocess(request, self._workspace, handle_event, record_name)
        else:
            from ..driver.in_process_runner import run_sweep_in_process

            sweep = announce_sweep(request, self._workspace, handle_event, record_name)
            directory = self._workspace.get_sweep_directory(sweep.metadata.spec.name)
            run_sweep_in_process(sweep, directory, handle_event, self._cpu_count)

    def _load_results(self, name: str) -> ModelResults:
        self.results = results_of(name, self._workspace.path, address=self._address)
        if not self._quiet:
            from .progress_display import display_results

            display_results(self.results)
        return self.results

    def _describe_interruption(self) -> str:
        location = f"address={self._address!r}" if self._address else repr(str(self._workspace.path))
        return (
            "The sweep has stopped, and the same call resumes it. "
            f"Its results so far: sweeper.results_of({self._name!r}, {location})"
        )


def _count_cpus(n_jobs: int | None) -> int:
    """Follow scikit-learn: None is one core, -1 is all of them, and -2 is all but one."""
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be a number of cores, or -1 for all of them, not {n_jobs!r}")
    return int(n_jobs) if n_jobs > 0 else max(1, count_usable_cpus() + 1 + int(n_jobs))
