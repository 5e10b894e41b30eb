"""Has the user's `tester` score the winner of a `trainer` sweep."""

from dataclasses import replace

from trainers.interface import FitRequest

from ..engine.messages import JobReport, TesterJob
from ..errors import SweeperError
from ..results.ranking import get_winner
from ..store.evaluation_count import count_test_evaluations
from ..store.evaluation_records import TesterEvaluation
from .final_evaluator import FinalEvaluator


class LoopEvaluator(FinalEvaluator):
    """The final evaluation of a sweep with a `tester`."""

    def prepare_job(self) -> bool:
        """Set `job` unless the winner's test metrics are stored. Return False if its files are lost."""
        metadata, journal, dataset = self._sweep_state.metadata, self._sweep_state.journal, self._sweep.dataset
        winner, stored = get_winner(self._sweep_state.rank_candidates()), journal.read_document(TesterEvaluation)
        if not (winner and (fit := winner.best_fit)) or self._is_cancelled:
            return True
        if stored and stored.evaluation_key == winner.get_tester_key(metadata):
            return True
        if (files := journal.read_tensors(fit.key, "best")) is None and journal.has_tensors(fit.key, "best"):
            self._sweep_state.reset_fit(fit.key)
            return False
        params, arguments = metadata.split_params(winner.params)
        request = FitRequest(params, 0, best_weights=files, user_arguments=arguments, candidate_id=winner.id)
        assert metadata.spec.tester_reference is not None
        self._winner = winner
        self.job = TesterJob(
            metadata.spec.get_seed(fit.replicate),
            request,
            metadata.spec.tester_reference._replace(path=metadata.spec.get_relative_tester_path()),
            (dataset.test.x, dataset.test.y) if dataset and dataset.test else None,
            dataset.raw_rows.get("test") if dataset else None,
        )
        return True

    def record_report(self, report: JobReport) -> None:
        """Store the metrics. What the tester reads is no input of training, so changing it retrains nothing."""
        accesses = report.file_accesses
        written_files = accesses and replace(accesses, snapshot_reads=set(), direct_reads=set(), listings=set())
        self._sweep_state.record_updates([], written_files)
        if report.evaluation is None:
            raise SweeperError(f"the tester failed, and the sweep's results are stored:\n{report.error}")
        assert self._winner is not None
        self.job, evaluation_key = None, self._winner.get_tester_key(self._sweep_state.metadata)
        evaluation = TesterEvaluation(evaluation_key=evaluation_key, metrics=report.evaluation)
        evaluation.test_evaluation_count = count_test_evaluations(self._sweep_state.journal, self._sweep_state.metadata)
        self._sweep_state.journal.write_document(evaluation)
