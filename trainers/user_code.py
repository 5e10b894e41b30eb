"""Imports a user's `file.py:name`, and formats its errors without the frames of sweeper and torch."""

from __future__ import annotations

import importlib.util
import os
import sys
import traceback
import zlib
from pathlib import Path
from typing import Any

_PACKAGE_DIRECTORY = str(Path(__file__).parent)


def load_user_object(file: Path, name: str, alias_directory: Path | None = None) -> Any:
    """Import `file` under a private module name, with the files beside it first on the path, and return `name`.

    With `alias_directory`, a module of that name is written there, by which a child process that is not forked,
    such as a DataLoader's worker, can import the file too.
    """
    module_name = f"_user_{zlib.crc32(bytes(file)):08x}_{file.stem.replace('.', '_')}"
    if alias_directory:
        _write_alias_module(alias_directory / f"{module_name}.py", file)
    if module_name not in sys.modules:
        sys.path.insert(0, str(file.parent))
        spec = importlib.util.spec_from_file_location(module_name, file)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[module_name]
            raise
    return getattr(sys.modules[module_name], name)


def _write_alias_module(alias_path: Path, file: Path) -> None:
    temporary_path = alias_path.with_suffix(f".{os.getpid()}")
    temporary_path.write_text(
        f"__file__ = {str(file)!a}\n"
        "with open(__file__, 'rb') as _source:\n"
        "    exec(compile(_source.read(), __file__, 'exec'))\n"
    )
    temporary_path.replace(alias_path)  # other workers share the directory
    sys.path.append(str(alias_path.parent))


def format_user_traceback(error: BaseException) -> str:
    """Return the traceback from the first frame in user code, or only the message if it has no such frame."""
    exception = traceback.TracebackException.from_exception(error)
    libraries = [sys.modules[name] for name in ("numpy", "torch", "sweeper") if name in sys.modules]
    internal_prefixes = (
        _PACKAGE_DIRECTORY,
        "<frozen",
        *(str(Path(module.__file__ or "").parent) for module in libraries),
    )
    while exception.stack and exception.stack[0].filename.startswith(internal_prefixes):
        del exception.stack[0]
    return "".join(exception.format())[-20_000:]
