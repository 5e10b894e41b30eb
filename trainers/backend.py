"""The interface between the training loop and the code that performs its steps.

The loop owns the row order, bootstrap samples, schedule and scores. A backend owns the members' state while they train.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from .arrays import Array, Arrays
from .interface import FitRequest, Params
from .losses import OutputHead

_MIN_THREADED_WIDTH, _MIN_THREADS_PER_MEMBER = 512, 4


class TrainingSetup(NamedTuple):
    """What all members and epochs of a backend share. Its arrays are indexed like the training split."""

    params: Params
    """Any member's parameters, for those that affect the pack's shape."""
    head: OutputHead
    rows: Any
    """The training split, as the backend's `prepare_rows` returned it."""
    targets: np.ndarray
    """[row]: class indices or regression targets."""
    row_weights: np.ndarray | None
    """[bag, row]: the factor on each row's loss. None means 1."""
    boundaries: list[int]
    """The start of each batch in an epoch's row order, followed by its length."""
    image_shape: tuple[int, ...]
    thread_count: int


class EpochPlan(NamedTuple):
    """The steps of one epoch. All members see the same rows."""

    row_order: np.ndarray
    """int64: indices into the training split."""
    image_shifts: np.ndarray | None
    """[row, 2], in the order of `row_order`."""
    learning_rates: np.ndarray
    """float64 [step, member]"""
    completed_steps: int
    """Before this epoch, since the start of training."""


class Backend(Protocol):
    """Trains members of one shape."""

    def train_epoch_(self, plan: EpochPlan) -> Array:
        """Run one optimizer step per batch. Return [2, member]: the weighted sums of losses and of correct classes.

        Each row counts as it was predicted before its step.
        """

    def iterate_logits(
        self, rows: Any, row_indices: np.ndarray, weights: Arrays | None = None
    ) -> Iterator[tuple[slice, Array]]:
        """Yield slices of `row_indices`, each with the logits [member, output, row] of `weights`, if given."""

    def get_weights(self, member_indices: Sequence[int]) -> Arrays:
        """Return a copy of the members' weights."""

    def get_moments(self, member_indices: Sequence[int]) -> Arrays:
        """Return a copy of the members' optimizer moments."""

    def retain_members(self, member_indices: Sequence[int]) -> None:
        """Remove all other members. The indices are in ascending order."""


def is_torch_faster(fit_requests: Sequence[FitRequest], thread_count: int) -> bool:
    """Return whether a stack of built-in networks is wide, and has too few members to occupy the kernel's threads.

    The kernel gives a member one thread, whereas torch divides each product between all of them.
    """
    member_count = sum(request.params["bags"] for request in fit_requests)
    is_wide = max(fit_requests[0].params["hidden"], default=0) >= _MIN_THREADED_WIDTH
    return is_wide and thread_count >= _MIN_THREADS_PER_MEMBER * member_count
