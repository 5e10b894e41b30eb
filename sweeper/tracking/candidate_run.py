"""The MLflow run of one candidate: computes the update that makes it match the journal."""

import json
import struct
import time
from functools import cache
from typing import Any

from ..results.ranking import CandidateResult, get_sort_key
from ..spec.candidates import format_label, format_value
from ..store.journal import Journal
from ..store.records import EpochMetrics, Fit, FitKey, SweepMetadata
from .candidate_scores import build_cleared_scores, get_scores, get_seed_prefix, is_score_key
from .entities import (
    CANDIDATE_TAG,
    CONTEXT_HASH_TAG,
    CURRENT_TAG,
    CURSOR_TAG,
    ERROR_TAG,
    OPEN_STATUSES,
    ORDER_TAG,
    STATE_TAG,
    USER_TAG,
    Metric,
    Run,
    RunUpdate,
)
from .naming import compute_digest, sanitize_text, to_hashed_key, to_key

_STATUS_BY_STATE = {
    "pending": "SCHEDULED",
    "running": "RUNNING",
    "finished": "FINISHED",
    "pruned": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}
_UNSCORED_STATE_ORDER = ("running", "pending", "pruned", "finished", "diverged", "failed")
_SCORES_CURSOR_KEY = "best"

Cursors = dict[str, list[Any]]
"""The content of CURSOR_TAG: [epoch, digest] of each replicate's last point, and [step, digest] of the scores."""


class StaleRunError(Exception):
    """The run has a point that the journal no longer has. MLflow cannot delete a point."""


def build_update(
    journal: Journal, metadata: SweepMetadata, result: CandidateResult, run: Run, is_live: bool
) -> RunUpdate:
    """Return the update of a candidate's run, or raise StaleRunError. `is_live` is whether the sweep trains."""
    cursors: Cursors = json.loads(run.tags.get(CURSOR_TAG, "{}"))
    params = {} if CURSOR_TAG in run.tags else format_params(result)
    metrics: list[Metric] = []
    timestamps = []
    for fit in result.fits:
        cursor_points, new_points = _read_points(journal, fit, cursors.get(str(fit.replicate)))
        prefix = get_seed_prefix(metadata, fit) if fit.replicate else ""
        metrics += [
            (_to_curve_key(prefix, name, metadata.metric), value, point.timestamp, point.epoch)
            for point in new_points
            for name, value in point.metrics.items()
        ]
        timestamps += [point.timestamp for point in cursor_points + new_points]
        if new_points:
            cursors[str(fit.replicate)] = [new_points[-1].epoch, compute_point_digest(new_points[-1])]
    timestamps = timestamps or [int(time.time() * 1000)]

    state = "pending" if result.state == "running" and not is_live else result.state
    status = _STATUS_BY_STATE[state]
    if status in OPEN_STATUSES and not is_live:
        status = "KILLED"
    end_time = None if status in OPEN_STATUSES else max(timestamps)
    if end_time is not None:
        metrics += _build_score_metrics(metadata, result, cursors, end_time)
    tags = {
        CANDIDATE_TAG: result.id,
        CONTEXT_HASH_TAG: metadata.context_hash,
        STATE_TAG: state,
        CURRENT_TAG: "true",
        ORDER_TAG: build_order_key(metadata, result),
        CURSOR_TAG: json.dumps(cursors, separators=(",", ":")),
        **build_scoring_tags(metadata),
    }
    if result.error:
        tags[ERROR_TAG] = sanitize_text(result.error[-5000:])
    if len(result.fits) > 1 and result.best_fit:
        seeds = [str(metadata.spec.get_seed(fit.replicate)) for fit in result.scored_fits]
        tags["sweeper.scored_seeds"] = ", ".join(seeds)
        tags["sweeper.best_seed"] = str(metadata.spec.get_seed(result.best_fit.replicate))
    if not run.id:
        tags |= build_user_tags(metadata)
    # The id comes first, because MLflow's tables show about 20 characters, which labels often share.
    name = sanitize_text(f"{result.id} {format_label(result.params, metadata.spec.swept_names)}".strip(), 240)
    # A pack reports several epochs at once, so its first timestamp can be as late as its last.
    start_time = min(min(timestamps), max(timestamps) - int(result.training_seconds * 1000))
    return RunUpdate(run, name, status, start_time, end_time, tags, params, metrics)


def build_hiding_update(run: Run) -> RunUpdate:
    """Return the update that hides a run of other data or code, or of a candidate removed from the sweep."""
    now = int(time.time() * 1000)
    tags = {key: value for key, value in run.tags.items() if key != ORDER_TAG} | {CURRENT_TAG: "false"}
    if run.status in OPEN_STATUSES:
        return RunUpdate(run, run.name, "KILLED", now, now, tags | {STATE_TAG: "pending"})
    return RunUpdate(run, run.name, run.status, now, None, tags)


def build_scoring_tags(metadata: SweepMetadata) -> dict[str, str]:
    """Return a tag for each of the folds, the weight column and the target transform that the sweep has."""
    settings = metadata.get_scoring_settings()
    return {f"sweeper.{key}": sanitize_text(str(value)) for key, value in settings.items() if value is not None}


def build_user_tags(metadata: SweepMetadata) -> dict[str, str]:
    """Return the tag that names a new run's user, if the sweep was submitted by one."""
    return {USER_TAG: sanitize_text(metadata.owner, 250)} if metadata.owner else {}


def format_params(result: CandidateResult) -> dict[str, str]:
    """Return a candidate's parameters as MLflow keys and values."""
    return {to_key(name): sanitize_text(format_value(value)) for name, value in result.params.items()}


def build_order_key(metadata: SweepMetadata, result: CandidateResult) -> str:
    """Return a string that sorts in ranking order and does not depend on other candidates' results.

    MLflow sorts by one column, and a metric can neither break ties nor put finalists first.
    """
    if result.score is None or result.loss is None:
        return f"2{_UNSCORED_STATE_ORDER.index(result.state)}{result.id}"
    score, loss = map(_encode_sortable, get_sort_key(metadata, result.score, result.loss))
    return f"{int(not result.has_all_scores)}{score}{loss}{result.id}"


def compute_point_digest(point: EpochMetrics) -> str:
    """Return the digest of a point. The format is stored in runs; changing it would recreate every run."""
    return compute_digest(f"Point(epoch={point.epoch}, timestamp={point.timestamp}, metrics={point.metrics!a})")


def match_points(journal: Journal, run: Run) -> bool | None:
    """Return whether a run's last point on any seed is in the journal, or None if the run has no points.

    The digest covers a timestamp in milliseconds, so equal candidates from two journals do not match.
    """
    cursors: Cursors = json.loads(run.tags.get(CURSOR_TAG, "{}"))
    cursors.pop(_SCORES_CURSOR_KEY, None)
    if not cursors:
        return None
    return any(
        compute_point_digest(point) == digest
        for replicate, (epoch, digest) in cursors.items()
        for point in journal.read_curve(FitKey(run.tags[CANDIDATE_TAG], int(replicate)), after_epoch=epoch - 1)[:1]
    )


def _encode_sortable(number: float) -> str:
    """Return decimal digits in the order of `number`. Every database collation sorts digits alike."""
    (bits,) = struct.unpack(">Q", struct.pack(">d", number + 0.0))
    return f"{bits ^ (2**64 - 1 if bits >> 63 else 2**63):020}"


def _read_points(journal: Journal, fit: Fit, cursor: list[Any] | None) -> tuple[list[EpochMetrics], list[EpochMetrics]]:
    """Return the point at `cursor` (a list of at most one), and the points after it."""
    epoch, digest = cursor or (0, None)
    points = journal.read_curve(fit.key, after_epoch=epoch - 1)
    cursor_points = points[:1] if cursor else []
    if cursor and (not points or compute_point_digest(points[0]) != digest or (fit.is_terminal and fit.epoch < epoch)):
        raise StaleRunError
    # Points after `fit.epoch` were written before the fit restarted.
    return cursor_points, [point for point in points[len(cursor_points) :] if point.epoch <= fit.epoch]


def _build_score_metrics(
    metadata: SweepMetadata, result: CandidateResult, cursors: Cursors, timestamp: int
) -> list[Metric]:
    """Return the scores if they changed, and advance their cursor.

    The first scores are at step 0. MLflow shows a metric's highest step, so each revision uses the next.
    """
    scores = get_scores(metadata, result)
    digest = compute_digest(ascii(scores))
    step, stored_digest = cursors.get(_SCORES_CURSOR_KEY, (-1, compute_digest("{}")))
    if digest == stored_digest:
        return []
    cursors[_SCORES_CURSOR_KEY] = [step + 1, digest]
    has_several_seeds = len(cursors.keys() - {_SCORES_CURSOR_KEY}) > 1
    cleared_scores = build_cleared_scores(metadata, has_several_seeds) if step >= 0 else {}
    return [(key, value, timestamp, step + 1) for key, value in (cleared_scores | scores).items()]


@cache
def _to_curve_key(prefix: str, name: str, metric: str) -> str:
    return prefix + (to_hashed_key(name) if is_score_key(name, metric) else to_key(name))
