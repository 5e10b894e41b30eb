"""The search space that `init` writes, as a function of the data's size and kind.

The constants were chosen on out-of-fold scores; `python -m benchmarks.quality` measures the result.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..data.dataset import Dataset
from ..spec.search_space import Block
from .axis_refinement import round_to_digits

_FOLD_COUNT = 5
_MAX_CROSS_VALIDATED_ROWS = 100_000
_HELD_OUT_FRACTION, _MIN_HELD_OUT_ROWS = 0.1, 50
_MAX_BINNED_FEATURE_COUNT, _MAX_PERIODIC_FEATURE_COUNT = 256, 32


@dataclass(frozen=True)
class DataProfile:
    """The properties of a dataset that size its sweep."""

    row_count: int
    """The training rows of one network."""
    feature_count: int
    numeric_feature_count: int
    """The inputs that can be scaled and binned one by one: none of an image or another array."""
    class_count: int
    is_image: bool

    @property
    def is_large(self) -> bool:
        """Whether there are enough rows for fine bins and little dropout."""
        return self.row_count > 5000

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> DataProfile:
        """Return the profile of `dataset`."""
        shape = dataset.input_shape
        numeric_feature_count = 0 if len(shape) > 1 else dataset.count_numeric_features()
        row_count, class_count = dataset.max_training_row_count, len(dataset.classes)
        return cls(row_count, math.prod(shape), numeric_feature_count, class_count, is_image=len(shape) == 3)


class Recipe(NamedTuple):
    """A grid of blocks of different network families, whose errors differ and so average out."""

    fixed: dict[str, Any]
    blocks: dict[str, Block]
    """By their descriptions."""


def list_split_options(row_count: int) -> list[tuple[int | None, float | None]]:
    """Return (fold count, fraction of each held-out split) in order of preference. None selects the default."""
    fractions = [_HELD_OUT_FRACTION, None] if row_count * _HELD_OUT_FRACTION >= _MIN_HELD_OUT_ROWS else [None]
    if row_count > _MAX_CROSS_VALIDATED_ROWS:
        return [(None, _HELD_OUT_FRACTION)]
    return [(fold_count, fraction) for fold_count in (_FOLD_COUNT, 3) for fraction in fractions]


def build_recipe(profile: DataProfile) -> Recipe:
    """Return the sweep for data of `profile`."""
    fixed: dict[str, Any] = {"optimizer": "adamw", "beta2": 0.99, "schedule": "cosine", "warmup": 0.05}
    if profile.numeric_feature_count:
        fixed["scaling"] = "quantile"
    fixed |= {"epochs": _choose_epochs(profile), "batch_size": _choose_batch_size(profile)}
    blocks = {
        "Two wide layers, for smooth functions": _build_smooth_block(profile),
        "ReLU networks, for irregular functions": _build_irregular_block(profile),
    }
    if profile.is_image:
        return Recipe(fixed, {description: block | {"shift": [0, 1]} for description, block in blocks.items()})
    if 0 < profile.numeric_feature_count <= _MAX_PERIODIC_FEATURE_COUNT:
        blocks["Periodic embeddings, for fine detail"] = _build_periodic_block(profile)
    blocks["Small networks with few large weights, for noisy data"] = _build_sparse_block(profile)
    blocks["A linear model"] = _build_linear_block(profile)
    return Recipe(fixed, blocks)


def _build_smooth_block(profile: DataProfile) -> Block:
    width = _scale_width(profile, _clamp(56 * math.sqrt(profile.class_count), 128, 384))
    return {
        "hidden": [[width, width]],
        "activation": ["gelu"],
        "learning_rate": [0.015],
        "weight_decay": [0.07],
        "keep_prob": [0.8, 0.9],
        **_build_input_dropout_axis(profile),
    }


def _build_irregular_block(profile: DataProfile) -> Block:
    width = _scale_width(profile, 128 * _clamp(math.sqrt(32 / max(1, profile.numeric_feature_count)), 0.5, 1))
    return {
        "hidden": [[width, width]] if profile.is_large else [[2 * width], [width, width]],
        **_build_bins_axis(profile, _round_to_power_of_two(_clamp(math.sqrt(profile.row_count), 32, 128))),
        "learning_rate": [0.008] if profile.is_large else [0.007, 0.02],
        "weight_decay": [0.15 if profile.is_large else 0.25],
        "keep_prob": [0.9 if profile.is_large else 0.8],
        **({"l1": [_choose_l1(profile, 0.4)]} if profile.is_large else {}),
        **_build_input_dropout_axis(profile),
    }


def _build_periodic_block(profile: DataProfile) -> Block:
    frequency_count = _round_to_power_of_two(256 / profile.numeric_feature_count)
    return {
        "hidden": [[64] if profile.is_large else [64, 64]],
        "bins": [16],
        "frequencies": [min(frequency_count, 32 if profile.is_large else 16)],
        "frequency_scale": [3, 20] if profile.is_large else [1, 3],
        "learning_rate": [0.012],
        "weight_decay": [0.1 if profile.is_large else 0.3],
        "keep_prob": [0.9 if profile.is_large else 0.8],
        **({"l1": [_choose_l1(profile, 1.2)]} if profile.is_large else {}),
        **_build_input_dropout_axis(profile),
    }


def _build_sparse_block(profile: DataProfile) -> Block:
    learning_rate = round_to_digits(_clamp(1.2e-4 * math.sqrt(profile.row_count), 0.002, 0.01), 1)
    return {
        "hidden": [[64]],
        **_build_bins_axis(profile, _choose_sparse_bin_count(profile)),
        "learning_rate": [learning_rate],
        "weight_decay": [round_to_digits(factor / learning_rate, 1) for factor in (3e-4, 2e-3)],
        "keep_prob": [0.9] if profile.is_large else [0.5, 0.75],
        "l1": [_choose_l1(profile, 1.4)],
        **_build_input_dropout_axis(profile),
    }


def _build_linear_block(profile: DataProfile) -> Block:
    learning_rate = _clamp(profile.row_count / 250_000, 0.003, 0.07)
    return {
        "hidden": [[]],
        **_build_bins_axis(profile, _choose_sparse_bin_count(profile)),
        "learning_rate": [round_to_digits(factor * learning_rate, 1) for factor in (0.4, 1)],
        "weight_decay": [0],
        "l1": [_choose_l1(profile, 0.6 if profile.is_large else 4)],
    }


def _build_bins_axis(profile: DataProfile, bin_count: int) -> Block:
    """Return an axis of at most `bin_count` bins. More numeric inputs get fewer bins each, and very many get none."""
    if not 0 < profile.numeric_feature_count <= _MAX_BINNED_FEATURE_COUNT:
        return {}
    total_bin_count = 2048 if profile.is_large else 1024
    return {"bins": [min(bin_count, _round_to_power_of_two(total_bin_count / profile.numeric_feature_count))]}


def _build_input_dropout_axis(profile: DataProfile) -> Block:
    """Input dropout helps where inputs are many for the rows, and harms where each one is needed."""
    has_many_features = profile.feature_count >= max(30, profile.row_count / 100)
    return {"input_keep_prob": [0.8]} if has_many_features else {}


def _choose_sparse_bin_count(profile: DataProfile) -> int:
    return _round_to_power_of_two(_clamp(profile.row_count / 80, 8, 128))


def _choose_l1(profile: DataProfile, factor: float) -> float:
    """Return a penalty in proportion to a gradient's sampling error, which falls with the square root of the rows."""
    return round_to_digits(factor * 0.005 / math.sqrt(profile.row_count), 1)


def _choose_epochs(profile: DataProfile) -> int:
    return _clamp(round(80 * (profile.row_count / 550) ** -0.3), 4, 100)


def _choose_batch_size(profile: DataProfile) -> int:
    return _round_to_power_of_two(_clamp(1.8 * math.sqrt(profile.row_count), 16, 1024))


def _scale_width(profile: DataProfile, width: float) -> int:
    """Return `width`, which suits 10,000 rows, for the profile's rows and as a multiple of 32."""
    return 32 * max(1, round(width * _clamp((profile.row_count / 10_000) ** 0.15, 0.6, 1.5) / 32))


def _round_to_power_of_two(value: float) -> int:
    return 2 ** round(math.log2(value))


def _clamp[Number: float](value: Number, low: Number, high: Number) -> Number:
    return min(max(value, low), high)
