"""Estimate the trend of a noisy, autocorrelated learning curve."""

import math
from typing import NamedTuple

import numpy as np

MIN_POINT_COUNT = 5
_MIN_NOISE_POINT_COUNT = 12
_MAX_AUTOCORRELATION = 0.9


class CurveNoise(NamedTuple):
    """The scatter of a curve's later points around a smooth trend."""

    deviation: float
    """The standard deviation of one point."""
    variance_inflation: float
    """The factor by which autocorrelation increases the variance of a long mean."""
    degrees_of_freedom: float

    def compute_margin(self, weights_norm: float, point_count: int, level: float) -> float:
        """Return the one-sided margin at `level` of a weighted sum of `point_count` consecutive points."""
        from scipy.special import stdtrit  # slow to import

        inflation = min(self.variance_inflation, max(1, point_count / 2))
        return float(stdtrit(self.degrees_of_freedom, level)) * self.deviation * weights_norm * math.sqrt(inflation)


class CurveTrend:
    """A series [point] in which lower is better, with at least MIN_POINT_COUNT points."""

    def __init__(self, epochs: np.ndarray, values: np.ndarray) -> None:
        self.epochs, self.values = epochs, values
        self._log_epochs = np.log2(epochs - min(0, epochs[0] - 1))
        self.window_size = max(2, len(values) // 5)
        self.noise = self._estimate_noise()

    def bound_gain(self, fraction: float, level: float) -> tuple[float, float]:
        """Return one-sided bounds at `level` of the decrease per doubling of the epochs, in the last `fraction`."""
        point_count = max(3, round(fraction * len(self.values)))
        x = self._log_epochs[-point_count:] - self._log_epochs[-point_count:].mean()
        gain = -float(x @ (self.values[-point_count:] - self.values[-1]) / (x @ x))
        margin = self.noise.compute_margin(1 / math.sqrt(x @ x), point_count, level)
        return gain - margin, gain + margin

    def compute_window_medians(self) -> np.ndarray:
        """Return the median of each `window_size` consecutive points, by start index. A spike moves none."""
        return np.median(np.lib.stride_tricks.sliding_window_view(self.values, self.window_size), axis=1)

    def format_window(self, start_index: int) -> str:
        """Return the epoch range of a window. A negative `start_index` counts from the last window."""
        start_index %= len(self.values) - self.window_size + 1
        return f"epochs {self.epochs[start_index]:,} to {self.epochs[start_index + self.window_size - 1]:,}"

    def _estimate_noise(self) -> CurveNoise:
        point_count = min(len(self.values) - 1, max(_MIN_NOISE_POINT_COUNT, round(0.6 * len(self.values))))
        term_count = 3 if point_count > 5 else 2
        x, y = self._log_epochs[-point_count:], self.values[-point_count:]
        basis = np.linalg.qr(np.vander(x - x.mean(), term_count))[0]
        residuals = y - basis @ (basis.T @ y)
        squares, degrees_of_freedom = float(residuals @ residuals), point_count - term_count
        if not squares:
            return CurveNoise(0.0, 1.0, degrees_of_freedom)
        correlation = float(residuals[1:] @ residuals[:-1]) / squares
        correlation += term_count * (1 + 2 * correlation) / point_count  # removing the trend biases it downwards
        correlation = min(max(correlation, 0.0), _MAX_AUTOCORRELATION)
        inflation = (1 + correlation) / (1 - correlation)
        return CurveNoise(math.sqrt(squares / degrees_of_freedom), inflation, max(2, degrees_of_freedom / inflation))
