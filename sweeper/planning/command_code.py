"""What identifies the results of a `command` before it has run: its words, its script and its variables."""

import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path

from ..spec.code_inspection import UserCode, collect_user_code
from ..spec.command_template import find_script_index, list_variable_names
from ..spec.sweep_spec import SweepSpec
from ..spec.yaml_document import YamlDocument


def collect_command_code(spec: SweepSpec) -> UserCode:
    """Return the script, its imports and `files`. The entry name is a hash of the command's other words."""
    assert spec.command is not None
    script_index = find_script_index(spec.command)
    entry_path = spec.resolve_path("." if script_index is None else spec.command[script_index])
    words = [None if index == script_index else word for index, word in enumerate(spec.command)]
    entry_name = hashlib.sha256(json.dumps([words, sorted(spec.nested)]).encode()).hexdigest()[:16]
    code = collect_user_code(Path(entry_path), entry_name, [Path(spec.resolve_path(path)) for path in spec.files])
    fixed_values, *blocks = spec.list_user_values()
    values = [*fixed_values.values(), *(value for block in blocks for axis in block.values() for value in axis)]
    return replace(code, command_texts=(*spec.command, *(value for value in values if isinstance(value, str))))


def read_command_variables(spec: SweepSpec, document: YamlDocument) -> dict[str, str]:
    """Return the value of each `${envvar:NAME}` by NAME, and add an error for each that is not set."""
    names = list_variable_names(spec.command or ())
    for name in set(names) - os.environ.keys():
        document.add_error(("command",), f"needs the environment variable {name}, which is not set")
    return {name: os.environ[name] for name in names if name in os.environ}
