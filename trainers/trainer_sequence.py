"""Trains the requests of a pack one stack after another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from .interface import FitRequest, FitUpdate, Trainer


class TrainerSequence:
    """Implements `Trainer`. Only the running stack has state, so memory and checkpoints are independent of the rest."""

    def __init__(
        self, create_trainer: Callable[[list[FitRequest]], Trainer], fit_requests: Sequence[FitRequest]
    ) -> None:
        self._create_trainer, self._fit_requests = create_trainer, fit_requests
        indices_by_stack: dict[int, list[int]] = {}
        for index, request in enumerate(fit_requests):
            indices_by_stack.setdefault(request.stack_index, []).append(index)
        self._stacks = list(indices_by_stack.values())
        self._trainer: Trainer | None = None

    @property
    def is_done(self) -> bool:
        """Whether every fit has ended or reached its target epoch."""
        return not self._stacks

    def train_until_report(self, should_report: Callable[[], bool]) -> list[FitUpdate]:
        """Train until `should_report` returns True, and return an update for each fit that has trained."""
        updates: list[FitUpdate] = []
        while self._stacks:
            indices = self._stacks[0]
            self._trainer = self._trainer or self._create_trainer([self._fit_requests[index] for index in indices])
            for update in self._trainer.train_until_report(should_report):
                updates.append(replace(update, request_index=indices[update.request_index]))
            if self._trainer.is_done:
                self._stacks, self._trainer = self._stacks[1:], None
            if self._trainer or should_report():
                break
        return updates
