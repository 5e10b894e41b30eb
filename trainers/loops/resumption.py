"""Gives a loop that resumes from `state` the random numbers of an uninterrupted run.

A resumed generator runs its set-up again and goes on into an epoch without returning control, so the set-up
is traced. On the first run, the state of every RNG is recorded before each of its lines. On resuming, each line
gets those states back, and the entry of the epoch loop gets the states of the checkpoint's `yield`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import count, pairwise
from types import FrameType
from typing import Any

import numpy as np

from .checkpoint import LoopCheckpoint
from .random_state import GlobalRngs, RandomStates, get_rng_state, is_rng, set_rng_state
from .row_order import compute_row_signatures, is_reordered
from .structure import GeneratorStructure, analyze_generator
from .tracing import get_delegation_chain, trace_lines
from .variables import find_module_rngs, find_stateful_objects, get_loop_iterators

_COUNTER_TYPES = (count, type(iter(range(0))), type(iter(range(2**64))))
_EPOCH_ITERATOR_TYPES: tuple[type, ...] = (*_COUNTER_TYPES, type(iter([])), type(iter(())))
"""Iterators that run no code of the user's to produce an item."""
_CALL, _ENTRY = "call", "entry"
"""Keys of `setup_states` for the call of the user's function, and for the entry of the epoch loop."""


class ResumptionTracker:
    """Follows one call of a user's function, which starts from `checkpoint` if there is one."""

    def __init__(self, global_rngs: GlobalRngs, state: dict[str, Any], checkpoint: LoopCheckpoint | None) -> None:
        self._global_rngs, self._state, self._checkpoint = global_rngs, state, checkpoint
        self._frames: list[FrameType] = []
        self._structures: list[GeneratorStructure] = []
        self._recorded_states = checkpoint.setup_states if checkpoint else {}
        self._recorded_successors = dict(pairwise(self._recorded_states))
        self._entry_names: set[str] = set()
        self._entry_signatures: dict[str, np.ndarray] = {}
        self._mismatch: str | None = None
        self._setup_states = {_CALL: self._get_states()}

    @property
    def is_in_setup(self) -> bool:
        """Whether execution has yet to reach the epoch loop."""
        return _ENTRY not in self._setup_states

    def trace_setup(self, iterator: Iterator[Any]) -> AbstractContextManager[None]:
        """Return the context in which to call `next(iterator)`."""
        if not self._frames and (chain := get_delegation_chain(iterator)):
            assert chain[0].gi_frame is not None
            self._add_frame(chain[0].gi_frame)
        if not self.is_in_setup or not self._frames:
            return nullcontext()
        return trace_lines(self._accept_frame, self._handle_line)

    def find_mismatch(self) -> str | None:
        """After the first resumed epoch, return why it may differ from an uninterrupted one, if it may."""
        assert self._checkpoint is not None
        if self._checkpoint.random_states is None:
            initial_states = self._setup_states.get(_ENTRY, self._setup_states[_CALL])
            return None if self._get_states() == initial_states else "its checkpoint holds no random state"
        if self.is_in_setup:
            return "it yields before its epoch loop"
        for name, value in self._get_loop_counters().items():
            if name in self._checkpoint.loop_counters and value <= self._checkpoint.loop_counters[name]:
                return f"its loop variable `{name}` restarts at {value}, and does not continue from `state`"
        return self._mismatch

    def find_replay_reason(self, iterator: Iterator[Any]) -> str | None:
        """Return why the loop could not resume exactly from its current `yield`, or None if it could."""
        chain = get_delegation_chain(iterator)
        if self.is_in_setup or [generator.gi_frame for generator in chain] != self._frames:
            return "its `yield` is not in the function's first epoch loop"
        loop = self._structures[-1].loop
        if loop is None or self._frames[-1].f_lineno not in loop.resumable_lines:
            return f"the `yield` in line {self._frames[-1].f_lineno} does not end its first epoch loop"
        if any(
            type(item) not in _EPOCH_ITERATOR_TYPES for generator in chain for item in get_loop_iterators(generator)
        ):
            return "its epoch loop iterates over something other than a range or a list"
        variables = self._get_variables()
        for path, value in find_stateful_objects(variables).items():
            if not is_rng(value) and type(value) not in _COUNTER_TYPES:
                return f"the position of the iterator `{path}` cannot be saved"
        for path, signature in compute_row_signatures(variables, self._state).items():
            if is_reordered(self._entry_signatures.get(path, signature), signature):
                return f"`{path}` keeps its shuffled order between epochs, and is not in `state`"
        return None

    def create_checkpoint(self, epoch: int) -> LoopCheckpoint:
        """Return the checkpoint of the current `yield`."""
        setup_states = self._recorded_states or self._setup_states
        return LoopCheckpoint(epoch, self._state, self._get_states(), setup_states, self._get_loop_counters())

    def _get_loop_counters(self) -> dict[str, int]:
        loop, variables = self._structures[-1].loop, self._frames[-1].f_locals
        return {
            name: variables[name] for name in (loop.counter_names if loop else ()) if type(variables.get(name)) is int
        }

    def _add_frame(self, frame: FrameType) -> None:
        self._frames.append(frame)
        self._structures.append(analyze_generator(frame.f_code))

    def _accept_frame(self, frame: FrameType) -> bool:
        caller = self._frames[-1]
        is_delegate = frame.f_back is caller and caller.f_lineno in self._structures[-1].delegation_lines
        if is_delegate and frame.f_code.co_name != "<genexpr>":
            self._add_frame(frame)
        return frame in self._frames

    def _handle_line(self, frame: FrameType) -> bool:
        """Record or restore the states before a line's first execution. Return False once the set-up is over."""
        depth = self._frames.index(frame)
        structure = self._structures[depth]
        if structure == GeneratorStructure():
            return False
        is_entry = structure.loop is not None and frame.f_lineno >= structure.loop.entry_line
        key = _ENTRY if is_entry else f"{depth}:{frame.f_lineno}"
        if key in self._setup_states:
            return True
        if self._checkpoint and self._checkpoint.random_states:
            self._verify_previous_line(self._checkpoint.random_states)
            if is_entry:
                self._restore_checkpoint_states(self._checkpoint.random_states)
            elif key in self._recorded_states:
                self._set_states(self._recorded_states[key])
        self._setup_states[key] = self._get_states()
        if is_entry:
            self._entry_names = set(self._get_variables())
            self._entry_signatures = compute_row_signatures(self._get_variables(), self._state)
        return not is_entry

    def _verify_previous_line(self, checkpoint_states: RandomStates) -> None:
        """With each RNG, a line must draw what it drew on the first run, draw nothing, or restore the saved state."""
        key, states_before = next(reversed(self._setup_states.items()))
        if key not in self._recorded_successors:
            return
        # By value, not by name: an RNG can be in `state` on resuming that was only in a variable at first.
        recorded_states = set(self._recorded_states[self._recorded_successors[key]].values())
        for name, state in self._get_states().items():
            is_comparable = name in states_before or name.startswith("torch:")
            is_valid = state in recorded_states or state in (states_before.get(name), checkpoint_states.get(name))
            if is_comparable and not is_valid:
                self._mismatch = f"its set-up draws other numbers from `{name}` when `state` is not empty"

    def _restore_checkpoint_states(self, checkpoint_states: RandomStates) -> None:
        self._set_states(checkpoint_states)
        states = self._get_states()
        for name, state in checkpoint_states.items():
            if states.get(name) != state and not name.startswith("torch:cuda"):
                self._mismatch = f"the state of `{name}` cannot be restored before the epoch loop"

    def _get_variables(self) -> dict[str, Any]:
        """Return the frames' locals. Those first assigned in the epoch loop carry nothing over, and are omitted."""
        variables = {
            name if frame is self._frames[-1] else f"{frame.f_code.co_name}:{name}": value
            for frame in self._frames
            for name, value in frame.f_locals.items()
        }
        names = self._entry_names or variables
        return {name: value for name, value in variables.items() if name in names}

    def _find_rngs(self) -> dict[str, Any]:
        matches = find_stateful_objects(self._get_variables() | {"<state>": self._state})
        rngs = {f"local {path}": value for path, value in matches.items() if is_rng(value)}
        return rngs | (find_module_rngs(self._frames[0].f_globals) if self._frames else {})

    def _get_states(self) -> RandomStates:
        object_states = {name: get_rng_state(rng) for name, rng in self._find_rngs().items()}
        return self._global_rngs.get_states() | object_states

    def _set_states(self, states: RandomStates) -> None:
        self._global_rngs.set_states(states)
        for name, rng in self._find_rngs().items():
            if name in states:
                # The variable may hold another type of RNG than it did. The check at the entry reports that.
                with suppress(AttributeError, TypeError, ValueError, RuntimeError):
                    set_rng_state(rng, states[name])
