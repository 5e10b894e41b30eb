"""Selection of the runs that a sweep directory owns, including those without its current owner tag."""

from ..store.workspace import SweepDirectory
from .candidate_run import match_points
from .entities import CANDIDATE_TAG, CONTEXT_HASH_TAG, OWNER_TAG, SUMMARY_TAG, WINNER_TAG, Run
from .owner import Owner


def select_owned_runs(directory: SweepDirectory, owner: Owner, experiment_id: str, runs: list[Run]) -> list[Run]:
    """Return the runs that are tagged with `owner.id`, followed by those that it may adopt."""
    tagged_runs = [run for run in runs if run.tags.get(OWNER_TAG) == owner.id]
    eligible_ids = {*owner.previous_ids, *([None] if owner.adopts_untagged_runs else [])}
    eligible_runs = [run for run in runs if run.tags and run.tags.get(OWNER_TAG) in eligible_ids]
    return tagged_runs + _select_adoptable_runs(directory, owner, experiment_id, eligible_runs)


def _select_adoptable_runs(directory: SweepDirectory, owner: Owner, experiment_id: str, runs: list[Run]) -> list[Run]:
    """Return the runs that were written from this journal.

    Summaries come first: a summary is identified by its winner's run, until that run has been adopted.
    """
    if not runs:
        return []
    with directory.open_journal() as journal:
        candidate_ids = {fit.candidate_id for fit in journal.read_fits().values()}

        def is_from_journal(run: Run) -> bool:
            if (is_match := match_points(journal, run)) is not None:
                return is_match
            # The run has no point to compare: its candidate failed or stopped in the first epoch.
            return OWNER_TAG in run.tags or owner.untagged_experiment_id == experiment_id

        candidate_runs = [run for run in runs if run.tags.get(CANDIDATE_TAG) in candidate_ids and is_from_journal(run)]
    # None stands for the winner of a sweep in which every candidate failed.
    winner_keys = {
        (run.tags.get(CONTEXT_HASH_TAG), winner_id)
        for run in candidate_runs
        for winner_id in (run.tags[CANDIDATE_TAG], None)
    }
    summary_runs = [
        run
        for run in runs
        if SUMMARY_TAG in run.tags and (run.tags.get(CONTEXT_HASH_TAG), run.tags.get(WINNER_TAG)) in winner_keys
    ]
    return summary_runs + candidate_runs
