"""Adapts a user's `nn.Module` to `Network`: its weights are stacked, and its forward pass is mapped over them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from . import random_streams
from .initialization import draw_initial_bias, draw_initial_weight
from .interface import Params
from .network import MaskSource, Rows
from .shared_input import SharedInputMode
from .signatures import get_parameter_names

Tensors = dict[str, Tensor]

_STATE_TYPES = (int, float, list)
_SLOW_VMAP_LAYER_TYPES = (nn.modules.conv._ConvNd, nn.RNNBase)
_MAX_VMAPPED_WEIGHT_COUNT = 2**20
"""The number of weights in a pack that fits the CPU cache."""


class ModuleNetwork:
    """Implements `Network` for the result of `module_factory`, on the device and dtype of `reference`."""

    def __init__(
        self,
        module_factory: Callable[..., nn.Module],
        user_arguments: Params,
        input_shape: tuple[int, ...],
        output_count: int,
        reference: Tensor,
    ) -> None:
        shape_arguments = {
            "input_shape": input_shape,
            "in_features": math.prod(input_shape),
            "out_features": output_count,
        }
        argument_names = get_parameter_names(module_factory)
        self.arguments = {
            name: value for name, value in shape_arguments.items() if name in argument_names
        } | user_arguments
        self._module_factory, self._output_count, self._reference = module_factory, output_count, reference
        self.device = reference.device
        is_flat = "in_features" in argument_names and "input_shape" not in argument_names
        self.batch_shape = (-1, math.prod(input_shape)) if is_flat else (-1, *input_shape)
        self._modules_by_seed: dict[int, nn.Module] = {}
        self.module = self._build_module(0).to(reference.device)
        parameters = {name: parameter for name, parameter in self.module.named_parameters() if parameter.requires_grad}
        if not parameters:
            raise ValueError(f"{type(self.module).__name__} has no parameters to train: none has requires_grad=True")
        self.trainable_names = list(parameters)
        self.matrix_names = [name for name, parameter in parameters.items() if parameter.ndim > 1]
        self._weight_names = _map_attributes_to_weights(self.module)
        self.supports_single_row_batch = not self._has_layer(nn.modules.batchnorm._BatchNorm)

    def initialize_weights(self, params: Params, seed: int, bag: int) -> dict[str, np.ndarray]:
        """Return one member's initial weights: the module's defaults, unless `init` or `bias_init` is set."""
        torch_seed = random_streams.draw_module_seed(seed, bag, 0)
        if torch_seed not in self._modules_by_seed:
            self._modules_by_seed[torch_seed] = self._build_module(torch_seed)
        tensors = _get_named_tensors(self._modules_by_seed[torch_seed])
        weights = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        for index, name in enumerate(self.trainable_names):
            shape = tuple(weights[name].shape)
            if name in self.matrix_names:
                scheme = params["init"]
                unscaled = weights[name] if scheme is None else draw_initial_weight(scheme, shape, seed, bag, index)
                weights[name] = unscaled * params["init_scale"]
            elif params["bias_init"] is not None and "bias" in name.rpartition(".")[2]:
                weights[name] = draw_initial_bias(params["bias_init"], shape, seed, bag, index)
        return weights

    def load_module(self, weights: dict[str, np.ndarray]) -> nn.Module:
        """Return a new module in evaluation mode with one member's `weights`, which have no member axis."""
        module = self._build_module(0).eval()
        for name, tensor in _get_named_tensors(module).items():
            tensor.copy_(torch.tensor(weights[name]).reshape(tensor.shape))
        return module

    def get_member_limit(self) -> int | None:
        """Return 1 without `vmap`, else the number of members that fit the CPU cache, or None on a GPU."""
        if not self.uses_vmap:
            return 1
        weight_count = sum(parameter.numel() for parameter in self.module.parameters())
        return max(1, _MAX_VMAPPED_WEIGHT_COUNT // weight_count) if self._reference.device.type == "cpu" else None

    @cached_property
    def uses_vmap(self) -> bool:
        """Whether `vmap` is faster for this module, and gives the same outputs as one call per member."""
        if self._has_layer(_SLOW_VMAP_LAYER_TYPES) and self._reference.device.type == "cpu":
            return False
        x = torch.rand(4, math.prod(self.batch_shape[1:]), generator=torch.Generator().manual_seed(0)).to(
            self._reference
        )
        matches = []
        for is_training in (True, False):
            self.module.train(is_training)
            stacked = {name: torch.stack([tensor, tensor]) for name, tensor in _get_named_tensors(self.module).items()}
            with _use_seed(0, x.device):
                expected = self.forward_member({name: tensor[0].clone() for name, tensor in stacked.items()}, x)
            try:
                with _use_seed(0, x.device):
                    actual = self.forward_vmapped(stacked, x)
            except (RuntimeError, NotImplementedError):
                return False
            matches.append(torch.allclose(actual[1], expected, rtol=1e-3, atol=1e-5))
        return all(matches)

    def forward_member(self, weights: Tensors, x: Tensor) -> Tensor:
        """Return one member's logits [output, row] for x [row, feature]."""
        attributes = {path: weights[name] for path, name in self._weight_names.items()}
        output = functional_call(self.module, attributes, x.view(self.batch_shape), tie_weights=False)
        if not isinstance(output, Tensor) or output.numel() != len(x) * self._output_count or len(output) != len(x):
            actual = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise ValueError(f"the model must return a tensor of shape ({len(x)}, {self._output_count}), not {actual}")
        return output.reshape(len(x), self._output_count).T

    def forward_vmapped(self, weights: Tensors, x: Tensor) -> Tensor:
        """Return all members' logits [member, output, row], computed with `vmap`."""

        def forward_shared(member_weights: Tensors) -> Tensor:
            with SharedInputMode(*x.shape):
                return self.forward_member(member_weights, x)

        return vmap(forward_shared, randomness="same")(weights)

    def forward_members(self, weights: Tensors, x: Tensor) -> Tensor:
        """Return logits [member, output, row]. All members get the same random numbers and a private copy of x."""
        member_count = len(weights[self.trainable_names[0]])
        if member_count > 1 and self.uses_vmap:
            return self.forward_vmapped(weights, x.clone())
        outputs = []
        for member in range(member_count):
            with torch.random.fork_rng([x.device] if x.is_cuda else [], enabled=member < member_count - 1):
                outputs.append(
                    self.forward_member({name: tensor[member] for name, tensor in weights.items()}, x.clone())
                )
        return torch.stack(outputs)

    def count_row_values(self, member_count: int) -> int:
        """Return a constant, because the sizes of a module's activations are unknown."""
        return 512 * (member_count if self._reference.is_cuda else 1)

    def describe_state(self) -> object:
        """Return the numbers among the attributes of the module and its children, such as a count of steps."""
        values = [value for module in self.module.modules() for value in vars(module).values()]
        return [len(value) if isinstance(value, list) else value for value in values if isinstance(value, _STATE_TYPES)]

    def start_epoch(self, seed: int, epoch: int) -> None:
        """Seed torch's RNGs for `epoch`, and put the module in training mode."""
        self._set_mode(True)
        _seed_rngs(random_streams.draw_module_seed(seed, 0, epoch), self._reference.device)

    def forward_training(self, weights: Tensors, rows: Rows, draw_mask: MaskSource) -> Tensor:
        """Return the logits [member, output, row]. A module draws its own dropout masks."""
        return self.forward_members(weights, rows.x)

    def compute_logits(self, weights: Tensors, rows: Rows) -> Tensor:
        """Return the logits [member, output, row] in evaluation mode."""
        self._set_mode(False)
        with _use_seed(0, rows.x.device), torch.no_grad():
            return self.forward_members(weights, rows.x).contiguous()

    def _set_mode(self, is_training: bool) -> None:
        _ = self.uses_vmap  # evaluate it first, because that changes the mode
        self.module.train(is_training)

    def _build_module(self, torch_seed: int) -> nn.Module:
        with _use_seed(torch_seed, self._reference.device):
            module = self._module_factory(**self.arguments).to(self._reference.dtype)
            if any(nn.parameter.is_lazy(parameter) for parameter in module.parameters()):
                module.eval()(torch.zeros(2, *self.batch_shape[1:], dtype=self._reference.dtype))
        return module

    def _has_layer(self, layer_type: type | tuple[type, ...]) -> bool:
        return any(isinstance(layer, layer_type) for layer in self.module.modules())


def _seed_rngs(seed: int, device: torch.device) -> None:
    """Seed the CPU's generator and that of `device`. `torch.manual_seed` would also reseed every other GPU's."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


@contextmanager
def _use_seed(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's generators for the enclosed code, and restore the caller's states afterwards."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        _seed_rngs(seed, device)
        yield


def _map_attributes_to_weights(module: nn.Module) -> dict[str, str]:
    """Return, by the path of each attribute that holds a parameter or buffer, the name of that tensor.

    A child that has two paths is listed once, because `functional_call` would not restore its tensors otherwise.
    """
    names = {id(tensor): name for name, tensor in (*module.named_parameters(), *module.named_buffers())}
    return {
        path: names[id(tensor)]
        for prefix, child in module.named_modules()
        for list_tensors in (child.named_parameters, child.named_buffers)
        for path, tensor in list_tensors(prefix, recurse=False, remove_duplicate=False)
    }


def _get_named_tensors(module: nn.Module) -> Tensors:
    return {name: tensor.detach() for name, tensor in (*module.named_parameters(), *module.named_buffers())}
