"""Synchronizes a sweep's MLflow runs with its journal, starting from any state of the store."""

import json
from collections.abc import Iterator
from itertools import batched

from ..mlflow_links import build_leaderboard_link
from ..results.ranking import build_candidate_result
from ..results.results import Results
from ..store.evaluation_records import FinalEvaluation, TesterEvaluation
from ..store.records import TIME_LIMIT_REASON, Fit, FitKey, Proposal, SweepStatus
from ..store.workspace import SweepDirectory
from .candidate_run import StaleRunError, build_hiding_update, build_update
from .entities import (
    CANDIDATE_TAG,
    CONTEXT_HASH_TAG,
    CURSOR_TAG,
    IS_WINNER_TAG,
    MODEL_TAG,
    OPEN_STATUSES,
    ORDER_TAG,
    OWNER_TAG,
    STATE_TAG,
    SUMMARY_TAG,
    WINNER_RUN_TAG,
    WINNER_TAG,
    LoggedModel,
    Run,
    RunUpdate,
)
from .experiment_tags import build_changed_tags, choose_view_key
from .naming import compute_digest, get_experiment_name
from .owned_models import remove_models, select_owned_models
from .owned_runs import select_owned_runs
from .owner import load_owner
from .roles import build_role_updates, keep_role
from .sinks.base import Sink, get_or_create_experiment


class MlflowSynchronizer:
    """Writes the runs that one sweep directory owns. It caches the store's state, so discard it after an error."""

    def __init__(self, directory: SweepDirectory, sink: Sink) -> None:
        metadata = directory.load_metadata()
        if metadata is None:
            raise FileNotFoundError(f"the journal {directory.journal_file} does not exist")
        self._directory, self._sink, self._metadata = directory, sink, metadata
        self._owner = load_owner(directory)
        self._proposals: dict[str, Proposal] = {}
        self._fits: dict[FitKey, Fit] = {}
        self._started_ids: set[str] = set()
        self._revision = self._proposal_count = 0
        self._experiment = get_or_create_experiment(sink, get_experiment_name(metadata.spec))
        self._candidate_runs: dict[str, Run] = {}
        self._summary_runs: list[Run] = []
        self._is_shared = False
        self._load_existing_runs()
        self._winner_run = self._find_winner_run()
        self._deferred_ids = set(self._candidate_runs)
        self._view_key = choose_view_key(self._experiment, self._owner, bool(self._candidate_runs))
        self._update_experiment_tags()
        temporary_path = directory.mlflow_link_file.with_suffix(".new")
        temporary_path.write_text(build_leaderboard_link(self._experiment.id, self._view_key) + "\n")
        temporary_path.replace(directory.mlflow_link_file)

    def sync_runs(self, is_live: bool, include_running: bool = True) -> Iterator[None]:
        """Write the candidates' runs, open runs first, and yield after each batch.

        Unless `is_live`, every run is closed. Without `include_running`, the new points of running candidates
        are deferred to a later call, because each run costs a request.
        """
        changed_ids = self._read_journal() | self._deferred_ids
        if not is_live:
            changed_ids |= set(filter(self._is_open, self._candidate_runs))
        defers_running = is_live and not include_running
        self._deferred_ids = set(filter(self._is_still_running, changed_ids)) if defers_running else set()
        queue = sorted(changed_ids - self._deferred_ids, key=lambda id_: (not self._is_open(id_), id_))
        for candidate_ids in batched(queue, self._sink.batch_size, strict=False):
            if self._write_updates(self._build_updates(candidate_ids, is_live)):
                self._assign_roles(None)  # the ranking may have changed
                yield

    @property
    def has_open_runs(self) -> bool:
        return any(map(self._is_open, self._candidate_runs))

    def is_cache_valid(self) -> bool:
        """Return whether the store still has the experiment and exactly the owned runs that are cached."""
        experiment = self._sink.find_experiment(get_experiment_name(self._metadata.spec))
        if not experiment or experiment.is_deleted or experiment.id != self._experiment.id:
            return False
        runs = [run for run in self._sink.list_runs(experiment.id) if run.tags]
        stored_ids = {run.id for run in runs if run.tags.get(OWNER_TAG) == self._owner.id}
        self._is_shared = len(stored_ids) < len(runs)
        return stored_ids == {run.id for run in (*self._candidate_runs.values(), *self._summary_runs) if run.id}

    def sync_summary(self) -> None:
        """Hide the summaries of other data or code. Give a sweep that has ended one current summary and its model."""
        runs, models = self._get_current_summary_runs(), self._list_owned_models()
        hidden_runs = [run for run in self._summary_runs if run not in runs]
        self._write_updates([build_hiding_update(run) for run in hidden_runs])
        if (digest := self._compute_summary_digest()) is None:
            self._remove_unlinked_models(models, runs)
            self._update_experiment_tags()
            return
        summary_run = next((run for run in runs if self._is_summary_complete(run, digest, models)), None)
        if summary_run is None:
            from .summary_run import SummaryWriter

            # Incomplete runs are deleted first, or each attempt on a store that rejects artifacts would add one.
            self._sink.delete_runs([run for run in runs if CURSOR_TAG not in run.tags])
            runs = [run for run in runs if CURSOR_TAG in run.tags]
            results = Results(self._directory)
            writer = SummaryWriter(self._sink, self._experiment.id, results, self._owner.id, self._candidate_runs)
            summary_run = writer.write_summary(digest, runs, models)
        self._remove_unlinked_models(models, [summary_run])
        self._sink.delete_runs([run for run in runs if run is not summary_run])
        self._summary_runs = [summary_run, *hidden_runs]
        self._assign_roles(summary_run)

    def _compute_summary_digest(self) -> str | None:
        """Return a digest of what the summary is built from, or None if the sweep has not ended."""
        with self._directory.open_journal() as journal:
            status, evaluation = journal.read_document(SweepStatus), journal.read_document(FinalEvaluation)
            tester_evaluation = journal.read_document(TesterEvaluation)
        if not status or (status.state not in ("finished", "failed") and status.reason != TIME_LIMIT_REASON):
            return None
        inputs = [
            self._metadata.spec.to_dict(),
            self._revision,
            sum(fit.training_seconds for _, fit in sorted(self._fits.items())),
            status.state,
            evaluation and evaluation.evaluation_key,
            *([evaluation.ensemble.pool_hash] if evaluation and evaluation.ensemble else []),
            *([tester_evaluation.evaluation_key] if tester_evaluation else []),
        ]
        return compute_digest(json.dumps(inputs, default=str))

    def _is_summary_complete(self, run: Run, digest: str, models: list[LoggedModel] | None) -> bool:
        if run.tags.get(CURSOR_TAG) != digest or ORDER_TAG not in run.tags:
            return False
        winner_run = self._candidate_runs.get(run.tags.get(WINNER_TAG, ""))
        if models is None or winner_run is None or not self._metadata.trainer_type.produces_model:
            return True
        return any(
            (model.uri, model.tags.get(WINNER_RUN_TAG)) == (run.tags.get(MODEL_TAG), winner_run.id) for model in models
        )

    def _list_owned_models(self) -> list[LoggedModel] | None:
        models = self._sink.list_models(self._experiment.id)
        return models and select_owned_models(models, self._owner, self._summary_runs)

    def _remove_unlinked_models(self, models: list[LoggedModel] | None, summary_runs: list[Run]) -> None:
        uris = {run.tags.get(MODEL_TAG) for run in summary_runs}
        remove_models(self._sink, self._experiment.id, [model for model in models or () if model.uri not in uris])

    def _assign_roles(self, summary_run: Run | None) -> None:
        """Mark the winner and the ensemble's members that `summary_run` names, or remove the marks."""
        if summary_run or self._winner_run:
            self._write_updates(build_role_updates(self._candidate_runs.values(), summary_run))
            self._winner_run = self._find_winner_run()
            self._update_experiment_tags()

    def _find_winner_run(self) -> Run | None:
        return next((run for run in self._candidate_runs.values() if IS_WINNER_TAG in run.tags), None)

    def _load_existing_runs(self) -> None:
        """Cache the owned runs, tag those that lack the owner id, and delete duplicates."""
        all_runs = self._sink.list_runs(self._experiment.id)
        runs = select_owned_runs(self._directory, self._owner, self._experiment.id, all_runs)
        self._is_shared = len(runs) < sum(bool(run.tags) for run in all_runs)
        owner_tag = {OWNER_TAG: self._owner.id}
        self._write_updates([RunUpdate(run, run.name, run.status, 0, None, run.tags | owner_tag) for run in runs])
        duplicate_runs = []
        for run in sorted(runs, key=lambda run: CURSOR_TAG not in run.tags):
            if SUMMARY_TAG in run.tags:
                self._summary_runs.append(run)
            elif CANDIDATE_TAG in run.tags and self._candidate_runs.setdefault(run.tags[CANDIDATE_TAG], run) is not run:
                duplicate_runs.append(run)  # the server processed its creation after the request timed out
        self._sink.delete_runs(duplicate_runs)

    def _write_updates(self, updates: list[RunUpdate]) -> bool:
        """Write the updates that change their run, and return whether there were any."""
        updates = [update for update in updates if not update.is_empty]
        for batch in batched(updates, self._sink.batch_size, strict=False):
            self._sink.write_runs(self._experiment.id, batch)
        return bool(updates)

    def _get_current_summary_runs(self) -> list[Run]:
        return [run for run in self._summary_runs if run.tags.get(CONTEXT_HASH_TAG) == self._metadata.context_hash]

    def _update_experiment_tags(self) -> None:
        summary_run = next(iter(self._get_current_summary_runs()), None)
        if tags := build_changed_tags(
            self._metadata,
            self._experiment,
            self._owner,
            self._view_key,
            summary_run,
            self._winner_run,
            self._is_shared,
        ):
            self._sink.set_experiment_tags(self._experiment.id, tags)
            self._experiment.tags.update(tags)

    def _read_journal(self) -> set[str]:
        """Return the ids of the candidates that changed since the last call."""
        with self._directory.open_journal() as journal, journal.transaction():
            proposals = journal.read_proposals(self._metadata, self._proposal_count)
            fits = journal.read_fits(after_revision=self._revision)
        self._proposal_count += len(proposals)
        self._proposals |= {proposal.id: proposal for proposal in proposals}
        self._fits |= fits
        self._revision = max((fit.revision for fit in fits.values()), default=self._revision)
        changed_ids = {fit.candidate_id for fit in fits.values()}
        self._started_ids |= changed_ids
        proposed_ids = {proposal.id for proposal in proposals}
        return (changed_ids & self._proposals.keys()) | (proposed_ids & self._started_ids)

    def _is_open(self, candidate_id: str) -> bool:
        run = self._candidate_runs.get(candidate_id)
        return run is not None and run.status in OPEN_STATUSES

    def _is_still_running(self, candidate_id: str) -> bool:
        proposal, run = self._proposals.get(candidate_id), self._candidate_runs.get(candidate_id)
        return bool(
            proposal
            and run
            and run.tags.get(STATE_TAG)
            == build_candidate_result(self._metadata, proposal, self._fits).state
            == "running"
        )

    def _build_updates(self, candidate_ids: tuple[str, ...], is_live: bool) -> list[RunUpdate]:
        updates = []
        with self._directory.open_journal() as journal:
            for candidate_id in candidate_ids:
                run = self._candidate_runs.setdefault(candidate_id, Run())
                if candidate_id not in self._proposals:
                    updates.append(build_hiding_update(run))
                    continue
                result = build_candidate_result(self._metadata, self._proposals[candidate_id], self._fits)
                try:
                    update = build_update(journal, self._metadata, result, run, is_live)
                except StaleRunError:
                    self._sink.delete_runs([run])
                    run = self._candidate_runs[candidate_id] = Run()
                    update = build_update(journal, self._metadata, result, run, is_live)
                update.tags[OWNER_TAG] = self._owner.id
                updates.append(keep_role(update))
        return updates
