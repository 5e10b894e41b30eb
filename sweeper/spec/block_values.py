"""Looks up the values that one block of a sweep gives a parameter, with their location in the sweep file."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from .parameters import PARAMETERS
from .search_space import Block, Range
from .yaml_document import KeyPath, YamlDocument


@dataclass(frozen=True)
class BlockValues:
    """The values of one block, completed by `fixed` and the defaults."""

    block: Block
    fixed: dict[str, Any]
    block_path: KeyPath
    extension_names: Collection[str]

    def get_values(self, name: str) -> list[Any]:
        """Return the values that sweeper reads for a declared parameter. A range is represented by its bounds."""
        parameter = PARAMETERS[name]
        if parameter.is_extension and name not in self.extension_names:
            return [parameter.default]
        if (axis := self.block.get(name)) is None:
            return [self.fixed.get(name, parameter.default)]
        return [axis.min, axis.max] if isinstance(axis, Range) else axis

    def get_key_path(self, name: str) -> KeyPath:
        """Return the location of the parameter's values."""
        return (*self.block_path, name) if name in self.block else ("fixed", name)

    def is_configured(self, name: str) -> bool:
        """Return whether the block or `fixed` sets the parameter."""
        return name in self.block or name in self.fixed

    def differs_from_default(self, name: str) -> bool:
        """Return whether sweeper reads any value other than the parameter's default."""
        return any(value != PARAMETERS[name].default for value in self.get_values(name))


def list_block_values(
    document: YamlDocument, fixed: dict[str, Any], blocks: list[Block], extension_names: Collection[str]
) -> list[BlockValues]:
    """Return the values of each block."""
    is_block_list = isinstance(document.content.get("sweep"), list)
    return [
        BlockValues(block, fixed, ("sweep", index) if is_block_list else ("sweep",), extension_names)
        for index, block in enumerate(blocks)
    ]
