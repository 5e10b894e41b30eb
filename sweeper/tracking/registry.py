"""Registration of an exported model in MLflow's model registry."""

import json
import os
import re
from pathlib import Path

from mlflow import MlflowException

from ..errors import InputError, SweeperError
from ..mlflow_links import get_configured_uri, parse_server_url
from ..redaction import redact_uri
from ..results.results import Results
from ..store.workspace import SweepDirectory
from .candidate_run import match_points
from .embedded_store import resolve_tracking_uri
from .entities import ENSEMBLE_TAG, MODEL_VERSIONS_TAG, ModelLinks
from .error_messages import describe_error
from .logged_model import build_identity_tags, complete_model, create_model, get_origin_tag
from .naming import get_experiment_name
from .owned_runs import select_owned_runs
from .owner import load_owner
from .sinks.base import get_or_create_experiment
from .sinks.client import ClientSink

_VALID_ALIAS = re.compile(r"(?!(latest|v\d+)\Z)[\w-]{1,255}", re.IGNORECASE)


def resolve_registry_uri(directory: SweepDirectory, on_cluster: bool) -> str:
    """Return the configured tracking URI, or else the URI of the store that has the sweep's runs."""
    if not get_configured_uri():
        if server_url := parse_server_url(directory.read_mlflow_link()):
            return server_url
        if on_cluster:
            raise InputError("the cluster has not reported an MLflow URL; set MLFLOW_TRACKING_URI")
    return resolve_tracking_uri(directory.workspace)


def register_model(uri: str, results: Results, model_directory: Path, name: str, alias: str | None) -> str:
    """Register `model_directory`, the model of `results`, as a new version of `name`, and return the version."""
    if alias is not None and not _VALID_ALIAS.fullmatch(alias):  # MLflow checks it after creating the version
        raise InputError(
            f"invalid --alias {alias!r}: use letters, digits, - and _, but not `latest` or a version such as v1"
        )
    os.environ["MLFLOW_TRACKING_URI"] = uri  # a registry in a database resolves the model through it
    try:
        sink = ClientSink(uri, results.directory.workspace)
        version = _create_version(sink, results, model_directory, name)
        if alias is not None:
            sink.client.set_registered_model_alias(name, alias, version)
    except Exception as error:  # the exception types depend on the store
        is_invalid_input = isinstance(error, MlflowException) and error.error_code == "INVALID_PARAMETER_VALUE"
        message = f"cannot register {name!r} in MLflow at {redact_uri(uri)}: {describe_error(error)}"
        raise (InputError if is_invalid_input else SweeperError)(message) from None
    return version


def _create_version(sink: ClientSink, results: Results, model_directory: Path, name: str) -> str:
    client, (tag, value) = sink.client, get_origin_tag(results)
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    experiment_id = get_or_create_experiment(sink, get_experiment_name(results.spec)).id
    run_id = _find_run_id(sink, results.directory, experiment_id, tag, value)
    model_id = _get_or_log_model(sink, experiment_id, results, run_id, model_directory)
    version = client.create_model_version(name, f"models:/{model_id}", run_id, {tag: value}, model_id=model_id).version
    versions = json.loads(client.get_logged_model(model_id).tags.get(MODEL_VERSIONS_TAG, "[]"))
    if (name, str(version)) not in {(entry["name"], str(entry["version"])) for entry in versions}:
        # A server sets this tag, and a database does not.
        versions.append({"name": name, "version": version})
        sink.set_model_tags(experiment_id, model_id, {MODEL_VERSIONS_TAG: json.dumps(versions)})
    return str(version)


def _get_or_log_model(
    sink: ClientSink, experiment_id: str, results: Results, run_id: str | None, model_directory: Path
) -> str:
    """Return the id of the run's logged model with these files, such as the sweep's, or else of a new one."""
    tags = build_identity_tags(results, model_directory)
    for model in sink.list_models(experiment_id) or ():
        if model.is_ready and model.source_run_id == run_id and tags.items() <= model.tags.items():
            return model.id
    model = create_model(sink, experiment_id, results, run_id, tags)
    complete_model(sink, experiment_id, model.id, model_directory, ModelLinks([run_id] if run_id else []))
    return model.id


def _find_run_id(sink: ClientSink, directory: SweepDirectory, experiment_id: str, tag: str, value: str) -> str | None:
    """Return the id of this sweep's run that has the tag. Other workspaces can have the same candidate id."""
    runs = sink.list_runs(experiment_id, f"tags.`{tag}` = '{value}'")
    owned_runs = select_owned_runs(directory, load_owner(directory, save=False), experiment_id, runs)
    with directory.open_journal() as journal:  # a journal fetched from a cluster comes without its owner id
        matching_runs = [run for run in runs if tag == ENSEMBLE_TAG or match_points(journal, run)]
    return next((run.id for run in owned_runs + matching_runs), None)
