"""Deletion of a sweep's runs together with its directory."""

from collections.abc import Callable
from contextlib import ExitStack, suppress

from ..store.workspace import SweepDirectory
from .embedded_store import get_database_path, get_external_uri
from .error_messages import describe_error
from .experiment_tags import find_view_key
from .naming import get_experiment_name
from .owned_models import remove_models, select_owned_models
from .owned_runs import select_owned_runs
from .owner import load_owner
from .sinks.base import delete_experiment
from .sinks.factory import open_sink
from .sync_process import create_sync_lock

_LOCK_TIMEOUT_SECONDS = 30
_DEFAULT_EXPERIMENT_ID = "0"
"""MLflow does not allow its deletion."""


def delete_sweep(directory: SweepDirectory, remove_directory: Callable[[], None]) -> str | None:
    """Call `remove_directory`, and mark the sweep's runs deleted. Return a message if they remain in MLflow.

    Nothing is written until the directory is removed, which frees space on a full disk. No MLflow error
    prevents the removal.
    """
    with ExitStack() as stack:
        with suppress(OSError):  # a timeout, or no space for the lock file
            stack.enter_context(create_sync_lock(directory).acquire(_LOCK_TIMEOUT_SECONDS))
        try:
            delete_runs = _prepare_deletion(directory)
        except Exception as error:  # the exception types depend on the store
            remove_directory()
            return _format_failure(error)
        remove_directory()
    try:
        delete_runs()
    except Exception as error:
        return _format_failure(error)
    return None


def _prepare_deletion(directory: SweepDirectory) -> Callable[[], None]:
    """Return a function that deletes the owned runs and models, and the experiment if it holds nothing else.

    An experiment that `experiment` names is kept: it can predate the sweep, and have permissions of its own.
    """
    metadata, workspace = directory.load_metadata(), directory.workspace
    if metadata is None or not (get_external_uri(workspace) or get_database_path(workspace).exists()):
        return lambda: None
    sink, name = open_sink(workspace, relocate=False), get_experiment_name(metadata.spec)
    experiment = sink.find_experiment(name)
    if experiment is None or experiment.is_deleted:
        return lambda: None
    owner, runs = load_owner(directory, save=False), sink.list_runs(experiment.id)
    owned_runs = select_owned_runs(directory, owner, experiment.id, runs)
    owned_models = select_owned_models(sink.list_models(experiment.id) or (), owner, owned_runs)
    is_sole_owner = len(owned_runs) == len(runs) and (owned_runs or find_view_key(experiment, owner))

    def delete_runs() -> None:
        if is_sole_owner and not metadata.spec.experiment and experiment.id != _DEFAULT_EXPERIMENT_ID:
            delete_experiment(sink, experiment, name)
        else:
            remove_models(sink, experiment.id, owned_models)
            sink.delete_runs(owned_runs)

    return delete_runs


def _format_failure(error: Exception) -> str:
    return f"Its experiment is still in MLflow: {describe_error(error)}"
