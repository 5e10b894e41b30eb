"""The tags that control an experiment's page: one saved view per owner, and the description."""

from ..mlflow_links import build_model_fragment, build_run_fragment, build_view_fragment
from ..store.records import SweepMetadata
from .entities import CANDIDATE_TAG, DESCRIPTION_TAG, MODEL_TAG, WINNER_TAG, Experiment, Run
from .mlflow_internals.saved_view import build_view_tags, get_view_owner_ids
from .naming import compute_digest, to_key
from .owner import Owner

_DEFAULT_VIEW_KEY = "best"
_DESCRIPTION_DIGEST_TAG = "sweeper.note"
_SHARED_DESCRIPTION = (
    "Several sweeps write to this experiment. The link that sweeper prints shows one sweep's runs, "
    "and its report is in the `summary` run there."
)


def find_view_key(experiment: Experiment, owner: Owner) -> str | None:
    """Return the key of the owner's saved view, if the experiment has one."""
    owner_ids = {owner.id, *owner.previous_ids}
    view_owner_ids = get_view_owner_ids(experiment.tags)
    return next((key for key, owner_id in view_owner_ids.items() if owner_id in owner_ids), None)


def choose_view_key(experiment: Experiment, owner: Owner, has_runs: bool) -> str:
    """Return the owner's view key. The default goes to the experiment's creator, so two cannot race for it."""
    is_default_free = get_view_owner_ids(experiment.tags).get(_DEFAULT_VIEW_KEY) is None
    takes_default = is_default_free and (experiment.is_new or has_runs)
    new_key = _DEFAULT_VIEW_KEY if takes_default else f"{_DEFAULT_VIEW_KEY}-{owner.id}"
    return find_view_key(experiment, owner) or new_key


def build_changed_tags(
    metadata: SweepMetadata,
    experiment: Experiment,
    owner: Owner,
    view_key: str,
    summary_run: Run | None,
    winner_run: Run | None,
    is_shared: bool,
) -> dict[str, str]:
    """Return the tags that the experiment lacks. `is_shared` is whether it has runs of other owners."""
    view_name = "Leaderboard" if view_key == _DEFAULT_VIEW_KEY else f"Leaderboard {owner.id}"
    tags = build_view_tags(metadata, view_key, view_name, owner.id)
    stored_description = experiment.tags.get(DESCRIPTION_TAG)
    is_user_edited = stored_description and (
        compute_digest(ascii(stored_description)) != experiment.tags.get(_DESCRIPTION_DIGEST_TAG)
    )
    if not is_user_edited:
        description = (
            _SHARED_DESCRIPTION
            if is_shared
            else _build_description(metadata, experiment.id, view_key, summary_run, winner_run)
        )
        tags |= {DESCRIPTION_TAG: description, _DESCRIPTION_DIGEST_TAG: compute_digest(ascii(description))}
    return {key: value for key, value in tags.items() if experiment.tags.get(key) != value}


def _build_description(
    metadata: SweepMetadata, experiment_id: str, view_key: str, summary_run: Run | None, winner_run: Run | None
) -> str:
    """Return one line of links. MLflow shows it above every tab and view, so it says nothing about their order."""
    items = [f"[Leaderboard]({build_view_fragment(experiment_id, view_key)}) by `{to_key(metadata.metric)}`"]
    if winner_run:
        link = f"[Winner {winner_run.tags[CANDIDATE_TAG]}]({build_run_fragment(experiment_id, winner_run.id)})"
        items.insert(0, link)  # a phone shows only the first item
        if model_uri := winner_run.tags.get(MODEL_TAG):
            items.append(f"[Model]({build_model_fragment(experiment_id, model_uri)})")
    if summary_run:
        items.append(f"[Summary]({build_run_fragment(experiment_id, summary_run.id)})")
        items.append(f"[Report]({build_run_fragment(experiment_id, summary_run.id, '/artifacts/report.html')})")
        if WINNER_TAG not in summary_run.tags:
            items.insert(0, "No winner in the last run")
    return " · ".join(items)
