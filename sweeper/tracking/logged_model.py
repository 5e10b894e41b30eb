"""Writes a saved model as an MLflow logged model."""

import hashlib
from pathlib import Path

import yaml

from ..export.stored_model import get_served_ensemble, select_candidate
from ..results.presentation.model_summary import list_member_entries
from ..results.results import Results
from .candidate_run import format_params
from .entities import CANDIDATE_TAG, DIGEST_TAG, ENSEMBLE_TAG, LoggedModel, ModelLinks
from .sinks.base import Sink


def build_identity_tags(results: Results, model_directory: Path) -> dict[str, str]:
    """Return the tag of the model's ensemble or candidate, and the digest of its files."""
    digest = hashlib.sha256()
    for path in sorted(model_directory.rglob("*")):
        if path.is_file() and path != model_directory / "MLmodel":  # it has a timestamp
            digest.update(path.read_bytes())
    return dict([get_origin_tag(results)]) | {DIGEST_TAG: digest.hexdigest()[:16]}


def get_origin_tag(results: Results) -> tuple[str, str]:
    """Return the tag that the model shares with its source run: the ensemble's summary, or a candidate's run."""
    ensemble = get_served_ensemble(results)
    return (ENSEMBLE_TAG, ensemble.pool_hash) if ensemble else (CANDIDATE_TAG, select_candidate(results).id)


def create_model(
    sink: Sink, experiment_id: str, results: Results, source_run_id: str | None, tags: dict[str, str]
) -> LoggedModel:
    """Create a pending model. Its name `model` makes runs:/SOURCE_RUN/model resolve to it."""
    if ensemble := get_served_ensemble(results):
        name, params = "ensemble", {"member_count": str(len(ensemble.members))}
        for number, member in enumerate(list_member_entries(results, ensemble), 1):
            params[f"member_{number:02}"] = f"{member['id']} seed={member['seed']} weight={member['weight']:.2f}"
    else:
        candidate = select_candidate(results)
        name, params = "model", format_params(candidate)
    return LoggedModel(sink.create_model(experiment_id, name, source_run_id, tags, params), source_run_id, tags, False)


def complete_model(sink: Sink, experiment_id: str, model_id: str, model_directory: Path, links: ModelLinks) -> None:
    """Add `model_id` to the directory's MLmodel, upload the directory, and mark the model ready."""
    path = model_directory / "MLmodel"
    document = yaml.safe_load(path.read_bytes()) | {"model_id": model_id, "artifact_path": f"models:/{model_id}"}
    path.write_text(yaml.safe_dump(document))
    sink.complete_model(experiment_id, model_id, model_directory, links)
