"""The driver's copy of the journal's state. Memory changes only after the journal has committed."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainers.checkpoint_budget import CheckpointBudget
from trainers.interface import FitRequest, FitUpdate

from ..errors import SweeperError
from ..planning.continuation import ContinuationFinder
from ..planning.planner import TrainingTask
from ..planning.sweep_builder import PreparedSweep
from ..results.ranking import CandidateResult, rank_candidates
from ..spec.candidates import DRAWS_VERSION, has_epoch_dependent_schedule
from ..store.journal import Journal
from ..store.records import ACTIVE_STATES, Fit, FitKey, FitState, ProjectFile, Proposal, SweepStatus
from ..user_code.access_recorder import FileAccesses
from ..user_code.output_publisher import OutputPublisher, extract_and_publish
from ..user_code.snapshot import ProjectSnapshot


class SweepState:
    """Each method is one transaction, so none may be called inside another."""

    def __init__(self, journal: Journal, sweep: PreparedSweep, status: SweepStatus | None = None) -> None:
        """Make `sweep` the journal's current one, and reset its failed and interrupted fits to pending."""
        self.journal, self.metadata = journal, sweep.metadata
        self._sweep = sweep
        self._publisher: OutputPublisher | None = None
        with journal.transaction():
            journal.write_metadata(self.metadata)
            journal.write_project_files(self.metadata.context_hash, sweep.project_files)
            journal.write_proposals(self.metadata, 0, sweep.proposals)
            self.proposals = journal.read_proposals(self.metadata)
            candidate_ids = {proposal.id for proposal in self.proposals}
            self.fits = journal.read_fits()
            retried_fits = [
                replace(fit, state="pending", error=None)
                for fit in self.fits.values()
                if fit.state == "running" or (fit.state == "failed" and fit.candidate_id in candidate_ids)
            ]
            journal.write_fits(retried_fits)
            if status:
                journal.write_document(status)
        self.fits.update((fit.key, fit) for fit in retried_fits)
        self.checkpoint_budget = CheckpointBudget()
        self._continuation_finder = ContinuationFinder(journal, self.metadata, sweep.resolver, self.fits)
        self._searched_targets: dict[FitKey, float] = {}
        """The highest target epoch for which each fit's continuations were searched."""
        self._project_files: dict[tuple[str, str], ProjectFile] = {
            (record.role, record.path): record for record in journal.read_project_files(self.metadata.context_hash)
        }

    def rank_candidates(self) -> list[CandidateResult]:
        """Return the result of each candidate, best first."""
        return rank_candidates(self.metadata, self.proposals, self.fits)

    def list_running_keys(self) -> list[FitKey]:
        """Return the keys of the running fits."""
        return [key for key, fit in self.fits.items() if fit.state == "running"]

    @contextmanager
    def extract_snapshot(self, directory: Path) -> Iterator[ProjectSnapshot | None]:
        """Yield the project snapshot for workers on this machine. Their outputs are copied to the project meanwhile."""
        snapshot, tracker = self._sweep.project_snapshot, self._sweep.input_tracker
        if snapshot is None or tracker is None:
            yield None
            return
        outputs = tracker.list_outputs(self._project_files.values())
        with extract_and_publish(snapshot, directory, outputs) as self._publisher:
            yield self._publisher.snapshot

    def add_proposals(self, proposals: list[Proposal]) -> None:
        """Append proposals. An empty list means that the search space is exhausted."""
        if proposals:
            self.journal.write_proposals(self.metadata, len(self.proposals), proposals)
            self.proposals += proposals
        else:
            self.journal.write_metadata(self.metadata.model_copy(update={"candidate_count": len(self.proposals)}))
            self.metadata.candidate_count = len(self.proposals)

    def set_fit_states(self, keys: Iterable[FitKey], state: FitState, error: str | None = None) -> None:
        """Set the state and error of these fits."""
        fits = [replace(self.fits.get(key) or Fit(*key), state=state, error=error) for key in keys]
        if not fits:
            return
        # After a power failure, the next run resets running fits to pending anyway.
        with self.journal.defer_sync() if state in ACTIVE_STATES else nullcontext(), self._commit_fits(fits):
            pass

    def write_final_status(self, status: SweepStatus) -> None:
        """Write the status with which the run ends, and reset the running fits to pending."""
        with self._commit_fits([replace(self.fits[key], state="pending") for key in self.list_running_keys()]):
            self.journal.write_document(status)

    def record_updates(self, updates: Iterable[tuple[FitKey, FitUpdate]], accesses: FileAccesses | None = None) -> None:
        """Store each fit's curve, checkpoint and weights together with the project files that produced them."""
        updates = list(updates)
        fits = [
            replace(
                self.fits[key],
                state=update.state,
                epoch=update.epoch,
                best_history=update.best_history,
                summary=self._build_summary(self.fits[key], update),
                error=update.error,
                training_seconds=self.fits[key].training_seconds + update.training_seconds,
            )
            for key, update in updates
        ]
        # A file whose absence failed a candidate is no reason to train the others again once it exists.
        has_succeeded = bool(fits) and all(fit.state != "failed" for fit in fits)
        project_files = self._build_file_records(accesses, includes_absent=has_succeeded) if accesses else []
        self.checkpoint_budget.training_seconds += sum(update.training_seconds for _, update in updates)
        with self._commit_fits(fits):
            self.journal.write_project_files(self.metadata.context_hash, project_files)
            for key, update in updates:
                if update.replaces_curve:
                    self.journal.delete_differing_curve(key, update.curve)
                self.journal.write_curve(key, update.curve)
                checkpoint = update.checkpoint
                if (
                    checkpoint
                    and update.state == "finished"
                    and not self.checkpoint_budget.reserve_bytes(len(checkpoint))
                ):
                    checkpoint = None
                self.journal.write_tensors(key, "checkpoint", checkpoint)
                if update.best_weights or update.state == "diverged":
                    self.journal.write_tensors(key, "best", update.best_weights)
        self._project_files.update(((record.role, record.path), record) for record in project_files)

    def continue_stored_fits(self, tasks: Iterable[TrainingTask]) -> list[Fit]:
        """Give each task the state of a stored fit whose training it would repeat. Return the fits that got one."""
        fits: list[Fit] = []
        moved_keys = set()
        with self._commit_fits(fits):
            for task in tasks:
                if self._searched_targets.get(task.key, 0) >= task.target_epoch:
                    continue
                self._searched_targets[task.key] = task.target_epoch
                for source, fit, curve in self._continuation_finder.iterate_continuations(task):
                    is_finished = fit.state == "finished"
                    checkpoint = None if is_finished else self.journal.read_tensors(source.key, "checkpoint")
                    # A source that has trained in this run has other tensors than the finder's copy of it describes.
                    if not (is_finished or checkpoint) or self.fits[source.key].epoch != source.epoch:
                        continue
                    if best_weights := self.journal.read_tensors(source.key, "best"):
                        self.journal.write_curve(fit.key, curve)
                        self.journal.write_tensors(fit.key, "best", best_weights)
                        self.journal.write_tensors(fit.key, "checkpoint", checkpoint)
                        fits.append(fit)
                        moved_keys |= {source.key} if checkpoint and source.state == "finished" else set()
                        break
            for key in moved_keys:
                self.journal.write_tensors(key, "checkpoint", None)
        # Their next checkpoints also save this training, and replace those that were moved.
        self.checkpoint_budget.training_seconds += sum(fit.training_seconds for fit in fits)
        return fits

    def build_fit_request(self, task: TrainingTask) -> FitRequest | None:
        """Return the request for `task`. If its saved state is missing or corrupt, reset the fit and return None."""
        resolver = self._sweep.resolver
        if resolver.draws_version != DRAWS_VERSION and resolver.has_versioned_draws(task.params):
            raise SweeperError(
                f"the stored weights of candidate {task.key.candidate_id} are unusable, and this version draws dropout "
                "differently. Run the sweep again, which trains its candidates with dropout under new ids"
            )
        fit = self.fits.get(task.key) or Fit(*task.key)
        params, arguments = self.metadata.split_params(task.params)
        request = FitRequest(params, task.target_epoch, fit.epoch, fit.best_history, user_arguments=arguments)
        request.candidate_id = fit.candidate_id
        request.is_continuable = not has_epoch_dependent_schedule(params)
        if fit.epoch:
            request.checkpoint = self.journal.read_tensors(task.key, "checkpoint")
            request.best_weights = self.journal.read_tensors(task.key, "best")
            if self.metadata.trainer_type.uses_builtin_loop:
                is_usable = bool(request.checkpoint and (request.best_weights or not fit.best_history))
            else:  # a loop can be replayed, but that does not recreate the output files of its best epoch
                is_usable = bool(request.best_weights) or not self.journal.has_tensors(task.key, "best")
            if not is_usable:
                self.reset_fit(task.key)
                return None
        return request

    def reset_fit(self, key: FitKey) -> None:
        """Reset a fit to epoch 0. It then trains from the start, and continues no stored fit."""
        self._searched_targets[key] = math.inf
        with self._commit_fits([Fit(*key, training_seconds=self.fits[key].training_seconds)]):
            pass

    @contextmanager
    def _commit_fits(self, fits: list[Fit]) -> Iterator[None]:
        """Write `fits` in one transaction with the block's writes, and only then update memory."""
        with self.journal.transaction():
            yield
            self.journal.write_fits(fits)
        self.fits.update((fit.key, fit) for fit in fits)

    def _build_summary(self, fit: Fit, update: FitUpdate) -> dict[str, Any]:
        if not self.metadata.trainer_type.runs_subprocess:
            return update.summary
        replaced_runs = fit.summary.get("replaced_runs", [])
        if update.replaces_curve and fit.best_history and self.metadata.spec.halving:
            replaced_runs = [*replaced_runs, (fit.epoch, fit.best_history)]
        return update.summary | ({"replaced_runs": replaced_runs} if replaced_runs else {})

    def _build_file_records(self, accesses: FileAccesses, includes_absent: bool) -> list[ProjectFile]:
        assert self._sweep.input_tracker is not None
        if self._publisher:
            accesses.writes |= self._publisher.publish_outputs()
        return self._sweep.input_tracker.build_records(accesses, self._project_files, includes_absent)
