"""Evaluates the winner's stored weights, checks that they reach its recorded score, and has the ensemble selected."""

import math
from typing import Any

from trainers.interface import FitRequest

from ..engine.messages import Crash, EvaluationJob, Job, JobReport
from ..errors import SweeperError
from ..planning.sweep_builder import PreparedSweep
from ..results.ensemble_pool import compute_pool_hash, get_current_ensemble, list_pool_fits
from ..results.ranking import CandidateResult, get_winner
from ..store.evaluation_count import count_test_evaluations
from ..store.evaluation_records import EnsembleMember, FinalEvaluation, ModelEvaluation
from ..store.records import Fit, FitKey, SweepMetadata
from ..store.validation_predictions import ValidationPredictions, select_row_arrays
from .events import EventListener, NoteEvent
from .sweep_state import SweepState

_MAX_CRASHES = 6
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-3, 1e-5
_MAX_FLIPPED_ROWS, _MAX_FLIPPED_FRACTION = 2, 2e-4
"""Rows on a decision boundary, whose class depends on the rounding of a pack size or a device."""
_MAX_POOL_BYTES = 2**28
"""The pool ends before its weights exceed this. It bounds the job's message, and the size of an export."""
_POOL_TIMEOUT_SECONDS = 30.0
"""Applies under a `time_limit`, which would otherwise cancel the winner's evaluation too."""


class FinalEvaluator:
    """Holds the evaluation job from when training has ended until its result is in the journal."""

    def __init__(self, sweep_state: SweepState, sweep: PreparedSweep, listener: EventListener) -> None:
        self._sweep_state, self._sweep, self._listener = sweep_state, sweep, listener
        self._winner: CandidateResult | None = None
        self._pool: list[Fit] = []
        self._restarted_keys: set[FitKey] = set()
        self._crash_count = 0
        self._is_cancelled = False
        self.job: Job | None = None

    def prepare_job(self) -> bool:
        """Set `job` if an evaluation is needed. Return False if a fit's weights are lost and it must retrain."""
        metadata, dataset, candidates = (
            self._sweep_state.metadata,
            self._sweep.dataset,
            self._sweep_state.rank_candidates(),
        )
        winner = get_winner(candidates)
        if (
            not (winner and winner.best_fit and dataset)
            or not metadata.trainer_type.produces_model
            or self._is_cancelled
            or self._has_current_evaluation(candidates)
        ):
            return True
        pool = list_pool_fits(candidates) if metadata.spec.ensemble else [winner.best_fit]
        params_by_id = {candidate.id: candidate.params for candidate in candidates}
        fit_requests: list[FitRequest] = []
        byte_count = 0
        for fit in pool:
            if (weights := self._sweep_state.journal.read_tensors(fit.key, "best")) is None:
                self._sweep_state.reset_fit(fit.key)
                return False
            byte_count += len(weights)
            if fit_requests and byte_count > _MAX_POOL_BYTES:
                break
            params, arguments = metadata.split_params(params_by_id[fit.candidate_id])
            fit_requests.append(FitRequest(params, 0, best_weights=weights, user_arguments=arguments))
        test = dataset.test and (dataset.test.x, dataset.test.y)
        timeout_seconds = _POOL_TIMEOUT_SECONDS if metadata.spec.time_limit else math.inf
        self._winner, self._pool = winner, pool
        self.job = EvaluationJob(fit_requests, test, winner.best_fit.threshold, metadata.spec.ensemble, timeout_seconds)
        return True

    def record_report(self, report: JobReport) -> None:
        """Store the evaluation. If it contradicts the recorded score, restart the fit once, and then raise."""
        self._sweep_state.record_updates([], report.file_accesses)
        metadata, winner = self._sweep_state.metadata, self._winner
        assert winner is not None
        assert winner.best_fit is not None
        if report.evaluation is None:
            raise SweeperError(f"the final evaluation of the winner failed:\n{report.error}")
        self.job, evaluation = None, self._build_evaluation(winner, report.evaluation)
        validation = _get_ranked_split(evaluation)
        if matches_recorded_score(metadata, winner.best_fit, validation):
            self._write_evaluation(evaluation, report.evaluation)
            return
        mismatch = (
            f"stored weights of {winner.format_label(metadata.spec.swept_names)} reach {metadata.metric} "
            f"{_get_score(metadata, validation):.6g}, but {winner.best_fit.best_history[-1].score:.6g} was recorded"
        )
        if winner.best_fit.key in self._restarted_keys:
            raise SweeperError(
                f"the {mismatch}, also after training it again. A model's output in eval mode must depend only "
                "on its input, parameters and buffers, and not on other attributes or on random numbers"
            )
        self._restarted_keys.add(winner.best_fit.key)
        self._sweep_state.reset_fit(winner.best_fit.key)
        self._listener(NoteEvent(text=f"The {mismatch}. Training it again from the start"))

    def record_crash(self, crash: Crash) -> None:
        """Count a crash of the evaluating process, and raise if there were too many."""
        self._crash_count += 1
        if self._crash_count > _MAX_CRASHES:
            raise SweeperError(f"the process died in each evaluation of the winner: {crash.cause}\n{crash.stack}")

    def cancel(self) -> None:
        """End this run without an evaluation."""
        self.job, self._is_cancelled = None, True
        self._listener(NoteEvent(text="The final evaluation was still running after time_limit, and was stopped"))

    def _has_current_evaluation(self, candidates: list[CandidateResult]) -> bool:
        """Return whether the journal has the evaluation of the current results, and the weights of its models."""
        metadata, journal, winner = self._sweep_state.metadata, self._sweep_state.journal, candidates[0]
        assert winner.best_fit is not None
        evaluation = journal.read_document(FinalEvaluation)
        if evaluation is None or evaluation.evaluation_key != winner.get_evaluation_key(metadata):
            return False
        ensemble = get_current_ensemble(metadata, candidates, evaluation)
        keys = {winner.best_fit.key, *(member.key for member in (ensemble.members if ensemble else ()))}
        return (
            (ensemble is not None or not metadata.spec.ensemble)
            and matches_recorded_score(metadata, winner.best_fit, _get_ranked_split(evaluation))
            and all(journal.read_tensors(key, "best") is not None for key in keys)
        )

    def _write_evaluation(self, evaluation: FinalEvaluation, fields: dict[str, Any]) -> None:
        """Store `evaluation`, and the validation outputs of the sweep's model from the worker's `fields`."""
        assert self._sweep.dataset is not None
        arrays = select_row_arrays(self._sweep.dataset, *(fields.get("ensemble") or fields)["validation_outputs"])
        pool_hash = evaluation.ensemble.pool_hash if evaluation.ensemble else None
        if evaluation.test:
            evaluation.test_evaluation_count = count_test_evaluations(
                self._sweep_state.journal, self._sweep_state.metadata
            )
        with (journal := self._sweep_state.journal).transaction():
            journal.write_document(evaluation)
            journal.write_document(ValidationPredictions.from_arrays(evaluation.evaluation_key, pool_hash, arrays))

    def _build_evaluation(self, winner: CandidateResult, fields: dict[str, Any]) -> FinalEvaluation:
        if ensemble := fields.get("ensemble"):
            weighted_fits = sorted(zip(self._pool, ensemble["weights"], strict=False), key=lambda pair: -pair[1])
            ensemble = ensemble | {
                "pool_hash": compute_pool_hash(self._pool),
                "pool_size": len(weighted_fits),
                "members": [EnsembleMember(key=fit.key, weight=weight) for fit, weight in weighted_fits if weight],
            }
        evaluation_key = winner.get_evaluation_key(self._sweep_state.metadata)
        return FinalEvaluation.model_validate(fields | {"evaluation_key": evaluation_key, "ensemble": ensemble})


def matches_recorded_score(metadata: SweepMetadata, fit: Fit, validation: dict[str, Any]) -> bool:
    """Return whether an evaluation on the validation rows equals the fit's best epoch, up to float rounding."""
    _, recorded_score, recorded_loss = fit.best_history[-1]
    tolerance = _ABSOLUTE_TOLERANCE
    if metadata.metric in ("val_rmse", "val_mae") and metadata.data:
        tolerance *= metadata.data.target_scale
    elif metadata.metric != "val_loss" and "confusion" in validation:
        row_count = validation["rows"]
        class_sizes = [size for row in validation["confusion"] if (size := sum(row))]
        # The other metrics are means over the classes, so a row of the smallest class has the largest weight.
        divisor = row_count if metadata.metric == "val_accuracy" else min(class_sizes) * len(class_sizes) / 2
        tolerance = max(_MAX_FLIPPED_ROWS, _MAX_FLIPPED_FRACTION * row_count) / divisor + _ABSOLUTE_TOLERANCE
    elif metadata.metric == "val_r2":
        tolerance = _RELATIVE_TOLERANCE
    if math.isclose(_get_score(metadata, validation), recorded_score, rel_tol=_RELATIVE_TOLERANCE, abs_tol=tolerance):
        return True
    # Rounding reorders many rows when probabilities are saturated or nearly constant. The loss is stable then.
    loss = validation["metrics"].get("loss", math.nan)
    return metadata.metric == "val_auc" and math.isclose(loss, recorded_loss, rel_tol=1e-5)


def _get_ranked_split(evaluation: ModelEvaluation) -> dict[str, Any]:
    """Return the validation split at the default threshold, at which training scores every epoch."""
    return evaluation.validation_at_default or evaluation.validation


def _get_score(metadata: SweepMetadata, validation: dict[str, Any]) -> float:
    return validation["metrics"].get(metadata.objective.metric_name, math.nan)
