"""The one entry point of an exported model into this package, which imports it by the name "serving"."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import Device
from .combined_model import CombinedModel
from .inference import TrainedModel
from .interface import Problem
from .user_code import load_user_object


def load_network(
    description: dict[str, Any], weights: list[bytes], code_directory: Path
) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Return a function from x [row, feature] to predictions [row] and probabilities [row, class].

    `description` is the content of an export's model.json, and `code_directory` holds the user's files.
    """
    return load_model(description, weights, code_directory).predict


def load_model(
    description: dict[str, Any], weights: list[bytes], code_directory: Path, device: Device = None
) -> CombinedModel:
    """Return the model for the arguments of `load_network`. See `TrainedModel` for `device`."""
    problem = Problem.from_json(description["problem"])
    entry = description["entry"]
    module_factory = load_user_object(code_directory / entry[0], entry[1]) if entry else None
    members = [
        TrainedModel(problem, member["params"], member["arguments"], member_weights, module_factory, device)
        for member, member_weights in zip(description["members"], weights, strict=True)
    ]
    mixture_weights = [member["weight"] for member in description["members"]]
    return CombinedModel(members, mixture_weights, description["temperature"], description["threshold"])
