"""The parameters that have an effect only under certain values of another parameter."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Dependency(NamedTuple):
    """The condition under which a parameter has an effect."""

    controller: str
    """The name of the parameter that it depends on."""
    is_active: Callable[[Any], bool]
    """Whether it has an effect, given the controller's value."""
    inactive_value: Any
    """Its canonical value when it has none."""
    remedy: str


DEPENDENCIES = {
    "momentum": Dependency("optimizer", lambda optimizer: optimizer == "sgd", 0.0, "set `optimizer: sgd`"),
    "weight_decay": Dependency(
        "optimizer", lambda optimizer: optimizer == "adamw", 0.0, "set `optimizer: adamw`, use `lambda` for L2"
    ),
    "beta2": Dependency("optimizer", lambda optimizer: optimizer != "sgd", 0.999, "set `optimizer: adam` or `adamw`"),
    "frequency_scale": Dependency("frequencies", bool, 1.0, "set `frequencies` above 0"),
}
