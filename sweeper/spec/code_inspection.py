"""Static inspection of the user's code: its files, and the signature of its model's constructor."""

import ast
import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from ..errors import InputError
from .yaml_document import suggest_name

MAX_CODE_BYTES = 90 * 2**20
INJECTED_ARGUMENTS = ("input_shape", "in_features", "out_features")
"""The constructor arguments that sweeper supplies."""


class CodeReference(NamedTuple):
    """The value of `model` or `trainer`: file.py:name."""

    path: str
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the reference that `text` contains, without validating it."""
        path, _, name = text.rpartition(":")
        return cls(path, name)


@dataclass(frozen=True)
class ModelSignature:
    """The arguments of the user model's constructor. The defaults stand for an unknown signature."""

    argument_names: tuple[str, ...] = ()
    required_arguments: tuple[str, ...] = ()
    integer_arguments: tuple[str, ...] = ()
    accepts_any_keyword: bool = True
    """Whether it may accept keywords other than `argument_names`."""
    is_decorated: bool = False

    def accepts_keyword(self, name: str) -> bool:
        """Return whether the constructor may accept the keyword argument `name`."""
        return self.accepts_any_keyword or name in self.argument_names


@dataclass(frozen=True)
class UserCode:
    """The entry file, the local files that it imports, and those listed under `files`."""

    root: str
    entry_file: str
    """Relative to `root`, as the keys of `files` are."""
    entry_name: str
    files: dict[str, bytes]
    command_texts: tuple[str, ...] = ()
    """The words and the parameter values of a command, any of which may name a file."""

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the entry point and all files, independent of the line endings of Python files."""
        digest = hashlib.sha256(f"{self.entry_file}:{self.entry_name}".encode())
        for path, content in sorted(self.files.items()):
            normalized_content = content.replace(b"\r\n", b"\n") if path.endswith(".py") else content
            digest.update(hashlib.sha256(path.encode() + b"\0" + normalized_content).digest())
        return digest.hexdigest()[:16]

    def write_files(self, directory: Path) -> None:
        """Write all files under `directory`."""
        for path, content in self.files.items():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_bytes(content)


def collect_user_code(entry_path: Path, entry_name: str, extra_paths: Iterable[Path]) -> UserCode:
    """Read the entry file, `extra_paths`, and their transitive local imports.

    For a command without a script, `entry_path` is the project directory. Raises InputError if the total size
    exceeds MAX_CODE_BYTES.
    """
    entry_directory, paths = (entry_path, set()) if entry_path.is_dir() else (entry_path.parent, {entry_path})
    for path in extra_paths:
        paths |= (
            {child for child in path.rglob("*") if _is_included(child.relative_to(path)) and child.is_file()}
            if path.is_dir()
            else {path}
        )
    unparsed_paths = [path for path in paths if path.suffix == ".py"]
    while unparsed_paths:
        imported_paths = set(list_imported_files(unparsed_paths.pop(), entry_directory)) - paths
        paths |= imported_paths
        unparsed_paths += imported_paths
    if sum(path.stat().st_size for path in paths) > MAX_CODE_BYTES:
        raise InputError(
            f"the code and `files` exceed {MAX_CODE_BYTES >> 20} MiB; "
            "remove large data from `files`, and read it by path"
        )
    root = Path(os.path.commonpath([entry_directory, *(path.parent for path in paths)]))
    files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
    return UserCode(str(root), entry_path.relative_to(root).as_posix(), entry_name, files)


def parse_signature(file: Path, name: str) -> ModelSignature:
    """Return the signature of the class or function `name`. Raises InputError if `file` does not define it."""
    tree = parse_file(file)
    definition = next((node for node in reversed(tree.body) if getattr(node, "name", None) == name), None)
    if definition is None:
        bound_names = {
            getattr(node, "id", None) or getattr(node, "asname", None) or getattr(node, "name", None)
            for node in ast.walk(tree)
        }
        if name in bound_names or "*" in bound_names:
            return ModelSignature()
        defined_names = [node.name for node in tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef)]
        raise InputError(f"{file.name} defines no {name}{suggest_name(name, defined_names)}")
    start_index = 0
    if isinstance(definition, ast.ClassDef):
        definition = next((node for node in definition.body if getattr(node, "name", None) == "__init__"), None)
        start_index = 1  # skip `self`
    if not isinstance(definition, ast.FunctionDef):
        return ModelSignature()
    signature = definition.args
    padding = [None] * (len(signature.args) - len(signature.defaults))
    arguments = [*zip(signature.args, [*padding, *signature.defaults], strict=False)][start_index:]
    arguments += zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
    return ModelSignature(
        tuple(argument.arg for argument, _ in arguments),
        tuple(argument.arg for argument, default in arguments if default is None),
        tuple(argument.arg for argument, _ in arguments if getattr(argument.annotation, "id", None) == "int"),
        signature.kwarg is not None,
        bool(definition.decorator_list),
    )


def _is_included(relative_path: Path) -> bool:
    return not any(part.startswith(".") or part == "__pycache__" for part in relative_path.parts)


def parse_file(file: Path) -> ast.Module:
    """Return the syntax tree of a Python file. Raises InputError."""
    try:
        return ast.parse(file.read_bytes(), str(file))
    except SyntaxError as error:
        raise InputError(f"{file.name}:{error.lineno}: {error.msg}") from None
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None


def list_imported_files(file: Path, import_root: Path) -> Iterator[Path]:
    """Yield the files under `import_root` that the import statements of `file` can load."""
    for node in ast.walk(parse_file(file)):
        if isinstance(node, ast.Import):
            base_directory, modules = import_root, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base_directory = file.parents[node.level - 1] if 0 < node.level <= len(file.parents) else import_root
            modules = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
        else:
            continue
        for module in modules:
            directory = base_directory
            for part in module.split("."):
                yield from (
                    path for path in (directory / f"{part}.py", directory / part / "__init__.py") if path.is_file()
                )
                directory /= part
