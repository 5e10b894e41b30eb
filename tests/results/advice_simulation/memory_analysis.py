"""A `SweepAnalysis` of scores in memory, and the comparison of its statements with the true scores."""

import numpy as np

from sweeper.planning.refined_space import RefinedSpace
from sweeper.results.analysis.error_scale import TOLERANCE
from sweeper.results.analysis.sweep_analysis import SweepAnalysis
from sweeper.results.ranking import get_winner, rank_candidates
from sweeper.spec.search_space import Range
from tests.results.advice_simulation.tally import Truth


class MemoryAnalysis(SweepAnalysis):
    """It has no journal, so it has no curves and no final evaluation."""

    def __init__(self, metadata, proposals, fits):
        self.metadata, self.spec = metadata, metadata.spec
        self.candidates = rank_candidates(metadata, proposals, {fit.key: fit for fit in fits})
        self.best = get_winner(self.candidates)
        self.search_points = {proposal.id: proposal.point for proposal in proposals}
        self.evaluation = self.diagnosis = None


def copy_metadata(metadata, block, candidate_count, **settings):
    """Return `metadata` for a sweep of `block`, with other values of `settings`."""
    spec = metadata.spec.model_copy(update={"blocks": [block], **settings})
    vars(spec).pop("swept_names", None)  # a cached property, which the copy inherits
    return metadata.model_copy(update={"spec": spec, "candidate_count": candidate_count})


def record_effects(tally, scenario, analysis, axes, true_errors):
    """Record the statements on one sweep. `true_errors` has one dimension for each of `axes`, {name: values}."""
    tolerance = TOLERANCE * true_errors.min()
    verdicts, outcomes = analysis.importance.verdicts, {"clear": [], "negligible": [], "edge": []}
    for dimension, name in enumerate(axes):
        errors = np.moveaxis(true_errors, dimension, 0).reshape(len(axes[name]), -1)
        mean_range, profile = np.ptp(errors, axis=0).mean(), errors.min(1)
        is_inert = mean_range < 1e-12
        outcomes["clear"].append((verdicts[name] == "clear", Truth(mean_range > 2 * tolerance, is_inert)))
        outcomes["negligible"].append(
            (verdicts[name] == "negligible", Truth(is_inert, mean_range > analysis.importance.tolerance))
        )
        for boundary, index, others in (("lowest", 0, profile[1:]), ("highest", -1, profile[:-1])):
            lead = others.min() - profile[index]
            is_reportable = name in analysis.searched_ranges
            truth = Truth(is_reportable and lead > tolerance, is_inert or lead < -tolerance)
            outcomes["edge"].append((analysis.edges.get(name) == boundary, truth))
    tally.record_sweep(scenario, "Mattered: an effect", outcomes["clear"])
    tally.record_sweep(scenario, "Mattered: no effect", outcomes["negligible"])
    tally.record_sweep(scenario, "Edges", outcomes["edge"])

    stated_pairs = {frozenset(effect.names) for effect in analysis.importance.list_significant_effects()}
    pair_outcomes = []
    for first, first_name in enumerate(axes):
        for second, second_name in list(enumerate(axes))[:first]:
            mixed = true_errors - true_errors.mean(first, keepdims=True)
            fraction = (mixed - mixed.mean(second, keepdims=True)).var() / max(true_errors.var(), 1e-20)
            pair_outcomes.append(({first_name, second_name} in stated_pairs, Truth(fraction > 0.2, fraction < 1e-6)))
    tally.record_sweep(scenario, "Mattered: an interaction", pair_outcomes)

    space = RefinedSpace(analysis, analysis.best)
    masks = [
        _mask_covered_values(space.block.get(name, [space.fixed.get(name)]), values) for name, values in axes.items()
    ]
    loss = true_errors[np.ix_(*masks)].min() - true_errors.min()
    tally.record_sweep(
        scenario, "`refine` drops values", [(not all(map(np.all, masks)), Truth(False, loss > tolerance))]
    )


def _mask_covered_values(axis, values):
    """Return which of `values` the refined `axis` lists or, if they are numbers, spans."""
    if isinstance(axis, Range):
        return (np.array(values) >= axis.min) & (np.array(values) <= axis.max)
    if len(values) > 12:  # points along a continuous range, of which the axis has fixed one
        return np.arange(len(values)) == np.abs(np.array(values) - axis[0]).argmin()
    return np.array([value in axis for value in values])
