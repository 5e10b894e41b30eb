"""Runs a sweep on Ray in a subprocess, which reads a pickled request and writes the messages of a cluster's job."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from ..cluster.messages import ErrorResponse, Message, ResultResponse, decode_messages, encode_message, raise_if_error
from ..driver.events import Event, EventListener
from ..errors import SweeperError
from ..store.workspace import Workspace
from .request import SweepRequest, announce_sweep

_MAX_OUTPUT_CHARACTERS = 8000


def run_in_subprocess(
    request: SweepRequest, workspace: Workspace, listener: EventListener, record_name: Callable[[str], None]
) -> None:
    """Run the sweep and wait for the driver's exit. A KeyboardInterrupt is forwarded, and raised after that exit."""
    request.load_spec()  # reports errors before a process starts
    errors: list[ErrorResponse] = []

    def forward_messages(lines: IO[bytes]) -> None:
        for line in lines:
            for message in decode_messages(line.decode()):
                if isinstance(message, Event):
                    listener(message)
                elif isinstance(message, ResultResponse):
                    record_name(message.value)
                elif isinstance(message, ErrorResponse):
                    errors.append(message)

    command = [sys.executable, "-P", "-m", __name__]
    with tempfile.TemporaryFile("w+", errors="replace") as output_file:
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=output_file) as driver:
            assert driver.stdin is not None
            assert driver.stdout is not None
            try:
                with suppress(BrokenPipeError), driver.stdin:  # the driver's output has the cause
                    pickle.dump((request, workspace), driver.stdin)
                forward_messages(driver.stdout)
            except KeyboardInterrupt:
                while driver.poll() is None:
                    with suppress(KeyboardInterrupt):  # a second signal ends the driver's wait for MLflow
                        driver.send_signal(signal.SIGINT)
                        forward_messages(driver.stdout)
                        driver.wait()
                raise
        output_file.seek(0)
        output = output_file.read()[-_MAX_OUTPUT_CHARACTERS:].strip()
    for error in errors:
        raise_if_error(error)
    if driver.returncode:
        raise SweeperError(f"the driver process exited with code {driver.returncode}\n{output}".strip())


def serve_request() -> None:
    """Run the request on standard input. The ResultResponse has the sweep's name, and precedes training."""
    message_file = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    has_caller = True

    def send_message(message: Message) -> None:
        nonlocal has_caller
        try:
            message_file.write(encode_message(message).encode())
        except BrokenPipeError:  # the caller has died, as when a notebook's kernel restarts
            if has_caller:
                has_caller = False
                signal.raise_signal(signal.SIGTERM)

    from ..driver.sweep_runner import run_sweep

    request, workspace = pickle.load(sys.stdin.buffer)
    try:
        sweep = announce_sweep(request, workspace, send_message, lambda name: send_message(ResultResponse(value=name)))
        del request  # frees the raw rows
        run_sweep(sweep, workspace.get_sweep_directory(sweep.metadata.spec.name), send_message)
    except (SweeperError, OSError) as error:
        send_message(ErrorResponse(text=str(error), exit_code=getattr(error, "exit_code", 1)))


if __name__ == "__main__":
    serve_request()
