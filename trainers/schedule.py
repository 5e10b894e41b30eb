"""The learning rate of every member at every step."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .interface import Params


class Schedule:
    """The rate is learning_rate × lr_decay ^ (epoch − 1) × a factor for each step t = 0, 1, … of T in all epochs.

    The first W = round(warmup × T) steps have the factor (t + 1) / W. After them it is 1, or under `cosine`
    (1 + cos(π (t − W) / (T − W))) / 2.
    """

    def __init__(self, member_params: Sequence[Params], step_count: int) -> None:
        self._step_count = step_count
        self._base_rates, self._decays, epoch_counts, warmups = (
            np.array([params[name] for params in member_params], np.float64)
            for name in ("learning_rate", "lr_decay", "epochs", "warmup")
        )
        self._total_steps = epoch_counts * step_count
        self._warmup_steps = np.round(warmups * self._total_steps)
        self._is_cosine = np.array([params["schedule"] == "cosine" for params in member_params])

    def compute_learning_rates(self, epoch: int) -> np.ndarray:
        """Return float64 [step, member] for epoch 1, 2, …"""
        rates = np.tile(self._base_rates * self._decays ** (epoch - 1), (self._step_count, 1))
        steps = np.arange((epoch - 1) * self._step_count, epoch * self._step_count)[:, None]
        if self._warmup_steps.any():
            rates *= np.minimum(1, (steps + 1) / np.maximum(1, self._warmup_steps))
        if self._is_cosine.any():
            progress = np.maximum(0, steps - self._warmup_steps) / np.maximum(1, self._total_steps - self._warmup_steps)
            rates *= (1 + np.cos(np.pi * progress * self._is_cosine)) / 2
        return rates
