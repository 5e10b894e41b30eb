"""A validated sweep file."""

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from ..data.source import BUILT_IN, PLACEHOLDERS, InMemoryRows, Source
from ..json_keys import pin_json_keys
from .candidates import select_user_params
from .code_inspection import CodeReference
from .command_template import find_script_index
from .search_space import Block, Range
from .settings import SweepSettings
from .trainer_type import TrainerType

DATA_PATH_KEYS = ("source", "validation", "test")
NON_FILE_SOURCES = (*BUILT_IN, *PLACEHOLDERS.values())
_DEFAULT_FINALIST_SEED_COUNT = 5


class SweepSpec(SweepSettings):
    """The settings, fixed parameters and search space of a sweep."""

    model_config = pin_json_keys(base_directory="folder")

    fixed: dict[str, Any]
    blocks: list[Block]
    base_directory: Path
    """The directory against which relative paths are resolved."""
    extension_names: tuple[str, ...] = ()
    """The extension parameters that the sweep uses and sweeper reads. Any other is an argument of the user's code."""

    @cached_property
    def swept_names(self) -> list[str]:
        """The parameters that differ between candidates, in the file's order."""
        names = dict.fromkeys(name for block in self.blocks for name in block)
        first_block = self.blocks[0]

        def is_swept(name: str) -> bool:
            axis = first_block.get(name)
            has_one_value = isinstance(axis, list) and len(axis) == 1
            return not has_one_value or any(repr(block.get(name)) != repr(axis) for block in self.blocks)

        return [name for name in names if is_swept(name)]

    @property
    def seed_count(self) -> int:
        """The number of seeds per candidate, or per finalist if there are finalists."""
        return self.replicates or (_DEFAULT_FINALIST_SEED_COUNT if self.finalists else 1)

    @property
    def code_reference(self) -> CodeReference | None:
        """The parsed value of `model` or `trainer`, if either is set."""
        text = self.model or self.trainer
        return CodeReference.parse(text) if text else None

    @property
    def tester_reference(self) -> CodeReference | None:
        """The parsed value of `tester`, if it is set."""
        return CodeReference.parse(self.tester) if self.tester else None

    def get_relative_tester_path(self) -> str:
        """Return the path of the tester's file, relative to `base_directory`."""
        assert self.tester_reference is not None
        return os.path.relpath(self.resolve_path(self.tester_reference.path), self.base_directory)

    @property
    def data_paths(self) -> dict[str, str]:
        """The unresolved paths of the data files, by their key under `data`. NON_FILE_SOURCES are omitted."""
        paths = {key: getattr(self.data, key, None) for key in DATA_PATH_KEYS}
        return {key: path for key, path in paths.items() if isinstance(path, str) and path not in NON_FILE_SOURCES}

    def rewrite_paths(self, rewrite: Callable[[str], str]) -> SweepSpec:
        """Return a copy in which `rewrite` has been applied to the path of every data and code file."""
        update: dict[str, Any] = {"files": list(map(rewrite, self.files))}
        if self.data:
            update["data"] = self.data.model_copy(update={key: rewrite(path) for key, path in self.data_paths.items()})
        if self.code_reference:
            update[self.trainer_type.value] = f"{rewrite(self.code_reference.path)}:{self.code_reference.name}"
        if self.command and (script_index := find_script_index(self.command)) is not None:
            update["command"] = words = list(self.command)
            path = rewrite(words[script_index])
            words[script_index] = path if "/" in path or "/" not in words[script_index] else f"./{path}"
        if self.tester_reference:
            update["tester"] = f"{rewrite(self.tester_reference.path)}:{self.tester_reference.name}"
        return self.model_copy(update=update)

    @property
    def trainer_type(self) -> TrainerType:
        """The trainer type that `model`, `trainer` and `command` select."""
        if self.command:
            return TrainerType.COMMAND
        return TrainerType.USER_MODULE if self.model else TrainerType.USER_LOOP if self.trainer else TrainerType.MLP

    def get_seed(self, replicate: int) -> int:
        """Return the training seed of a replicate."""
        return self.seed + replicate

    def list_user_values(self) -> list[dict[str, Any]]:
        """Return the fixed values and each block's listed values of the parameters of the user's code."""
        sections = [{name: axis for name, axis in block.items() if isinstance(axis, list)} for block in self.blocks]
        return [
            select_user_params(self.trainer_type, section, self.extension_names) for section in (self.fixed, *sections)
        ]

    def resolve_path(self, configured_path: str) -> str:
        """Return a path from the sweep file as an absolute path. URIs and NON_FILE_SOURCES are unchanged."""
        return resolve_path(self.base_directory, configured_path)

    def build_data_source(self, in_memory_rows: Mapping[str, InMemoryRows] | None = None) -> Source | None:
        """Return the `data` section as a Source with resolved paths, or None if there is none."""
        if (data := self.data) is None:
            return None
        validation, test = (
            self.resolve_path(split) if isinstance(split, str) else split for split in (data.validation, data.test)
        )
        options: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in data}
        options |= {"source": self.resolve_path(data.source), "validation": validation, "test": test}
        options["in_memory_rows"] = in_memory_rows or {}
        return Source(**options, fold_count=self.folds, keeps_column_order=self.code_reference is not None)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of an equivalent sweep file, without default settings."""
        settings = self.model_dump(
            exclude={"fixed", "blocks", "base_directory", "extension_names"}, exclude_defaults=True
        )
        blocks = [
            {
                name: axis.model_dump(exclude_defaults=True) if isinstance(axis, Range) else axis
                for name, axis in block.items()
            }
            for block in self.blocks
        ]
        return settings | {"fixed": self.fixed, "sweep": blocks if len(blocks) > 1 else blocks[0]}


def resolve_path(base_directory: Path, configured_path: str) -> str:
    """Return the absolute path relative to `base_directory`. URIs and NON_FILE_SOURCES are unchanged."""
    if configured_path in NON_FILE_SOURCES or "://" in configured_path:
        return configured_path
    return os.path.abspath(base_directory / os.path.expanduser(configured_path.replace("\\", "/")))
