"""Build the summary lines that the terminal, the report and the notebook share."""

from ...data.split_summary import SCORING_KINDS
from ...store.records import FAILURE_STATES
from ..analysis.sweep_analysis import SweepAnalysis
from ..formatting import SummaryLine, format_count, format_counts, format_list, format_number, format_spread
from ..ranking import CandidateResult
from .model_summary import describe_tester_metrics, summarize_evaluation
from .status_summary import count_states

_MAX_CAUSES_PER_STATE = 3


def format_state_counts(analysis: SweepAnalysis) -> str:
    """Return the number of candidates in each state, the most frequent first."""
    return format_counts(count_states(analysis.metadata, analysis.candidates))


def get_winner_title(analysis: SweepAnalysis) -> str:
    """Return the topic of the first summary line."""
    return "No winner" if not analysis.best else "Winner" if analysis.state == "finished" else "Best so far"


def format_score(candidate: CandidateResult) -> str:
    """Return the score, ± its standard deviation if there are several seeds. Empty without a score."""
    if candidate.score is None:
        return ""
    spread = "" if candidate.spread is None else f" ± {format_spread(candidate.spread)}"
    return format_number(candidate.score) + spread


def summarize_winner(analysis: SweepAnalysis) -> list[SummaryLine]:
    """Return the lines on the winner, its scores and its ties. The first names it, or states why there is none."""
    if (best := analysis.best) is None:
        states = {candidate.state for candidate in analysis.candidates}
        has_only_failures = states and states <= set(FAILURE_STATES)
        reason = (
            f"Every candidate {' or '.join(sorted(states))}" if has_only_failures else "No candidate has a score yet"
        )
        return [SummaryLine(get_winner_title(analysis), f"{reason}.")]
    seeds = format_count(len(best.scored_fits), "seed" if best.scored_fits[0].replicate == 0 else "fresh seed")
    qualifier = f"at epoch {best.epoch:,}" if best.spread is None else f"(mean ± s.d. of {seeds})"
    qualifier = f"out of fold, {qualifier}" if analysis.spec.folds else qualifier
    if best.state == "pruned":
        qualifier += f", pruned after {format_count(best.trained_epochs, 'epoch')}"
    lines = [
        SummaryLine(get_winner_title(analysis), best.format_label(analysis.spec.swept_names)),
        SummaryLine("Score", f"{analysis.metric} {format_score(best)} {qualifier}; candidate {best.id}"),
        *summarize_evaluation(analysis, analysis.evaluation),
        SummaryLine("Test", describe_tester_metrics(analysis)),
        SummaryLine("Reused", _describe_test_reuse(analysis)),
        SummaryLine("Tied", _describe_ties(analysis, best)),
        SummaryLine("Cheapest", _describe_cheapest(analysis, best)),
    ]
    return [line for line in lines if line.text]


def describe_split(analysis: SweepAnalysis) -> list[SummaryLine]:
    """Return a line for each decision on how the rows were split and scored, and which columns reveal the target."""
    return [
        SummaryLine("Scoring" if decision.kind in SCORING_KINDS else "Split", decision.text)
        for decision in (analysis.split.decisions if analysis.split else ())
    ]


def summarize_failures(analysis: SweepAnalysis) -> list[SummaryLine]:
    """Return a line for each of the most frequent causes of failure and of divergence."""
    lines = []
    for state in FAILURE_STATES:
        groups = [group for group in analysis.failure_groups if group.state == state]
        lines += [SummaryLine(state.capitalize(), group.description) for group in groups[:_MAX_CAUSES_PER_STATE]]
        if omitted_count := sum(len(group.candidates) for group in groups[_MAX_CAUSES_PER_STATE:]):
            lines.append(SummaryLine(state.capitalize(), f"{omitted_count:,} more, of other causes"))
    return lines


def _describe_test_reuse(analysis: SweepAnalysis) -> str:
    if (count := analysis.test_evaluation_count or 0) < 2:
        return ""
    return (
        f"These test rows have been scored {count:,} times in this workspace, counting this one. "
        "Choosing among those results by their test score makes it optimistic."
    )


def _describe_ties(analysis: SweepAnalysis, best: CandidateResult) -> str:
    if len(analysis.candidates) == 1:
        return ""
    if (ties := analysis.ties) is None:
        if any(fit.state != "finished" for fit in best.scored_fits):
            return "Not known, since the leader has not finished."
        uses_builtin_loop = analysis.metadata.trainer_type.uses_builtin_loop
        reason = "there are too few validation rows" if uses_builtin_loop else "your code reports no score per row"
        return f"Not known: one seed, and {reason}. Add `replicates: 5` to measure the noise."
    noun = "finalist" if best.scored_fits[0].replicate > 0 else "finished candidate"
    other_count, tied_count, level = ties.compared_count - 1, len(ties.candidates) - 1, f"({ties.level:.0%} level)"
    if not other_count:
        return f"Not known: there is no other {noun} to compare it with."
    others = f"the {format_count(other_count, f'other {noun}').removeprefix('1 ')}"
    if tied_count:
        subject = others.capitalize() if tied_count == other_count else f"{tied_count:,} of {others}"
        text = f"{subject} cannot be told from the winner {level}."
    else:
        text = f"None: the winner is clearly ahead of {others} {level}."
    if ties.seed_count == 1:
        return f"{text} That is on one seed{'; `finalists: 5` tries others' if analysis.spec.seed_count == 1 else ''}."
    return text if ties.fold_count else f"{text} That counts the seeds' noise, not that of your validation rows."


def _describe_cheapest(analysis: SweepAnalysis, best: CandidateResult) -> str:
    if not analysis.ties or (cheapest := analysis.ties.cheapest) is best:
        return ""
    differences = [
        f"{format_count(count, noun)} against {winner_count:,}"
        for noun, count, winner_count in zip(("network", "weight", "epoch"), cheapest.cost, best.cost, strict=True)
        if count != winner_count
    ]
    return (
        f"{cheapest.format_label(analysis.spec.swept_names)} is tied, "
        f"at {format_score(cheapest)}, with {format_list(differences)}; candidate {cheapest.id}"
    )
