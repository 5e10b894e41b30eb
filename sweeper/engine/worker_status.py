"""A file on the worker's node that records what the worker is doing, also after it has hung or died.

Its first line is the index of the running fit request. On a fatal signal, faulthandler appends the Python stack.
A sibling file holds the directory of the worker's project snapshot, which is removed from that stack's paths.
"""

import faulthandler
import os
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

from .messages import Crash, WorkerStatus

_INDEX_LINE_BYTES = 16
_CPU_SAMPLE_SECONDS, _IDLE_CPU_FRACTION = 1.0, 0.05
_MAX_STACK_FRAMES = 12
_SNAPSHOT_SUFFIX = ".snapshot"
_ESCAPE_PATTERN = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")
"""How faulthandler writes a character that is not ASCII."""
_SIGNALS_BY_DESCRIPTION = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Floating-point exception": "SIGFPE",
    "Illegal instruction": "SIGILL",
}
_SWEEPER_FRAME_PATTERN = re.compile(r"/(sweeper/engine|trainers)/\w+\.py")


class StatusFile:
    """The worker's side. It takes over the process's fatal signals and SIGTERM."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        self._path = path
        self.set_request_index(-1)
        os.lseek(self._descriptor, _INDEX_LINE_BYTES, os.SEEK_SET)
        faulthandler.enable(self._descriptor, all_threads=False, c_stack=False)
        # Ray's handler raises SystemExit, which would be reported as an exception in the user's code.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        faulthandler.register(signal.SIGTERM, self._descriptor, all_threads=False, chain=True)
        os.register_at_fork(after_in_child=_detach_child)

    def set_request_index(self, index: int) -> None:
        """Overwrite the first line."""
        with suppress(OSError):  # a full disk must not fail the candidate
            os.pwrite(self._descriptor, f"{index:<{_INDEX_LINE_BYTES - 1}}\n".encode(), 0)

    def set_snapshot_directory(self, directory: str) -> None:
        """Write the sibling file."""
        with suppress(OSError):
            self._path.with_suffix(_SNAPSHOT_SUFFIX).write_bytes(os.fsencode(directory))


def inspect_live_worker(path: Path, process_id: int) -> WorkerStatus:
    """Return what the worker is doing. Takes a second, to measure the CPU time of its process tree."""
    cpu_seconds = _get_cpu_seconds(process_id)
    time.sleep(_CPU_SAMPLE_SECONDS)
    is_idle = abs(_get_cpu_seconds(process_id) - cpu_seconds) < _IDLE_CPU_FRACTION * _CPU_SAMPLE_SECONDS
    return WorkerStatus(_read_status(path)[0], is_idle)


def inspect_dead_worker(path: Path) -> Crash:
    """Return how the worker died, and in which fit request."""
    index, dump = _read_status(path)
    frames = [line for line in dump.splitlines() if line.startswith("  File ")]
    user_frame_count = next(
        (depth for depth, line in enumerate(frames) if _SWEEPER_FRAME_PATTERN.search(line)), len(frames)
    )
    frames = frames[: min(user_frame_count or len(frames), _MAX_STACK_FRAMES)]
    stack = "\n".join(["Stack (most recent call last):", *reversed(frames)]) if frames else ""
    stack = _ESCAPE_PATTERN.sub(lambda escape: chr(int(escape[1][1:], 16)), stack)
    with suppress(OSError):
        stack = stack.replace(os.fsdecode(path.with_suffix(_SNAPSHOT_SUFFIX).read_bytes()), "")
    stack = stack.encode(errors="backslashreplace").decode()  # the journal cannot store surrogates
    if fatal_match := re.search(r"Fatal Python error: (.*)", dump):
        signal_name = _SIGNALS_BY_DESCRIPTION.get(fatal_match[1], "a fatal signal")
        return Crash("fault", f"it received {signal_name} ({fatal_match[1].lower()})", index, stack)
    if dump:
        return Crash("terminated", "it received SIGTERM", index, stack)
    return Crash("killed", "it received SIGKILL, as when memory runs out, or called os._exit", index)


def _read_status(path: Path) -> tuple[int, str]:
    with suppress(OSError, ValueError):
        index, _, dump = path.read_text(errors="replace").partition("\n")
        return int(index), dump
    return -1, ""


def _get_cpu_seconds(process_id: int) -> float:
    total_seconds = 0.0
    with suppress(psutil.Error):
        root = psutil.Process(process_id)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                total_seconds += sum(process.cpu_times()[:4])  # user and system, also of its ended children
    return total_seconds


def _detach_child() -> None:
    """A forked child, such as a DataLoader's, must not write its own signals to the file."""
    faulthandler.unregister(signal.SIGTERM)
    faulthandler.disable()
