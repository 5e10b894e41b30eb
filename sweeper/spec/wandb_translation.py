"""Translates a W&B sweep file to sweeper's keys."""

import math
import re
from typing import Any, Literal

from pydantic import Field

from .command_template import BUILTIN_MACROS, MACRO_PATTERN, VARIABLE_PREFIX, find_shell_source_index, list_macros
from .section_validation import validate_section
from .settings import MAX_CANDIDATES, SettingsSection
from .wandb_parameters import ParameterTranslator
from .yaml_document import YamlDocument, suggest_name

DEFAULT_RUN_CAP = 100
_METHODS = {"grid": "grid", "random": "random", "bayes": "tpe"}
_DEFAULT_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]
_TRANSLATED_KEYS = ("program", "command", "method", "metric", "parameters", "early_terminate", "run_cap")
_IGNORED_KEYS = ("entity", "project", "description", "controller", "apiVersion")
_UNSUPPORTED_KEYS = ("job", "image_uri", "scheduler", "launch", "metrics")
_SHARED_KEYS = ("name", "seed", "replicates", "finalists", "time_limit", "files", "resources")
"""sweeper's keys that are valid in a W&B file."""
WANDB_KEYS = (*_TRANSLATED_KEYS, *_IGNORED_KEYS, *_UNSUPPORTED_KEYS)


class _Metric(SettingsSection):
    name: str = Field(min_length=1)
    goal: Literal["minimize", "maximize"] = "minimize"
    target: float | None = None
    impute: Any = None
    impute_while_running: Any = None


class _EarlyTerminate(SettingsSection):
    type: Literal["hyperband"]
    min_iter: int | None = Field(None, ge=1)
    max_iter: int | None = Field(None, ge=1)
    s: int | None = Field(None, ge=1, le=100)
    eta: float = Field(3, ge=1.5, le=100)
    strict: bool = False


def is_wandb_file(content: dict[str, Any]) -> bool:
    """Return whether the content of a sweep file is in W&B's format."""
    has_wandb_keys = "program" in content or ("method" in content and "parameters" in content)
    return has_wandb_keys and content.keys().isdisjoint(("data", "model", "trainer", "sweep", "fixed"))


def translate_document(document: YamlDocument) -> None:
    """Replace `document.content`. Raises InputError that names each invalid or unsupported key."""
    source = {key: value for key, value in document.content.items() if value is not None}
    for key in source:
        if key in _UNSUPPORTED_KEYS:
            document.add_error((key,), "is a W&B key that sweeper does not support; remove it")
        elif key not in (*WANDB_KEYS, *_SHARED_KEYS):
            hint = suggest_name(key, (*_TRANSLATED_KEYS, *_SHARED_KEYS))
            document.add_error((key,), f"is not a key of a W&B sweep file{hint}")
    ignored_keys = [key for key in source if key in _IGNORED_KEYS]
    content = {key: value for key, value in source.items() if key in _SHARED_KEYS}
    content["command"] = _translate_command(document, source)

    method = _METHODS.get(str(source.get("method")))
    if method is None:
        document.add_error(("method",), f"must be grid, random or bayes, not {source.get('method', 'missing')!s:.60}")
    translator = ParameterTranslator(document, is_grid=method == "grid")
    translator.translate_section(source.get("parameters"), ("parameters",))
    content |= {"fixed": translator.fixed, "sweep": translator.sweep, "nested": translator.group_names}
    content["search"] = _translate_search(document, method, source.get("run_cap"), translator)

    if "metric" not in source:
        document.add_error(("metric",), "is missing, and ranks the candidates; add it, or use `--set metric.name=loss`")
    elif metric := validate_section(_Metric, source["metric"], document, ("metric",)):
        content |= {"metric": metric.name, "goal": metric.goal[:3]}
        content["search"]["target"] = metric.target
        ignored_keys += [f"metric.{key}" for key in source["metric"] if key.startswith("impute")]
    if "early_terminate" in source and (
        settings := validate_section(_EarlyTerminate, source["early_terminate"], document, ("early_terminate",))
    ):
        content["halving"] = _translate_early_terminate(document, settings)
        ignored_keys += ["early_terminate.strict"] * settings.strict
        ignored_keys += ["early_terminate.s"] * bool(settings.s and not settings.max_iter)
        ignored_keys += ["early_terminate.min_iter"] * bool(settings.min_iter and settings.max_iter and settings.s)
    document.raise_errors()
    if ignored_keys:
        document.notes.append(f"Ignored W&B keys: {', '.join(ignored_keys)}")
    document.line_numbers.setdefault(("command",), document.line_numbers.get(("program",), 0))
    document.line_numbers["goal",] = document.line_numbers.get(("metric",), 0)
    document.content = content


def _translate_command(document: YamlDocument, source: dict[str, Any]) -> list[str]:
    """Resolve the macros that only W&B has, and escape those that W&B passes on, such as Hydra's."""
    command, program = source.get("command", _DEFAULT_COMMAND), source.get("program")
    if not isinstance(command, list) or any(isinstance(word, list | dict) for word in command):
        document.add_error(("command",), "must be a list with one word per item")
        return []
    words = document.restore_text(command, ("command",))
    if "${program}" in words and not isinstance(program, str):
        document.add_error(("program",), "must be the path of your script; add it, or use `--set program=train.py`")
    replacements = {"${env}": "env", "${interpreter}": "python", "${program}": str(program)}
    words = [replacements.get(word, str(word)) for word in words]

    def escape_macro(match: re.Match[str]) -> str:
        is_expanded = match[2] in BUILTIN_MACROS or match[2].startswith(VARIABLE_PREFIX)
        return match[0] if match[1] or is_expanded else f"${match[0]}"

    shell_index = find_shell_source_index(words)
    words = [
        word if index == shell_index else MACRO_PATTERN.sub(escape_macro, word) for index, word in enumerate(words)
    ]
    return (
        words if any("args" in name for name in set(list_macros(words)) & {*BUILTIN_MACROS}) else [*words, "${no_args}"]
    )


def _translate_search(
    document: YamlDocument, method: str | None, run_cap: Any, translator: ParameterTranslator
) -> dict[str, Any]:
    if run_cap is not None and not (type(run_cap) is int and 1 <= run_cap <= MAX_CANDIDATES):
        document.add_error(("run_cap",), f"must be an integer from 1 to {MAX_CANDIDATES:,}, not {run_cap!r:.60}")
        return {}
    axes = translator.sweep.values()
    point_count = math.prod(len(axis) if isinstance(axis, list) else math.inf for axis in axes)
    if method == "grid":
        if run_cap is None or run_cap >= point_count:
            return {"method": "grid"}
        document.notes.append(f"run_cap selects {run_cap:,} of the grid's {point_count:,} points at random")
        method = "random"
    elif run_cap is None and point_count > DEFAULT_RUN_CAP:
        document.notes.append(
            f"Without run_cap, W&B searches until it is stopped, and sweeper tries {DEFAULT_RUN_CAP} candidates; "
            "`--set run_cap=N` changes that"
        )
    candidate_count = run_cap or min(DEFAULT_RUN_CAP, point_count)
    return {"method": method, "candidates": candidate_count, "probabilities": translator.probabilities}


def _translate_early_terminate(document: YamlDocument, settings: _EarlyTerminate) -> dict[str, Any]:
    """Return the halving settings whose rungs are W&B's brackets."""
    if settings.max_iter and settings.s:
        rungs = {int(settings.max_iter / settings.eta**level + 1e-9) for level in range(1, settings.s + 1)}
    elif settings.max_iter and settings.min_iter:
        rungs = {int(settings.min_iter * settings.eta**level) for level in range(50)}
    elif settings.min_iter:
        return {"min_epochs": settings.min_iter, "factor": settings.eta}
    else:
        document.add_error(("early_terminate",), "needs min_iter, or max_iter and s")
        return {}
    valid_rungs = sorted(rung for rung in rungs if 0 < rung < settings.max_iter)
    if not valid_rungs:
        document.add_error(("early_terminate", "max_iter"), "leaves no bracket; raise it")
    return {"rungs": valid_rungs, "factor": settings.eta}
