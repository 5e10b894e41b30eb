"""Coverage of the interval of `compare`. Print the table with `python -m tests.comparison.simulation`."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from sweeper.comparison.paired_difference import ModelOutput, compute_paired_difference, select_better_model
from sweeper.data.splitting.assignment import assign_folds
from trainers.interface import Problem

METRIC_NAMES = ("accuracy", "f1", "auc", "average_precision", "loss", "rmse")


class Scenario(NamedTuple):
    row_count: int
    group_size: int = 1
    positive_fraction: float = 0.5
    correlation: float = 0.8
    """Of the two models' errors."""
    noise_ratio: float = 1.15
    """The second model's error deviation; the first's is 1."""


def simulate_models(rng, metric, scenario):
    """Return two models' outputs and [row] groups. 90% of an error's variance is shared within its group."""
    groups = np.arange(scenario.row_count) // scenario.group_size
    group_count = groups[-1] + 1
    errors = 0.9**0.5 * rng.normal(size=(3, group_count))[:, groups] + 0.1**0.5 * rng.normal(size=(3, len(groups)))
    errors = scenario.correlation**0.5 * errors[0] + (1 - scenario.correlation) ** 0.5 * errors[1:]
    errors *= [[1], [scenario.noise_ratio]]
    y = (rng.permutation(group_count) < scenario.positive_fraction * group_count).astype(np.int64)[groups]
    if metric == "rmse":
        return [ModelOutput(Problem("val_rmse", "min"), y + error, 1.0 * y, 0.5) for error in errors], groups
    probabilities = expit(
        2 * (2 * y - 1 + errors) + np.log(scenario.positive_fraction / (1 - scenario.positive_fraction))
    )
    problem = Problem(f"val_{metric}", "max", class_count=2)
    return [ModelOutput(problem, np.stack([1 - values, values], 1), y, 0.5) for values in probabilities], groups


def measure_coverage(metric, scenario, repeat_count, resamples_groups=True, population_size=2_000_000):
    """Return how often the interval contains the difference on a population of `population_size` rows."""
    rng, covered_count = np.random.default_rng(0), 0
    population, _ = simulate_models(rng, metric, scenario._replace(row_count=population_size, group_size=1))
    true_difference = np.subtract(*compute_paired_difference(metric, population, None, np.zeros(1)).scores)
    for _ in range(repeat_count):
        models, groups = simulate_models(rng, metric, scenario)
        grouping = (
            (assign_folds(groups), 1 / scenario.group_size) if resamples_groups and scenario.group_size > 1 else ()
        )
        scores, margin = compute_paired_difference(metric, models, None, *grouping)
        covered_count += abs(scores[0] - scores[1] - true_difference) <= margin
    return covered_count / repeat_count


def measure_selection_error(candidate_counts, repeat_count, row_count=1000):
    """Return how often the interval excludes 0, and a model is called better, if all candidates of both are equal."""
    rng, error_counts, problem = np.random.default_rng(0), np.zeros(2), Problem("val_accuracy", "max", class_count=2)
    for _ in range(repeat_count):
        y, shared_errors, models = rng.integers(0, 2, row_count), rng.normal(size=row_count), []
        for count in candidate_counts:
            is_positive = 2 * y - 1 + 0.8**0.5 * shared_errors + 0.2**0.5 * rng.normal(size=(count, row_count)) > 0
            best = is_positive[(is_positive == y).sum(1).argmax()]
            models.append(ModelOutput(problem, np.stack([~best, best], 1), y, 0.5))
        scores, margin = compute_paired_difference("accuracy", models)
        gain = scores[0] - scores[1]
        error_counts += abs(gain) > margin, select_better_model(gain, margin, candidate_counts) is not None
    return error_counts / repeat_count


if __name__ == "__main__":
    for label, scenario, resamples_groups in [
        ("1,000 rows", Scenario(1000), True),
        ("60 rows", Scenario(60), True),
        ("300 rows, nearly equal models", Scenario(300, correlation=0.995, noise_ratio=1.02), True),
        ("1,000 rows, 3% positive", Scenario(1000, positive_fraction=0.03), True),
        ("200 groups of 5", Scenario(1000, 5), True),
        ("12 groups of 50", Scenario(600, 50), True),
        ("200 groups of 5, resampled as rows", Scenario(1000, 5), False),
    ]:
        coverages = (measure_coverage(metric, scenario, 1000, resamples_groups) for metric in METRIC_NAMES)
        print("", label, *(f"{coverage:.1%}" for coverage in coverages), "", sep=" | ", flush=True)
    for counts in [(1, 1), (30, 30), (30, 3), (200, 1)]:
        print("", *counts, *(f"{rate:.1%}" for rate in measure_selection_error(counts, 1000)), "", sep=" | ")
