"""The summary run of a sweep: its winner, ensemble, data hash, library versions, model and report."""

import math
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainers.objective import DEFAULT_THRESHOLD

from ..export.bundle import save_model
from ..export.stored_model import has_model, read_output_files, write_files
from ..redaction import redact_uri
from ..report.page import render_report
from ..results.presentation.model_summary import get_threshold_entry
from ..results.results import Results
from ..spec.yaml_writer import dump_sweep_yaml
from .candidate_run import build_scoring_tags, build_user_tags, format_params
from .entities import (
    CONTEXT_HASH_TAG,
    CURRENT_TAG,
    CURSOR_TAG,
    DESCRIPTION_TAG,
    ENSEMBLE_MEMBERS_TAG,
    ENSEMBLE_TAG,
    MODEL_TAG,
    ORDER_TAG,
    OWNER_TAG,
    STATE_TAG,
    SUMMARY_RUN_TAG,
    SUMMARY_TAG,
    WINNER_RUN_TAG,
    WINNER_TAG,
    LoggedModel,
    Metric,
    ModelLinks,
    Run,
    RunUpdate,
)
from .logged_model import build_identity_tags, complete_model, create_model
from .naming import sanitize_text, to_best_metric_key, to_key
from .sinks.base import Sink
from .summary_description import build_description


@dataclass
class SummaryWriter:
    """Writes the results of a sweep that has ended, once its candidates' runs are stored."""

    sink: Sink
    experiment_id: str
    results: Results
    owner_id: str
    candidate_runs: Mapping[str, Run]

    def write_summary(self, digest: str, previous_runs: list[Run], previous_models: list[LoggedModel] | None) -> Run:
        """Write the summary and return its run. CURSOR_TAG is set to `digest` once it is complete, then MODEL_TAG.

        One of `previous_runs` is updated if it has the same model and scores. Otherwise a run is created,
        because MLflow cannot change a parameter or delete a metric. `previous_models` is None if the store has no
        logged models.
        """
        results, sink, experiment_id = self.results, self.sink, self.experiment_id
        self._upload_output_files()
        tags, scores = _build_tags(results) | {OWNER_TAG: self.owner_id}, _get_summary_scores(results)
        run, stored_scores = _find_reusable_run(sink, previous_runs, tags, scores)
        name, status = _build_name(results), "FINISHED" if results.best else "FAILED"
        start_time = int(results.status.start_time * 1000)
        end_time = int((results.status.end_time or results.status.start_time) * 1000)
        metrics = [(key, value, end_time, 0) for key, value in scores.items()]

        def write_run(extra_tags: dict[str, str], **fields: Any) -> None:
            update = RunUpdate(run, name, status, start_time, end_time, tags | extra_tags, **fields)
            sink.write_runs(experiment_id, [update])

        with tempfile.TemporaryDirectory(prefix="sweeper-summary-") as temporary_directory:
            directory = Path(temporary_directory)
            _save_documents(results, directory)
            if has_model(results):
                save_model(results, directory / "model")
            if not run.id:
                description = sanitize_text(build_description(results, experiment_id, self.candidate_runs))
                params = format_params(results.best) if results.best else {}
                write_run({DESCRIPTION_TAG: description} | build_user_tags(results.metadata), params=params)
            sink.upload_artifacts(experiment_id, run, directory)
            write_run({CURSOR_TAG: digest}, metrics=[metric for metric in metrics if metric[0] not in stored_scores])
            if has_model(results) and previous_models is not None:
                model = self._write_model(run, directory / "model", metrics, previous_models)
                write_run({CURSOR_TAG: digest, MODEL_TAG: model.uri})
        return run

    def _write_model(
        self, summary_run: Run, directory: Path, metrics: list[Metric], previous_models: list[LoggedModel]
    ) -> LoggedModel:
        """Return a ready logged model of `directory`. One of `previous_models` is reused if it has the same tags."""
        results, sink, experiment_id = self.results, self.sink, self.experiment_id
        assert results.best is not None
        winner_run = self.candidate_runs[results.best.id]
        tags = build_identity_tags(results, directory) | {
            SUMMARY_RUN_TAG: summary_run.id,
            WINNER_RUN_TAG: winner_run.id,
        }
        state_tags = {OWNER_TAG: self.owner_id, CURRENT_TAG: "true"}
        model = next((model for model in previous_models if tags.items() <= model.tags.items()), None)
        if model is None:
            source_run, user_tags = summary_run if results.ensemble else winner_run, build_user_tags(results.metadata)
            model = create_model(sink, experiment_id, results, source_run.id, tags | state_tags | user_tags)
        elif not state_tags.items() <= model.tags.items():
            sink.set_model_tags(experiment_id, model.id, state_tags)
        if not model.is_ready:
            metrics = [metric for metric in metrics if not (results.ensemble and metric[0].startswith("winner_"))]
            links = ModelLinks([winner_run.id, summary_run.id], summary_run.id, metrics)
            complete_model(sink, experiment_id, model.id, directory, links)
        return model

    def _upload_output_files(self) -> None:
        """Add the winner's output files to its run. The path names their epoch, since artifacts are not replaced."""
        best = self.results.best
        if best and best.best_fit and (files := read_output_files(self.results)):
            seed = self.results.spec.get_seed(best.best_fit.replicate)
            with tempfile.TemporaryDirectory(prefix="sweeper-outputs-") as directory:
                write_files(Path(directory, "outputs", f"seed-{seed}-epoch-{best.epoch}"), files)
                self.sink.upload_artifacts(self.experiment_id, self.candidate_runs[best.id], Path(directory))


def _build_name(results: Results) -> str:
    """Return `summary`, followed by what distinguishes the sweep from others in its experiment."""
    parts = ("summary", results.metadata.owner, results.spec.experiment and results.name)
    return sanitize_text(" ".join(filter(None, parts)), 250)


def _find_reusable_run(
    sink: Sink, runs: list[Run], tags: dict[str, str], scores: dict[str, float]
) -> tuple[Run, dict[str, float]]:
    """Return a run of the model in `tags` whose stored scores agree with `scores`, and those; or else a new run."""
    for run in runs:
        if all(run.tags.get(name) == tags.get(name) for name in (WINNER_TAG, ENSEMBLE_TAG)):
            stored_scores = sink.get_latest_metrics(run)
            if all(key in scores and _is_same_score(scores[key], value) for key, value in stored_scores.items()):
                return run, stored_scores
    return Run(), {}


def _is_same_score(first: float, second: float) -> bool:
    return first == second or (math.isnan(first) and math.isnan(second))


def _build_tags(results: Results) -> dict[str, str]:
    metadata = results.metadata
    tags = {
        SUMMARY_TAG: "true",
        CONTEXT_HASH_TAG: metadata.context_hash,
        CURRENT_TAG: "true",
        ORDER_TAG: "3",
        STATE_TAG: results.state,
        **build_scoring_tags(metadata),
        **{f"sweeper.version.{name}": version for name, version in metadata.versions.items()},
    }
    if metadata.data:
        tags["sweeper.data_hash"] = metadata.data.fingerprint
        tags["sweeper.test_data_hash"] = metadata.data.test_fingerprint
    if results.status.reason:
        tags["sweeper.reason"] = sanitize_text(results.status.reason)
    if results.best:
        tags[WINNER_TAG] = results.best.id
        tags["sweeper.winner_name"] = sanitize_text(results.best.format_label(metadata.spec.swept_names))
    if results.ensemble:
        tags[ENSEMBLE_TAG] = results.ensemble.pool_hash
        members = (f"{member.key.candidate_id} {member.weight:.0%}" for member in results.ensemble.members)
        tags[ENSEMBLE_MEMBERS_TAG] = ", ".join(members)
    return tags


def _get_summary_scores(results: Results) -> dict[str, float]:
    """Return the scores under keys that no candidate has, so that sorting by a score never ranks the summary."""
    if not (best := results.best) or not best.best_fit:
        return {}
    name = to_best_metric_key(results.metric).removeprefix("best_")
    validation_scores = {name: best.score, "epoch": best.epoch, **best.best_fit.summary.get("metrics", {})}
    scores: dict[str, float] = {f"winner_{key}": value for key, value in validation_scores.items()}
    if results.ensemble and results.evaluation:
        scores[f"ensemble_{results.metric}"] = results.get_validation_score(results.ensemble)
        winner_metrics = results.evaluation.test["metrics"] if results.evaluation.test else {}
        scores |= {f"winner_test_{key}": value for key, value in winner_metrics.items()}
    if (entry := get_threshold_entry(results, results.model_evaluation)) and entry["probability"] != DEFAULT_THRESHOLD:
        scores["threshold"] = entry["probability"]
    return scores | {to_key(f"test_{key}"): value for key, value in (results.test or {}).items()}


def _save_documents(results: Results, directory: Path) -> None:
    content = results.spec.to_dict()
    for key, value in content.get("data", {}).items():
        if isinstance(value, str):
            content["data"][key] = redact_uri(value)
    (directory / "sweep.yaml").write_text(dump_sweep_yaml(content), "utf-8")
    (directory / "report.html").write_text(render_report(results), "utf-8")
