"""One run of a command: its guard, its output and its events."""

import json
import os
import selectors
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from . import guard
from .output_parsing import LineSplitter, flatten_metrics, parse_metrics

MAX_LOGGED_CHARACTERS = 2**20
"""Per run. Of the remaining output, only the tail is logged."""
_TAIL_LINE_COUNT, _TAIL_LINE_LENGTH = 40, 400
_POLL_SECONDS = 0.05
_CHUNK_BYTES = 2**16


class CommandProcess:
    """Starts the command in the current directory.

    Python processes append JSON lines [kind, value] to `run_directory/events`; see `python_path/sitecustomize.py`.
    """

    def __init__(
        self,
        arguments: list[str],
        environment: dict[str, str],
        run_directory: Path,
        ranking_metric: str,
        record_access: Callable[[str, str], None],
    ) -> None:
        self._ranking_metric, self._record_access = ranking_metric, record_access
        self._status_path, events_path = run_directory / "status", run_directory / "events"
        events_path.touch()
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", guard.__file__, str(self._status_path), *arguments],
            env=environment | {"SWEEPER_EVENTS_PATH": str(events_path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._guard.stdout is not None
        assert self._guard.stderr is not None
        self._events_file = events_path.open("rb", buffering=0)
        self._partial_event = b""
        self._selector = selectors.DefaultSelector()
        for pipe in (self._guard.stdout, self._guard.stderr):
            self._selector.register(pipe, selectors.EVENT_READ, LineSplitter())
        self._tail: deque[str] = deque(maxlen=_TAIL_LINE_COUNT)
        self._logged_character_count = self._unlogged_line_count = 0
        self.uses_wandb = False
        """Whether it has called `wandb.init`. Standard output is then not searched for metrics."""
        self.is_running = True

    def read_metrics(self) -> list[dict[str, float]]:
        """Wait briefly for output, and return the metrics of each new line or `wandb.log` call."""
        has_exited = self._guard.poll() is not None
        ready_keys = [key for key, _ in self._selector.select(0 if has_exited else _POLL_SECONDS)]
        output_lines: list[str] = []
        for key in ready_keys:
            if not (chunk := os.read(key.fd, _CHUNK_BYTES)):
                self._selector.unregister(key.fileobj)
            lines = key.data.split_lines(chunk)
            self._log_lines(lines)
            output_lines += lines if key.fileobj is self._guard.stdout else []
        if not self._selector.get_map():
            self._guard.wait()  # the guard holds both pipes until it exits
        self.is_running = bool(self._selector.get_map()) and (bool(ready_keys) or not has_exited)
        records = self._read_events()  # after the output, so that a `wandb.init` before a line is known
        if not self.uses_wandb:
            records += (parse_metrics(line, self._ranking_metric) for line in output_lines)
        return [record for record in records if record]

    def log_label(self, label: str) -> None:
        """Write the line that relates the log's process id to a candidate."""
        self._write_log([f"sweeper: starting {label}"])

    def stop(self) -> None:
        """End the command and its descendants, and release all resources. Further metrics are discarded."""
        assert self._guard.stdin is not None
        self._guard.stdin.close()
        while self.is_running:
            self.read_metrics()
        self._guard.__exit__(None, None, None)
        self._selector.close()
        self._events_file.close()
        if self._unlogged_line_count:
            tail = list(self._tail)[-self._unlogged_line_count :]
            self._write_log([f"sweeper: {self._unlogged_line_count - len(tail):,} lines of output are omitted", *tail])

    def describe_failure(self) -> str | None:
        """Return how the command failed, or None if its exit code was 0. Call it once `is_running` is False."""
        try:
            exit_code = int(self._status_path.read_text())
        except OSError, ValueError:
            return "the command was stopped by another process"
        if exit_code >= 0:
            return f"the command exited with code {exit_code}" if exit_code else None
        name = signal.Signals(-exit_code).name if -exit_code in signal.Signals else f"signal {-exit_code}"
        return f"the command received {name}{', as when memory runs out' if name == 'SIGKILL' else ''}"

    def get_tail(self) -> list[str]:
        """Return the last lines of standard output and standard error."""
        return list(self._tail)

    def _read_events(self) -> list[dict[str, float]]:
        *lines, self._partial_event = (self._partial_event + self._events_file.readall()).split(b"\n")
        records = []
        for line in lines:
            kind, value = json.loads(line, parse_int=float)
            if kind == "init":
                self.uses_wandb = True
            elif kind == "metrics":
                records.append(flatten_metrics(value, self._ranking_metric))
            else:
                self._record_access(kind, value)
        return records

    def _log_lines(self, lines: list[str]) -> None:
        self._tail.extend(line[-_TAIL_LINE_LENGTH:] for line in lines[-_TAIL_LINE_COUNT:] if line.strip())
        if self._logged_character_count < MAX_LOGGED_CHARACTERS:
            self._write_log(lines)
        else:
            self._unlogged_line_count += len(lines)

    def _write_log(self, lines: list[str]) -> None:
        text = "".join(f"[{self._guard.pid}] {line}\n" for line in lines)
        self._logged_character_count += len(text)
        with suppress(OSError, ValueError):  # a full disk, or a character that the stream cannot encode
            print(text, end="", flush=True)
