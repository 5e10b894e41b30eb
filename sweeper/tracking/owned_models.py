"""Selection and removal of the logged models that a sweep directory owns."""

from collections.abc import Iterable

from .entities import CURRENT_TAG, MODEL_VERSIONS_TAG, OWNER_TAG, SUMMARY_RUN_TAG, LoggedModel, Run
from .owner import Owner
from .sinks.base import Sink


def select_owned_models(models: Iterable[LoggedModel], owner: Owner, owned_runs: Iterable[Run]) -> list[LoggedModel]:
    """Return the models that are tagged with `owner.id`, or whose summary run it has adopted."""
    run_ids = {run.id for run in owned_runs}
    return [
        model for model in models if model.tags.get(OWNER_TAG) == owner.id or model.tags.get(SUMMARY_RUN_TAG) in run_ids
    ]


def remove_models(sink: Sink, experiment_id: str, models: Iterable[LoggedModel]) -> None:
    """Delete the models. A registered one is only tagged, because `mlflow gc` would erase its version's files."""
    for model in models:
        if MODEL_VERSIONS_TAG not in model.tags:
            sink.delete_model(model.id)
        elif model.tags.get(CURRENT_TAG) != "false":
            sink.set_model_tags(experiment_id, model.id, {CURRENT_TAG: "false"})
