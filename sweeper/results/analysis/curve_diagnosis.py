"""Diagnose the winner's learning curve. `python -m tests.results.advice_simulation` measures each rule's errors."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ...spec.candidates import get_param_value
from ...store.records import EpochMetrics, SweepMetadata
from ..formatting import format_count, format_number
from .curve_trend import MIN_POINT_COUNT, CurveTrend
from .error_scale import TOLERANCE, compute_error_scale, compute_errors

DiagnosisKind = Literal["improving", "overfits", "unstable", "settled"]
_MIN_GAIN, _MAX_SETTLED_GAIN = 0.02, 0.8 * TOLERANCE
"""Per doubling of the epochs, as a fraction of the error scale."""
_MIN_RISE, _MIN_GAP_RATIO, _MIN_JITTER = 0.1, 2.0, 0.15
"""Relative to the lowest validation loss, to the training loss, and to the validation loss."""
_MIN_CHANGE_FRACTION, _MIN_GAP_FRACTION = 0.02, 0.1
"""Of the initial loss. A loss near 0 can multiply without any consequence."""
_MAX_PROGRESS_FRACTION = 0.15
_MIN_JITTER_POINT_COUNT = 8
_CAPACITY_NAMES = {"hidden", "lambda", "l1", "weight_decay", "keep_prob", "input_keep_prob", "max_norm"}
_OVERFITTING_REMEDY = "Try more regularization or more data."


class CurveDiagnosis(NamedTuple):
    """A diagnosis, and the sentences that explain it."""

    kind: DiagnosisKind | None
    """None if the curve supports no diagnosis. `text` then says why."""
    text: str


def diagnose_curves(
    metadata: SweepMetadata, curves: Sequence[list[EpochMetrics]], params: dict[str, Any]
) -> CurveDiagnosis | None:
    """Return the diagnosis of one candidate's curves on several seeds, or None for a single point.

    The curves that have the first one's epochs are averaged. `params` are the parameters that sweeper reads.
    """
    epochs = [point.epoch for point in curves[0]]
    if len(epochs) < MIN_POINT_COUNT:
        text = f"{format_count(len(epochs), 'validation')} are too few to judge the winner's curve."
        return CurveDiagnosis(None, text) if len(epochs) > 1 else None
    curves = [curve for curve in curves if [point.epoch for point in curve] == epochs]
    series = {
        name: np.mean([[point.metrics[name] for point in curve] for curve in curves], axis=0).clip(-1e100, 1e100)
        for name in (metadata.metric, "train_loss", "val_loss")
        if all(name in point.metrics for curve in curves for point in curve)
    }
    analyzer = _CurveAnalyzer(metadata, np.array(epochs), series, params)
    improvement, overfitting = analyzer.describe_improvement(), analyzer.describe_overfitting()
    if improvement:
        addition = f" It also overfits: {overfitting}." if overfitting else ""
        return CurveDiagnosis("improving", f"The winner was still improving: {improvement}. Try more epochs.{addition}")
    if overfitting:
        return CurveDiagnosis("overfits", f"The winner overfits: {overfitting}. {_OVERFITTING_REMEDY}")
    if instability := analyzer.describe_instability():
        return CurveDiagnosis(
            "unstable", f"The winner's training is unstable: {instability}. Try a lower or decaying learning rate."
        )
    return analyzer.diagnose_plateau()


class _CurveAnalyzer:
    """Each `describe_` method returns the figures that support its finding, or an empty string."""

    def __init__(
        self, metadata: SweepMetadata, epochs: np.ndarray, series: dict[str, np.ndarray], params: dict[str, Any]
    ) -> None:
        self._metadata, self._params, self._metric = metadata, params, metadata.metric
        self._sign = -metadata.objective.sign
        self._score = CurveTrend(epochs, self._sign * series[self._metric])
        self._train_loss, self._val_loss = (
            CurveTrend(epochs, series[name]) if name in series and series[name].min() >= 0 else None
            for name in ("train_loss", "val_loss")
        )
        if get_param_value(params, "class_weight") is not None or get_param_value(params, "label_smoothing"):
            self._val_loss = None  # it is neither weighted nor smoothed, so training does not minimize it
        self._is_annealed = get_param_value(params, "schedule") == "cosine"
        self._has_stopped_early = bool(get_param_value(params, "patience")) and epochs[-1] < params.get("epochs", 0)
        medians, errors = self._score.compute_window_medians(), compute_errors(metadata.objective, series[self._metric])
        self._is_perfect = errors is not None and errors.min() == 0
        if errors is None:
            self._scale = float(max(self._score.values[0], medians.max()) - medians.min())
        else:
            self._scale = compute_error_scale(medians.min() + errors[0] - self._score.values[0], errors[0])

    def describe_improvement(self) -> str:
        """Test whether the ranking metric gains in the last half of the curve, and still in its last quarter."""
        if self._is_annealed or self._has_stopped_early or self._is_perfect:
            return ""
        score, min_gain = self._score, _MIN_GAIN * self._scale
        medians = score.compute_window_medians()
        earlier_index = len(medians) - 1 - score.window_size
        if (
            score.bound_gain(0.5, 0.95)[0] <= min_gain
            or score.bound_gain(0.25, 0.75)[0] <= 1.5 * min_gain
            or medians[-1] >= medians[: earlier_index + 1].min()
            or (self._train_loss and self._train_loss.bound_gain(0.5, 0.9)[0] <= 0)
        ):
            return ""
        return _describe_change(self._metric, score, self._sign * medians, earlier_index)

    def describe_overfitting(self) -> str:
        """Test whether the validation loss rose while the training loss fell, or else ended far above it."""
        if self._train_loss is None or self._is_perfect:
            return ""
        train_losses = self._train_loss.compute_window_medians()
        change, lowest_index = self._describe_degradation()
        if change and train_losses[-1] < 0.95 * train_losses[lowest_index]:
            return f"{change}, while train_loss fell"
        if self._val_loss is None:
            return ""
        train, validation = train_losses[-1], self._val_loss.compute_window_medians()[-1]
        # A ratio that exists from the start comes from the rows or from the losses' definitions, not from training.
        initial_ratio = max(1, self._val_loss.values[1] / max(self._train_loss.values[1], 1e-30))
        row_count = self._metadata.data.row_counts["validation"] if self._metadata.data else 400
        min_ratio = initial_ratio * (_MIN_GAP_RATIO + 10 / math.sqrt(row_count))
        if validation > min_ratio * train and validation - train > _MIN_GAP_FRACTION * self._get_initial_loss():
            return f"val_loss ends at {format_number(validation)}, and train_loss at {format_number(train)}"
        return ""

    def describe_instability(self) -> str:
        """Test whether the validation loss jumps between consecutive validations in the last half."""
        name, trend, sign = self._select_validation_series()
        point_count = max(_MIN_JITTER_POINT_COUNT, len(trend.values) // 2)
        losses = trend.values[-point_count:]
        if len(trend.values) <= point_count or losses.min() <= 0 or self._is_perfect:
            return ""
        jitter = math.sqrt(np.square(np.diff(np.log(losses), 2)).mean() / 6)  # second differences ignore a trend
        if jitter < _MIN_JITTER or np.ptp(losses) < 2 * _MIN_CHANGE_FRACTION * self._get_initial_loss():
            return ""
        low, high = map(format_number, sorted((sign * losses.min(), sign * losses.max())))
        return f"{name} jumps between {low} and {high} from epoch {trend.epochs[-point_count]:,} on"

    def diagnose_plateau(self) -> CurveDiagnosis:
        """Return "settled" if doubling the epochs would gain less than TOLERANCE, and otherwise why that is unknown."""
        if self._is_perfect:
            return CurveDiagnosis("settled", f"The winner reached a perfect {self._metric}.")
        if self._is_annealed:
            text = "A cosine schedule flattens every curve. Sweep `epochs` to learn whether longer training helps."
            return CurveDiagnosis(None, text + self._describe_capacity())
        if self._train_loss is None and (change := self._describe_degradation()[0]):
            return CurveDiagnosis(None, f"The winner got worse: {change}. Report train_loss to learn if it overfits.")
        # A curve that flattens gains less in the future than in any past window, so the lowest bound applies.
        max_gain = min(self._score.bound_gain(fraction, 0.95)[1] for fraction in (0.75, 0.5))
        losses = [loss for loss in (self._val_loss, self._train_loss) if loss]
        is_loss_falling = self._val_loss and (
            self._val_loss.bound_gain(0.5, 0.9)[0] > _MAX_SETTLED_GAIN * self._val_loss.values[-1]
        )
        is_gaining = self._score.bound_gain(0.25, 0.95)[0] > _MIN_GAIN / 2 * self._scale
        is_gaining = is_gaining or any(map(_is_near_start, [self._score, *losses]))
        if max_gain <= _MAX_SETTLED_GAIN * self._scale and not (is_loss_falling or is_gaining):
            return CurveDiagnosis(
                "settled", f"The winner's {self._metric} had levelled off.{self._describe_capacity()}"
            )
        setting = "a larger `patience`" if self._has_stopped_early else "more epochs"
        subject = "The winner's val_loss was still falling, but its" if is_loss_falling else "The winner's"
        return CurveDiagnosis(None, f"{subject} curve cannot tell whether {setting} would improve {self._metric} much.")

    def _describe_degradation(self) -> tuple[str, int]:
        """Test whether the last window is worse than the best one. Return that one's start index too."""
        name, trend, sign = self._select_validation_series()
        medians = trend.compute_window_medians()
        lowest_index = int(medians.argmin())
        if self._val_loss:
            min_rise = max(_MIN_RISE * medians[lowest_index], _MIN_CHANGE_FRACTION * self._get_initial_loss())
        else:
            min_rise = _MIN_RISE * self._scale
        margin = trend.noise.compute_margin(math.sqrt(2 / trend.window_size), trend.window_size, 0.99)
        rise = medians[-1] - medians[lowest_index]
        if rise <= min_rise or (rise <= margin and trend.bound_gain(0.5, 0.995)[1] >= 0):
            return "", lowest_index
        return _describe_change(name, trend, sign * medians, lowest_index), lowest_index

    def _describe_capacity(self) -> str:
        """Name the open question of equal losses: a model that is too small and noisy targets give the same curve."""
        metadata, train_loss, val_loss = self._metadata, self._train_loss, self._val_loss
        is_untested = metadata.trainer_type.uses_builtin_network and not _CAPACITY_NAMES & {*metadata.spec.swept_names}
        if not (is_untested and train_loss and val_loss):
            return ""
        train, validation = (trend.compute_window_medians()[-1] for trend in (train_loss, val_loss))
        if train < max(0.85 * validation, 0.25 * self._get_initial_loss()):
            return ""
        return (
            f" With train_loss at {format_number(train)} and val_loss at {format_number(validation)}, only a sweep of "
            "`hidden` or the regularization can tell whether the model or the data is the limit."
        )

    def _select_validation_series(self) -> tuple[str, CurveTrend, int]:
        """Return the name and trend of val_loss or else the ranking metric, and the sign that restores its values."""
        return ("val_loss", self._val_loss, 1) if self._val_loss else (self._metric, self._score, self._sign)

    def _get_initial_loss(self) -> float:
        trends = [trend for trend in (self._train_loss, self._val_loss) if trend] or [self._score]
        return max(float(trend.values[0]) for trend in trends)


def _is_near_start(trend: CurveTrend) -> bool:
    """Return whether a doubling of the epochs still gains a large part of all progress so far, however small."""
    return trend.bound_gain(0.5, 0.9)[0] > _MAX_PROGRESS_FRACTION * abs(trend.values[0] - trend.values[-1])


def _describe_change(name: str, trend: CurveTrend, medians: np.ndarray, start_index: int) -> str:
    return (
        f"its median {name} went from {format_number(medians[start_index])} in {trend.format_window(start_index)} "
        f"to {format_number(medians[-1])} in {trend.format_window(-1)}"
    )
