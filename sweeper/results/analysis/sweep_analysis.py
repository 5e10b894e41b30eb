"""Read a snapshot of a sweep's journal, and compute its statistics on demand."""

import math
from functools import cached_property

from ...data.split_summary import SplitSummary
from ...store.candidate_lookup import find_candidate
from ...store.evaluation_records import FinalEvaluation, ModelEvaluation, TesterEvaluation
from ...store.records import TIME_LIMIT_REASON, EpochMetrics, FitKey, Proposal
from ...store.workspace import SweepDirectory
from ..ensemble_pool import get_current_ensemble
from ..ranking import CandidateResult, get_winner, rank_candidates
from .baseline_comparison import detect_signal
from .confidence_interval import ConfidenceInterval, compute_confidence_interval
from .curve_diagnosis import CurveDiagnosis, diagnose_curves
from .failure_groups import FailureGroup, group_failures
from .importance import ImportanceAnalysis, compute_importance
from .range_boundaries import Boundary, SearchedRange, compute_searched_ranges, find_edges
from .ties import Ties, compute_ties

_MAX_DIAGNOSED_SEEDS = 10
_MAX_INDEPENDENT_EPOCHS = 5
"""Consecutive epochs predict alike, so a fit's best epoch counts as the best of at most this many models."""


class SweepAnalysis:
    """A sweep's ranked candidates and their statistics. `Results` adds the output formats."""

    def __init__(self, sweep_directory: SweepDirectory, candidate_id: str | None = None) -> None:
        """Read the journal. With `candidate_id`, or a prefix of one, use the last metadata that had that candidate."""
        self.directory = sweep_directory
        with sweep_directory.open_journal() as journal:
            self.status = sweep_directory.read_status(journal)
            with journal.transaction():
                metadata, evaluation = sweep_directory.read_metadata(journal), journal.read_document(FinalEvaluation)
                assert metadata is not None
                tested = journal.read_document(TesterEvaluation)
                requested_proposals: list[Proposal] = []
                if candidate_id is not None:
                    metadata, *requested_proposals = find_candidate(journal, metadata, candidate_id)
                proposals, fits = journal.read_proposals(metadata), journal.read_fits()
        proposal_ids = {proposal.id for proposal in proposals}
        proposals += [proposal for proposal in requested_proposals if proposal.id not in proposal_ids]
        if self.status.state != "running":
            for fit in fits.values():
                fit.state = "pending" if fit.state == "running" else fit.state
        self.metadata, self.spec = metadata, metadata.spec
        self.name, self.state = self.spec.name, self.status.state
        self.metric, self.goal = metadata.metric, metadata.goal
        self.candidates: list[CandidateResult] = rank_candidates(metadata, proposals, fits)
        """Best first."""
        self.best: CandidateResult | None = get_winner(self.candidates)
        self.requested = self.get_candidate(requested_proposals[0].id) if requested_proposals else None
        """The candidate that `candidate_id` names."""
        self.search_points = {proposal.id: proposal.point for proposal in proposals}
        """Each candidate's swept values as the search proposed them, by candidate id."""
        is_current = evaluation and self.best and evaluation.evaluation_key == self.best.get_evaluation_key(metadata)
        self.evaluation = evaluation if is_current else None
        """The evaluation of the winner's model."""
        self.ensemble = get_current_ensemble(metadata, self.candidates, self.evaluation)
        self.model_evaluation: ModelEvaluation | None = self.ensemble or self.evaluation
        """The evaluation of the sweep's model: the ensemble, or else the winner's."""
        is_tested = tested and self.best and tested.evaluation_key == self.best.get_tester_key(metadata)
        self.tester_metrics = tested.metrics if tested and is_tested else None
        """What the user's `tester` returned for the winner."""
        test_record = tested if is_tested else self.evaluation
        self.test_evaluation_count = test_record.test_evaluation_count if test_record else None
        """How often the workspace had scored the test rows, up to and including this sweep's test score."""

    @property
    def test(self) -> dict[str, float] | None:
        """The metrics of the sweep's model on the test rows."""
        evaluation = self.model_evaluation
        return evaluation.test["metrics"] if evaluation and evaluation.test else self.tester_metrics

    @property
    def split(self) -> SplitSummary | None:
        """How the rows were split, and why. None for a sweep without `data`."""
        return self.metadata.data.split if self.metadata.data else None

    @property
    def is_successful(self) -> bool:
        """Whether the sweep finished or reached its time limit, with a winner and no failed candidate."""
        has_ended = self.state == "finished" or self.status.reason == TIME_LIMIT_REASON
        return has_ended and self.best is not None and all(candidate.state != "failed" for candidate in self.candidates)

    @cached_property
    def interval(self) -> ConfidenceInterval | None:
        """The confidence interval of the test score of the sweep's model, in the ranking metric."""
        return self.compute_test_interval(self.model_evaluation)

    def compute_test_interval(self, evaluation: ModelEvaluation | None) -> ConfidenceInterval | None:
        """Return the confidence interval of one model's test score, in the ranking metric."""
        if not (evaluation and evaluation.test):
            return None
        effective_rows = self.split.effective_rows.get("test") if self.split else None
        return compute_confidence_interval(self.metadata.objective.metric_name, evaluation.test, effective_rows)

    def get_validation_score(self, evaluation: ModelEvaluation) -> float:
        """Return one model's ranking metric on the validation rows, at its threshold."""
        return evaluation.validation["metrics"].get(self.metadata.objective.metric_name, math.nan)

    @cached_property
    def ties(self) -> Ties | None:
        """The candidates that are statistically tied with the winner, or None if the noise is unknown."""
        return compute_ties(self.metadata, self.candidates) if self.best else None

    def get_candidate(self, candidate_id: str) -> CandidateResult:
        """Return the candidate that has this full id."""
        return next(candidate for candidate in self.candidates if candidate.id == candidate_id)

    def is_tied(self, candidate: CandidateResult) -> bool | None:
        """Return whether `candidate` is tied with the winner, or None if the two were not compared."""
        return self.ties.is_tied_by_id.get(candidate.id) if self.ties else None

    @cached_property
    def has_signal(self) -> bool:
        """Whether the winner predicts the validation rows better than chance. True if it has no evaluation."""
        if not (self.evaluation and self.split):
            return True
        split = self.evaluation.validation
        selection_count = sum(min(candidate.trained_epochs, _MAX_INDEPENDENT_EPOCHS) for candidate in self.candidates)
        row_count = self.split.effective_rows.get("validation", split["rows"])
        return detect_signal(self.metadata.objective, split, row_count, selection_count * self.spec.seed_count)

    @cached_property
    def importance(self) -> ImportanceAnalysis:
        """The fraction of the score variance that each swept parameter explains."""
        return compute_importance(self.metadata, self.candidates, self.has_signal)

    @cached_property
    def searched_ranges(self) -> dict[str, SearchedRange]:
        """The searched range of each of the winner's numeric swept parameters, by name."""
        if not self.best:
            return {}
        return compute_searched_ranges(self.metadata, self.search_points[self.best.id], self.best.params)

    @cached_property
    def edges(self) -> dict[str, Boundary]:
        """The range boundaries that the scores rise towards, by parameter name."""
        return find_edges(self.importance, self.best, self.searched_ranges) if self.best else {}

    @cached_property
    def diagnosis(self) -> CurveDiagnosis | None:
        """The diagnosis of the winner's learning curves; None until its best fit has finished, or if it fits noise."""
        if not (self.best and (best_fit := self.best.best_fit) and best_fit.state == "finished" and self.has_signal):
            return None
        fits = [best_fit, *(fit for fit in self.best.scored_fits if fit is not best_fit)][:_MAX_DIAGNOSED_SEEDS]
        params, _ = self.metadata.split_params(self.best.params)
        return diagnose_curves(self.metadata, [self.curve(*fit.key) for fit in fits], params)

    @cached_property
    def failure_groups(self) -> list[FailureGroup]:
        """The failed, diverged and pruned candidates, grouped by cause."""
        return group_failures(self.candidates, self.spec.swept_names)

    def curve(self, candidate: str, replicate: int = 0, fold: int = 0) -> list[EpochMetrics]:
        """Return the metrics of each evaluated epoch of one fit. `candidate` is a candidate id."""
        with self.directory.open_journal() as journal:
            return journal.read_curve(FitKey(candidate, replicate, fold))
