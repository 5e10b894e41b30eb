"""Counts how often a workspace's sweeps have scored the same test rows."""

from contextlib import suppress

from ..errors import SweeperError
from .evaluation_records import FinalEvaluation, TesterEvaluation
from .journal import Journal
from .records import SweepMetadata
from .workspace import SweepDirectory


def count_test_evaluations(journal: Journal, metadata: SweepMetadata) -> int:
    """Return the ordinal of the evaluation that is about to be written to `journal`.

    A journal keeps only its latest evaluation, so the count continues from the highest stored ordinal. Where sweeper
    has no test rows, the `tester`'s code identifies them.
    """
    has_test_rows = metadata.data and metadata.data.row_counts.get("test")
    rows_hash = metadata.data.test_fingerprint if metadata.data and has_test_rows else metadata.tester_hash
    ordinals = []
    for directory in SweepDirectory(journal.path.parent).workspace.list_sweep_directories():
        with suppress(SweeperError, ValueError), directory.open_journal() as other:  # another sweep's may be unreadable
            for evaluation in (other.read_document(FinalEvaluation), other.read_document(TesterEvaluation)):
                if evaluation and rows_hash in evaluation.evaluation_key.split("/"):
                    ordinals.append(evaluation.test_evaluation_count or 1)
    return max([len(ordinals), *ordinals]) + 1
