"""Finds the RNGs and iterators that a loop's variables carry from epoch to epoch."""

from __future__ import annotations

import gc
import io
import logging
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from types import BuiltinMethodType, FunctionType, GeneratorType, MethodType, ModuleType, SimpleNamespace
from typing import Any
from weakref import ProxyTypes

import numpy as np

from .random_state import is_rng

_SAMPLE_SIZE = 200
"""A longer container is searched to its end only if one of its first items holds an RNG or an iterator."""
_MAX_DEPTH = 40
_IGNORED_TYPES: tuple[type, ...] = (
    str,
    bytes,
    int,
    float,
    type(None),
    np.generic,
    io.IOBase,
    logging.Logger,
    *ProxyTypes,
)
_LIBRARY_DIRECTORIES = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]) + "/")


def walk_objects(variables: Mapping[str, Any], enter_modules: bool = False) -> Iterator[tuple[str, Any]]:
    """Yield the objects reachable from `variables`, each with a path such as `loader.generator`.

    With `enter_modules`, the search includes the globals of the user's modules, but not of libraries.
    """
    visited: dict[int, Any] = {}  # the values keep temporary objects alive, so that no id is reused
    stateful_count = 0

    def visit(path: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
        nonlocal stateful_count
        if issubclass(type(value), _IGNORED_TYPES) or id(value) in visited or depth > _MAX_DEPTH:
            return
        visited[id(value)] = value
        yield path, value
        if _is_stateful(value):
            stateful_count += 1
            return
        initial_count = stateful_count
        is_container = issubclass(type(value), list | tuple | deque | dict)
        with suppress(Exception):  # an object that refuses inspection must not fail the user's loop
            for index, (key, child) in enumerate(_get_children(value, enter_modules)):
                if is_container and index == _SAMPLE_SIZE and stateful_count == initial_count:
                    break
                yield from visit(f"{path}.{key}", child, depth + 1)

    for name, value in variables.items():
        visited.clear()  # an object has a path from every variable, since aliases can differ on resuming
        yield from visit(name, value, 0)


def find_stateful_objects(variables: Mapping[str, Any], enter_modules: bool = False) -> dict[str, Any]:
    """Return the RNGs and open iterators among the results of `walk_objects`, by path."""
    return {path: value for path, value in walk_objects(variables, enter_modules) if _is_stateful(value)}


def find_module_rngs(namespace: dict[str, Any]) -> dict[str, Any]:
    """Return the RNGs in a module's globals, and in those of the user's modules that it imports, by path."""
    variables = SimpleNamespace(**{name: value for name, value in namespace.items() if name[:2] != "__"})
    matches = find_stateful_objects({"global": variables}, enter_modules=True)
    return {path: value for path, value in matches.items() if is_rng(value)}


def _get_children(value: Any, enter_modules: bool) -> Iterable[tuple[Any, Any]]:
    value_type = type(value)
    if issubclass(value_type, dict):
        keys = (key if isinstance(key, str | int) else index for index, key in enumerate(value))
        return zip(keys, dict.values(value), strict=False)
    if issubclass(value_type, list | tuple | deque):
        return enumerate(value)
    if value_type in (MethodType, BuiltinMethodType):
        return [("__self__", value.__self__)]
    if value_type is partial:
        return enumerate((value.func, value.args, value.keywords))
    if issubclass(value_type, ModuleType):
        items = vars(value).items() if enter_modules and _is_user_module(value) else ()
        return [(name, item) for name, item in items if not name.startswith("__")]
    if value_type is FunctionType:
        cells = [gc.get_referents(cell) for cell in value.__closure__ or ()]
        return enumerate((cells, value.__defaults__, sys.modules.get(value.__module__)))
    if issubclass(value_type, type):
        module = sys.modules.get(value.__module__)
        return [*vars(value).items(), ("module", module)] if module and _is_user_module(module) else []
    slots = getattr(value_type, "__slots__", ())
    attributes = list(getattr(value, "__dict__", {}).items()) if value_type.__dictoffset__ else []
    return attributes + [(name, getattr(value, name, None)) for name in slots if not name.startswith("__")]


def _is_user_module(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    return bool(file and not file.startswith(_LIBRARY_DIRECTORIES) and "-packages" not in file)


def _is_stateful(value: Any) -> bool:
    return is_rng(value) or _is_open_iterator(value)


def _is_open_iterator(value: Any) -> bool:
    if type(value) is GeneratorType:
        return value.gi_frame is not None
    return issubclass(type(value), Iterator)


def get_loop_iterators(generator: GeneratorType) -> list[Any]:
    """Return the iterators of the `for` loops in which `generator` is suspended, without enumerate or tqdm."""
    assert generator.gi_frame is not None
    ignored_ids = {id(value) for value in generator.gi_frame.f_locals.values()} | {id(generator.gi_yieldfrom)}
    # They are on the frame's value stack, which only the garbage collector exposes.
    return _unwrap_iterators(value for value in gc.get_referents(generator) if id(value) not in ignored_ids)


def _unwrap_iterators(values: Iterable[Any]) -> list[Any]:
    iterators = []
    for value in filter(_is_open_iterator, values):
        if type(value) in (enumerate, zip, islice):
            referents = gc.get_referents(value)
            parts = (part for item in referents for part in (item if type(item) is tuple else [item]))
            iterators += _unwrap_iterators(parts)
        elif type(value) is GeneratorType and value.gi_code.co_qualname.startswith("tqdm"):
            iterators += get_loop_iterators(value)
        else:
            iterators.append(value)
    return iterators
