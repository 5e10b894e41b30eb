"""The user's code in a worker: imported from the snapshot, and run in the snapshot's project directory."""

import atexit
import importlib
import multiprocessing
import os
import pkgutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import trainers
from trainers import user_code

from .access_recorder import AccessRecorder, FileAccesses
from .snapshot import ProjectSnapshot, is_within


class UserCodeRuntime:
    """Uses the driver's extracted snapshot, or on a cluster extracts one of its own."""

    def __init__(self, snapshot: ProjectSnapshot) -> None:
        self._cleanup = ExitStack()
        is_shared = snapshot.directory is not None
        if not is_shared:
            temporary_directory = tempfile.TemporaryDirectory(prefix="sweeper-code-", ignore_cleanup_errors=True)
            snapshot = snapshot.extract_files(Path(self._cleanup.enter_context(temporary_directory)), with_links=False)
        self._snapshot = snapshot
        atexit.register(self.close)
        self._recorder = AccessRecorder(snapshot, has_links=is_shared)
        self._working_directory = snapshot.locate_copy(snapshot.project_directory)
        self._cleanup.callback(self._unload_modules)
        # A package of the project that is installed in editable mode is on the path by its original location.
        search_path = [snapshot.locate_copy(entry) if self._is_copied(entry) else entry for entry in sys.path]
        self._cleanup.enter_context(patch.object(sys, "path", search_path))
        self._cleanup.enter_context(patch.object(sys, "dont_write_bytecode", True))
        # Otherwise `git status` reads every copied file, because its inode differs, and makes it an input.
        git_settings = f"{os.environ.get('GIT_CONFIG_PARAMETERS', '')} 'core.checkstat=minimal' 'core.trustctime=false'"
        self._cleanup.enter_context(patch.dict(os.environ, GIT_CONFIG_PARAMETERS=git_settings.strip()))

    @contextmanager
    def activate(self, records_accesses: bool = True) -> Iterator[None]:
        """Run the block in the working directory of the user's code, and record this process's file accesses."""
        with chdir(self._working_directory), self._recorder.record() if records_accesses else nullcontext():
            try:
                yield
            finally:
                self._working_directory = os.getcwd()  # the code may have changed it

    @cached_property
    def entry_point(self) -> Any:
        """The user's class or function. Use it inside `activate`."""
        entry_path = Path(self._snapshot.locate_copy(self._snapshot.entry_path))
        if entry_path.with_name("trainers.py").exists() or entry_path.with_name("trainers").is_dir():
            self._release_trainers_name()
        if sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) is None:
            # With Python's default, forkserver, a DataLoader's workers import torch again in each epoch.
            multiprocessing.set_start_method("fork")
        return user_code.load_user_object(entry_path, self._snapshot.entry_name, self._snapshot.control_directory)

    def load_object(self, path: str, name: str) -> Any:
        """Return `name` of the file at `path`, relative to the project directory. Use it inside `activate`."""
        file = Path(self._snapshot.locate_copy(os.path.abspath(os.path.join(self._snapshot.project_directory, path))))
        return user_code.load_user_object(file, name, self._snapshot.control_directory)

    @property
    def temporary_directory(self) -> Path:
        """A directory outside the project that is removed with the snapshot."""
        return self._snapshot.control_directory

    def collect_accesses(self) -> FileAccesses:
        """Return the project files that were accessed since the previous call."""
        return self._recorder.collect_accesses()

    def record_child_access(self, kind: str, path: str) -> None:
        """See `AccessRecorder.record_child_access`."""
        self._recorder.record_child_access(kind, path)

    def locate_file(self, path: str) -> str:
        """Return the path of the copy if `path` is the absolute path of a copied file, and otherwise `path`."""
        if os.path.isabs(path):
            for original in (path, os.path.realpath(path)):
                if original in self._snapshot.signatures:
                    return self._snapshot.locate_copy(original)
        return path

    @property
    def control_directory(self) -> Path:
        """A directory for temporary files, which is removed with the snapshot."""
        return self._snapshot.control_directory

    @property
    def snapshot_directory(self) -> str:
        """The prefix that turns the path of an original file into that of its copy."""
        return self._snapshot.locate_copy("")

    def restore_paths(self, text: str) -> str:
        """Return a traceback with the paths of the original files."""
        return text.replace(self._snapshot.locate_copy(""), "")

    def close(self) -> None:
        """Unload the user's modules, restore `sys.path`, and remove a snapshot that this process extracted."""
        atexit.unregister(self.close)
        self._cleanup.close()

    def _is_copied(self, directory: str) -> bool:
        snapshot = self._snapshot
        return directory in snapshot.listings and is_within(directory, snapshot.root)

    def _release_trainers_name(self) -> None:
        """Let `import trainers` find the user's module. Ours stay reachable by their full names."""
        if (package := sys.modules.get("trainers")) is trainers:
            for module in pkgutil.walk_packages(trainers.__path__, "trainers."):
                importlib.import_module(module.name)
            del sys.modules["trainers"]
            self._cleanup.callback(sys.modules.__setitem__, "trainers", package)

    def _unload_modules(self) -> None:
        directory = self._snapshot.locate_copy("")
        for name, module in list(sys.modules.items()):
            specification = vars(module).get("__spec__") if hasattr(module, "__dict__") else None
            if specification and is_within(specification.origin or "", directory):
                del sys.modules[name]
        importlib.invalidate_caches()  # forgets relative entries of sys.path
