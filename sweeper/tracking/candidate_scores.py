"""The scores of a candidate's run: of its main curve, of each seed and fold, and their mean over the seeds."""

import math
import re

from ..results.ranking import CandidateResult
from ..store.records import FAILURE_STATES, Fit, SweepMetadata
from .naming import to_best_metric_key


def get_scores(metadata: SweepMetadata, result: CandidateResult) -> dict[str, float]:
    """Return a candidate's scores by key; empty if it has none. Keys with one prefix describe that prefix's curve."""
    if result.score is None or result.state in FAILURE_STATES:
        return {}
    scores = _get_fit_scores(metadata, result.fits[0])
    if len(result.fits) > 1:
        for fit in result.fits:
            prefix = get_seed_prefix(metadata, fit)
            scores |= {prefix + key: value for key, value in _get_fit_scores(metadata, fit).items()}
    if any(fit.replicate for fit in result.scored_fits):
        mean_key, spread_key = get_aggregate_keys(metadata)
        scores |= {mean_key: result.score} | ({} if result.spread is None else {spread_key: result.spread})
    return scores


def build_cleared_scores(metadata: SweepMetadata, has_several_seeds: bool) -> dict[str, float]:
    """Return NaN, which sorts last, for the keys that runs are sorted by. MLflow cannot delete a metric."""
    keys = (to_best_metric_key(metadata.metric), "best_epoch")
    return dict.fromkeys(keys + (get_aggregate_keys(metadata) if has_several_seeds else ()), math.nan)


def get_aggregate_keys(metadata: SweepMetadata) -> tuple[str, str]:
    """Return the keys of the mean and the standard deviation of the scored seeds' best scores."""
    best_key = to_best_metric_key(metadata.metric)
    return f"mean_{best_key}", f"std_{best_key}"


def get_seed_prefix(metadata: SweepMetadata, fit: Fit) -> str:
    """Return the prefix of the keys of one seed."""
    return f"seed_{metadata.spec.get_seed(fit.replicate)}/"


def is_score_key(name: str, metric: str) -> bool:
    """Return whether a curve named `name` would collide with a key of `get_scores`."""
    pattern = rf"best_epoch|seed_\d+/.*|(mean_|std_|fold_\d+/)?{re.escape(to_best_metric_key(metric))}"
    return re.fullmatch(pattern, name, re.DOTALL) is not None


def _get_fit_scores(metadata: SweepMetadata, fit: Fit) -> dict[str, float]:
    if not fit.best_history:
        return {}
    best_key, (epoch, score, _) = to_best_metric_key(metadata.metric), fit.best_history[-1]
    fold_scores = {f"fold_{index}/{best_key}": value for index, value in fit.fold_scores.items()}
    return {best_key: score, "best_epoch": epoch, **fit.summary.get("metrics", {}), **fold_scores}
