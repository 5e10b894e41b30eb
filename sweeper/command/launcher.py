"""Starts a worker's commands, one at a time, in the project snapshot."""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from ..spec.candidates import format_label
from ..user_code.runtime import UserCodeRuntime
from .invocation import CommandSettings, Invocation
from .process import CommandProcess

_PYTHON_PATH = str(Path(__file__).with_name("python_path"))
_THREAD_COUNT_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS"),
    *("NUMBA_NUM_THREADS", "LOKY_MAX_CPU_COUNT", "TF_NUM_INTRAOP_THREADS", "JULIA_NUM_THREADS", "RAYON_NUM_THREADS"),
)
_OFFLINE_WANDB_VARIABLES = {"WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false"}
"""For an interpreter that ignores PYTHONPATH, and therefore imports the real client."""


class CommandLauncher:
    """`start_process` must be called inside `UserCodeRuntime.activate`."""

    def __init__(self, settings: CommandSettings, runtime: UserCodeRuntime, thread_count: int) -> None:
        self._settings, self._runtime, self._thread_count = settings, runtime, thread_count
        self._process: CommandProcess | None = None
        self._run_directory: Path | None = None

    def start_process(
        self, params: dict[str, Any], candidate_id: str, seed: int, ranking_metric: str
    ) -> CommandProcess:
        """Stop the previous process, and start that of one fit."""
        self.stop_process()
        runtime = self._runtime
        self._run_directory = Path(tempfile.mkdtemp(prefix="command-", dir=runtime.control_directory))
        params_path = self._run_directory / "params.json"
        invocation = self._settings.build_invocation(params, candidate_id, seed, str(params_path))
        params_path.write_text(invocation.variables["SWEEPER_PARAMS"])
        arguments = list(map(runtime.locate_file, invocation.arguments))
        if self._settings.words[0].startswith("~"):
            arguments[0] = runtime.locate_file(os.path.expanduser(arguments[0]))
        elif "/" not in arguments[0] and not shutil.which(arguments[0]) and os.path.isfile(arguments[0]):
            arguments[0] = f"./{arguments[0]}"
        if arguments[0].endswith((".py", ".sh")) and _lacks_shebang(arguments[0]):
            arguments.insert(0, "python" if arguments[0].endswith(".py") else "sh")
        # A file that is read in place, because of its size, has no access time in the snapshot.
        for word in (*arguments, *invocation.assignments.values(), *invocation.variables.values()):
            for path in {word, word.partition("=")[2]}:
                if not os.path.isabs(path) and os.access(path, os.R_OK):
                    runtime.record_child_access("read", os.path.abspath(path))
        self._process = CommandProcess(
            arguments,
            self._build_environment(invocation),
            self._run_directory,
            ranking_metric,
            runtime.record_child_access,
        )
        self._process.log_label(f"{candidate_id} with seed {seed}: {format_label(params, list(params))}")
        return self._process

    def stop_process(self) -> None:
        """End the current process and its descendants, if there is one."""
        process, run_directory = self._process, self._run_directory
        self._process = self._run_directory = None
        if process:
            process.stop()
        if run_directory:
            shutil.rmtree(run_directory, ignore_errors=True)

    def _build_environment(self, invocation: Invocation) -> dict[str, str]:
        """Omit Ray's variables, with which a script's own `ray.init` would join the sweep's job."""
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "SWEEPER_PARAM"))
        }
        environment |= dict.fromkeys(_THREAD_COUNT_VARIABLES, str(self._thread_count))
        environment |= {"PYTHONUNBUFFERED": "1", "PWD": os.getcwd()}
        environment |= invocation.variables | invocation.assignments | _OFFLINE_WANDB_VARIABLES
        environment["PATH"] = os.pathsep.join([environment.get("PATH", os.defpath), os.path.dirname(sys.executable)])
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [_PYTHON_PATH, environment.get("PYTHONPATH")]))
        return environment


def _lacks_shebang(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(2) != b"#!"
