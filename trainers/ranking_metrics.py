"""The metrics of how well scores rank one class above the others, for all ensembles at once."""

from __future__ import annotations

from typing import Literal

from .arrays import Array, cast_array, gather_rows, get_namespace, search_sorted_rows, sort_rows


class SortedScores:
    """The scores [ensemble, row] of some rows in ascending order, with the rows' weights."""

    def __init__(self, scores: Array, row_mask: Array, row_weights: Array | None) -> None:
        xp, scores = get_namespace(scores), scores[:, row_mask]
        self._weights = self._cumulative_weights = None
        self.total_weight: Array = scores.shape[1]
        if row_weights is None:
            self.scores = sort_rows(scores)
            return
        order = scores.argsort(1)
        self.scores, self._weights = gather_rows(scores, order), cast_array(row_weights[row_mask], xp.float64)[order]
        self._cumulative_weights = xp.concatenate([0 * self._weights[:, :1], self._weights.cumsum(1)], axis=1)
        self.total_weight = self._cumulative_weights[:, -1:]

    def sum_weights_below(self, queries: Array, side: Literal["left", "right"]) -> Array:
        """Return float64 [ensemble, query]: the weight of the lower scores, and with "right" of the equal ones too."""
        counts = search_sorted_rows(self.scores, queries, side)
        if self._cumulative_weights is None:
            return cast_array(counts, get_namespace(counts).float64)
        return gather_rows(self._cumulative_weights, counts)

    def average_values(self, values: Array) -> Array:
        """Return the weighted mean [ensemble] of values [ensemble, row], which are in the order of `scores`."""
        return ((values if self._weights is None else values * self._weights) / self.total_weight).sum(1)


def compute_auc(positives: SortedScores, negatives: SortedScores) -> Array:
    """Return the Mann-Whitney statistic [ensemble]."""
    lower, lower_or_equal = (negatives.sum_weights_below(positives.scores, side) for side in ("left", "right"))
    return positives.average_values((lower + lower_or_equal) / (2 * negatives.total_weight))


def compute_average_precision(positives: SortedScores, negatives: SortedScores) -> Array:
    """Return the mean [ensemble], over the positive rows, of the precision at a threshold of each one's score."""
    true_positives, false_positives = (
        rows.total_weight - rows.sum_weights_below(positives.scores, "left") for rows in (positives, negatives)
    )
    return positives.average_values(true_positives / (true_positives + false_positives).clip(1e-300, None))
