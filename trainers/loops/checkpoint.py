"""A loop's checkpoint as safetensors, so that nothing is ever unpickled."""

from __future__ import annotations

import json
import random
import sys
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from .random_state import RandomStates, get_rng_state, is_rng, set_rng_state

_LAYOUT, _RESUME = "layout", "resume"
_DICT_TYPES: dict[str, type[dict[Any, Any]]] = {dict_type.__name__: dict_type for dict_type in (Counter, OrderedDict)}
_DEFAULT_FACTORIES = {factory.__name__: factory for factory in (list, dict, int, float)}
_IMMUTABLE_KINDS = ("plain", "scalar", "tuple")


@dataclass
class LoopCheckpoint:
    """What a loop needs to continue after the `yield` of `epoch`."""

    epoch: int
    state: dict[str, Any]
    """The loop's `state` argument."""
    random_states: RandomStates | None
    """At that `yield`. None in a checkpoint that holds only `state`."""
    setup_states: dict[str, RandomStates]
    """Before each line of the set-up on the loop's first run, in order of execution."""
    loop_counters: dict[str, int] = field(default_factory=dict)
    """The epoch loop's integer variables that its body reads, at that `yield`."""


def serialize_checkpoint(checkpoint: LoopCheckpoint) -> bytes:
    """Return the checkpoint's bytes. Raise TypeError if `state` holds an unsupported type."""
    arrays: dict[str, Any] = {}
    layout = _encode_value(checkpoint.state, arrays, {})
    indices: dict[str, int] = {}  # most lines change no state, so each distinct one is stored once
    setup = {
        line: {name: indices.setdefault(state, len(indices)) for name, state in states.items()}
        for line, states in checkpoint.setup_states.items()
    }
    resume = [checkpoint.epoch, checkpoint.random_states, setup, list(indices), checkpoint.loop_counters]
    for name, document in ((_LAYOUT, layout), (_RESUME, resume)):
        arrays[name] = np.frombuffer(bytearray(json.dumps(document).encode()), np.uint8)
    if all(isinstance(array, np.ndarray) for array in arrays.values()):
        return safetensors.numpy.save(arrays)
    import torch
    from safetensors.torch import save

    return save({name: torch.as_tensor(array) for name, array in arrays.items()})


def deserialize_checkpoint(content: bytes, default_epoch: int) -> LoopCheckpoint:
    """Return the checkpoint. `default_epoch` applies to one that holds only `state`."""
    documents = {
        name: bytes(entry["data"]) for name, entry in safetensors.deserialize(content) if name in (_LAYOUT, _RESUME)
    }
    arrays: dict[str, Any]
    if b'["tensor", ' in documents[_LAYOUT]:
        from safetensors.torch import load

        arrays = load(content)
    else:
        arrays = safetensors.numpy.load(content)
    state = _decode_value(json.loads(documents[_LAYOUT]), arrays, [])
    if _RESUME not in documents:
        return LoopCheckpoint(default_epoch, state, None, {})
    epoch, random_states, setup, distinct_states, loop_counters = json.loads(documents[_RESUME])
    setup_states = {
        line: {name: distinct_states[index] for name, index in indices.items()} for line, indices in setup.items()
    }
    return LoopCheckpoint(epoch, state, random_states, setup_states, loop_counters)


def _encode_value(value: Any, arrays: dict[str, Any], indices: dict[int, int]) -> list[Any]:
    """Return [kind, content, *options], and add the arrays and tensors of `value` to `arrays`.

    `indices` numbers the mutable objects by id, so that one which occurs twice is restored as one object.
    """
    if id(value) in indices:
        return ["reference", indices[id(value)]]
    encoded = _encode_content(value, arrays, indices)
    if encoded[0] not in _IMMUTABLE_KINDS:
        indices[id(value)] = len(indices)
    return encoded


def _encode_content(value: Any, arrays: dict[str, Any], indices: dict[int, int]) -> list[Any]:
    name, torch = str(len(arrays)), sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        arrays[name] = value.detach().to("cpu", copy=True).contiguous()
        is_parameter = isinstance(value, torch.nn.Parameter)
        return ["tensor", name, str(value.device), value.requires_grad and value.is_leaf, is_parameter]
    if isinstance(value, np.ndarray | np.number | np.bool_) and value.dtype.kind in "biufc":
        arrays[name] = np.array(value, order="C")
        return ["array" if isinstance(value, np.ndarray) else "scalar", name]
    if isinstance(value, dict):
        items = [[_encode_value(part, arrays, indices) for part in pair] for pair in value.items()]
        factory = value.default_factory if isinstance(value, defaultdict) else None
        return ["dict", items, type(value).__name__, getattr(factory, "__name__", "")]
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return [kind, [_encode_value(item, arrays, indices) for item in value]]
    if value is None or isinstance(value, str | int | float):
        return ["plain", value]
    if isinstance(value, np.random.Generator):
        seed_sequence = getattr(value.bit_generator.seed_seq, "state", {})
        return ["rng", get_rng_state(value), json.dumps(seed_sequence, default=lambda item: item.tolist())]
    if is_rng(value) and not isinstance(value, np.random.BitGenerator | np.random.SeedSequence):
        return ["rng", get_rng_state(value), str(getattr(value, "device", ""))]
    raise TypeError(
        "`state` holds tensors, numeric arrays, numbers, text, random number generators, lists and dicts, "
        f"not {type(value).__name__}. For a module or an optimizer, store its state_dict()."
    )


def _decode_value(encoded: list[Any], arrays: dict[str, Any], values: list[Any]) -> Any:
    """`values` collects the mutable objects, in the order in which `_encode_value` numbered them."""
    if encoded[0] == "reference":
        return values[encoded[1]]
    value = _decode_content(encoded, arrays, values)
    if encoded[0] not in _IMMUTABLE_KINDS:
        values.append(value)
    return value


def _decode_content(encoded: list[Any], arrays: dict[str, Any], values: list[Any]) -> Any:
    kind, content, *options = encoded
    if kind == "tensor":
        return _restore_tensor(arrays[content], *options)
    if kind in ("array", "scalar"):
        array = np.asarray(arrays[content])
        return array if kind == "array" else array[()]
    if kind == "dict":
        items = {_decode_value(key, arrays, values): _decode_value(item, arrays, values) for key, item in content}
        return _restore_dict(items, *options)
    if kind in ("list", "tuple"):
        return (list if kind == "list" else tuple)(_decode_value(item, arrays, values) for item in content)
    return _create_rng(content, *options) if kind == "rng" else content


def _restore_dict(items: dict[Any, Any], type_name: str = "dict", factory_name: str = "") -> dict[Any, Any]:
    if factory_name in _DEFAULT_FACTORIES:
        return defaultdict(_DEFAULT_FACTORIES[factory_name], items)
    return _DICT_TYPES[type_name](items) if type_name in _DICT_TYPES else items


def _restore_tensor(tensor: Any, device: str = "cpu", requires_grad: bool = False, is_parameter: bool = False) -> Any:
    import torch

    if device.startswith("cuda") and torch.cuda.is_available():
        tensor = tensor.to(device)
    return torch.nn.Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad)


def _create_rng(serialized: str, argument: str) -> Any:
    """`argument` is numpy's seed sequence as JSON, or torch's device."""
    state = json.loads(serialized)
    rng: Any
    if "python" in state:
        rng = random.Random()
    elif "legacy" in state:
        rng = np.random.RandomState(getattr(np.random, state["legacy"]["bit_generator"])())
    elif "numpy" in state:
        seed_sequence = np.random.SeedSequence(**json.loads(argument))
        rng = np.random.Generator(getattr(np.random, state["numpy"]["bit_generator"])(seed_sequence))
    else:
        import torch

        rng = torch.Generator(argument)
    set_rng_state(rng, serialized)
    return rng
