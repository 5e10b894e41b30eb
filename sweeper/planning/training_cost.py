"""Estimates the memory and the time that one member of a pack needs, over all its folds."""

import math
from typing import Any, NamedTuple

from ..spec.candidates import count_weights, get_param_value
from ..store.records import SweepMetadata

_SECONDS_PER_MULTIPLICATION = 4e-11
_SECONDS_PER_UPDATED_VALUE = 1.5e-10
_SECONDS_PER_STEP = 1e-6
_EQUIVALENT_BIN_COUNT = 4
"""The kernel multiplies by a column's bins, however many they are, in about the time of this many inputs."""


class MemberCost(NamedTuple):
    """The cost of one member."""

    weight_count: int = 1
    """1 if the network is a user's."""
    epoch_seconds: float = 1.0
    """On one core. For a user's code it is only proportional to the time."""


def estimate_member_cost(metadata: SweepMetadata, params: dict[str, Any], moment_count: int) -> MemberCost:
    """Return the cost of a member with `params`, whose optimizer has `moment_count` moments."""
    data, fold_count = metadata.data, metadata.spec.folds or 1
    if data is None or not metadata.trainer_type.uses_builtin_loop:
        return MemberCost()
    weight_count = multiplication_count = 1
    if metadata.trainer_type.uses_builtin_network:
        sizes = math.prod(data.input_shape), params["hidden"], len(data.classes) or 1, data.numeric_feature_count
        bins, frequencies = get_param_value(params, "bins"), get_param_value(params, "frequencies")
        weight_count = count_weights(*sizes, bins, frequencies)
        multiplication_count = count_weights(*sizes, min(bins, _EQUIVALENT_BIN_COUNT), frequencies)
    row_count = params["train_size"] or data.max_training_row_count or data.row_counts["train"]
    step_count = fold_count * (1 if params["batch_size"] == "full" else row_count / params["batch_size"])
    product_count = 3 * fold_count * row_count + data.row_counts["validation"] / params["evaluate_every"]
    step_seconds = _SECONDS_PER_STEP + weight_count * (1 + moment_count) * _SECONDS_PER_UPDATED_VALUE
    seconds = product_count * multiplication_count * _SECONDS_PER_MULTIPLICATION + step_count * step_seconds
    return MemberCost(weight_count * fold_count if metadata.trainer_type.uses_builtin_network else 1, seconds)
