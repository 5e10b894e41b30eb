"""Bounds the size and the time cost of finished fits' checkpoints, from which a larger `epochs` continues."""

from __future__ import annotations

from dataclasses import dataclass

MAX_KEPT_CHECKPOINT_BYTES = 2**28
"""What one run writes at most, and what a journal keeps for fits that have ended."""
_INITIAL_BYTES, _BYTES_PER_TRAINING_SECOND = 2**23, 2e6
"""Beyond the initial allowance, the rate keeps storing them at a few percent of the training time."""


@dataclass
class CheckpointBudget:
    """The driver holds the run's budget. A job gets a copy, so that a worker sends little that is discarded."""

    used_bytes: int = 0
    training_seconds: float = 0.0

    def reserve_bytes(self, byte_count: int) -> bool:
        """Return whether a checkpoint of `byte_count` is within the budget, and count it if so."""
        limit = min(MAX_KEPT_CHECKPOINT_BYTES, _INITIAL_BYTES + _BYTES_PER_TRAINING_SECOND * self.training_seconds)
        if is_allowed := self.used_bytes + byte_count <= limit:
            self.used_bytes += byte_count
        return is_allowed
