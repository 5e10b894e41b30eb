"""The state of Python's, numpy's and torch's random number generators (RNGs), as JSON text."""

from __future__ import annotations

import importlib.machinery
import json
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

RandomStates = dict[str, str]
"""Serialized states by RNG name."""

_NUMPY_TYPES = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, np.random.SeedSequence)


def is_rng(value: Any) -> bool:
    """Return whether `value` is an RNG with a readable state."""
    torch = sys.modules.get("torch")
    if issubclass(type(value), random.Random):
        return not isinstance(value, random.SystemRandom)
    return issubclass(type(value), _NUMPY_TYPES) or (torch is not None and type(value) is torch.Generator)


def get_rng_state(rng: Any) -> str:
    """Return the state of an RNG object, or of the module `random` or `numpy.random`."""
    state: dict[str, Any]
    if isinstance(rng, np.random.Generator):
        return get_rng_state(rng.bit_generator)
    if rng is random or isinstance(rng, random.Random):
        state = {"python": rng.getstate()}
    elif rng is np.random or isinstance(rng, np.random.RandomState):
        state = {"legacy": rng.get_state(legacy=False)}
    elif isinstance(rng, np.random.BitGenerator):
        state = {"numpy": rng.state, "spawned": getattr(rng.seed_seq, "n_children_spawned", 0)}
    elif isinstance(rng, np.random.SeedSequence):
        state = {"spawned": rng.n_children_spawned}
    else:
        state = {"torch": rng.get_state().numpy().tobytes().hex()}
    return json.dumps(state, default=lambda array: array.tolist())


def set_rng_state(rng: Any, serialized: str) -> None:
    """Apply a result of `get_rng_state`. numpy's spawn count is read-only, and stays as it is."""
    state = json.loads(serialized)
    if "python" in state:
        version, words, gaussian = state["python"]
        rng.setstate((version, tuple(words), gaussian))
    elif "legacy" in state:
        rng.set_state(state["legacy"])
    elif "numpy" in state:
        getattr(rng, "bit_generator", rng).state = state["numpy"]
    elif "torch" in state:
        import torch

        rng.set_state(torch.frombuffer(bytearray.fromhex(state["torch"]), dtype=torch.uint8))


class GlobalRngs:
    """The process-wide RNGs of one fit. A torch RNG that is unused since seeding has no entry."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def seed(self) -> None:
        """Seed `random`, numpy and, if it is imported, torch on every device."""
        random.seed(self._seed)
        np.random.seed(self._seed % 2**32)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(self._seed)

    @contextmanager
    def seed_torch_on_import(self) -> Iterator[None]:
        """Seed torch as soon as the enclosed code imports it."""
        finder = _TorchImportHook(self._seed)
        sys.meta_path.insert(0, finder)
        try:
            yield
        finally:
            sys.meta_path.remove(finder)

    def get_states(self) -> RandomStates:
        """Return the states under the names `random`, `numpy`, `torch:cpu` and `torch:cuda:<index>`."""
        states = {"random": get_rng_state(random), "numpy": get_rng_state(np.random)}
        for name, rng in _get_torch_rngs().items():
            seeded = type(rng)(rng.device).manual_seed(self._seed)
            if (state := get_rng_state(rng)) != get_rng_state(seeded):
                states[name] = state
        return states

    def set_states(self, states: RandomStates) -> None:
        """Apply a result of `get_states`. States of CUDA devices that this node lacks are ignored."""
        set_rng_state(random, states["random"])
        set_rng_state(np.random, states["numpy"])
        if any(name.startswith("torch:") for name in states):
            import torch

            if any(name.startswith("torch:cuda") for name in states) and torch.cuda.is_available():
                torch.cuda.init()
        for name, rng in _get_torch_rngs().items():
            if name in states:
                set_rng_state(rng, states[name])
            else:
                rng.manual_seed(self._seed)


def _get_torch_rngs() -> dict[str, Any]:
    if (torch := sys.modules.get("torch")) is None:
        return {}
    cuda_rngs = {f"torch:cuda:{index}": rng for index, rng in enumerate(torch.cuda.default_generators)}
    return {"torch:cpu": torch.default_generator} | cuda_rngs


class _TorchImportHook:
    """A meta path finder that seeds torch after its module has been executed."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == "torch" else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_seed(module: ModuleType) -> None:
            execute(module)
            module.manual_seed(self._seed)

        spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec
