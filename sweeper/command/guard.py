"""Runs a command, and ends all of its descendants when it exits or when standard input is closed.

Usage: python -I -S guard.py STATUS_PATH PROGRAM [ARGUMENT ...]

The worker holds the other end of standard input, so its death closes it. The guard consists of two processes in
separate sessions: Ray kills the direct children of a worker that exits, and either process suffices to clean up.
On Linux both are subreapers, which inherit the descendants that have left the command's process group.
"""

import ctypes
import os
import select
import signal
import sys
import time
from contextlib import suppress

GRACE_SECONDS = 5.0
"""The time between SIGTERM and SIGKILL."""
START_FAILURE_CODE = 127
_PR_SET_CHILD_SUBREAPER = 36


def run_guard(status_path: str, arguments: list[str]) -> None:
    """Write the command's exit code, negative for a signal, to `status_path` unless it was stopped."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    _become_subreaper()
    if inner_guard_id := os.fork():
        _wait_for_child(inner_guard_id, watches_input=False)
        _end_descendants(None)
        return
    os.setsid()
    _become_subreaper()
    try:
        command_id = os.posix_spawnp(
            arguments[0],
            arguments,
            os.environ,
            file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
            setpgroup=0,
            setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
        )
    except (OSError, ValueError) as error:
        print(f"cannot start {arguments[0]!r}: {getattr(error, 'strerror', error)}", file=sys.stderr, flush=True)
        exit_code: int | None = START_FAILURE_CODE
    else:
        exit_code = _wait_for_child(command_id, watches_input=True)
        _end_descendants(command_id)
    if exit_code is not None:
        with suppress(FileNotFoundError), open(status_path, "w") as status_file:
            status_file.write(str(exit_code))


def _become_subreaper() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _wait_for_child(child_id: int, watches_input: bool) -> int | None:
    """Return the child's exit code, or None on SIGTERM or at the end of standard input."""
    signal_reader, signal_writer = os.pipe()
    os.set_blocking(signal_writer, False)
    signal.set_wakeup_fd(signal_writer, warn_on_full_buffer=False)
    for signal_number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: None)
    while True:
        process_id, status = os.waitpid(-1, os.WNOHANG)
        if process_id == child_id:
            return os.waitstatus_to_exitcode(status)
        if not process_id:
            ready_descriptors = select.select([signal_reader, *[0] * watches_input], [], [])[0]
            if 0 in ready_descriptors or signal.SIGTERM in os.read(signal_reader, 4096):
                return None


def _end_descendants(group_id: int | None) -> None:
    """Send SIGTERM, then SIGKILL after GRACE_SECONDS, and return when no descendant remains."""
    kill_time = time.monotonic() + GRACE_SECONDS
    is_alive = _signal_descendants(group_id, signal.SIGTERM)
    while is_alive and time.monotonic() < kill_time + GRACE_SECONDS:  # a process of another user cannot be killed
        time.sleep(0.01)
        is_alive = _signal_descendants(group_id, signal.SIGKILL if time.monotonic() > kill_time else 0)


def _signal_descendants(group_id: int | None, signal_number: int) -> bool:
    """Reap the children that have exited, signal the remaining processes, and return whether there may be any."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
        has_children = True
    except ChildProcessError:
        has_children = False
    if sys.platform == "linux":
        for process_id in _list_descendants() if has_children and signal_number else ():
            with suppress(OSError):
                os.kill(process_id, signal_number)
    elif group_id:
        with suppress(OSError):
            os.killpg(group_id, signal_number)
            return True
    return has_children


def _list_descendants() -> list[int]:
    children_by_parent: dict[int, list[int]] = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat_file:
            parent_id = int(stat_file.read().rpartition(b")")[2].split()[1])
            children_by_parent.setdefault(parent_id, []).append(int(name))
    process_ids = children_by_parent.pop(os.getpid(), [])
    for process_id in process_ids:
        process_ids += children_by_parent.pop(process_id, [])
    return process_ids


if __name__ == "__main__":
    run_guard(sys.argv[1], sys.argv[2:])
