"""Replays a function of tensors as a CUDA graph, once a replay has given the same result as the function itself."""

from __future__ import annotations

import logging
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_logger = logging.getLogger(__name__)
_RELATIVE_TOLERANCE = 1e-3
"""Of each tensor's change. Some of cuDNN's kernels round differently in each call."""


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    arguments: list[Tensor]
    """The graph reads these tensors, and does not keep them alive."""


class GraphedFunction:
    """Calls a function whose only effect is to update the tensors of `state` in place.

    For each set of argument shapes, the first call is eager and the second is captured and verified.
    `describe_host_state` returns the Python values that the function might change, which a replay would not.
    """

    def __init__(self, state: Sequence[Tensor], describe_host_state: Callable[[], Any]) -> None:
        self._state, self._describe_host_state = state, describe_host_state
        self._captures: dict[tuple, _Capture | None] = {}
        self.fallback_reason: str | None = None

    def run_function(self, function: Callable[..., None], *arguments: Tensor) -> None:
        """Apply `function`, which must be the same in every call, to `arguments` once.

        It is not stored, because a reference cycle with its owner would keep GPU memory allocated.
        """
        shapes = tuple(argument.shape for argument in arguments)
        if capture := self._captures.get(shapes):
            for static_argument, argument in zip(capture.arguments, arguments, strict=True):
                static_argument.copy_(argument)
            capture.graph.replay()
        elif self.fallback_reason or shapes not in self._captures:
            self._captures[shapes] = None
            function(*arguments)
        else:
            self._capture_and_run(function, shapes, [argument.clone() for argument in arguments])

    def _capture_and_run(self, function: Callable[..., None], shapes: tuple, arguments: list[Tensor]) -> None:
        initial_state, host_state = self._copy_state(), self._read_host_state()
        try:
            # A capture that fails can leave CUDA unusable, so its common causes are ruled out first.
            with _forbid_synchronization():
                function(*arguments)
            if self._read_host_state() != host_state:
                raise RuntimeError("a step changes Python attributes or draws random numbers on the host")
            expected_state = self._copy_state()
            self._restore_state(initial_state)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
                function(*arguments)
            self._restore_state(initial_state)
            graph.replay()
            self._verify_state(initial_state[1:], expected_state[1:])
            self._captures[shapes] = _Capture(graph, arguments)
        except RuntimeError as error:
            self.fallback_reason = str(error).strip().partition("\n")[0]
            _logger.warning("Training without CUDA graphs: %s", self.fallback_reason)
            self._restore_state(initial_state)
            function(*arguments)

    def _read_host_state(self) -> tuple:
        generator_states = random.getstate(), np.random.get_state()[2:], torch.get_rng_state().tolist()
        return self._describe_host_state(), generator_states

    def _copy_state(self) -> list[Tensor]:
        return [torch.cuda.get_rng_state(), *(tensor.clone() for tensor in self._state)]

    def _restore_state(self, saved_state: list[Tensor]) -> None:
        torch.cuda.set_rng_state(saved_state[0])
        for tensor, saved in zip(self._state, saved_state[1:], strict=True):
            tensor.copy_(saved)

    def _verify_state(self, initial_state: list[Tensor], expected_state: list[Tensor]) -> None:
        for actual, initial, expected in zip(self._state, initial_state, expected_state, strict=True):
            change, error = (
                (expected.float() - other.float()).nan_to_num(0, 0, 0).norm() for other in (initial, actual)
            )
            if error > _RELATIVE_TOLERANCE * change:
                raise RuntimeError(f"a replay differs from eager steps by {error / change:.2g} of their change")


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    previous_mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)
