"""Parameter names of a user's constructor or loop."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any


def get_parameter_names(function: Callable[..., Any]) -> list[str]:
    """Return the names of all parameters."""
    return list(_get_signature(function).parameters)


def get_required_names(function: Callable[..., Any]) -> list[str]:
    """Return the names of the parameters that have no default and can be passed by keyword.

    A name that a decorator's wrapper does not accept is the decorator's to supply.
    """
    wrapper_parameters = _get_signature(function, follow_wrapped=False).parameters
    accepts_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in wrapper_parameters.values())
    return [
        name
        for name, parameter in _get_signature(function).parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and (accepts_any or name in wrapper_parameters)
    ]


def _get_signature(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    """Return the signature without evaluating annotations, which may use imports under `TYPE_CHECKING`."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.STRING)
    return inspect.signature(function, follow_wrapped=follow_wrapped)
