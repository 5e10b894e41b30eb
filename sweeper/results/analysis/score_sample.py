"""Collect the candidates' scores on equal seeds and epochs, with what is known about their noise."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...store.records import Fit, SweepMetadata
from ..ranking import CandidateResult
from .error_scale import TOLERANCE, compute_error_scale, compute_errors

_MAX_GAP_FACTOR = 1e6
"""Of the clipping limit. It keeps the squares of an exploded loss finite."""
_MAX_TOLERANCE_FRACTION = 0.1
"""Of the range of the clipped scores. Most of an error can be irreducible."""


class Response(NamedTuple):
    """The candidates' gaps to the best score, on one scale."""

    values: np.ndarray
    """[candidate]; lower is better."""
    slopes: np.ndarray
    """[candidate]: the derivative by the gap, which converts a noise or a tolerance to this scale."""


@dataclass(frozen=True)
class ScoreSample:
    """The scores that effects are estimated from. Each `deviations` row's squares sum to a variance of its score."""

    raw: Response
    """A diverged candidate has the largest gap."""
    clipped: Response
    """Clipped at three times the median gap, so that a few outliers do not hide every other effect."""
    logarithmic: Response
    """On this scale an effect that multiplies the error is additive."""
    tolerance: float
    """The score difference that is negligible."""
    errors: np.ndarray | None
    """[candidate], if the metric has a known perfect score."""
    fold_deviations: np.ndarray | None
    """[candidate, fold]: from the sampling of the validation rows, if the fits have jackknife samples."""
    seed_deviations: np.ndarray | None
    """[candidate, seed], if there are several seeds."""
    diverged_mask: np.ndarray
    """[candidate]. Divergence can be random, which no deviation shows."""


def select_comparable_fits(
    metadata: SweepMetadata, candidates: list[CandidateResult]
) -> tuple[list[CandidateResult], list[list[Fit]], int | None]:
    """Return the candidates that have ended, their fits on the common seeds, and the first epoch of any pruning."""

    def has_ended(fit: Fit) -> bool:
        return fit.state in ("finished", "pruned") and bool(fit.best_history)

    spec = metadata.spec
    search_seed_count = 1 if spec.finalists else spec.seed_count
    ended = [
        candidate
        for candidate in candidates
        if candidate.state == "diverged" or all(map(has_ended, candidate.fits[:search_seed_count]))
    ]
    has_all_seeds = all(
        candidate.state == "diverged" or sum(map(has_ended, candidate.fits)) == spec.seed_count for candidate in ended
    )
    fits = [candidate.fits if has_all_seeds else candidate.fits[:1] for candidate in ended]
    pruned_epochs = [fit.epoch for group in fits for fit in group if fit.state == "pruned" and fit.best_history]
    return ended, fits, min(pruned_epochs, default=None)


def collect_seed_scores(fits: list[list[Fit]], max_epoch: int | None) -> np.ndarray:
    """Return the best scores up to `max_epoch` [candidate, seed]. A candidate that diverged by then has only NaN."""
    scores = np.full((len(fits), max(map(len, fits), default=1)), np.nan)
    for row, group in zip(scores, fits, strict=True):
        if len(group) == len(row) and all(_has_score(fit, max_epoch) for fit in group):
            row[:] = [_get_best_score(fit, max_epoch) for fit in group]
    return scores


def build_score_sample(
    metadata: SweepMetadata, seed_scores: np.ndarray, fits: list[list[Fit]], max_epoch: int | None
) -> ScoreSample:
    """Return the sample of `seed_scores`, which `collect_seed_scores` returned for `fits` and `max_epoch`."""
    scores, sign = seed_scores.mean(1), metadata.objective.sign
    gaps, limit = compute_gaps(scores, sign)
    is_scored = ~np.isnan(gaps)
    gaps = np.where(is_scored, gaps, max(limit, np.nanmax(gaps))).clip(0, _MAX_GAP_FACTOR * limit)
    errors = compute_errors(metadata.objective, scores)
    tolerance = _MAX_TOLERANCE_FRACTION * min(limit, float(gaps.max()) or 1)
    if errors is not None:
        scale = compute_error_scale(float(np.nanmin(errors)), float(np.nanmedian(errors)))
        tolerance, errors = min(tolerance, TOLERANCE * scale), np.nanmin(errors) + gaps
    shifted_gaps = np.minimum(gaps, 10 * limit) + limit / 6
    return ScoreSample(
        Response(gaps, np.ones_like(gaps)),
        Response(np.minimum(gaps, limit), (gaps <= limit).astype(float)),
        Response(np.log(shifted_gaps), (gaps <= 10 * limit) / shifted_gaps),
        tolerance,
        errors,
        None if max_epoch else _compute_deviations(_collect_fold_scores(fits, is_scored), limit),
        _compute_deviations(seed_scores, limit),
        ~is_scored,
    )


def compute_gaps(scores: np.ndarray, sign: int) -> tuple[np.ndarray, float]:
    """Return each score's distance from the best [candidate], and the limit at which distances are clipped."""
    gaps = np.nanmax(sign * scores) - sign * scores
    return gaps, 3 * float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0


def _has_score(fit: Fit, max_epoch: int | None) -> bool:
    return bool(fit.best_history) and (fit.state != "diverged" or fit.epoch > (max_epoch or fit.epoch))


def _get_best_score(fit: Fit, max_epoch: int | None) -> float:
    history = fit.get_rung_history(max_epoch) if max_epoch else fit.best_history
    return next((best for best in reversed(history) if not max_epoch or best.epoch <= max_epoch), history[0]).score


def _collect_fold_scores(fits: list[list[Fit]], is_scored: np.ndarray) -> np.ndarray:
    """Return the jackknife samples [candidate, fold] as means over the seeds; no folds unless every fit has them."""
    samples = [[fit.summary.get("samples", ()) for fit in fits[index]] for index in np.flatnonzero(is_scored)]
    fold_counts = {len(values) for group in samples for values in group}
    scores = np.zeros((len(fits), fold_counts.pop() if len(fold_counts) == 1 else 0))
    if scores.size:
        scores[is_scored] = np.mean(samples, axis=1)
    return scores


def _compute_deviations(samples: np.ndarray, limit: float) -> np.ndarray | None:
    """Return the scaled deviations of `samples` [candidate, sample], without the part that all candidates share."""
    if (count := samples.shape[1]) < 2:
        return None
    deviations = np.nan_to_num(samples - samples.mean(1, keepdims=True)) / np.sqrt(count * (count - 1))
    deviations = deviations.clip(-_MAX_GAP_FACTOR * limit, _MAX_GAP_FACTOR * limit)
    return deviations - np.median(deviations, axis=0)
