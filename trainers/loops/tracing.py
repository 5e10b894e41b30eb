"""Runs a user's generator with a callback before each of its lines."""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FrameType, GeneratorType
from typing import Any

from .structure import analyze_generator
from .variables import get_loop_iterators

_TOOL_ID = 4
"""For `sys.monitoring`. Debuggers, coverage tools and profilers use 0 to 2."""


@contextmanager
def trace_lines(is_traced: Callable[[FrameType], bool], on_line: Callable[[FrameType], bool]) -> Iterator[None]:
    """Call `on_line` before each line of the generator frames that `is_traced` accepts, until it returns False."""
    monitoring, events = sys.monitoring, sys.monitoring.events
    frames: list[FrameType] = []

    def handle_call(code: CodeType, offset: int) -> Any:
        if not code.co_flags & inspect.CO_GENERATOR:
            return monitoring.DISABLE  # all other code runs at full speed
        if is_traced(frame := sys._getframe(1)):
            frames.append(frame)
            monitoring.set_local_events(_TOOL_ID, code, events.LINE)
        return None

    def handle_line(code: CodeType, line: int) -> None:
        if (frame := sys._getframe(1)) in frames and not on_line(frame):
            stop_tracing()

    def stop_tracing() -> None:
        monitoring.set_events(_TOOL_ID, events.NO_EVENTS)
        while frames:
            monitoring.set_local_events(_TOOL_ID, frames.pop().f_code, events.NO_EVENTS)

    monitoring.use_tool_id(_TOOL_ID, "sweeper")
    try:
        monitoring.register_callback(_TOOL_ID, events.PY_START, handle_call)
        monitoring.register_callback(_TOOL_ID, events.PY_RESUME, handle_call)
        monitoring.register_callback(_TOOL_ID, events.LINE, handle_line)
        monitoring.set_events(_TOOL_ID, events.PY_START | events.PY_RESUME)
        yield
    finally:
        stop_tracing()
        monitoring.free_tool_id(_TOOL_ID)


def get_delegation_chain(iterator: Any) -> list[GeneratorType]:
    """Return the unfinished generator and those that it delegates to with `yield from`, outermost first."""
    if not isinstance(iterator, GeneratorType) or iterator.gi_frame is None:
        return []
    return [iterator, *get_delegation_chain(iterator.gi_yieldfrom)]


def run_epilogue(iterator: Iterator[Any]) -> None:
    """Run the code after the last epoch's `yield`, without a further epoch.

    A `for` loop over a range ends as if the range were exhausted. Any other epoch loop that goes on gets a
    GeneratorExit at the start of its next epoch.
    """
    chain = get_delegation_chain(iterator)
    loop = analyze_generator(chain[-1].gi_code).loop if chain else None
    if loop is None:
        next(iterator, None)
        return
    for loop_iterator in get_loop_iterators(chain[-1]):
        if type(loop_iterator) is type(iter(range(0))):
            loop_iterator.__setstate__(sys.maxsize)  # type: ignore[attr-defined]
    loop_frame, has_passed_header = chain[-1].gi_frame, False

    def stop_at_next_epoch(frame: FrameType) -> bool:
        nonlocal has_passed_header
        has_passed_header |= frame.f_lineno in loop.header_lines
        # No exception handler covers the NOP of a `try:` line, so raising there would skip `finally` blocks.
        is_nop = frame.f_code.co_code[frame.f_lasti] == dis.opmap["NOP"]
        if has_passed_header and frame.f_lineno in loop.work_lines and not is_nop:
            raise GeneratorExit
        return True

    with suppress(GeneratorExit), trace_lines(lambda frame: frame is loop_frame, stop_at_next_epoch):
        next(iterator, None)
