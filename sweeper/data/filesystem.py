"""Files and directories, on this machine or in an object store."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

from sweeper.data.limits import check_byte_count
from sweeper.errors import InputError


def get_file_name(path: str) -> str:
    """Return the lowercase last component of a path or URI."""
    return PurePosixPath(_remove_query(path)).name.lower()


def get_suffix(path: str) -> str:
    """Return the lowercase extension of a path or URI, such as ".csv"."""
    return PurePosixPath(get_file_name(path)).suffix


@contextmanager
def open_file(path: str, open_local: Callable[[str, str], Any] = open) -> Iterator[Any]:
    """Yield a seekable binary file. An OSError, also while reading it, becomes an InputError."""
    with translate_os_errors(path):
        if "://" in path:
            filesystem, inner_path = resolve_uri(path)
            file = filesystem.open_input_file(inner_path)
        else:
            file = open_local(path, "rb")
        with file:
            file.seek(0, os.SEEK_END)
            check_byte_count(path, file.tell())
            if not file.tell():
                raise InputError(f"{path}: the file is empty.")
            file.seek(0)
            yield file


@contextmanager
def add_path_to_errors(path: str) -> Iterator[None]:
    """Turn a ValueError, which names only a column and a row, into an InputError that names `path`."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{path}: {error}.") from None


@contextmanager
def translate_os_errors(path: str) -> Iterator[None]:
    """Turn an OSError into an InputError that names `path`."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path}: no such file or directory.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}.") from None


def is_directory(path: str) -> bool:
    """Return whether a path or URI is an existing directory."""
    if "://" not in path:
        return os.path.isdir(path)
    from pyarrow.fs import FileType

    filesystem, inner_path = resolve_uri(path)
    with translate_os_errors(path):
        return filesystem.get_file_info(inner_path).type == FileType.Directory


def list_directory(path: str) -> dict[str, str]:
    """Map the name of each entry of a directory to its path or URI."""
    with translate_os_errors(path):
        if "://" in path:
            from pyarrow.fs import FileSelector

            filesystem, inner_path = resolve_uri(path)
            names = [entry.base_name for entry in filesystem.get_file_info(FileSelector(inner_path))]
        else:
            names = os.listdir(path)
    directory = _remove_query(path)
    return {name: f"{directory.rstrip('/')}/{name}{path.removeprefix(directory)}" for name in sorted(names)}


def resolve_uri(uri: str) -> tuple[Any, str]:
    """Return the `pyarrow.fs.FileSystem` of an object-store URI, and the path within it."""
    from pyarrow.fs import FileSystem

    if uri.startswith(("http://", "https://")):
        raise InputError(f"{uri}: HTTP URLs are not supported. Download the file and give its path.")
    try:
        return FileSystem.from_uri(uri)
    except (ValueError, NotImplementedError, ImportError) as error:
        raise InputError(f"{uri}: not a supported URI such as s3://bucket/key.csv: {error}") from None


def _remove_query(path: str) -> str:
    return path.partition("?")[0] if "://" in path else path
