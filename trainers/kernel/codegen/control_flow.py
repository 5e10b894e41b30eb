"""Run-time loops, branches and calls. The body of a `for` over one of these generators is traced once per yield."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from llvmlite import ir

from .values import INT64, Pointer, Value, Variable, convert, promote, trace


def loop(start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
    """Loop over `range(start, stop, step)`, where `step` is positive."""
    builder, counter = trace.builder, Variable(start, INT64)
    header, body, end = (builder.append_basic_block() for _ in range(3))
    builder.branch(header)
    builder.position_at_end(header)
    index = counter.value
    builder.cbranch((index < stop).raw, body, end)
    builder.position_at_end(body)
    yield index
    counter.value = Value(builder.add(*promote(index, step), flags=["nsw"]))
    builder.branch(header)
    builder.position_at_end(end)


def loop_blocks(start: Any, stop: Any, size: Any) -> Iterator[tuple[Value, Value]]:
    """Loop over the start and the length of consecutive blocks. Only the last one is shorter than `size`."""
    for index in loop(start, stop, size):
        yield index, minimum(stop - index, size)


def when(condition: Value) -> AbstractContextManager:
    """Run the `with` block only if `condition` holds."""
    return trace.builder.if_then(condition.raw)


def branch(condition: Value) -> Iterator[bool]:
    """Specialize the body for both values of `condition`."""
    with trace.builder.if_else(condition.raw) as blocks:
        for is_true, block in zip((True, False), blocks, strict=True):
            with block:
                yield is_true


def switch(index: Value, cases: Iterable[Any]) -> Iterator[Any]:
    """Specialize the body for each of `cases`, and run the one at `index`."""
    builder = trace.builder
    end = builder.append_basic_block()
    instruction = builder.switch(index.raw, end)
    for case_index, case in enumerate(cases):
        instruction.add_case(INT64(case_index), block := builder.append_basic_block())
        builder.position_at_end(block)
        yield case
        builder.branch(end)
    builder.position_at_end(end)


def select(condition: Value, if_true: Any, if_false: Any) -> Value:
    """Choose between two values, in each lane."""
    return Value(trace.builder.select(condition.raw, *promote(if_true, if_false)))


def minimum(value: Value, limit: Any) -> Value:
    """Return the smaller operand, or `value` if either is NaN."""
    return select(value > limit, limit, value)


def maximum(value: Value, limit: Any) -> Value:
    """Return the larger operand, or `value` if either is NaN."""
    return select(value < limit, limit, value)


def define_function(module: ir.Module, name: str, types: list[ir.Type], trace_body: Callable[..., None]) -> ir.Function:
    """Return a function without a result, whose body `trace_body` emits from the raw arguments."""
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), types), module.scope.deduplicate(name))
    function.attributes.add("nounwind")
    entry, body = function.append_basic_block(), function.append_basic_block()
    ir.IRBuilder(entry).branch(body)
    caller, trace.builder = getattr(trace, "builder", None), ir.IRBuilder(body)
    trace_body(*function.args)
    trace.builder.ret_void()
    trace.builder = caller
    return function


def subroutine(function: Callable[..., None]) -> Callable[..., None]:
    """Emit `function` once and call it, instead of inlining it. Its arguments may be named tuples of values.

    A Python int is passed as a run-time value, but each value of a bool gets its own specialization.
    """

    @functools.wraps(function)
    def call_function(*arguments: Any) -> None:
        leaves = list(_iterate_leaves(arguments))
        raws = [_to_raw(leaf) for leaf in leaves if not isinstance(leaf, bool)]
        key = function, *(leaf for leaf in leaves if isinstance(leaf, bool))
        if key not in trace.subroutines:
            trace.subroutines[key] = definition = define_function(
                trace.builder.module,
                function.__name__,
                [raw.type for raw in raws],
                lambda *parameters: function(*_replace_leaves(arguments, iter(parameters))),
            )
            definition.linkage = "internal"
            definition.attributes.add("noinline")
        trace.builder.call(trace.subroutines[key], raws)

    return call_function


def _to_raw(leaf: Any) -> ir.Value:
    return (convert(leaf, INT64) if isinstance(leaf, int) else leaf).raw


def _iterate_leaves(node: Any) -> Iterator[Any]:
    if isinstance(node, tuple):
        for child in node:
            yield from _iterate_leaves(child)
    else:
        yield node


def _replace_leaves(node: Any, parameters: Iterator[ir.Value]) -> Any:
    if isinstance(node, tuple):
        return getattr(node, "_make", tuple)([_replace_leaves(child, parameters) for child in node])
    if isinstance(node, Pointer):
        return Pointer(next(parameters), node.element_type)
    return node if isinstance(node, bool) else Value(next(parameters))
