"""Recognizes an Optuna `objective(trial)` under `trainer`, and writes the sweep file that it needs."""

import ast
import json
from pathlib import Path
from typing import Any

from .code_inspection import CodeReference, parse_file

_ARGUMENT_NAMES = {
    "suggest_categorical": ("name", "choices"),
    "suggest_int": ("name", "low", "high", "step", "log"),
    "suggest_discrete_uniform": ("name", "low", "high", "step"),
    **dict.fromkeys(("suggest_float", "suggest_uniform", "suggest_loguniform"), ("name", "low", "high")),
}


def describe_optuna_port(file: Path, reference: CodeReference) -> str | None:
    """Return an error message that shows the port, or None unless the function takes an Optuna trial."""
    tree = parse_file(file)
    function = next((node for node in reversed(tree.body) if getattr(node, "name", None) == reference.name), None)
    if not isinstance(function, ast.FunctionDef) or function.decorator_list:
        return None
    if not (arguments := [*function.args.posonlyargs, *function.args.args]):
        return None
    trial_name, nodes = arguments[0].arg, list(ast.walk(function))
    if any(isinstance(node, ast.Name) and node.id == trial_name and isinstance(node.ctx, ast.Store) for node in nodes):
        return None
    is_generator = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes)
    # An objective often passes its trial to other functions of its file.
    calls = _find_suggestions(tree if trial_name == "trial" and not is_generator else function, trial_name)
    if not calls:
        return None
    lines = [
        f"is an Optuna objective, but a trainer receives a dict. Add this to {reference.path}:",
        "    def fit(params):",
        f"        return {reference.name}(optuna.trial.FixedTrial(params))",
        "  and move the search space to the sweep file:",
        f"    trainer: {reference.path}:fit",
        "    metric: value",
        f"    goal: {'max' if _is_maximized(tree) else 'min'}  # the study's direction",
        "    search: {method: tpe, candidates: 100}",
        "    sweep:",
        *(f"      {entry}" for entry in dict.fromkeys(map(_format_entry, calls))),
    ]
    if any(isinstance(node, ast.Attribute) and node.attr == "should_prune" for node in ast.walk(tree)):
        lines.append("  To prune, `yield` a dict of metrics where it calls `report`, and set `halving: true`")
    return "\n".join(lines)


def _find_suggestions(root: ast.AST, trial_name: str) -> list[ast.Call]:
    calls = [
        node
        for node in ast.walk(root)
        if isinstance(node, ast.Call)
        and isinstance(node.func, ast.Attribute)
        and node.func.attr in _ARGUMENT_NAMES
        and getattr(node.func.value, "id", None) == trial_name
    ]
    return sorted(calls, key=lambda call: (call.lineno, call.col_offset))


def _is_maximized(tree: ast.Module) -> bool:
    keywords = (node for node in ast.walk(tree) if isinstance(node, ast.keyword) and node.arg == "direction")
    return any("maximize" in ast.unparse(keyword.value).lower() for keyword in keywords)


def _format_entry(call: ast.Call) -> str:
    """Return the line of `sweep` for one call, or a comment if its arguments are not literals."""
    assert isinstance(call.func, ast.Attribute)
    method = call.func.attr
    nodes = dict(zip(_ARGUMENT_NAMES[method], call.args, strict=False))
    nodes |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    try:
        values = {name: ast.literal_eval(node) for name, node in nodes.items()}
        name = values["name"]
        return f"{name if name.isidentifier() else json.dumps(name)}: {_format_axis(method, values)}"
    except ValueError, KeyError, TypeError, AttributeError:
        return f"# add each parameter of line {call.lineno}: {ast.unparse(call)}"


def _format_axis(method: str, values: dict[str, Any]) -> str:
    if method == "suggest_categorical":
        return json.dumps(list(values["choices"]))
    low, high, step, is_integer = values["low"], values["high"], values.get("step"), method == "suggest_int"
    options = ["scale: log"] if values.get("log") or method == "suggest_loguniform" else []
    if step and not (is_integer and step == 1):
        step_count = int((high - low) / step + 1e-9)
        high = round(low + step_count * step, 12)
        options.append(f"count: {step_count + 1}")
    options += ["integer: true"] * is_integer
    return f"{{{', '.join([f'min: {low}', f'max: {high}', *options])}}}"
