"""Coverage of intervals and ties on grouped rows. Print the table with `python -m tests.results.group_simulation`."""

import numpy as np
import torch

from sweeper.data.splitting.assignment import assign_folds, compute_effective_size
from sweeper.results.analysis.confidence_interval import compute_confidence_interval
from sweeper.results.analysis.subset_selection import select_best_subset
from trainers.ensemble import Predictions
from trainers.interface import Problem
from trainers.metrics import METRICS, compute_pseudovalues

TRUE_SCORES = {"accuracy": 0.841345, "auc": 0.921350, "rmse": 1.0}
"""For classes at -1 and 1 with standard normal errors: Φ(1), Φ(√2) and the errors' deviation."""


def simulate_predictions(rng, metric, group_count, group_size, candidate_count=1):
    """Return predictions, targets and [row] groups. 90% of an error's variance is shared within its group."""
    sizes = rng.geometric(0.2, group_count) if group_size == "varied" else group_size
    groups = rng.permutation(np.arange(group_count).repeat(sizes))
    errors = 0.9**0.5 * rng.normal(size=(candidate_count, group_count))[:, groups]
    errors += 0.1**0.5 * rng.normal(size=errors.shape)
    y = torch.tensor(rng.integers(0, 2, group_count)[groups])
    scores = 2.0 * y - 1 + torch.tensor(errors)
    if metric == "rmse":
        return Predictions(scores, scores, scores), 2.0 * y - 1, groups
    return Predictions(scores, (scores > 0).double(), torch.stack([-scores, scores], 1)), y, groups


def build_problem(metric, groups, resamples_groups):
    jackknife_folds = {"validation": assign_folds(groups)} if resamples_groups else {}
    return Problem(f"val_{metric}", "max", class_count=0 if metric == "rmse" else 2, jackknife_folds=jackknife_folds)


def measure_interval_coverage(metric, group_count, group_size, repeat_count, resamples_groups=True):
    """Return how often the confidence interval contains the true score."""
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(repeat_count):
        predictions, y, groups = simulate_predictions(rng, metric, group_count, group_size)
        problem = build_problem(metric, groups, resamples_groups)
        split = {
            "rows": len(y),
            "metrics": {metric: METRICS[metric](predictions, y, problem).item()},
            "samples": compute_pseudovalues(metric, predictions, y, problem)[0].tolist(),
            "confusion": [[int((y > 0).sum())], [int((y <= 0).sum())]],
        }
        interval = compute_confidence_interval(
            metric, split, compute_effective_size(groups) if resamples_groups else None
        )
        covered_count += interval.low <= TRUE_SCORES[metric] <= interval.high
    return covered_count / repeat_count


def measure_tie_coverage(group_count, group_size, repeat_count, resamples_groups=True):
    """Return how often the first of four equally good candidates is in the tied set."""
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(repeat_count):
        predictions, y, groups = simulate_predictions(rng, "accuracy", group_count, group_size, candidate_count=4)
        samples = compute_pseudovalues("accuracy", predictions, y, build_problem("accuracy", groups, resamples_groups))
        order = np.argsort(-samples.mean(1), kind="stable")
        covered_count += select_best_subset(samples[order, None])[order == 0].item()
    return covered_count / repeat_count


if __name__ == "__main__":
    torch.set_num_threads(1)
    for shape in [(200, 5), (200, "varied"), (12, 50)]:
        for resamples_groups in (False, True):
            coverages = [measure_interval_coverage(metric, *shape, 1000, resamples_groups) for metric in TRUE_SCORES]
            coverages.append(measure_tie_coverage(*shape, 1000, resamples_groups))
            print(
                *shape,
                "groups" if resamples_groups else "rows",
                *(f"{coverage:.1%}" for coverage in coverages),
                sep=" | ",
                flush=True,
            )
