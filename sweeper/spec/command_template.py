"""The value of `command`: a list of words with macros, which is executed without a shell."""

import json
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .yaml_document import suggest_name

MACRO_PATTERN = re.compile(r"\$(\$?)\{([^{}]*)\}")
"""Group 1 is not empty in the escaped form, `$${name}`."""
LIST_MACROS = ("args", "args_no_boolean_flags", "args_no_hyphens", "args_no_equals", "no_args")
"""Each expands to any number of words."""
_FIT_MACROS = ("seed", "candidate_id")
BUILTIN_MACROS = (*LIST_MACROS, "args_json", "args_json_file", *_FIT_MACROS)
VARIABLE_PREFIX = "envvar:"
SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".R", ".r", ".jl", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".lua", ".awk")
_ASSIGNMENT_PATTERN = re.compile(r"[A-Za-z_]\w*=")
_SHELL_NAMES = ("sh", "bash", "dash", "zsh", "ksh", "ash", "fish", "csh", "tcsh")
_SHELL_OPERATOR_PATTERN = re.compile(r"\|\|?|&&?|;|<|[12&]?>.*")


def parse_command(value: Any) -> Any:
    """Return the words of a string or a list, with `${args}` appended if no macro passes a parameter."""
    if value is None:
        return None
    words = shlex.split(value) if isinstance(value, str) else value
    if not (isinstance(words, list) and words and all(isinstance(word, str) and "\0" not in word for word in words)):
        raise ValueError("must be a command line such as `python train.py`, or a list of its words")
    if isinstance(value, str) and (operator := next(filter(_SHELL_OPERATOR_PATTERN.fullmatch, words), None)):
        raise ValueError(f"runs without a shell, so `{operator}` belongs in a script")
    has_parameters = any(
        name not in _FIT_MACROS and not name.startswith(VARIABLE_PREFIX) for name in list_macros(words)
    )
    shell_name = ["sh"] if find_shell_source_index(words) == len(words) - 1 else []  # the shell's $0
    return words if has_parameters else [*words, *shell_name, "${args}"]


def list_macros(words: Sequence[str]) -> list[str]:
    """Return the names of the macros that are expanded."""
    shell_index = find_shell_source_index(words)
    matches = (
        match for index, word in enumerate(words) if index != shell_index for match in MACRO_PATTERN.finditer(word)
    )
    return [match[2] for match in matches if not match[1]]


def list_variable_names(words: Sequence[str]) -> list[str]:
    """Return each NAME of `${envvar:NAME}`."""
    return [name.removeprefix(VARIABLE_PREFIX) for name in list_macros(words) if name.startswith(VARIABLE_PREFIX)]


def find_shell_source_index(words: Sequence[str]) -> int | None:
    """Return the index of the word that a shell interprets, as in `bash -c WORD`. It is never expanded."""
    is_shell_option = has_source_option = False
    for index, word in enumerate(words):
        if is_shell_option and (word.startswith(("-", "+")) or re.fullmatch(r"[-+][a-z]*[oO]", words[index - 1])):
            has_source_option |= bool(re.fullmatch(r"-[A-Za-z]*c[A-Za-z]*|--command", word))
        elif has_source_option:
            return index
        else:
            is_shell_option = os.path.basename(word) in _SHELL_NAMES
    return None


def iterate_template_errors(words: Sequence[str], parameter_names: Collection[str]) -> Iterator[str]:
    """Yield a message for each invalid macro. `parameter_names` are those that every candidate has."""
    known_names, shell_index = [*BUILTIN_MACROS, *parameter_names], find_shell_source_index(words)
    for index, word in enumerate(words):
        for match in MACRO_PATTERN.finditer(word):
            is_known = match[2] in known_names or match[2].startswith(VARIABLE_PREFIX)
            if index == shell_index:
                if is_known:
                    yield (
                        f"has {match[0]} in text that a shell interprets; pass it as a separate word after that text, "
                        'or read a parameter as "$SWEEPER_PARAM_name"'
                    )
            elif not match[1] and not is_known:
                hint = suggest_name(match[2], known_names) or f"; an environment variable is ${{envvar:{match[2]}}}"
                yield f"has {match[0]}, which is neither a macro nor a parameter of every candidate{hint}"
            elif not match[1] and match[2] in LIST_MACROS and match[0] != word:
                yield f"has {match[0]} inside {word!r}; it must be a separate word"
    program_index = find_program_index(words)
    if program_index == len(words) or words[program_index] in (f"${{{name}}}" for name in LIST_MACROS):
        yield "names no program"


def find_program_index(words: Sequence[str]) -> int:
    """Return the index of the first word after a leading `env` and the NAME=VALUE assignments."""
    index = int(len(words) > 1 and words[0] in ("env", "/usr/bin/env") and not words[1].startswith("-"))
    while index < len(words) and _ASSIGNMENT_PATTERN.match(words[index]):
        index += 1
    return index


def find_script_index(words: Sequence[str]) -> int | None:
    """Return the index of the word that is the path of the user's script or executable, if one can be identified.

    It depends only on the words, because an argument may name an output that exists only after the first run.
    """
    program_index = find_program_index(words)
    for index, word in list(enumerate(words))[program_index:]:
        if word in ("-c", "-e", "-m") or MACRO_PATTERN.search(word):
            break
        if word.endswith(SCRIPT_SUFFIXES) and not word.startswith("-"):
            return index
        if index > program_index and not word.startswith("-"):
            break
    program = words[program_index] if program_index < len(words) else ""
    is_installed = os.path.isabs(program) or program.startswith("~") or Path(program).parent.name == "bin"
    return program_index if "/" in program and not is_installed and "${" not in program else None


def nest_params(params: Mapping[str, Any], group_names: Collection[str]) -> dict[str, Any]:
    """Return `params`, with each `group.name` of a group in `group_names` moved into the mapping `group`."""
    nested_params: dict[str, Any] = {}
    for name, value in params.items():
        section, prefix = nested_params, ""
        for group_name in sorted((group for group in set(group_names) if name.startswith(f"{group}.")), key=len):
            section, prefix = section.setdefault(group_name.removeprefix(prefix), {}), f"{group_name}."
        section[name.removeprefix(prefix)] = value
    return nested_params


def expand_command(words: Sequence[str], params: Mapping[str, Any], macro_values: Mapping[str, Any]) -> list[str]:
    """Return the words with their macros replaced, in one pass, so that a value is never expanded or split.

    `macro_values` has the values that are not in `params`: `seed`, `candidate_id`, `args_json_file` and `envvar:NAME`.
    """
    word_lists = {
        "args": [f"--{name}={value}" for name, value in params.items()],
        "args_no_boolean_flags": [
            f"--{name}" if value is True else f"--{name}={value}"
            for name, value in params.items()
            if value is not False
        ],
        "args_no_hyphens": [f"{name}={value}" for name, value in params.items()],
        "args_no_equals": [word for name, value in params.items() for word in (f"--{name}", str(value))],
        "no_args": [],
    }
    values = {**macro_values, **params, "args_json": json.dumps(params)}
    shell_index, expanded_words = find_shell_source_index(words), []
    for index, word in enumerate(words):
        if index == shell_index:
            expanded_words.append(word)
        elif (whole_match := MACRO_PATTERN.fullmatch(word)) and not whole_match[1] and whole_match[2] in word_lists:
            expanded_words += word_lists[whole_match[2]]
        else:
            expanded_words.append(
                MACRO_PATTERN.sub(lambda match: match[0][1:] if match[1] else str(values[match[2]]), word)
            )
    return expanded_words
