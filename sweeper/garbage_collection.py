"""Suspension of the garbage collector while large libraries are imported."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Disable garbage collection within the block, and freeze all objects if the block imported a module.

    Collection would take a third of the import time, and every later collection would traverse the imported objects.
    """
    module_count = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > module_count:
            gc.freeze()
        gc.enable()
