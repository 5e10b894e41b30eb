"""Select the candidates that could be the best: subset selection after Gupta and Hsu, on paired samples."""

import numpy as np

CONFIDENCE_LEVEL = 0.95
_MAX_SIMULATION_COUNT = 2000
_COMPARISONS_PER_SIMULATION = 32
_MAX_POOLED_CANDIDATES = 20
_MAX_PRIOR_DEGREES_OF_FREEDOM = 10
_VARIANCE_EPSILON = 1e-30


def select_best_subset(samples: np.ndarray) -> np.ndarray:
    """Return the mask [candidate] of the tied set for `samples` [candidate, seed, fold].

    Higher is better, the winner is first, and there must be two seeds or two folds. A candidate is eliminated when
    its gap to the winner, in standard errors of their paired difference, exceeds the 95% quantile of the gap to the
    maximum of as many equal candidates. The test is then repeated on the remaining candidates.
    """
    from scipy.special import ndtri, stdtr  # slow to import

    candidate_count, seed_count, fold_count = samples.shape
    all_indices = np.arange(candidate_count)
    samples = samples - samples[0].mean()
    samples = samples / (np.abs(samples).max() or 1)
    means = samples.mean((1, 2))
    fold_deviations = (samples.mean(1) - means[:, None]) / np.sqrt(max(1, fold_count * (fold_count - 1)))
    seed_variances, seed_degrees_of_freedom = (
        _estimate_seed_variances(samples) if seed_count > 1 else (np.zeros(candidate_count), 1)
    )

    def compute_difference_variances(first: np.ndarray | int, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fold_variance = np.square(fold_deviations[first] - fold_deviations[second]).sum(-1) + _VARIANCE_EPSILON
        return fold_variance, seed_variances[first] + seed_variances[second]

    fold_variance, seed_variance = compute_difference_variances(0, all_indices)
    variance = fold_variance + seed_variance
    degrees_of_freedom = variance**2 / (  # Satterthwaite
        fold_variance**2 / max(1, fold_count - 1) + seed_variance**2 / seed_degrees_of_freedom
    )
    # The normal deviate with the same tail probability as each gap's t statistic.
    z_scores = -ndtri(stdtr(degrees_of_freedom, (means - means[0]) / np.sqrt(variance)))

    rng = np.random.default_rng(0)
    simulation_count = max(200, min(_MAX_SIMULATION_COUNT, 1_000_000 // candidate_count))
    simulated_errors = rng.standard_normal((simulation_count, fold_count)) @ fold_deviations.T
    if seed_count > 1:
        simulated_errors += rng.standard_normal(simulated_errors.shape) * np.sqrt(seed_variances)
    remaining = all_indices
    while (previous_count := len(remaining)) > 1:
        winners = remaining[simulated_errors[:, remaining].argmax(1)][:, None]
        compared = rng.choice(remaining, (simulation_count, _COMPARISONS_PER_SIMULATION))
        gaps = np.take_along_axis(simulated_errors, winners, 1) - np.take_along_axis(simulated_errors, compared, 1)
        standard_errors = np.sqrt(np.add(*compute_difference_variances(winners, compared)))
        critical_value = np.quantile(gaps / standard_errors, CONFIDENCE_LEVEL)
        remaining = remaining[z_scores[remaining] <= critical_value + 1e-6]
        if len(remaining) > 0.8 * previous_count:  # too few were eliminated to change the critical value
            break
    return np.isin(all_indices, remaining)


def _estimate_seed_variances(samples: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the seeds' contribution to the variance of each mean [candidate], and its degrees of freedom.

    An estimate from a few seeds is noisy, so each is shrunk towards the pooled variance of the top candidates.
    """
    candidate_count, seed_count, fold_count = samples.shape
    pooled_count = min(candidate_count, _MAX_POOLED_CANDIDATES)
    residuals = samples - samples.mean(1, keepdims=True)
    residuals -= residuals[:pooled_count].mean(0)  # a seed effect that all candidates share cancels in a difference
    variances = residuals.mean(2).var(1, ddof=1) / seed_count
    if fold_count > 1:  # the part that varies between folds is already in the fold variance
        variances -= residuals.var(2, ddof=1).sum(1) / (seed_count - 1) / (seed_count * fold_count)
    variances *= pooled_count / max(1, pooled_count - 1)
    prior_weight = min(_MAX_PRIOR_DEGREES_OF_FREEDOM, max(0, pooled_count - 2) * (seed_count - 1))
    degrees_of_freedom = prior_weight + seed_count - 1
    shrunk = (prior_weight * variances[:pooled_count].mean() + (seed_count - 1) * variances) / degrees_of_freedom
    return shrunk.clip(0), degrees_of_freedom
