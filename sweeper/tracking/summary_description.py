"""The description on a summary run's page, in Markdown: the winner, its seeds and folds, and the ensemble."""

from collections.abc import Mapping

from ..mlflow_links import build_run_fragment
from ..results.formatting import format_number
from ..results.results import Results
from .entities import Run
from .naming import to_key

_MAX_LISTED_SEED_COUNT = 20


def build_description(results: Results, experiment_id: str, candidate_runs: Mapping[str, Run]) -> str:
    """Return the description. Its only text from the user is the metric's key, which has no Markdown syntax."""
    if not (best := results.best):
        return "No candidate has a score. Each failed run has its error in the tag `sweeper.error`."
    assert best.best_fit is not None
    assert best.score is not None

    def format_link(candidate_id: str) -> str:
        run = candidate_runs.get(candidate_id)
        return f"[{candidate_id}]({build_run_fragment(experiment_id, run.id)})" if run else candidate_id

    metric, get_seed = f"`{to_key(results.metric)}`", results.spec.get_seed
    paragraphs = [f"The winner is {format_link(best.id)}, with {metric} {format_number(best.score)}."]
    if len(best.fits) > 1:
        scores = [
            f"seed {get_seed(fit.replicate)}: {format_number(fit.best_history[-1].score)}" for fit in best.scored_fits
        ]
        listed_scores = ", ".join(scores[:_MAX_LISTED_SEED_COUNT]) + ", …" * (len(scores) > _MAX_LISTED_SEED_COUNT)
        paragraphs[0] += (
            f" That is the mean of {listed_scores}. The best is seed {get_seed(best.best_fit.replicate)},"
            f" at epoch {best.epoch}."
        )
    if fold_scores := best.best_fit.fold_scores:
        listed_scores = ", ".join(f"fold {index}: {format_number(score)}" for index, score in fold_scores.items())
        paragraphs.append(f"At epoch {best.epoch}, its folds score {listed_scores}.")
    if ensemble := results.ensemble:
        score = format_number(results.get_validation_score(ensemble))
        members = [
            f"{member.weight:.0%} {format_link(member.key.candidate_id)}"
            + (f" seed {get_seed(member.key.replicate)}" if results.spec.seed_count > 1 else "")
            for member in ensemble.members
        ]
        paragraphs.insert(0, f"The sweep's model is an ensemble with {metric} {score}: {', '.join(members)}.")
    return "\n\n".join(paragraphs)
