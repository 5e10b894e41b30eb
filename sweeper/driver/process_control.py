"""Controls the signal handlers and the output streams of the driver's process."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class StopRequested(Exception):
    """A signal asked the sweep to stop."""


class StopSignalHandler:
    """Turns a signal into `StopRequested` at the next `raise_if_signaled`, so that it interrupts no write."""

    def __init__(self) -> None:
        self.signal_count = 0
        self._signal_name, self._last_signal_time = "", -math.inf

    def __enter__(self) -> Self:
        self._previous_handlers = {number: signal.getsignal(number) for number in self._list_signals()}
        self.raise_if_signaled()
        return self

    def __exit__(self, *_: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)

    def raise_if_signaled(self) -> None:
        """Reinstall the handlers, and raise `StopRequested` if a signal has arrived."""
        for signal_number in self._previous_handlers:  # Ray and Tune install their own handlers
            if signal.getsignal(signal_number) != self._handle_signal:
                signal.signal(signal_number, self._handle_signal)
        if self.signal_count:
            raise StopRequested("by Ctrl-C" if self._signal_name == "SIGINT" else f"it received {self._signal_name}")

    def _list_signals(self) -> list[signal.Signals]:
        # A signal that is ignored, as SIGHUP is under nohup, remains ignored.
        return [
            number for number in _STOP_SIGNALS if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN
        ]

    def _handle_signal(self, signal_number: int, _: object) -> None:
        # One Ctrl-C can arrive twice: from the terminal, and forwarded by a parent.
        if time.monotonic() - self._last_signal_time > 0.5:
            self.signal_count, self._last_signal_time = self.signal_count + 1, time.monotonic()
        self._signal_name = signal.Signals(signal_number).name


class InterruptHandler(StopSignalHandler):
    """For a caller's process: defers only the first KeyboardInterrupt, and keeps any handler of the caller's."""

    def _list_signals(self) -> list[signal.Signals]:
        is_main_thread = threading.current_thread() is threading.main_thread()
        has_default_handler = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        return [signal.SIGINT] if is_main_thread and has_default_handler else []

    def _handle_signal(self, signal_number: int, frame: object) -> None:
        super()._handle_signal(signal_number, frame)
        if self.signal_count > 1:
            raise KeyboardInterrupt


@contextmanager
def redirect_output(log_file: Path) -> Iterator[None]:
    """Append stdout and stderr, including those of child processes, to `log_file` inside the block."""
    streams = (sys.stdout, sys.stderr)
    saved_descriptors = [os.dup(descriptor) for descriptor in (1, 2)]
    with log_file.open("ab") as file:
        try:
            for descriptor, stream in enumerate(streams, 1):
                stream.flush()
                os.dup2(file.fileno(), descriptor)
            yield
        finally:
            for descriptor, (stream, saved_descriptor) in enumerate(zip(streams, saved_descriptors, strict=True), 1):
                with suppress(OSError):  # a full disk
                    stream.flush()
                os.dup2(saved_descriptor, descriptor)
                os.close(saved_descriptor)
