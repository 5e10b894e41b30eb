"""Resolves a point of the search space to a candidate: applies defaults, normalizes, and computes the id."""

import hashlib
import json
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from .code_inspection import ModelSignature
from .dependencies import DEPENDENCIES
from .parameter_parsing import ParameterScope, to_canonical_json
from .parameters import PARAMETERS, REGRESSION_LOSSES
from .trainer_type import TrainerType

MAX_WEIGHT_COUNT = 250_000_000
"""Per candidate, summed over its bag and its folds."""
FIRST_DRAWS_VERSION, DRAWS_VERSION = 1, 2
"""Versions of the built-in network's dropout masks: that of release 0.1.0, and the current one."""
DROPOUT_NAMES = ("keep_prob", "input_keep_prob")
_MAX_CURVE_POINTS = 500
_DEFAULTS = {name: parameter.default for name, parameter in PARAMETERS.items() if not parameter.is_extension}
_WEIGHTS_PER_FREQUENCY = 3
"""A frequency, a phase and a gain."""


class Candidate(NamedTuple):
    """A complete set of parameters and its id."""

    id: str
    params: dict[str, Any]


@dataclass(frozen=True)
class CandidateResolver:
    """Resolves the points of one sweep to candidates."""

    context_hash: str
    """A hash of the data, the user's code, the seed and the metric. Scores are comparable only if it is equal."""
    fixed: dict[str, Any]
    trainer_type: TrainerType = TrainerType.MLP
    class_count: int = 0
    row_count: int = 0
    required_arguments: tuple[str, ...] = ()
    """The arguments of the user model's constructor that have no default."""
    extension_names: tuple[str, ...] = ()
    """See `SweepSpec.extension_names`."""
    hash_aliases: dict[str, str] = field(default_factory=dict)
    """See `Journal.read_hash_aliases`."""
    draws_version: int = DRAWS_VERSION
    """See `planning.draws_version`."""
    normalization_notes: dict[str, None] = field(default_factory=dict)
    """The reason for each normalization of a configured value, as an ordered set."""

    def resolve(self, point: dict[str, Any]) -> Candidate:
        """Return the candidate for `point`. Points that train identically get the same id."""
        params = self.fixed | point
        if self.trainer_type.uses_builtin_loop:
            params = self._normalize_params(params)
        return Candidate(self.identify_params(params), params)

    def identify_params(self, params: dict[str, Any]) -> str:
        """Return the id of the candidate with the resolved `params`."""
        omitted_names = [name for name in self.extension_names if _is_default_or_inactive(name, params)]
        hashed_params = {name: value for name, value in params.items() if name not in omitted_names}
        candidate_id = hash_candidate(self.add_draws_version(self.context_hash, params), hashed_params)
        if self.trainer_type.runs_user_code:
            candidate_id = add_types_to_hash(
                candidate_id, select_user_params(self.trainer_type, params, self.extension_names)
            )
        return self.hash_aliases.get(candidate_id, candidate_id)

    def has_versioned_draws(self, params: dict[str, Any]) -> bool:
        """Return whether the result of `params` depends on `draws_version`."""
        return self.trainer_type.uses_builtin_network and any(params.get(name, 1) < 1 for name in DROPOUT_NAMES)

    def add_draws_version(self, base_hash: str, params: dict[str, Any]) -> str:
        """Return `base_hash`, with the version of the draws if `params` depend on it. The first adds nothing."""
        is_versioned = self.draws_version != FIRST_DRAWS_VERSION and self.has_versioned_draws(params)
        return f"{base_hash}-draws-{self.draws_version}" if is_versioned else base_hash

    def _normalize_params(self, configured_params: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters with defaults applied, and a canonical value for each one that has no effect."""
        if self.trainer_type.uses_builtin_network:
            params = _DEFAULTS | configured_params
        else:
            params = {
                name: value
                for name, value in _DEFAULTS.items()
                if not PARAMETERS[name].is_network_argument or name in self.required_arguments
            }
            params |= {"init": None, "bias_init": None} | configured_params
        params |= {name: PARAMETERS[name].default for name in self.extension_names if name not in params}
        params["loss"] = params["loss"] or ("cross_entropy" if self.class_count else "mse")
        default_learning_rate = (
            0.001 if params["optimizer"] != "sgd" else 0.01 if params["loss"] in REGRESSION_LOSSES else 0.1
        )
        params["learning_rate"] = params["learning_rate"] or default_learning_rate
        params["evaluate_every"] = min(
            params["evaluate_every"] or math.ceil(params["epochs"] / _MAX_CURVE_POINTS), params["epochs"]
        )

        def normalize_parameter(name: str, value: Any, reason: str) -> None:
            if name in configured_params and params[name] != value:
                self.normalization_notes[f"{name} {reason}"] = None
            params[name] = value

        for name, dependency in DEPENDENCIES.items():
            if (name in _DEFAULTS or name in self.extension_names) and _is_inactive(name, params):
                condition = (
                    f"under {params['optimizer']}"
                    if dependency.controller == "optimizer"
                    else f"without {dependency.controller}"
                )
                normalize_parameter(name, dependency.inactive_value, f"has no effect {condition}")
        if "class_weight" in self.extension_names and params["class_weight"] == 1:
            normalize_parameter("class_weight", None, "of 1 has no effect")
        if params["bags"] == 1 or not self.class_count:
            normalize_parameter("bag_combine", "mean", "has no effect on a single network or on regression")
        if not params["lambda"] and not params["l1"]:
            params["lambda_per_sample"] = False
        if self.trainer_type.uses_builtin_network and not params["hidden"]:
            for name in ("activation", "keep_prob", "max_norm"):
                normalize_parameter(name, _DEFAULTS[name], "has no effect without a hidden layer")
        if (params["train_size"] or 0) >= self.row_count:
            normalize_parameter("train_size", None, f"of {self.row_count:,} or more is all the training rows")
        if params["batch_size"] != "full" and params["batch_size"] >= (params["train_size"] or self.row_count):
            normalize_parameter("batch_size", "full", "of all the training rows or more is one batch")
        return params


def get_param_value(params: dict[str, Any], name: str) -> Any:
    """Return the value of a declared parameter, or its default if `params` lacks it."""
    return params.get(name, PARAMETERS[name].default)


def has_epoch_dependent_schedule(params: dict[str, Any]) -> bool:
    """Return whether `epochs` changes the networks, and not only how long they train.

    `params` are those that sweeper reads; see `split_params`.
    """
    return get_param_value(params, "schedule") != "constant" or get_param_value(params, "warmup") > 0


def _is_inactive(name: str, params: dict[str, Any]) -> bool:
    dependency = DEPENDENCIES.get(name)
    return dependency is not None and not dependency.is_active(get_param_value(params, dependency.controller))


def _is_default_or_inactive(name: str, params: dict[str, Any]) -> bool:
    return params[name] == PARAMETERS[name].default or _is_inactive(name, params)


def hash_candidate(context_hash: str, params: dict[str, Any]) -> str:
    """Return the hash of `context_hash` and `params`, in which 1 and 1.0 are equal."""
    return hashlib.sha256(f"{context_hash}{to_canonical_json(params)}".encode()).hexdigest()[:12]


def add_types_to_hash(untyped_hash: str, user_values: object) -> str:
    """Return a hash of the same length that distinguishes 1.0 from 1 in `user_values`.

    It equals `untyped_hash` if `user_values` contains no integral float.
    """
    typed_text = json.dumps(user_values, sort_keys=True)
    if typed_text == to_canonical_json(user_values):
        return untyped_hash
    return hashlib.sha256(f"{untyped_hash}{typed_text}".encode()).hexdigest()[: len(untyped_hash)]


def select_user_params(
    trainer_type: TrainerType, params: dict[str, Any], extension_names: Collection[str] = ()
) -> dict[str, Any]:
    """Return the parameters that are passed to the user's code with their types from the sweep file."""
    scope = ParameterScope(
        ModelSignature() if trainer_type.uses_user_module else None, not trainer_type.uses_builtin_loop
    )
    return {
        name: value for name, value in params.items() if not scope.find_parameter(name) and name not in extension_names
    }


def split_params(
    trainer_type: TrainerType, params: dict[str, Any], extension_names: Collection[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the parameters that sweeper reads, and the arguments that the user's code receives."""
    if not trainer_type.uses_builtin_loop:
        return {"epochs": params.get("epochs"), "evaluate_every": 1, "patience": None}, params
    user_arguments = {
        name: value
        for name, value in params.items()
        if trainer_type.uses_user_module
        and name not in extension_names
        and (name not in _DEFAULTS or PARAMETERS[name].is_network_argument)
    }
    return {name: value for name, value in params.items() if name not in user_arguments}, user_arguments


def count_weights(
    feature_count: int,
    hidden: list[int],
    output_count: int,
    numeric_feature_count: int = 0,
    bins: int = 0,
    frequencies: int = 0,
) -> int:
    """Return the number of weights and biases of a fully connected network, with its numeric features' embeddings."""
    input_count = feature_count + numeric_feature_count * (bins + frequencies)
    layer_weight_count = sum(
        (fan_in + 1) * fan_out for fan_in, fan_out in pairwise([input_count, *hidden, output_count])
    )
    return layer_weight_count + _WEIGHTS_PER_FREQUENCY * numeric_feature_count * frequencies


def format_label(params: dict[str, Any], swept_names: list[str]) -> str:
    """Return the swept parameters as space-separated `name=value` pairs."""
    return " ".join(f"{name}={format_parameter(name, params[name])}" for name in swept_names if name in params)


def format_parameter(name: str, value: Any) -> str:
    """Return a parameter's value as text. For a parameter of the user's code, 1 and 1.0 stay distinct."""
    text = format_value(value)
    return f"{text}.0" if isinstance(value, float) and name not in PARAMETERS and text.lstrip("-").isdigit() else text


def format_value(value: Any) -> str:
    """Return a parameter's value in sweep file syntax."""
    if isinstance(value, list):
        return f"[{','.join(map(format_value, value))}]"
    if isinstance(value, float):
        return f"{value:.10g}"
    return "none" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
