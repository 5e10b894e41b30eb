"""The state of a pack's members, stacked along axis 0, and its stored form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from .arrays import Arrays
from .interface import Params


class MemberSettings(NamedTuple):
    """What may differ between the members of a pack, apart from their learning rates and weights."""

    momentum: float
    beta2: float
    l2: float
    l1: float
    weight_decay: float
    max_norm: float
    """Infinite if there is none."""
    keep_prob: float
    input_keep_prob: float
    label_smoothing: float
    bag: int
    dropout_key: int

    @classmethod
    def from_params(cls, params: Params, row_count: int, bag: int, dropout_key: int) -> MemberSettings:
        """Return the settings of a member that trains on `row_count` rows."""
        penalty_scale = 1 / row_count if params["lambda_per_sample"] else 1
        return cls(
            momentum=params["momentum"],
            beta2=params["beta2"],
            l2=params["lambda"] * penalty_scale,
            l1=params["l1"] * penalty_scale,
            weight_decay=params["weight_decay"] if params["optimizer"] == "adamw" else 0.0,
            max_norm=params["max_norm"] or math.inf,
            keep_prob=params.get("keep_prob", 1.0),
            input_keep_prob=params.get("input_keep_prob", 1.0),
            label_smoothing=params["label_smoothing"],
            bag=bag,
            dropout_key=dropout_key,
        )


class PackState(NamedTuple):
    """The settings, weights and optimizer moments of each member."""

    settings: list[MemberSettings]
    weights: Arrays
    """[member, …] each; includes the buffers of a user's module."""
    moments: Arrays
    """The optimizer's state, named `<weight name>/<moment index>`."""


def serialize_arrays(arrays: dict[str, np.ndarray]) -> bytes:
    """Return `arrays` as safetensors."""
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def deserialize_arrays(content: bytes) -> dict[str, np.ndarray]:
    """Return the arrays of the safetensors `content`."""
    return safetensors.numpy.load(content)


def add_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Return `arrays` with `prefix` before each name."""
    return {prefix + name: array for name, array in arrays.items()}


def select_by_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Return the arrays whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def get_fold_prefix(fold_index: int, fold_count: int) -> str:
    """Return the prefix of a fold's arrays in a checkpoint or in stored weights."""
    return f"fold{fold_index}/" if fold_count > 1 else ""


def restore_members_(arrays: Arrays, member_indices: Sequence[int], saved: Arrays) -> None:
    """Overwrite the members at `member_indices` with those of `saved`.

    A moment that only one side has belongs to a momentum of 0, and has no effect.
    """
    for name, array in arrays.items():
        if name in saved:
            array[list(member_indices)] = saved[name]
