"""Every training parameter, declared once. Validation, packing, the JSON schema and the reference derive from it."""

import math
import re
from dataclasses import dataclass
from typing import Any, Literal

from trainers.objective import CLASSIFICATION_METRIC_NAMES, REGRESSION_METRIC_NAMES

MAX_EPOCHS = 10_000_000
MAX_LAYERS = 100
MAX_MAGNITUDE = 1e12


@dataclass(frozen=True)
class Parameter:
    """The declaration of a training parameter: its type, default and valid values."""

    name: str
    value_type: Literal["real", "integer", "choice", "boolean", "widths"]
    default: Any
    description: str
    low: float = 0
    high: float = MAX_MAGNITUDE
    excludes_low: bool = False
    """Whether the lower bound is exclusive."""
    excludes_high: bool = False
    choices: tuple[str, ...] = ()
    """The valid strings. A numeric parameter accepts them in addition to numbers."""
    is_optional: bool = False
    affects_pack_shape: bool = False
    """Whether all members of a pack must have the same value."""
    is_network_argument: bool = False
    """Whether it configures the built-in network, and so is passed to the constructor of a user's model."""
    is_scoring_only: bool = False
    """Whether candidates that differ only in it have the same networks, and can share them."""
    is_extension: bool = False
    """Whether version 0.1.0 lacked it.

    An extension is in a candidate's parameters only if the sweep uses it, and in its id only if it differs from the
    default. If the constructor of a user's model accepts its name, it is the constructor's argument instead.
    """

    def parse_value(self, value: Any) -> Any:
        """Return the canonical form of `value`. Raises a ValueError that states the constraint."""
        keyword = value.strip().lower() if isinstance(value, str) else None
        if self.is_optional and (value is None or keyword == "none"):
            return None
        if keyword in self.choices:
            return keyword
        if self.value_type == "boolean" and (isinstance(value, bool) or keyword in ("yes", "no", "on", "off")):
            return value is True or keyword in ("yes", "on")
        if self.value_type == "widths":
            widths = [self._parse_number(width) for width in (value if isinstance(value, list) else [value])]
            if None not in widths and len(widths) <= MAX_LAYERS:
                return widths
        if self.value_type in ("real", "integer") and (number := self._parse_number(value)) is not None:
            return number
        exceeds_limit = self.high == MAX_MAGNITUDE and isinstance(value, int | float) and abs(value) > MAX_MAGNITUDE
        raise ValueError(f"must be {self.constraint_text}{f' (at most {MAX_MAGNITUDE:g})' if exceeds_limit else ''}")

    def _parse_number(self, value: Any) -> float | None:
        if isinstance(value, bool) or not isinstance(value, int | float | str):
            return None
        if isinstance(value, str) and re.match(r"[-+]?0\d", value):  # octal, or the end of 0,001 or 1,000
            return None
        try:
            number = float(value) + 0.0  # adding 0.0 converts −0 to 0
        except ValueError, OverflowError:
            return None
        is_excluded = (self.excludes_low and number == self.low) or (self.excludes_high and number == self.high)
        if is_excluded or not self.low <= number <= self.high:
            return None
        if self.value_type == "real":
            return number
        return int(number) if number == math.floor(number) else None

    @property
    def constraint_text(self) -> str:
        """The valid values as a phrase, for error messages and the reference."""
        low, high = (f"{int(bound):,}" for bound in (self.low, self.high))
        if self.low == -MAX_MAGNITUDE:
            range_text = ""
        elif self.high == MAX_MAGNITUDE:
            range_text = f" above {low}" if self.excludes_low else f" of {low} or more"
        elif self.excludes_high:
            range_text = f" of {low} or more and below {high}"
        else:
            range_text = f" above {low} and up to {high}" if self.excludes_low else f" from {low} to {high}"
        type_descriptions = {
            "real": [f"a number{range_text}"],
            "integer": [f"an integer{range_text}"],
            "widths": [f"a list of up to {MAX_LAYERS} widths{range_text}"],
            "boolean": ["true", "false"],
        }
        *alternatives, last_alternative = [
            *type_descriptions.get(self.value_type, []),
            *self.choices,
            *(["none"] if self.is_optional else []),
        ]
        return f"{', '.join(alternatives)} or {last_alternative}" if alternatives else last_alternative


def _declare_choice(name: str, choices: str, default: str | None, description: str, **options: Any) -> Parameter:
    return Parameter(name, "choice", default, description, choices=tuple(choices.split()), **options)


# fmt: off
_DECLARATIONS = (
    Parameter("hidden", "widths", [100], "Widths of the hidden layers; `[]` is a linear model",
              low=1, high=1_000_000, affects_pack_shape=True, is_network_argument=True),
    _declare_choice("activation", "relu sigmoid tanh gelu silu", "relu", "Activation function of the hidden units",
          affects_pack_shape=True, is_network_argument=True),
    _declare_choice("scaling", "standard quantile", "standard",
          "`quantile` maps each numeric input through its quantiles in the training rows",
          affects_pack_shape=True, is_extension=True),
    Parameter("bins", "integer", 0, "Piecewise-linear embedding: adds this many inputs per numeric input",
              high=256, affects_pack_shape=True, is_network_argument=True, is_extension=True),
    Parameter("frequencies", "integer", 0, "Periodic embedding: adds this many trained cosines per numeric input",
              high=64, affects_pack_shape=True, is_network_argument=True, is_extension=True),
    Parameter("frequency_scale", "real", 1.0, "Standard deviation of the initial frequencies",
              excludes_low=True, is_network_argument=True, is_extension=True),
    _declare_choice("loss", "cross_entropy sigmoid_cross_entropy quadratic mse huber", None,
          "Softmax; one sigmoid per class; ½‖a − y‖² on sigmoids; ‖z − y‖² on linear outputs; Huber with δ = 1 on "
          "the standardized target. Summed over outputs and averaged over the batch. Default `cross_entropy`, and "
          "`mse` for regression",
          affects_pack_shape=True),
    Parameter("label_smoothing", "real", 0.0, "The fraction of each training label that is spread over all classes",
              high=1, excludes_high=True, is_extension=True),
    Parameter("class_weight", "real", None,
              "In the training loss: a factor on the rows of the least frequent class, or equal weight for each class",
              excludes_low=True, choices=("balanced",), is_optional=True, affects_pack_shape=True, is_extension=True),
    Parameter("lambda", "real", 0.0, "L2: adds λ/2 · Σw² over weights, not biases"),
    Parameter("l1", "real", 0.0, "L1: adds l1 · Σ|w| over weights, not biases"),
    Parameter("lambda_per_sample", "boolean", False, "Divide both penalties by the number of training rows"),
    Parameter("keep_prob", "real", 1.0, "Inverted dropout: the probability that a hidden unit is kept",
              high=1, excludes_low=True, is_network_argument=True),
    Parameter("input_keep_prob", "real", 1.0, "Inverted dropout: the probability that an input is kept",
              high=1, excludes_low=True, is_network_argument=True),
    Parameter("max_norm", "real", None,
              "After each step, a hidden unit's incoming weights are rescaled to at most this L2 norm",
              excludes_low=True, is_optional=True),
    _declare_choice("optimizer", "sgd adam adamw", "sgd", "Updates equal those of `torch.optim`",
          affects_pack_shape=True),
    Parameter("learning_rate", "real", None, "Default 0.1; 0.01 under `mse` or `huber`; 0.001 under `adam` or `adamw`",
              excludes_low=True),
    Parameter("momentum", "real", 0.0, "Momentum of SGD", high=1),
    Parameter("weight_decay", "real", 0.01, "Decoupled decay of `adamw`, on weights, not biases", is_extension=True),
    Parameter("beta2", "real", 0.999, "Decay rate of the second moment of `adam` and `adamw`",
              high=1, excludes_high=True, is_extension=True),
    _declare_choice("schedule", "constant cosine", "constant",
          "`cosine` lowers the learning rate to 0 over `epochs`", is_extension=True),
    Parameter("warmup", "real", 0.0, "The fraction of all steps over which the learning rate rises linearly",
              high=1, is_extension=True),
    Parameter("lr_decay", "real", 1.0, "Factor on the learning rate after each epoch",
              high=1, excludes_low=True),
    _declare_choice("init", "fan_in normal truncated_normal he xavier", "fan_in",
          "Weights are drawn from N(0, 1/in); N(0, 1); N(0, 1) redrawn beyond ±2; N(0, 2/in); N(0, 2/(in + out))"),
    Parameter("init_scale", "real", 1.0, "Factor on the initial weights"),
    Parameter("bias_init", "real", 0.0, "A constant, or N(0, 1)", low=-MAX_MAGNITUDE, choices=("normal",)),
    Parameter("bags", "integer", 1,
              "Above 1: that many networks, each on its own bootstrap sample, scored as one model",
              low=1, high=1000, is_scoring_only=True),
    _declare_choice("bag_combine", "mean vote", "mean",
          "How a bag predicts a class; a tied vote goes to the higher mean. Regression takes the mean",
          is_scoring_only=True),
    Parameter("epochs", "integer", 30, "Passes over the training rows",
              low=1, high=MAX_EPOCHS, is_scoring_only=True),
    Parameter("batch_size", "integer", 32, "Rows per step", low=1, choices=("full",), affects_pack_shape=True),
    Parameter("evaluate_every", "integer", None,
              "Epochs between validations. Default 1, or as many as keep a curve to 500 points",
              low=1, is_scoring_only=True),
    Parameter("patience", "integer", None, "Stop after this many epochs without a better validation score",
              low=1, is_optional=True, is_scoring_only=True),
    Parameter("train_size", "integer", None, "Use only the first n training rows",
              low=1, is_optional=True, affects_pack_shape=True),
    Parameter("shift", "integer", 0, "For images: translate each training image by up to this many pixels",
              high=100, affects_pack_shape=True),
)
# fmt: on
PARAMETERS = {parameter.name: parameter for parameter in _DECLARATIONS}
EXTENSION_NAMES = tuple(name for name, parameter in PARAMETERS.items() if parameter.is_extension)
REGRESSION_LOSSES = ("mse", "huber")

NAME_SYNONYMS = {
    "dropout": "keep_prob (1 − dropout)",
    "dropout_rate": "keep_prob (1 − dropout)",
    "lr": "learning_rate",
    "eta": "learning_rate",
    "l2": "lambda",
    "alpha": "lambda",
    "wd": "weight_decay",
    "betas": "beta2",
    "beta_2": "beta2",
    "scheduler": "schedule",
    "lr_scheduler": "schedule",
    "warmup_ratio": "warmup",
    "warmup_steps": "warmup (a fraction of all steps)",
    "pos_weight": "class_weight",
    "scale_pos_weight": "class_weight",
    "n_bins": "bins",
    "n_frequencies": "frequencies",
    "cv": "folds",
    "n_splits": "folds",
    "cross_validation": "folds",
    "sample_weight": "weight (under data)",
    "layers": "hidden",
    "hidden_size": "hidden",
    "hidden_layer_sizes": "hidden",
    "n_estimators": "bags",
    "bag_count": "bags",
    "early_stopping": "patience",
    "parameters": "sweep",
    "grid": "sweep",
    "dataset": "data",
}
"""Other libraries' names for parameters and keys, for the suggestion in an error message."""

CLASSIFICATION_METRICS = tuple(f"val_{name}" for name in CLASSIFICATION_METRIC_NAMES)
REGRESSION_METRICS = tuple(f"val_{name}" for name in REGRESSION_METRIC_NAMES)
METRIC_GOALS: dict[str, Literal["min", "max"]] = {
    name: "min" if name in ("val_loss", "val_rmse", "val_mae") else "max"
    for name in CLASSIFICATION_METRICS + REGRESSION_METRICS
}
