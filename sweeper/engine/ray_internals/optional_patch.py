"""Patches of Ray that fall back to its default behaviour."""

import logging
import pkgutil
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest.mock import patch


def patch_if_present(target: str, build_replacement: Callable[[Any], Any]) -> AbstractContextManager[Any]:
    """Return a context in which the dotted name `target` is `build_replacement(original)`, if Ray defines it."""
    try:
        original = pkgutil.resolve_name(target)
    except ImportError, AttributeError:
        logging.getLogger(__name__).warning("Ray does not define %s; using its default behaviour", target)
        return nullcontext()
    return patch(target, build_replacement(original))
