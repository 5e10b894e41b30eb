"""The reference backend: autograd over stacked weights, for any network on any device.

An epoch runs in blocks of steps, which share the calls that gather their rows and compute their metrics. On a GPU,
a block is replayed as one CUDA graph.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from .arrays import Arrays, make_indices, to_device
from .backend import EpochPlan, TrainingSetup
from .batching import shift_images
from .cuda_graph import GraphedFunction
from .dropout import Dropout
from .network import Network, Rows, iterate_row_chunks
from .optimizers import OPTIMIZERS, ParameterState, stack_member_values
from .pack_state import PackState

_MAX_BLOCK_ROWS, _MAX_BLOCK_STEPS = 2048, 32


class TorchBackend:
    """Implements `Backend`."""

    def __init__(self, network: Network, setup: TrainingSetup, state: PackState) -> None:
        self._network, self._setup, self._device = network, setup, network.device
        self._targets = to_device(setup.targets, self._device)
        self._row_weights = None if setup.row_weights is None else to_device(setup.row_weights, self._device)
        weights, moments = ({name: to_device(a, self._device) for name, a in arrays.items()} for arrays in state[1:])
        self._set_state(PackState(state.settings, weights, moments))

    def train_epoch_(self, plan: EpochPlan) -> Tensor:
        """Run one optimizer step per batch, and return the sums of losses and of correct classes [2, member]."""
        boundaries, step_count = self._setup.boundaries, len(plan.learning_rates)
        shifts = np.zeros((len(plan.row_order), 0), np.int64) if plan.image_shifts is None else plan.image_shifts
        row_order, shifts, learning_rates = (
            to_device(array, self._device) for array in (plan.row_order, shifts, plan.learning_rates)
        )
        step_indices = torch.arange(plan.completed_steps, plan.completed_steps + step_count, device=self._device)
        block_steps = max(1, min(_MAX_BLOCK_STEPS, _MAX_BLOCK_ROWS // boundaries[1]))
        self._metric_sums.zero_()
        for first_step in range(0, step_count, block_steps):
            steps = slice(first_step, min(first_step + block_steps, step_count))
            rows = slice(boundaries[steps.start], boundaries[steps.stop])
            arguments = row_order[rows], shifts[rows], learning_rates[steps], step_indices[steps]
            if self.graphs:
                self.graphs.run_function(self._train_block_, *arguments)
            else:
                self._train_block_(*arguments)
        return self._metric_sums.clone()

    def iterate_logits(
        self, rows: Rows, row_indices: np.ndarray, weights: Arrays | None = None
    ) -> Iterator[tuple[slice, Tensor]]:
        """Yield slices of `row_indices`, each with the logits [member, output, row] of `weights`, if given."""
        weights = weights or self._state.weights
        values_per_row = self._network.count_row_values(len(weights[self._network.trainable_names[0]]))
        indices = to_device(row_indices, self._device)
        for chunk in iterate_row_chunks(len(indices), values_per_row, indices.is_cuda):
            yield chunk, self._network.compute_logits(weights, rows.take_rows(indices[chunk]))

    def get_weights(self, member_indices: Sequence[int]) -> Arrays:
        """Return a copy of the members' weights."""
        return self._gather_members(self._state.weights, member_indices)

    def get_moments(self, member_indices: Sequence[int]) -> Arrays:
        """Return a copy of the members' optimizer moments."""
        return self._gather_members(self._state.moments, member_indices)

    def retain_members(self, member_indices: Sequence[int]) -> None:
        """Remove all other members."""
        settings = [self._state.settings[index] for index in member_indices]
        self._set_state(PackState(settings, self.get_weights(member_indices), self.get_moments(member_indices)))

    def _gather_members(self, tensors: Arrays, member_indices: Sequence[int]) -> Arrays:
        indices = make_indices(member_indices, self._targets)
        return {name: tensor.index_select(0, indices) for name, tensor in tensors.items()}

    def _set_state(self, state: PackState) -> None:
        network, reference = self._network, self._setup.rows.x
        self._state = state
        self._optimizer = OPTIMIZERS[self._setup.params["optimizer"]](state.settings, reference)
        self._dropout = Dropout(state.settings, reference)
        self._parameters = [self._get_parameter_state(name) for name in network.trainable_names]
        self._bags = make_indices([member.bag for member in state.settings], reference)
        smoothing = [member.label_smoothing for member in state.settings]
        self._label_smoothing = stack_member_values(smoothing, reference) if any(smoothing) else None
        self._metric_sums = reference.new_zeros(2, len(state.settings), dtype=torch.float64)
        tensors = [*state.weights.values(), *state.moments.values(), self._metric_sums]
        self.graphs = GraphedFunction(tensors, network.describe_state) if reference.is_cuda else None

    def _get_parameter_state(self, name: str) -> ParameterState:
        weight, matrix_names = self._state.weights[name], self._network.matrix_names
        shape = (len(weight), weight.shape[1] if name in matrix_names else 1, -1)
        moments = [moment.view(shape) for key, moment in self._state.moments.items() if key.rpartition("/")[0] == name]
        return ParameterState(weight.view(shape), moments, name in matrix_names, name in matrix_names[:-1])

    def _train_block_(self, row_indices: Tensor, shifts: Tensor, learning_rates: Tensor, step_indices: Tensor) -> None:
        setup, head, network = self._setup, self._setup.head, self._network
        rows, y = setup.rows.take_rows(row_indices), self._targets[row_indices]
        if shifts.shape[1]:
            rows = rows._replace(x=shift_images(rows.x, shifts, setup.image_shape))
        targets = head.encode_targets(y, rows.x.dtype)[None]
        if self._label_smoothing is not None:
            targets = targets + self._label_smoothing * (1 / head.class_count - targets)
        row_weights = None if self._row_weights is None else self._row_weights[:, row_indices][self._bags]
        boundaries = [*range(0, len(step_indices) * setup.boundaries[1], setup.boundaries[1]), len(y)]
        leaves = {name: self._state.weights[name].detach().requires_grad_() for name in network.trainable_names}
        self._optimizer.start_block(learning_rates, step_indices)
        self._dropout.start_block(step_indices, setup.boundaries[1])
        batch_logits = []
        for step, (start, stop) in enumerate(pairwise(boundaries)):
            batch = Rows(*(array[start:stop] for array in rows))
            draw_mask = partial(self._dropout.draw_mask, step, stop - start)
            logits = network.forward_training(self._state.weights | leaves, batch, draw_mask)
            batch_logits.append(logits.detach().contiguous())
            delta = head.loss.gradient(batch_logits[-1], targets[:, :, start:stop]).div_(stop - start)
            if row_weights is not None:
                delta.mul_(row_weights[:, None, start:stop])
            gradients = torch.autograd.grad(logits, list(leaves.values()), delta, allow_unused=True)
            for parameter, gradient in zip(self._parameters, gradients, strict=True):
                if gradient is not None:
                    self._optimizer.step_(parameter, gradient.reshape(parameter.weight.shape), step)
        logits = torch.cat(batch_logits, 2)
        row_metrics = torch.stack([head.loss.value(logits, targets), head.predict(logits) == y])
        self._metric_sums += (row_metrics if row_weights is None else row_metrics * row_weights).sum(2)
