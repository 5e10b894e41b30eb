"""The interface of a sink, and the operations that are built on it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from ..entities import Experiment, LoggedModel, ModelLinks, Run, RunUpdate


class Sink(Protocol):
    """The operations that synchronization needs from an MLflow store."""

    batch_size: int
    """The number of updates to pass to one `write_runs` call."""

    def find_experiment(self, name: str) -> Experiment | None:
        """Return the active or deleted experiment named `name`, if there is one."""

    def create_experiment(self, name: str) -> Experiment:
        """Create an experiment and return it. Fails if the name is in use."""

    def set_experiment_tags(self, experiment_id: str, tags: dict[str, str]) -> None:
        """Add or replace tags of an experiment."""

    def rename_and_delete_experiment(self, experiment: Experiment, new_name: str) -> None:
        """Rename an active or deleted experiment, and mark it deleted."""

    def list_runs(self, experiment_id: str) -> list[Run]:
        """Return the active runs of an experiment, of every owner."""

    def get_latest_metrics(self, run: Run) -> dict[str, float]:
        """Return the last value of each metric of a run."""

    def write_runs(self, experiment_id: str, updates: Sequence[RunUpdate]) -> None:
        """Apply the updates and mark them written. A cursor tag is never stored before its metrics."""

    def delete_runs(self, runs: Sequence[Run]) -> None:
        """Mark the runs deleted, and end those that are running."""

    def upload_artifacts(self, experiment_id: str, run: Run, directory: Path) -> None:
        """Add the contents of `directory` to the run's artifacts."""

    def list_models(self, experiment_id: str) -> list[LoggedModel] | None:
        """Return the active logged models of an experiment, of every owner. None if the store predates them."""

    def create_model(
        self, experiment_id: str, name: str, source_run_id: str | None, tags: dict[str, str], params: dict[str, str]
    ) -> str:
        """Create a pending logged model, and return its id."""

    def complete_model(self, experiment_id: str, model_id: str, directory: Path, links: ModelLinks) -> None:
        """Upload the contents of `directory`, store `links`, and then mark the model ready. It is idempotent."""

    def set_model_tags(self, experiment_id: str, model_id: str, tags: dict[str, str]) -> None:
        """Add or replace tags of a logged model."""

    def delete_model(self, model_id: str) -> None:
        """Mark a logged model deleted."""


def get_or_create_experiment(sink: Sink, name: str) -> Experiment:
    """Return the active experiment `name`. A deleted experiment stays deleted, and a new one takes its name."""
    experiment = sink.find_experiment(name)
    if experiment and not experiment.is_deleted:
        return experiment
    if experiment:
        delete_experiment(sink, experiment, name)
    return sink.create_experiment(name)


def delete_experiment(sink: Sink, experiment: Experiment, name: str) -> None:
    """Mark an experiment deleted under another name, because a deleted experiment keeps its name reserved."""
    sink.rename_and_delete_experiment(experiment, f"{name} (deleted experiment {experiment.id})")
