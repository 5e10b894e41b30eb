"""Marks the runs of the winner and of the ensemble's members, as the summary run names them."""

from collections import Counter
from collections.abc import Iterable

from .entities import (
    CANDIDATE_TAG,
    ENSEMBLE_MEMBERS_TAG,
    ENSEMBLE_WEIGHT_TAG,
    IS_WINNER_TAG,
    MODEL_TAG,
    WINNER_TAG,
    Run,
    RunUpdate,
)

_ROLE_TAGS = (IS_WINNER_TAG, MODEL_TAG, ENSEMBLE_WEIGHT_TAG)
_WINNER_NAME_PREFIX = "winner "


def build_role_updates(runs: Iterable[Run], summary_run: Run | None) -> list[RunUpdate]:
    """Return the updates that give candidates' `runs` the roles in `summary_run`, or none without one."""
    summary_tags, weights, updates = summary_run.tags if summary_run else {}, Counter[str](), []
    for member in filter(None, summary_tags.get(ENSEMBLE_MEMBERS_TAG, "").split(", ")):
        candidate_id, percentage = member.split()  # several seeds of one candidate can be members
        weights[candidate_id] += int(percentage.removesuffix("%"))
    for run in runs:
        candidate_id, role_tags = run.tags.get(CANDIDATE_TAG, ""), {}
        if candidate_id in weights:
            role_tags[ENSEMBLE_WEIGHT_TAG] = f"{weights[candidate_id] / 100:.2f}"
        if candidate_id == summary_tags.get(WINNER_TAG):
            role_tags |= {IS_WINNER_TAG: "true"} | {key: summary_tags[key] for key in summary_tags.keys() & {MODEL_TAG}}
        if role_tags != _get_role_tags(run):
            tags = {key: value for key, value in run.tags.items() if key not in _ROLE_TAGS}
            update = RunUpdate(run, run.name.removeprefix(_WINNER_NAME_PREFIX), run.status, 0, None, tags)
            updates.append(_add_role(update, role_tags))
    return updates


def keep_role(update: RunUpdate) -> RunUpdate:
    """Add the stored run's role to an update that was built from the journal, and return it."""
    return _add_role(update, _get_role_tags(update.run))


def _get_role_tags(run: Run) -> dict[str, str]:
    return {key: run.tags[key] for key in _ROLE_TAGS if key in run.tags}


def _add_role(update: RunUpdate, role_tags: dict[str, str]) -> RunUpdate:
    update.tags |= role_tags
    if IS_WINNER_TAG in role_tags:
        update.name = _WINNER_NAME_PREFIX + update.name
    return update
