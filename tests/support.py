"""Helpers that run sweeps through the installed command, or in this process without Ray or MLflow."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from sweeper.driver.dispatcher import Dispatcher
from sweeper.driver.sweep_run import build_worker_context, get_final_state
from sweeper.driver.sweep_state import SweepState
from sweeper.engine.in_process_executor import InProcessExecutor
from sweeper.engine.messages import TrainJob
from sweeper.planning.journal_binding import bind_sweep_to_journal
from sweeper.planning.sweep_builder import PreparedSweep, prepare_sweep
from sweeper.results.results import Results
from sweeper.spec.loader import parse_spec
from sweeper.spec.yaml_document import parse_document
from sweeper.store.journal import Journal
from sweeper.store.records import SweepStatus
from sweeper.store.workspace import Workspace

REPOSITORY_ROOT = Path(__file__).parents[1]
SWEEPER_EXECUTABLE = str(Path(sys.executable).with_name("sweeper"))


def get_external_data_path(*parts):
    """Return a path under SWEEPER_DATA. Skip the test if it does not exist."""
    path = Path(os.environ.get("SWEEPER_DATA", "/nonexistent"), *parts).absolute()
    if not path.exists():
        pytest.skip(f"needs {'/'.join(parts)} under SWEEPER_DATA")
    return path


def prepare_test_sweep(content, directory=".", override_arguments=()):
    """Return the PreparedSweep for `content`, which is a sweep file's text or a dict."""
    document = parse_document(
        content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False), "sweep.yaml"
    )
    document.file_name = "sweep.yaml"
    return prepare_sweep(parse_spec(document, Path(directory).absolute(), "sweep", override_arguments), document)


class RecordingDispatcher(Dispatcher):
    """A Dispatcher that appends each acquired job to `jobs`."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.jobs = []

    def acquire_job(self, name, idle_worker_count, on_gpu):
        job = super().acquire_job(name, idle_worker_count, on_gpu)
        self.jobs += [job] if job else []
        return job


class InlineRunner:
    """Runs a sweep in this process with the real dispatcher, worker and journal, in `directory/.sweeper`."""

    def __init__(self, content, directory, deadline=None):
        self.sweep = content if isinstance(content, PreparedSweep) else prepare_test_sweep(content, directory)
        self.directory = Workspace.from_path(Path(directory, ".sweeper")).get_sweep_directory(
            self.sweep.metadata.spec.name
        )
        self.directory.path.mkdir(parents=True, exist_ok=True)
        self.sweep = bind_sweep_to_journal(self.sweep, self.directory)
        self.journal = Journal(self.directory.journal_file, writable=True)
        self.sweep_state = SweepState(self.journal, self.sweep)
        self.events = []
        self.dispatcher = RecordingDispatcher(self.sweep_state, self.sweep, self.events.append, deadline)
        self.dispatcher.update_queue()
        self._cleanup = ExitStack()
        snapshot = self._cleanup.enter_context(self.sweep_state.extract_snapshot(self.directory.snapshot_directory))
        self._executor = InProcessExecutor(build_worker_context(self.sweep, None, snapshot))
        self.worker = self._executor.workers[0]
        self._start_time = time.time()

    @property
    def jobs(self):
        """The jobs that `finish_sweep` ran."""
        return self.dispatcher.jobs

    @property
    def train_jobs(self):
        """The training jobs among `jobs`."""
        return [job for job in self.jobs if isinstance(job, TrainJob)]

    def close_worker(self):
        """Release the worker and the project snapshot, in a test that does not call `finish_sweep`."""
        self.worker.close()
        self._cleanup.close()

    def finish_sweep(self):
        """Run all remaining jobs, write the final status and return the Results."""
        self.jobs.clear()
        with self._cleanup, self._executor.start_workers(self.dispatcher):
            self._executor.run_jobs(self.dispatcher, lambda slot_count: None)
        assert self.dispatcher.is_finished
        state, reason = get_final_state(self.sweep_state, self.dispatcher)
        self.journal.write_document(
            SweepStatus(state=state, reason=reason, start_time=self._start_time, end_time=time.time())
        )
        self.journal.compact_database()
        self.journal.close()
        return Results(self.directory)


def run_inline(content, directory):
    """Run the sweep `content` to completion in this process and return its Results."""
    return InlineRunner(content, directory).finish_sweep()


def build_environment(**variables):
    """Return this process's environment plus `variables`, without the workspace and tracking server settings."""
    excluded = ("SWEEPER_WORKSPACE", "MLFLOW_TRACKING_URI")
    return {name: value for name, value in os.environ.items() if name not in excluded} | variables


def run_cli(*arguments, cwd, expected_exit_code=0, timeout=180, **variables):
    """Run the installed command with the workspace `cwd/.sweeper`, check its exit code and return the process."""
    process = subprocess.run(
        [SWEEPER_EXECUTABLE, *map(str, arguments)],
        cwd=cwd,
        env=build_environment(**variables),
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert process.returncode == expected_exit_code, process.stdout + process.stderr
    return process


def read_results_json(name, cwd):
    """Return the parsed output of `sweeper results NAME --json`."""
    return json.loads(run_cli("results", name, "--json", cwd=cwd).stdout)


def wait_until(condition, timeout_seconds=90):
    """Poll `condition` and return its first truthy value. Fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_seconds} s"
        time.sleep(0.1)
    return value
