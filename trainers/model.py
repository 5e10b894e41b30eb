"""A candidate's architecture on one fold's features, shared by training and inference."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .arrays import Array, Device, make_indices, take_indices, to_device
from .inputs import NetworkInputs
from .interface import Params, Problem
from .losses import OutputHead
from .mlp import Mlp
from .network import Network, Rows

ModuleFactory = Callable[..., Any]
"""Returns a user's `nn.Module`."""


class Model:
    """A network architecture and its output head, without weights. It is an MLP unless `module_factory` is set."""

    def __init__(
        self, problem: Problem, params: Params, user_arguments: Params, module_factory: ModuleFactory | None
    ) -> None:
        self.problem, self.params = problem, params
        self.head = OutputHead(params["loss"], problem.class_count)
        self._user_arguments, self._module_factory = user_arguments, module_factory

    def create_network(self, inputs: NetworkInputs, device: Device) -> Network:
        """Return the network for rows like those of `inputs`. A user's module needs a torch device."""
        if self._module_factory is None:
            return Mlp(self.params, inputs, self.head.output_count, device)
        from .module_network import ModuleNetwork

        reference = to_device(np.zeros(0, inputs.x.dtype), device)
        return ModuleNetwork(
            self._module_factory, self._user_arguments, self.problem.input_shape, self.head.output_count, reference
        )


def select_fold_features(problem: Problem, x: Array, fold_index: int) -> Array:
    """Return the columns of x that the networks of a fold read."""
    return take_indices(x, make_indices(problem.fold_features[fold_index], x), 1) if problem.fold_features else x


def move_rows(inputs: NetworkInputs, device: Device) -> Rows:
    """Return the per-row arrays of `inputs` on `device`."""
    return Rows(to_device(inputs.x, device), to_device(inputs.bin_positions, device))
