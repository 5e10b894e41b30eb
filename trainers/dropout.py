"""Inverted dropout for stacked members in torch. Masks are drawn on the device, once for members of the same bag."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from .arrays import make_indices
from .counter_random import compute_threshold, draw_bits
from .optimizers import stack_member_values
from .pack_state import MemberSettings

_MAX_DRAW_COUNTS = {"cpu": 2**16, "cuda": 2**24}
"""Of one call. For a small step, the call overhead exceeds the cost of the random numbers."""


class Dropout:
    """The masks of a pack's layers."""

    def __init__(self, settings: Sequence[MemberSettings], reference: Tensor) -> None:
        key_indices = {key: index for index, key in enumerate(dict.fromkeys(member.dropout_key for member in settings))}
        self._keys = make_indices(list(key_indices), reference).view(-1, 1, 1)
        self._key_indices = make_indices([key_indices[member.dropout_key] for member in settings], reference)
        self._input_rule = _make_rule([member.input_keep_prob for member in settings], reference)
        self._hidden_rule = _make_rule([member.keep_prob for member in settings], reference)

    def start_block(self, step_indices: Tensor, batch_size: int) -> None:
        """Set the indices, since training began, of the steps that `draw_mask` counts from 0."""
        self._step_indices, self._row_indices = step_indices, torch.arange(batch_size, device=step_indices.device)
        self._draws_by_layer: dict[int, Tensor] = {}

    def draw_mask(self, step: int, row_count: int, layer: int, unit_count: int) -> Tensor | None:
        """Return a mask [member, unit, row] of 0 and 1 / keep_prob, or None if no member drops the layer's inputs."""
        if (rule := self._hidden_rule if layer else self._input_rule) is None:
            return None
        device = self._keys.device
        draws_per_step = len(self._keys) * unit_count * len(self._row_indices)
        step_count = max(1, _MAX_DRAW_COUNTS.get(device.type, 0) // draws_per_step)
        if step % step_count == 0:
            steps = self._step_indices[step : step + step_count].view(-1, 1, 1, 1)
            units = torch.arange(unit_count, device=device)[:, None]
            self._draws_by_layer[layer] = draw_bits(self._keys, steps, layer, self._row_indices, units)
        draws = self._draws_by_layer[layer][step % step_count, :, :, :row_count]
        thresholds, scales = rule
        return ((draws if len(draws) == 1 else draws.index_select(0, self._key_indices)) < thresholds) * scales


def _make_rule(keep_probs: list[float], reference: Tensor) -> tuple[Tensor, Tensor] | None:
    """Return the members' thresholds and scales [member, 1, 1], or None if nothing is dropped."""
    if min(keep_probs) == 1:
        return None
    thresholds = make_indices([compute_threshold(keep_prob) for keep_prob in keep_probs], reference).view(-1, 1, 1)
    return thresholds, stack_member_values([1 / keep_prob for keep_prob in keep_probs], reference)
