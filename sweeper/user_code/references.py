"""Finds the project files that the user's code names, without running it."""

import ast
import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ..errors import InputError
from ..spec.code_inspection import UserCode, list_imported_files
from ..spec.command_template import SCRIPT_SUFFIXES

MAX_PATH_LENGTH = 255
MAX_SEARCH_DIRECTORIES = 50
_MAX_SCRIPT_BYTES = 2**20
_PATH_TOKEN_PATTERN = re.compile(r"[\w.][\w./+*-]*")


def find_referenced_files(code: UserCode, project_directory: Path) -> set[Path]:
    """Return the files outside `code` that its string literals name, or that it imports from a named directory.

    A literal is resolved against the project directory, the directory of its source file, and each directory
    that another literal names. Referenced Python files are searched in turn. Hidden files are never returned.

    A command's words count as literals, and so does every word of its scripts in other languages.
    """
    code_paths = {Path(code.root, path) for path in code.files}
    entry_path = Path(code.root, code.entry_file)
    referenced_paths = code_paths | _find_command_files(code.command_texts, project_directory)

    def is_source(path: Path) -> bool:
        is_script = path.suffix in SCRIPT_SUFFIXES or path == entry_path
        return path.suffix == ".py" or (bool(code.command_texts) and is_script)

    pending_sources = list(filter(is_source, referenced_paths))
    import_directories = {entry_path if entry_path.is_dir() else entry_path.parent}
    while pending_sources:
        source_path = pending_sources.pop()
        with suppress(InputError, SyntaxError, ValueError, OSError):  # an unparsable file references nothing
            literals = _list_path_literals(source_path)
            directories = {project_directory, source_path.parent}
            for _ in range(2):  # os.path.join("data", "raw", "rows.csv")
                named = {path for path in _resolve_literals(literals, directories) if os.path.isdir(path)}
                directories |= set(sorted(named)[:MAX_SEARCH_DIRECTORIES])
            import_directories |= directories
            paths = {path for path in _resolve_literals(literals, directories) if os.path.isfile(path)}
            for directory in import_directories if source_path.suffix == ".py" else ():
                paths.update(list_imported_files(source_path, directory))
            pending_sources += filter(is_source, paths - referenced_paths)
            referenced_paths |= paths
    return referenced_paths - code_paths


def _find_command_files(texts: tuple[str, ...], project_directory: Path) -> set[Path]:
    """Return the files that the texts name, by their path or as a Python module."""
    tokens = {token for text in texts for token in _PATH_TOKEN_PATTERN.findall(text)}
    module_paths = {
        token.replace(".", "/") + suffix for token in tokens for suffix in (".py", "/__init__.py", "/__main__.py")
    }
    literals = _select_relative_paths({*texts, *tokens, *module_paths})
    return set(filter(os.path.isfile, _resolve_literals(literals, {project_directory})))


def _list_path_literals(source_path: Path) -> set[str]:
    """Return the string literals that could be relative paths, and the words of those that could be commands."""
    if source_path.suffix != ".py":
        with source_path.open("rb") as file:
            content = file.read(_MAX_SCRIPT_BYTES)
        return _select_relative_paths(_PATH_TOKEN_PATTERN.findall("" if b"\0" in content else content.decode()))
    texts = {
        node.value
        for node in ast.walk(ast.parse(source_path.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.isprintable()
    }
    return _select_relative_paths(texts)


def _select_relative_paths(texts: Iterable[str]) -> set[str]:
    return {
        literal
        for text in texts
        if len(text) <= MAX_PATH_LENGTH
        for literal in (text, *(word for word in text.split() if word.endswith((".py", ".sh"))))
        if literal
        and not os.path.isabs(literal)
        and not any(part.startswith(".") and part != ".." for part in Path(literal).parts)
    }


def _resolve_literals(literals: set[str], directories: set[Path]) -> Iterator[Path]:
    for directory in directories:
        for literal in literals:
            is_pattern = "*" in os.path.basename(literal) and os.path.dirname(literal)
            for match in glob.glob(literal, root_dir=directory) if is_pattern else [literal]:
                yield Path(os.path.abspath(directory / match))
