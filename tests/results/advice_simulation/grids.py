"""Simulated sweeps, whose true score is known for every combination of values."""

import itertools
import math

import numpy as np

from sweeper.spec.search_space import Range
from sweeper.spec.trainer_type import TrainerType
from sweeper.store.records import Fit, Proposal
from tests.results.advice_simulation.curves import GOALS, build_metadata, draw_log_uniform
from tests.results.advice_simulation.memory_analysis import MemoryAnalysis, copy_metadata, record_effects
from trainers.metrics import JACKKNIFE_FOLD_COUNT
from trainers.objective import ScoreRecord

SCENARIOS = (
    "no effects",
    "no effects, heavy-tailed noise",
    "a small grid",
    "a dominated effect",
    "an interaction",
    "a ridge",
    "an optimum near an edge",
    "diverging candidates",
    "random search",
    "adaptive search",
)
SMALL_SHAPES = ((2,), (3,), (5,), (8,), (2, 2), (3, 2), (4, 2), (3, 3), (4, 3), (2, 2, 2))
LARGE_SHAPES = ((5, 4), (3, 3, 2), (4, 3, 3), (6, 2, 2, 2), (3, 3, 3, 2, 2))
RANGE_POINT_COUNT = 15


def draw_true_errors(rng, scenario, shape):
    """Return the error at each combination of values, relative to the lowest."""
    x = np.meshgrid(*(np.linspace(0, 1, size) for size in shape), indexing="ij")

    def draw_effect(position, size, optimum=None):
        distance = np.abs(position - (rng.uniform(-0.3, 1.3) if optimum is None else optimum)) ** rng.uniform(1, 2.5)
        return size * (distance - distance.min()) / (np.ptp(distance) or 1)

    size = draw_log_uniform(rng, 0.1, 3)
    effects = [draw_effect(position, draw_log_uniform(rng, 0.01, 1)) * (rng.random() < 0.4) for position in x]
    if scenario.startswith("no effects"):
        return np.ones(shape)
    if scenario == "a dominated effect":
        effects[:2] = draw_effect(x[0], rng.uniform(2, 8)), draw_effect(x[1], rng.uniform(0.1, 0.4))
    elif scenario == "an interaction":
        effects[:2] = [size * (1 + rng.choice([-4, 4]) * (x[0] - 0.5) * (x[1] - 0.5)) / 2]
    elif scenario == "a ridge":  # like learning rate and momentum
        effects[:2] = [draw_effect(x[0] + rng.uniform(0.3, 1) * x[1], size, rng.uniform(0.3, 1.5))]
    else:
        effects[0] = draw_effect(x[0], size, rng.uniform(0.6, 1.2) if scenario == "an optimum near an edge" else None)
    errors = 1 + sum(effects) if rng.random() < 0.5 else math.prod(1 + effect for effect in effects)
    return errors / errors.min()


def draw_positions(rng, scenario, errors):
    """Return the candidates' indices into `errors` [candidate, parameter]."""
    if not scenario.endswith("search"):
        return np.array(list(itertools.product(*map(range, errors.shape))))
    count = round(draw_log_uniform(rng, 12, 200))
    positions = rng.integers(0, RANGE_POINT_COUNT, (count, errors.ndim))
    for start in range(10, count, 8) if scenario == "adaptive search" else ():  # like TPE: near the best so far
        noisy_errors = errors[tuple(positions[:start].T)] * np.exp(0.03 * rng.standard_normal(start))
        parents = rng.choice(positions[noisy_errors.argsort()[: start // 5]], len(positions[start : start + 8]))
        positions[start : start + 8] = np.round(parents + rng.normal(0, 2, parents.shape)).clip(
            0, RANGE_POINT_COUNT - 1
        )
    return positions


def draw_noise(rng, scenario, positions, errors, seed_count, has_samples):
    """Return the observed errors [candidate, seed, fold], whose mean over the folds is a fit's score."""
    shape = (len(positions), seed_count)
    # A user's code can be arbitrarily noisy. The built-in loop's seed noise is measured in `trained`.
    deviation = draw_log_uniform(rng, 0.003, 0.12 if has_samples else 0.4)
    noise = rng.standard_t(2.5, shape) / 2 if "heavy" in scenario else rng.standard_normal(shape)
    if "heavy" in scenario:  # and noisier at one end of a parameter
        noise = noise * (0.5 + positions[:, :1] / positions[:, 0].max())
    observed = (errors[:, None] * (1 + deviation * noise).clip(0.05))[:, :, None]
    if not has_samples:
        return observed
    # The validation rows favor some values in every candidate and on every seed.
    fold_noise = rng.standard_normal((*shape, JACKKNIFE_FOLD_COUNT)) + 2 * rng.standard_normal(JACKKNIFE_FOLD_COUNT)
    for indices in positions.T:
        fold_noise += rng.uniform(0, 1) * rng.standard_normal((indices.max() + 1, 1, JACKKNIFE_FOLD_COUNT))[indices]
    row_deviation = draw_log_uniform(rng, 0.003, 0.1) * np.sqrt(errors * errors.min() * JACKKNIFE_FOLD_COUNT)
    return observed + row_deviation[:, None, None] * fold_noise


def simulate_sweep(rng, scenario):
    """Return the analysis of one simulated sweep, its axes and their true errors."""
    shapes = {"a small grid": SMALL_SHAPES, "diverging candidates": LARGE_SHAPES}.get(
        scenario, SMALL_SHAPES + LARGE_SHAPES
    )
    if scenario in ("a dominated effect", "an interaction", "a ridge"):
        shapes = [shape for shape in shapes if len(shape) > 1]
    is_sampled = scenario.endswith("search")
    shape = (RANGE_POINT_COUNT,) * rng.integers(2, 5) if is_sampled else shapes[rng.integers(len(shapes))]
    true_errors = draw_true_errors(rng, rng.choice(SCENARIOS[:7]) if is_sampled else scenario, shape)
    true_errors *= draw_log_uniform(rng, 0.01, 0.3) / max(1, true_errors.max() / 2)
    axes = {name: [float(index + 2) for index in range(size)] for name, size in zip("abcde", shape, strict=False)}
    positions = draw_positions(rng, scenario, true_errors)
    metric, has_samples = rng.choice(list(GOALS)), rng.random() < 0.6
    seed_count = int(rng.choice([1, 1, 1, 2, 3, 5]))
    errors = true_errors[tuple(positions.T)]
    observed = draw_noise(rng, scenario, positions, errors, seed_count, has_samples)
    scores = {"val_rmse": observed, "val_loss": observed, "reward": 300 - observed}.get(metric, 1 - observed)
    divergence_mask = np.zeros(len(positions), bool)
    if scenario == "diverging candidates":
        probability = rng.uniform(0.3, 1)
        divergence_mask = (positions[:, 0] == shape[0] - 1) & (rng.random(len(positions)) < probability)
        true_errors[-1] += probability * (1 - true_errors[-1])  # the expected error, if divergence costs 1

    proposals, fits = [], []
    for index, indices in enumerate(positions.tolist()):
        point = {name: position + 2.0 for name, position in zip(axes, indices, strict=True)}
        if is_sampled:  # distinct values, as from a continuous range
            point = {name: value + 1e-9 * index * (1 if value < 9 else -1) for name, value in point.items()}
        proposals.append(Proposal(str(index), point | {"bags": 1}, point))
        for seed, samples in enumerate(scores[index]):
            summary = {"samples": samples.tolist()} if has_samples else {}
            state = "diverged" if divergence_mask[index] else "finished"
            fits.append(Fit(str(index), seed, 0, state, 1, [ScoreRecord(1, float(samples.mean()), 0)], summary=summary))
    metadata = build_metadata(str(metric))
    search = metadata.spec.search.model_copy(update={"method": "random" if is_sampled else "grid"})
    ranges = {name: Range(min=values[0], max=values[-1], scale="linear", count=None) for name, values in axes.items()}
    metadata = copy_metadata(
        metadata, ranges if is_sampled else axes, len(proposals), search=search, replicates=seed_count
    )
    metadata.trainer_type = TrainerType.USER_MODULE if has_samples else TrainerType.USER_LOOP
    analysis = MemoryAnalysis(metadata, proposals, fits)
    return analysis, axes, true_errors


def simulate_grids(tally, seed, count):
    """Record `count` sweeps of each scenario."""
    for index, scenario in enumerate(SCENARIOS):
        rng = np.random.default_rng([seed, index])
        for _ in range(count):
            record_effects(tally, scenario, *simulate_sweep(rng, scenario))
