"""Determines which extension parameters a sweep uses, and refuses parameters that can have no effect."""

from typing import Any

from .block_values import BlockValues, list_block_values
from .dependencies import DEPENDENCIES
from .parameter_parsing import ParameterScope
from .parameters import EXTENSION_NAMES
from .search_space import Block
from .yaml_document import YamlDocument


def list_extension_names(
    document: YamlDocument, scope: ParameterScope, fixed: dict[str, Any], blocks: list[Block]
) -> tuple[str, ...]:
    """Return the value of `SweepSpec.extension_names`. `adamw` uses `weight_decay` even if the file omits it."""
    names = {name for section in (fixed, *blocks) for name in section if scope.find_parameter(name)}
    for block in [] if scope.has_custom_trainer else list_block_values(document, fixed, blocks, ()):
        if "adamw" in block.get_values("optimizer"):
            names.add("weight_decay")
            if block.is_configured("weight_decay") and not scope.find_parameter("weight_decay"):
                document.add_error(
                    block.get_key_path("weight_decay"),
                    "is both a parameter of adamw and a keyword that the model accepts; "
                    "rename the constructor's argument, or replace its **kwargs with named arguments",
                )
    return tuple(name for name in EXTENSION_NAMES if name in names)


def check_dependencies(document: YamlDocument, blocks: list[BlockValues]) -> None:
    """Add an error for each parameter that is set, but has no effect on any candidate."""
    for name, dependency in DEPENDENCIES.items():
        setting_blocks = [
            block
            for block in blocks
            if block.is_configured(name)
            and (name not in EXTENSION_NAMES or name in block.extension_names)
            and any(value != dependency.inactive_value for value in block.get_values(name))
        ]
        controller_values = [value for block in setting_blocks for value in block.get_values(dependency.controller)]
        is_valid_in_first_release = name == "momentum" and "adam" in controller_values
        if (
            controller_values
            and not any(map(dependency.is_active, controller_values))
            and not is_valid_in_first_release
        ):
            document.add_error(
                setting_blocks[0].get_key_path(name),
                f"has no effect under {dependency.controller}: {controller_values[0]}; "
                f"{dependency.remedy}, or remove it",
            )
