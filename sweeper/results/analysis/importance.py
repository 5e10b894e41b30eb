"""Estimate which swept parameters matter, and the fraction of the score variance that each explains."""

from dataclasses import dataclass, field
from itertools import combinations
from typing import Literal

import numpy as np

from trainers.objective import THRESHOLD_METRIC_NAMES

from ...store.records import SweepMetadata
from ..ranking import CandidateResult
from .effect_design import EffectDesign
from .effect_tests import EffectTest
from .parameter_effect import ParameterEffect
from .parameter_levels import ParameterLevels, build_parameter_levels
from .score_sample import ScoreSample, build_score_sample, collect_seed_scores, compute_gaps, select_comparable_fits

Verdict = Literal["clear", "negligible", "unknown"]
_MAIN_SIGNIFICANCE_LEVEL, _PAIR_SIGNIFICANCE_LEVEL = 0.05, 0.003
"""Each for all tests of its kind in one sweep."""
_MIN_PAIR_FRACTION = 0.05
_MAX_PAIRED_PARAMETERS = 8
_MAX_PAIR_COLUMNS = 100


@dataclass(frozen=True)
class ParameterImportance:
    """The size of a main effect or an interaction."""

    names: tuple[str, ...]
    """One parameter; or two, for their interaction beyond the sum of their main effects."""
    variance_fraction: float
    """The explained fraction of the score variance, minus that expected from noise. Show it only if significant."""
    is_significant: bool


@dataclass
class ImportanceAnalysis:
    """The effects of the swept parameters, and the scores that they were estimated from."""

    candidates: list[CandidateResult]
    """The finished, pruned and diverged candidates."""
    scores: np.ndarray
    """[candidate], all on the same seeds and epochs; NaN for a diverged candidate."""
    epoch: int | None
    """If some were pruned, the last epoch that all reached. `scores` are the best up to it."""
    score_floor: float = 0.0
    """Worse scores are clipped to this, so that a few outliers do not hide every other effect."""
    tolerance: float = 0.0
    """The score difference that a negligible parameter stays below."""
    parameter_levels: dict[str, ParameterLevels] = field(default_factory=dict)
    parameter_effects: dict[str, ParameterEffect] = field(default_factory=dict)
    main_effects: list[ParameterImportance] = field(default_factory=list)
    """Largest first."""
    interactions: list[ParameterImportance] = field(default_factory=list)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """For every swept parameter. It is clear if it has a significant main effect or interaction."""
    needs_replicates: bool = False
    """Whether no effect is clear or negligible, in scores whose noise only more seeds can measure."""

    def get_variance_fraction(self, name: str) -> float:
        """Return the main effect of parameter `name`, or 0 if it has no estimate."""
        return next((effect.variance_fraction for effect in self.main_effects if effect.names == (name,)), 0.0)

    def list_significant_effects(self) -> list[ParameterImportance]:
        """Return the significant main effects and interactions, largest first."""
        effects = [effect for effect in self.main_effects + self.interactions if effect.is_significant]
        return sorted(effects, key=lambda effect: -effect.variance_fraction)

    def list_parameters(self, verdict: Verdict) -> list[str]:
        """Return the swept parameters that have this verdict, in the sweep file's order."""
        return [name for name, value in self.verdicts.items() if value == verdict]

    def get_level_index(self, name: str, candidate: CandidateResult) -> int | None:
        """Return the level of the candidate's value of parameter `name`, or None if either was not analyzed."""
        index = next((index for index, other in enumerate(self.candidates) if other is candidate), None)
        levels = self.parameter_levels.get(name)
        return None if index is None or levels is None else int(levels.level_indices[index])


def compute_importance(
    metadata: SweepMetadata, candidate_results: list[CandidateResult], has_signal: bool = True
) -> ImportanceAnalysis:
    """Return the effects of the swept parameters, over the candidates that have ended.

    Without `has_signal`, the candidates differ only in how they fit noise, and every verdict is unknown.
    """
    candidates, fits, epoch = select_comparable_fits(metadata, candidate_results)
    seed_scores = collect_seed_scores(fits, epoch)
    analysis = ImportanceAnalysis(candidates, seed_scores.mean(1), epoch)
    analysis.verdicts = dict.fromkeys(metadata.spec.swept_names, "unknown")
    if np.isnan(analysis.scores).all():
        return analysis
    params = [candidate.params for candidate in candidates]
    parameters = (build_parameter_levels(metadata.spec, name, params) for name in metadata.spec.swept_names)
    analysis.parameter_levels = {levels.name: levels for levels in parameters if levels.used_level_count > 1}
    analysis.score_floor = compute_score_floor(analysis.scores, metadata.objective.sign)
    if analysis.parameter_levels and has_signal:
        sample = build_score_sample(metadata, seed_scores, fits, epoch)
        _estimate_effects(analysis, sample, EffectDesign(list(analysis.parameter_levels.values())))
        # A value that is missing, or whose candidates were pruned early, may have an effect that is not measured.
        can_rule_out = not epoch and len(candidates) >= max(len(candidate_results), metadata.candidate_count)
        if (
            sample.fold_deviations is not None
            and metadata.data
            and metadata.objective.metric_name in THRESHOLD_METRIC_NAMES
        ):
            # These scores move in steps of one row, so equal ones hide any smaller effect.
            can_rule_out &= sample.tolerance * metadata.data.row_counts["validation"] >= 1
        clear_names = {name for effect in analysis.list_significant_effects() for name in effect.names}
        for name, effect in analysis.parameter_effects.items():
            if name in clear_names:
                analysis.verdicts[name] = "clear"
            elif can_rule_out and effect.is_negligible():
                analysis.verdicts[name] = "negligible"
        has_known_noise = metadata.trainer_type.uses_builtin_loop or metadata.spec.seed_count > 1
        analysis.needs_replicates = not has_known_noise and set(analysis.verdicts.values()) == {"unknown"}
    return analysis


def compute_score_floor(scores: np.ndarray, sign: int) -> float:
    """Return the score to which worse ones are clipped. `sign` is 1 if higher is better, else −1."""
    gaps, max_gap = compute_gaps(scores, sign)
    return float(scores[np.nanargmin(gaps)] - sign * min(max_gap, np.nanmax(gaps)))


def _estimate_effects(analysis: ImportanceAnalysis, sample: ScoreSample, design: EffectDesign) -> None:
    analysis.tolerance = sample.tolerance
    analysis.parameter_effects = {
        name: ParameterEffect(sample, design, levels) for name, levels in analysis.parameter_levels.items()
    }
    p_values = {name: effect.compute_p_value() for name, effect in analysis.parameter_effects.items()}
    remaining_names = sorted(p_values, key=p_values.__getitem__)
    while remaining_names and p_values[remaining_names[0]] < _MAIN_SIGNIFICANCE_LEVEL / len(remaining_names):  # Holm
        remaining_names.pop(0)
    fractions = _compute_variance_fractions(sample.clipped.values, design)
    names = sorted(fractions, key=lambda name: -fractions[name])
    analysis.main_effects = [
        ParameterImportance((name,), fractions[name], name not in remaining_names) for name in names
    ]
    pairs = list(combinations(names[:_MAX_PAIRED_PARAMETERS], 2))
    interactions = [_test_interaction(sample, design, pair, _PAIR_SIGNIFICANCE_LEVEL / len(pairs)) for pair in pairs]
    analysis.interactions = sorted(interactions, key=lambda effect: -effect.variance_fraction)


def _compute_variance_fractions(values: np.ndarray, design: EffectDesign) -> dict[str, float]:
    """Return each parameter's part of one additive model of `values` [candidate], which separates correlated ones."""
    y, adjustment = values - values.mean(), design.additive_adjustment
    inverse = np.linalg.pinv(design.gram, 1e-9, hermitian=True)
    coefficients, residuals = inverse @ (design.features.T @ y), adjustment.compute_residuals(y)
    noise_variance = residuals @ residuals / max(1, adjustment.degrees_of_freedom)
    explained = {}
    for name, basis in design.bases.items():
        mask = design.owners == name
        expected = noise_variance * np.sum((design.gram * inverse)[np.ix_(mask, mask)])
        explained[name] = max(0.0, float(np.square(basis @ coefficients[mask]).sum() - expected))
    total = max(float(y @ y), sum(explained.values()), 1e-300)  # the sum is larger only for correlated parameters
    return {name: squares / total for name, squares in explained.items()}


def _test_interaction(
    sample: ScoreSample, design: EffectDesign, names: tuple[str, str], level: float
) -> ParameterImportance:
    """Return the pair's interaction. It is significant if the pair neither adds nor multiplies its effects."""
    first, second = (design.trend_bases[name] for name in names)
    if first.shape[1] * second.shape[1] > _MAX_PAIR_COLUMNS:
        return ParameterImportance(names, 0.0, False)
    adjustment, y = design.additive_adjustment, sample.clipped.values - sample.clipped.values.mean()
    model = adjustment.find_directions((first[:, :, None] * second[:, None, :]).reshape(len(y), -1))
    explained, residuals = float(np.square(model.T @ y).sum()), adjustment.compute_residuals(y)
    noise_variance = (residuals @ residuals - explained) / max(1, adjustment.degrees_of_freedom - model.shape[1])
    fraction = max(0.0, explained - float(noise_variance) * model.shape[1]) / (float(y @ y) or 1)
    is_significant = fraction >= _MIN_PAIR_FRACTION and all(
        EffectTest(sample, response, adjustment, model).compute_p_value() < level
        for response in (sample.raw, sample.logarithmic)
    )
    return ParameterImportance(names, fraction, is_significant)
