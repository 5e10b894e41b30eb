"""Imports Tune without pandas, Ray Data and Ray Train V2, which it imports but sweeper's trials never use.

This takes 0.3 s of CPU time instead of 1.1 s, and 75 MB less, in the driver and in each worker.
"""

import importlib
import os
import sys
from types import ModuleType
from typing import Any
from unittest.mock import patch

_DEFERRED_NAMES = ("pandas", "ray.data")
_TRAIN_V1_ENVIRONMENT = {"RAY_TRAIN_V2_ENABLED": "0", "RAY_TRAIN_ENABLE_V2_MIGRATION_WARNINGS": "0"}


class _DeferredModule(ModuleType):
    """Substitutes for a module while Tune is imported. An attribute access imports the module itself."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            if name == "DataFrame":  # imported by name, and called only to analyze a finished experiment
                return lambda *args, **kwargs: self.DataFrame(*args, **kwargs)
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def import_tune() -> None:
    """Import `ray.tune`. Later imports of the deferred modules, as by the user's code, are unaffected."""
    import ray  # noqa: F401

    substitutes = {name: _DeferredModule(name) for name in _DEFERRED_NAMES if name not in sys.modules}
    sys.modules.update(substitutes)
    try:
        with patch.dict(os.environ, _TRAIN_V1_ENVIRONMENT):
            importlib.import_module("ray.tune")
    finally:
        for name, substitute in substitutes.items():
            if sys.modules.get(name) is substitute:
                del sys.modules[name]
