"""Finds columns that reveal the target: copies of it, and sequence numbers of a file sorted by it."""

import numpy as np

from sweeper.data.splitting.dependence import measure_serial_correlation
from sweeper.data.splitting.table import TIME_NAME, Column
from sweeper.errors import InputError

MIN_ROW_COUNT = 20
MAX_RELATIVE_ERROR = 0.05
"""A copy makes at most this fraction of the errors of always predicting the commonest value."""
MIN_BASELINE_ERRORS = 8
"""With fewer rows outside the commonest value, a column can match the target by chance."""


class TargetLeakError(InputError):
    """Feature columns copy the target."""

    column_names: tuple[str, ...] = ()


def is_sequence_number(column: Column, target: Column) -> bool:
    """Return whether `column` is a counter along which the rows are sorted by `target`."""
    values = column.values[~np.isnan(column.values)]
    if not column.is_integer or len(column.distinct_values) < 2 * MIN_ROW_COUNT or TIME_NAME.search(column.name):
        return False
    is_monotonic = _measure_monotonicity(values) >= 0.99
    is_unique = len(column.distinct_values) >= 0.99 * len(values)
    # Measurements that often differ by the smallest step are also often equal.
    steps = np.diff(column.distinct_values)
    is_counter = np.count_nonzero(steps == steps.min()) >= MIN_ROW_COUNT + 20 * (len(values) - len(steps) - 1)
    if not (is_counter or (is_monotonic and (is_unique or len(steps) >= 100))):
        return False
    if target.kind != "category":
        return _measure_monotonicity(target.values[column.values.argsort(kind="stable")]) >= 0.99
    return measure_serial_correlation(target, column) >= (0.8 if is_unique else 0.995)


def is_target_copy(column: Column, target: Column) -> bool:
    """Return whether `column` is `target` under another spelling, unit or scale, on nearly all rows."""
    is_known = ~np.isnan(column.values)
    if target.kind == "category":
        # A cancellation date that is missing, or a refund that is 0, for exactly one of two classes.
        is_default = column.codes == np.bincount(column.codes).argmax()
        indicators = (is_known, is_default, column.codes == 0) if len(target.distinct_values) == 2 else ()
        if any(_is_one_to_one(indicator.astype(int), target.codes) for indicator in indicators):
            return True
    if is_known.sum() < max(MIN_ROW_COUNT, len(is_known) / 2):
        return False
    if not is_known.all():
        column, target = column.take(is_known), target.take(is_known)
    if len(column.distinct_values) < 2 or len(target.distinct_values) < 2:
        return False
    # Any two fine-grained columns of repeated rows are one-to-one, so a numeric target must have few values.
    is_discrete = target.kind == "category" or len(target.distinct_values) <= min(20, len(target.values) / 2)
    if is_discrete and _is_one_to_one(column.codes, target.codes):
        return True
    if column.kind == "category":
        return False
    values = (column.values - column.values.mean()) / np.ptp(column.values)
    if target.kind == "category":
        class_means = np.bincount(target.codes, values) / np.bincount(target.codes)
        has_rows = len(values) - np.bincount(target.codes).max() >= MIN_BASELINE_ERRORS
        return bool(has_rows and np.var(values - class_means[target.codes]) <= 0.01 * np.var(values))
    if len(column.distinct_values) < MIN_ROW_COUNT:
        return False
    if (column.values == target.values).mean() >= 0.95 and np.bincount(target.codes).max() < 0.5 * len(values):
        return True
    if np.corrcoef(values, target.values / np.ptp(target.values))[0, 1] ** 2 >= 0.9999:
        return True
    is_correlated = abs(np.corrcoef(column.ranks, target.ranks)[0, 1]) >= 0.95
    return is_correlated and _measure_monotonicity(values[target.values.argsort(kind="stable")]) >= 0.98


def is_dominant(column: Column, target: Column) -> bool:
    """Return whether `column` alone predicts `target` almost without error."""
    min_correlation = 0.98 if target.kind == "category" else 0.995
    return len(column.values) >= 100 and measure_serial_correlation(target, column) >= min_correlation


def _is_one_to_one(codes: np.ndarray, target_codes: np.ndarray) -> bool:
    """Return whether each of two [row] code arrays predicts the other."""
    code_count, class_count = codes.max() + 1, target_codes.max() + 1
    if code_count > 4 * class_count + 20:
        return False
    pairs, pair_counts = np.unique(codes * class_count + target_codes, return_counts=True)
    for predictor, outcome in ((pairs // class_count, target_codes), (pairs % class_count, codes)):
        correct_counts = np.zeros(predictor.max() + 1, int)
        np.maximum.at(correct_counts, predictor, pair_counts)
        baseline_errors = len(codes) - np.bincount(outcome).max()
        errors = len(codes) - correct_counts.sum()
        if baseline_errors < MIN_BASELINE_ERRORS or errors > MAX_RELATIVE_ERROR * baseline_errors:
            return False
    return True


def _measure_monotonicity(values: np.ndarray) -> float:
    """Return the fraction of nonzero steps that go in the commoner direction."""
    steps = np.diff(values)
    rising_count, falling_count = int(np.sum(steps > 0)), int(np.sum(steps < 0))
    return max(rising_count, falling_count) / max(1, rising_count + falling_count)
