"""Runs `sweeper run` in the background and tracks all of its descendant processes."""

import subprocess
from contextlib import suppress

import psutil
import yaml

from sweeper.store.workspace import Workspace
from tests.support import SWEEPER_EXECUTABLE, build_environment, wait_until


class BackgroundRun:
    """A background `sweeper run` of `content` in `working_directory`. On exit it kills the remaining processes."""

    def __init__(self, content, working_directory, env=None):
        self.name = content["name"]
        self.directory = Workspace.from_path(working_directory / ".sweeper").get_sweep_directory(self.name)
        sweep_file = working_directory / f"{self.directory.path.name}.yaml"
        sweep_file.write_text(yaml.safe_dump(content, sort_keys=False))
        self.sweep_file, self._output_file = sweep_file, sweep_file.with_suffix(".out")
        with self._output_file.open("w") as output:
            self.process = subprocess.Popen(
                [SWEEPER_EXECUTABLE, "run", sweep_file],
                cwd=working_directory,
                env=env or build_environment(),
                stdout=output,
                stderr=output,
                start_new_session=True,  # its own process group, as a shell gives it
            )
        self.tracked_processes = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.list_live_processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    @property
    def output(self):
        """The standard output and standard error so far."""
        return self._output_file.read_text()

    def list_live_processes(self):
        """Return the live processes among the driver and its descendants, including orphans that were seen earlier."""
        if self.process.poll() is None:
            self.tracked_processes.add(psutil.Process(self.process.pid))
        live_processes = []
        for process in list(self.tracked_processes):
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    live_processes.append(process)
        for process in (process for process in live_processes if process.pid == self.process.pid):
            with suppress(psutil.NoSuchProcess):
                self.tracked_processes.update(process.children(recursive=True))
        return live_processes

    def list_workers(self):
        """Return the Ray worker processes that run packs."""
        workers = []
        for process in self.list_live_processes():
            with suppress(psutil.NoSuchProcess):
                workers += [process] * "".join(process.cmdline()).startswith("ray::PackTrial")
        return workers

    def read_fits(self):
        """Return the journal's fits by key, or an empty dict before the sweep has metadata."""
        if not self.directory.load_metadata():
            return {}
        with self.directory.open_journal() as journal:
            return journal.read_fits()

    def wait_until(self, condition):
        """Wait until `condition` holds or the driver has exited."""
        wait_until(lambda: not self.list_live_processes() or self.process.poll() is not None or condition(), 240)

    def wait_for_exit(self):
        """Wait until the driver and all descendants have exited, and return the driver's exit code."""
        self.wait_until(lambda: False)
        wait_until(lambda: not self.list_live_processes(), 100)
        return self.process.wait()
