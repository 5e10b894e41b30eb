"""Executes the `PreloadPlan`. The workers of an embedded Ray import this module at startup."""

import importlib
import os
from contextlib import suppress

from ..garbage_collection import suspend_garbage_collection
from .preload_plan import COMPILING_MARKER_NAME, read_environment
from .ray_internals.tune_import import import_tune


def _preload_libraries() -> None:
    plan, marker_file = read_environment()
    os.environ["OPENBLAS_NUM_THREADS"] = str(plan.thread_count)  # Ray limits threads only after numpy's import
    with suppress(Exception), suspend_garbage_collection():  # the first job repeats an error, and reports it
        import_tune()
        importlib.import_module("sweeper.engine.trainable")
        if plan.needs_torch:
            for name in ("trainers.torch_backend", "trainers.module_network"):
                importlib.import_module(name)
        else:
            from trainers.kernel.library import is_kernel_cached, load_kernel

            if not is_kernel_cached():
                marker_file.with_name(COMPILING_MARKER_NAME).touch()
            load_kernel()
    with suppress(OSError):  # the disk is full
        marker_file.touch()


_preload_libraries()
