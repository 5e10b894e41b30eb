"""Simulate sweeps with known true scores, to measure the coverage of the tied set.

`python -m tests.results.simulation` prints the table in docs/results.md.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from sweeper.results.analysis.subset_selection import select_best_subset

ROW_COUNT, FOLD_COUNT, BEST_ACCURACY = 1000, 20, 0.9
CLEARLY_WORSE_GAP = 0.05


class SimulationCase(NamedTuple):
    candidate_count: int
    seed_count: int
    has_folds: bool = True
    spread: float = 0.0
    """The true accuracies are evenly spaced from 0.9 to 0.9 - spread. Coverage is lowest at 0."""


def simulate_builtin_loop(case, rng):
    """Return observed accuracies [candidate, seed, fold] and true ones [candidate], of which the first is best.

    A prediction is correct when a latent normal variable is below a threshold. The variable is the sum of a row
    effect, a row-by-candidate effect and noise. With several seeds it also has a seed effect that all candidates
    share, and one per fit whose standard deviation differs between candidates.
    """
    candidate_count, seed_count = case.candidate_count, case.seed_count
    true_scores = BEST_ACCURACY - np.linspace(0, case.spread, candidate_count)

    def draw_normal(*shape):
        return rng.standard_normal(shape, np.float32)

    seed_deviations, shared_deviation = (
        (rng.uniform(0.02, 0.08, (candidate_count, 1, 1)), 0.03)
        if seed_count > 1
        else (np.zeros((candidate_count, 1, 1)), 0)
    )
    latent = 0.8**0.5 * draw_normal(ROW_COUNT) + 0.1**0.5 * (
        draw_normal(candidate_count, 1, ROW_COUNT) + draw_normal(candidate_count, seed_count, ROW_COUNT)
    )
    latent = (
        latent
        + seed_deviations * draw_normal(candidate_count, seed_count, 1)
        + shared_deviation * draw_normal(seed_count, 1)
    ) / np.sqrt(1 + seed_deviations**2 + shared_deviation**2)
    correct_mask = latent < np.array([NormalDist().inv_cdf(score) for score in true_scores])[:, None, None]
    return correct_mask.reshape(candidate_count, seed_count, -1, FOLD_COUNT).mean(2), true_scores


def simulate_user_loop(case, rng):
    """Like `simulate_builtin_loop`, with one score per seed and no row noise, which a user's loop cannot measure."""
    candidate_count, seed_count = case.candidate_count, case.seed_count
    true_scores = BEST_ACCURACY - np.linspace(0, case.spread, candidate_count)
    noise = rng.uniform(0.003, 0.01, (candidate_count, 1)) * rng.standard_normal(
        (candidate_count, seed_count)
    ) + rng.normal(0, 0.005, seed_count)
    return (true_scores[:, None] + noise)[..., None], true_scores


def measure_coverage(case, sweep_count, seed=0):
    """Return the rates at which the true best is tied, the true best wins, and a clearly worse candidate is tied."""
    rng, covered_count, win_count, worse_is_tied = np.random.default_rng(seed), 0, 0, []
    for _ in range(sweep_count):
        samples, true_scores = (simulate_builtin_loop if case.has_folds else simulate_user_loop)(case, rng)
        order = np.lexsort((rng.random(len(true_scores)), -samples.mean((1, 2)).round(12)))
        tied_indices = order[select_best_subset(samples[order])]
        covered_count += 0 in tied_indices
        win_count += order[0] == 0
        worse_is_tied += np.isin(
            np.flatnonzero(true_scores <= BEST_ACCURACY - CLEARLY_WORSE_GAP), tied_indices
        ).tolist()
    return covered_count / sweep_count, win_count / sweep_count, np.mean(worse_is_tied) if worse_is_tied else None


if __name__ == "__main__":
    import sys

    sweep_count = int(sys.argv[1]) if sys.argv[1:] else 1000
    for candidate_count, seed_count, has_folds in [
        (2, 1, 1),
        (4, 1, 1),
        (30, 1, 1),
        (200, 1, 1),
        (5, 4, 1),
        (30, 3, 1),
        (4, 2, 0),
        (30, 5, 0),
    ]:
        equal_coverage = measure_coverage(SimulationCase(candidate_count, seed_count, has_folds), sweep_count)[0]
        coverage, win_rate, worse_rate = measure_coverage(
            SimulationCase(candidate_count, seed_count, has_folds, 0.1), sweep_count
        )
        cells = " | ".join(f"{rate:.1%}" for rate in (equal_coverage, coverage, win_rate, worse_rate))
        print(f"| {candidate_count} | {seed_count} | {'yes' if has_folds else 'no'} | {cells} |", flush=True)
