"""The arguments and environment variables through which a command receives a candidate."""

import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..spec.command_template import VARIABLE_PREFIX, expand_command, find_program_index, nest_params


class Invocation(NamedTuple):
    """A command with its macros expanded."""

    arguments: list[str]
    assignments: dict[str, str]
    """The NAME=VALUE words that precede the program."""
    variables: dict[str, str]
    """The environment variables that describe the candidate."""


@dataclass(frozen=True)
class CommandSettings:
    """The values of `command` and `nested`, and of each `${envvar:NAME}` by NAME."""

    words: list[str]
    group_names: list[str]
    variables: dict[str, str]

    def build_invocation(self, params: dict[str, Any], candidate_id: str, seed: int, params_path: str) -> Invocation:
        """Return the invocation for one fit. The caller writes SWEEPER_PARAMS to `params_path`."""
        nested_params = nest_params(params, self.group_names)
        macro_values = {VARIABLE_PREFIX + name: value for name, value in self.variables.items()}
        macro_values |= {"seed": str(seed), "candidate_id": candidate_id, "args_json_file": params_path} | params
        # The template determines where the program starts, so that no value is taken for an assignment.
        program_index = find_program_index(self.words)
        prefix, arguments = (
            expand_command(words, nested_params, macro_values)
            for words in (self.words[:program_index], self.words[program_index:])
        )
        variables = {
            f"SWEEPER_PARAM_{re.sub(r'[^A-Za-z0-9]', '_', name)}": str(value) for name, value in params.items()
        }
        variables |= {
            "SWEEPER_PARAMS": json.dumps(nested_params),
            "SWEEPER_SEED": str(seed),
            "SWEEPER_CANDIDATE_ID": candidate_id,
        }
        return Invocation(arguments, dict(word.split("=", 1) for word in prefix if "=" in word), variables)
