"""One fit of a user's loop: started, resumed or replayed, and ended."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

from ..file_archive import Files, deserialize_files, is_archive, serialize_files
from ..interface import FitRequest
from ..pack_state import add_prefix, select_by_prefix
from .arguments import LoopInputs, parse_returned_value
from .checkpoint import LoopCheckpoint, deserialize_checkpoint, serialize_checkpoint
from .output_directory import read_files, restore_files
from .random_state import GlobalRngs, get_rng_state, set_rng_state
from .resumption import ResumptionTracker
from .tracing import run_epilogue
from .variables import find_module_rngs

_STATE_PATH, _FILES_PREFIX = "state", "files/"
"""The entries of a checkpoint that includes the output directory."""
_import_time_states: dict[int, tuple[Any, str]] = {}
"""Each module-level RNG and its state before the first fit, by id."""


class LoopExecution:
    """Runs the user's generator from the request's checkpoint, or from its start if that would not be exact."""

    def __init__(
        self, function: Callable[..., Any], inputs: LoopInputs, fit_request: FitRequest, returned_metric: str | None
    ) -> None:
        """`returned_metric` names the number that a plain function may return."""
        self._function, self._inputs, self._fit_request = function, inputs, fit_request
        self._returned_metric = returned_metric
        self._global_rngs = GlobalRngs(inputs.seed)
        self._iterator: Iterator[Any] | None = None
        self._tracker: ResumptionTracker | None = None
        self._last_replay_reason: str | None = None
        self.epoch = 0
        """The epoch of the last `yield`. During a replay it is behind the epochs that the fit has reported."""
        self.checkpoint = fit_request.checkpoint
        """The latest checkpoint, which may be of an earlier epoch."""
        self.has_returned = False
        """Whether the function is not a generator, so that its result is its only epoch."""

    def run_epoch(self) -> Any:
        """Return the next value that the loop yields. Raise StopIteration at its end."""
        with self._global_rngs.seed_torch_on_import():
            if self._iterator is not None:
                return self._advance_iterator()
            if self.checkpoint:
                yielded, mismatch = self._resume_generator(self.checkpoint)
                if mismatch is None:
                    return yielded
                log_message(f"the loop is replayed from epoch 1, because {mismatch}")
                self.close()
            self._start_generator(None, {})
            return self._advance_iterator()

    def update_checkpoint(self) -> None:
        """Replace `checkpoint` by one of the current `yield`, if the loop can resume from there exactly."""
        if not (self._tracker and self._state and self._iterator):
            return
        replay_reason = self._tracker.find_replay_reason(self._iterator)
        if replay_reason is None:
            self.checkpoint = serialize_checkpoint(self._tracker.create_checkpoint(self.epoch))
            if directory := self._inputs.output_directory:
                files = add_prefix(_FILES_PREFIX, read_files(directory))
                self.checkpoint = serialize_files(files | {_STATE_PATH: self.checkpoint})
        elif replay_reason != self._last_replay_reason:
            log_message(
                f"`state` is not saved at epoch {self.epoch}, and resuming will replay, because {replay_reason}"
            )
        self._last_replay_reason = replay_reason

    def finish(self) -> None:
        """Run the code after the last epoch's `yield`."""
        assert self._iterator is not None
        with self._global_rngs.seed_torch_on_import():
            run_epilogue(self._iterator)
        self.close()

    def close(self) -> None:
        """Run the generator's pending `finally` blocks."""
        if close := getattr(self._iterator, "close", None):
            close()

    def _resume_generator(self, content: bytes) -> tuple[Any, str | None]:
        """Run the epoch after a checkpoint. Return what it yields, and the reason to discard that, if any."""
        entries = deserialize_files(content) if is_archive(content) else {_STATE_PATH: content}
        try:
            checkpoint = deserialize_checkpoint(entries[_STATE_PATH], self._fit_request.epoch)
            self._start_generator(checkpoint, select_by_prefix(_FILES_PREFIX, entries))
            yielded = self._advance_iterator()
        except (StopIteration, MemoryError):
            raise
        except Exception as error:
            if self._tracker and not self._tracker.is_in_setup:
                raise
            return None, f"its set-up raised {error!r} with the saved `state`"
        return yielded, self._tracker.find_mismatch() if self._tracker else "it takes no `state`"

    def _start_generator(self, checkpoint: LoopCheckpoint | None, files: Files) -> None:
        self._state, self.epoch = (checkpoint.state, checkpoint.epoch) if checkpoint else ({}, 0)
        arguments = self._inputs.build_arguments(self._function, state=self._state)
        if self._inputs.output_directory:
            restore_files(self._inputs.output_directory, files)
        self._reset_module_rngs()
        self._global_rngs.seed()
        self._tracker = ResumptionTracker(self._global_rngs, self._state, checkpoint) if "state" in arguments else None
        returned = self._function(copy.deepcopy(self._fit_request.user_arguments), **arguments)
        if not isinstance(returned, Iterator):
            returned = iter([parse_returned_value(returned, self._returned_metric, "trainer")])
            self._tracker, self.has_returned = None, True
        self._iterator = returned

    def _advance_iterator(self) -> Any:
        assert self._iterator is not None
        with self._tracker.trace_setup(self._iterator) if self._tracker else nullcontext():
            yielded = next(self._iterator)
        self.epoch += 1
        return yielded

    def _reset_module_rngs(self) -> None:
        """Keep a fit's random numbers independent of the fits that this process ran before it."""
        for rng in find_module_rngs(getattr(inspect.unwrap(self._function), "__globals__", {})).values():
            set_rng_state(*_import_time_states.setdefault(id(rng), (rng, get_rng_state(rng))))


def log_message(message: str) -> None:
    """Write a line to the sweep's log."""
    print(f"sweeper: {message}", file=sys.stderr, flush=True)
