"""Reports the files that a Python process of a command accesses. It runs in the user's interpreter, 3.8 or later.

Each event is a JSON line [kind, value] in the file SWEEPER_EVENTS_PATH. `wandb` reports metrics in the same file.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_DIRECTORY = os.path.dirname(os.path.abspath(__file__))
_EVENTS_PATH = os.environ.get("SWEEPER_EVENTS_PATH", "")
_LIBRARY_PREFIXES = (os.path.dirname(os.__file__) + "/", _DIRECTORY + "/", "/proc/", "/sys/", "/dev/")
_MAX_REMEMBERED_ACCESSES = 100_000
_reported_accesses: set[tuple[str, str]] = set()


def _report_access(kind: str, path: Any) -> None:
    try:
        path = os.path.abspath(os.fsdecode(path))
        is_library = path.startswith(_LIBRARY_PREFIXES) or "/site-packages/" in path
        if is_library or path == _EVENTS_PATH or (kind, path) in _reported_accesses:
            return
        if len(_reported_accesses) > _MAX_REMEMBERED_ACCESSES:
            _reported_accesses.clear()
        _reported_accesses.add((kind, path))
        # Importing json here would bypass the script's own sys.path, and delay every start.
        escaped_path = "".join(
            character if character >= " " and character not in '"\\' else f"\\u{ord(character):04x}"
            for character in path
        )
        descriptor = os.open(_EVENTS_PATH, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, f'["{kind}", "{escaped_path}"]\n'.encode("utf-8", "backslashreplace"))
        finally:
            os.close(descriptor)
    except (TypeError, ValueError, OSError):  # a file descriptor, or a path that cannot exist
        pass


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        flags = arguments[2]
        is_write = flags & os.O_WRONLY or (flags & os.O_RDWR and flags & os.O_CREAT)
        _report_access("write" if is_write else "read", arguments[0])
    elif event == "os.rename":
        _report_access("write", arguments[1])
    elif event in ("os.listdir", "os.scandir"):
        caller = sys._getframe().f_back
        if not caller or "importlib" not in caller.f_globals.get("__name__", ""):  # it lists all of sys.path
            _report_access("list", arguments[0] or ".")


def _wrap_existence_test(name: str) -> Callable[..., bool]:
    test = getattr(os.path, name)

    def test_and_report(path: Any) -> bool:
        exists = test(path)
        if not exists:
            _report_access("absent", path)
        return exists

    test_and_report.__module__ = os.path.__name__  # where pickle looks it up
    test_and_report.__name__ = test_and_report.__qualname__ = name
    return test_and_report


def _run_shadowed_module() -> None:
    """Run the sitecustomize that this one precedes on sys.path."""
    from importlib.machinery import PathFinder

    specification = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != _DIRECTORY])
    if specification and specification.loader:
        from importlib.util import module_from_spec

        specification.loader.exec_module(module_from_spec(specification))


if _EVENTS_PATH and __name__ == "sitecustomize":
    sys.addaudithook(_handle_audit_event)
    for _name in ("exists", "isfile"):  # they raise no audit event
        setattr(os.path, _name, _wrap_existence_test(_name))
    _run_shadowed_module()
