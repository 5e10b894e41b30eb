"""Where a generator function's set-up ends and its epochs begin, from its syntax tree."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


@dataclass(frozen=True)
class EpochLoop:
    """Line numbers of a function's first loop that yields."""

    header_lines: range
    entry_line: int
    """The set-up ends when execution reaches this line or a later one."""
    work_lines: range
    """The body after its last early exit before a `yield`: an iteration that gets here trains an epoch."""
    resumable_lines: frozenset[int]
    """Of each `yield` that ends an iteration, so that entering the loop anew skips nothing."""
    counter_names: frozenset[str]
    """The target variables of a `for` loop that its body reads, other than to print them."""


@dataclass(frozen=True)
class GeneratorStructure:
    """A generator function has an epoch loop, delegates to another with `yield from`, or neither."""

    loop: EpochLoop | None = None
    delegation_lines: range = range(0)


def analyze_generator(code: CodeType) -> GeneratorStructure:
    """Return the structure of the function, or an empty one if its source is not available."""
    try:
        lines, _ = inspect.findsource(code)
        return _analyze_source("".join(lines), code.co_name, code.co_firstlineno)
    except (OSError, SyntaxError):
        return GeneratorStructure()


@lru_cache(maxsize=32)
def _analyze_source(source: str, name: str, first_line: int) -> GeneratorStructure:
    for function in ast.walk(ast.parse(source)):
        if (
            isinstance(function, ast.FunctionDef)
            and function.name == name
            and min([function.lineno, *(node.lineno for node in function.decorator_list)]) == first_line
        ):
            for node in _walk_scope(function):
                if isinstance(node, ast.YieldFrom):
                    return GeneratorStructure(delegation_lines=_get_lines(node))
                if isinstance(node, ast.For | ast.While) and (yield_lines := _find_lines(node, ast.Yield)):
                    return GeneratorStructure(_describe_loop(node, min(yield_lines)))
    return GeneratorStructure()


def _describe_loop(loop: ast.For | ast.While, first_yield_line: int) -> EpochLoop:
    body_line = loop.body[0].lineno
    exit_lines = [line for line in _find_exit_lines(loop) if line < first_yield_line]
    return EpochLoop(
        header_lines=range(loop.lineno, body_line),
        # The iterable of `for` is evaluated once, but the condition of `while` in every epoch.
        entry_line=body_line if isinstance(loop, ast.For) else loop.lineno,
        work_lines=range(max(exit_lines, default=body_line - 1) + 1, _get_lines(loop.body[-1]).stop),
        resumable_lines=frozenset(_find_final_yield_lines(loop.body)),
        counter_names=frozenset(_find_counter_names(loop) if isinstance(loop, ast.For) else ()),
    )


def _find_counter_names(loop: ast.For) -> set[str]:
    def list_names(root: ast.AST) -> set[str]:
        return {node.id for node in ast.walk(root) if isinstance(node, ast.Name)}

    return list_names(loop.target) & {name for line in loop.body if not _is_print(line) for name in list_names(line)}


def _find_exit_lines(loop: ast.For | ast.While) -> set[int]:
    inner_loops = [node for node in _walk_scope(loop) if isinstance(node, ast.For | ast.While)]
    inner_breaks = {line for inner in inner_loops for line in _find_lines(inner, ast.Break)}
    return _find_lines(loop, ast.Break) - inner_breaks | _find_lines(loop, ast.Return)


def _find_final_yield_lines(body: list[ast.stmt]) -> Iterator[int]:
    """Yield the lines of each `yield` after which `body` does nothing but print."""
    for index, statement in enumerate(body):
        following = next((other for other in body[index + 1 :] if not _is_print(other)), None)
        if following is not None and not isinstance(following, ast.Continue):
            continue
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Yield):
            yield from _get_lines(statement)
        elif isinstance(statement, ast.If):
            yield from _find_final_yield_lines(statement.body)
            yield from _find_final_yield_lines(statement.orelse)
        elif isinstance(statement, ast.With):
            yield from _find_final_yield_lines(statement.body)
        elif isinstance(statement, ast.Try) and not statement.finalbody:
            yield from _find_final_yield_lines(statement.orelse or statement.body)


def _is_print(statement: ast.stmt) -> bool:
    calls = [ast.unparse(node.func) for node in ast.walk(statement) if isinstance(node, ast.Call)]
    return isinstance(statement, ast.Expr) and calls == ["print"]


def _find_lines(root: ast.AST, node_type: type[ast.stmt | ast.expr]) -> set[int]:
    return {node.lineno for node in _walk_scope(root) if isinstance(node, node_type)}


def _get_lines(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _walk_scope(root: ast.AST) -> Iterator[ast.AST]:
    """Yield the descendants of `root` in source order, without those of nested functions and classes."""
    for node in ast.iter_child_nodes(root):
        if not isinstance(node, _SCOPES):
            yield node
            yield from _walk_scope(node)
