"""Runs a user's model code as in training, and restores the caller's process state afterwards."""

import importlib
import os
import sys
import threading
from pathlib import Path
from types import ModuleType

_LOCK = threading.RLock()


class CodeScope:
    """A reusable context in which the model has its own working directory, import path and modules.

    The caller or another model can have a module with the same name, such as layers.py. All three are
    process-wide, so only one thread at a time is inside a scope.
    """

    def __init__(self, code_directory: Path, entry_path: str, working_directory: str) -> None:
        self._code_directory = code_directory.resolve()
        self._working_directory = str(code_directory / working_directory)
        self._search_path = list(sys.path)
        self._modules: dict[str, ModuleType] = {}
        siblings = (code_directory / entry_path).parent.iterdir()
        names = {path.stem for path in siblings if path.suffix == ".py" or any(path.glob("*.py"))}
        self._sibling_names = names - sys.stdlib_module_names

    def __enter__(self) -> None:
        _LOCK.acquire()
        try:
            self._swap_process_state()
        except OSError:
            _LOCK.release()
            raise
        self._caller_modules = {
            name: sys.modules.pop(name)
            for name in list(sys.modules)
            if name in self._modules or name.partition(".")[0] in self._sibling_names
        }
        self._shared_names = set(sys.modules)
        sys.modules.update(self._modules)
        importlib.invalidate_caches()  # a relative entry of sys.path now means another directory

    def __exit__(self, *exception: object) -> None:
        try:
            new_names = [name for name in sys.modules.keys() - self._shared_names if self._is_own_module(name)]
            self._modules = {name: sys.modules.pop(name) for name in new_names}
            sys.modules.update(self._caller_modules)
            self._swap_process_state()
        finally:
            _LOCK.release()

    def _swap_process_state(self) -> None:
        previous_directory = os.getcwd()
        os.chdir(self._working_directory)
        self._working_directory = previous_directory
        self._search_path, sys.path = sys.path, self._search_path

    def _is_own_module(self, name: str) -> bool:
        if name in self._modules or name.partition(".")[0] in self._sibling_names:
            return True
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        return (
            isinstance(file, str) and os.path.isfile(file) and Path(file).resolve().is_relative_to(self._code_directory)
        )
