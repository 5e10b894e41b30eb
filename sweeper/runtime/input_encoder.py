"""Encodes raw rows for the weights of a `state_dict` or `onnx` export, in whose package this module is a copy."""

import json
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from .encoding import encode_rows


def encode_inputs(rows: Any, network: dict[str, Any] | None = None) -> np.ndarray:
    """Return float32 [rows, features] for a DataFrame, or for an array of raw rows.

    With `network`, an entry of `networks` in model.json, return that network's input: its fold's features, with its
    scaling and in its shape.
    """
    description = json.loads((Path(__file__).parents[1] / "model.json").read_text("utf-8"))
    x = encode_rows(description["encoding"], rows)
    if network is None:
        return x
    if network["feature_indices"] is not None:
        x = x.take(network["feature_indices"], 1)
    if network["quantile_scaling"]:
        transform = {name: np.array(values) for name, values in network["quantile_scaling"].items()}
        x = import_module(f"{__package__}.trainers.input_features").apply_input_transform(transform, x).x
    return x.reshape(len(x), *network["input_shape"])
