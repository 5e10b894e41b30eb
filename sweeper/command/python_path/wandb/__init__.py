"""A local replacement for the `wandb` package, which a command imports instead of an installed one.

It passes the candidate's parameters in and its metrics out, and opens no connection. It runs in the user's
interpreter, 3.8 or later.
"""

from __future__ import annotations

import atexit
import sys
import types
from typing import Any, Callable

from .local_run import Config, Error, NullObject, Run, generate_id

__version__ = "0.22.0"
_DISCARDING_NAMES = (
    *("Audio", "BoundingBoxes2D", "Classes", "Graph", "Histogram", "Html", "Image", "ImageMask", "JoinedTable"),
    *("Molecule", "Object3D", "Plotly", "Table", "Video", "plot", "plot_table", "sklearn"),
    *("AlertLevel", "Artifact", "Settings", "require", "setup", "teardown", "termlog", "termwarn", "termerror"),
)
_RUN_ATTRIBUTES = frozenset(("log", "summary", *Run.DISCARDING_METHODS, *Run.DOWNLOADING_METHODS))

config = Config()
run: Run | None = None
UsageError = CommError = Error


def init(*_: Any, config: Any = None, **options: Any) -> Run:
    """Start a run, or return the active one. The sweep's parameters take precedence over `config`."""
    global run
    if run is None:
        run = Run(_clear_run, options)
        atexit.register(run.finish)
    run.config.update(config)
    globals()["config"] = run.config
    return run


def finish(*_: Any, **__: Any) -> None:
    """Finish the active run, if there is one."""
    if run:
        run.finish()


def login(*_: Any, **__: Any) -> bool:
    """Succeed without reading any key."""
    return True


def sweep(*_: Any, **__: Any) -> str:
    """Return a placeholder id. The sweep file defines the search."""
    return "local"


def agent(sweep_id: str, function: Callable[[], Any] | None = None, *_: Any, **__: Any) -> None:
    """Call `function` once, because this process is one candidate."""
    if function is None:
        raise Error("wandb.agent needs `function` under sweeper")
    function()


def _clear_run() -> None:
    global run
    run = None


def __getattr__(name: str) -> Any:
    if name in _DISCARDING_NAMES:
        return NullObject
    if name in _RUN_ATTRIBUTES:
        return getattr(run, name) if run else _create_deferred_method(name)
    raise AttributeError(f"wandb.{name} is not available in sweeper's local replacement of wandb")


def _create_deferred_method(name: str) -> Callable[..., Any]:
    def call_method(*arguments: Any, **options: Any) -> Any:
        if run is None:
            raise Error(f"call wandb.init before wandb.{name}")
        return getattr(run, name)(*arguments, **options)

    return call_method


def _register_submodules() -> None:
    """Provide the module paths from which scripts and loggers import these names."""
    attributes = {
        **{"Run": Run, "Config": Config, "RunDisabled": NullObject, "generate_id": generate_id},
        **dict.fromkeys(("Error", "UsageError", "CommError"), Error),
    }
    for path in ("errors", "util", "wandb_run", "sdk", "sdk.lib", "sdk.wandb_run", "sdk.wandb_config"):
        module = sys.modules[f"{__name__}.{path}"] = types.ModuleType(f"{__name__}.{path}")
        vars(module).update(attributes, __path__=[])
        parent_name, _, name = module.__name__.rpartition(".")
        setattr(sys.modules[parent_name], name, module)


_register_submodules()
