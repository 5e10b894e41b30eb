"""Check the statements on real training, where longer runs, other seeds and shuffled targets give the truth."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from sweeper.results.analysis.curve_diagnosis import diagnose_curves
from sweeper.results.analysis.error_scale import compute_error_scale, compute_errors
from sweeper.store.records import Proposal
from tests.results.advice_simulation.curves import build_curve_truths, draw_log_uniform, record_diagnosis
from tests.results.advice_simulation.memory_analysis import MemoryAnalysis, copy_metadata, record_effects
from tests.results.advice_simulation.tally import Truth
from tests.support import get_external_data_path, run_inline

TABLES = {
    "phoneme.csv.gz": ("class", "val_auc"),
    "spambase.csv.gz": ("type", "val_accuracy"),
    "abalone.csv.gz": ("rings", "val_rmse"),
    "winequality-red.csv": ("quality", "val_loss"),
    "concrete.csv.gz": ("strength", "val_mae"),
    "penguins.csv": ("species", "val_accuracy"),
}
REGRESSION_METRICS = ("val_rmse", "val_mae")
SEED_COUNT, EPOCH_COUNT = 6, 80
DIAGNOSED_EPOCH_COUNTS = (6, 10, 20, 40)


def build_data_settings(path, table):
    target, metric = TABLES[table]
    return {
        "source": str(path),
        "target": target,
        "task": "regression" if metric in REGRESSION_METRICS else "classification",
    }


def train_grid(directory, name, data, metric, seed):
    """Return the results of 24 candidates on SEED_COUNT seeds, from far too slow a learning rate to an unstable one."""
    rates = [0.0005, 0.003, 0.02, 0.08] if metric in REGRESSION_METRICS else [0.003, 0.02, 0.1, 0.5]
    sweep = {"learning_rate": rates, "lambda": [0, 1e-3, 3e-2], "hidden": [[4], [48]]}
    settings = {"name": name, "data": data, "metric": metric, "seed": seed, "replicates": SEED_COUNT}
    return run_inline(settings | {"fixed": {"epochs": EPOCH_COUNT}, "sweep": sweep}, directory)


def smooth_curve(values, epoch_count):
    return pd.Series(values).rolling(epoch_count // 10 * 2 + 1, center=True, min_periods=1).mean().to_numpy()


def record_curves(tally, results):
    """Diagnose the start of each fit. The truth is the mean curve of all seeds, which is at least twice as long."""
    for candidate in results.candidates:
        if candidate.state != "finished":
            continue
        curves = [results.curve(*fit.key) for fit in candidate.fits]
        scores, train, validation = (
            np.array([[point.metrics[name] for point in curve] for curve in curves])
            for name in (results.metric, "train_loss", "val_loss")
        )
        for count in DIAGNOSED_EPOCH_COUNTS:
            errors = smooth_curve(compute_errors(results.metadata.objective, scores.mean(0)), count)
            best_error, losses = errors[:count].min(), smooth_curve(validation.mean(0), count)[:count]
            gain = (best_error - errors[: 2 * count].min()) / compute_error_scale(best_error, errors[0] or 1)
            ratio = losses[-1] / smooth_curve(train.mean(0), count)[count - 1]
            jitter = np.diff(np.log(validation[:, count // 2 : count + 2]), 2).std() / np.sqrt(6)
            for curve in curves:
                is_perfect = results.goal == "max" and any(
                    point.metrics[results.metric] == 1 for point in curve[:count]
                )
                truths = build_curve_truths(0 if is_perfect else gain, losses[-1] / losses.min() - 1, ratio, jitter)
                kind = diagnose_curves(results.metadata, [curve[:count]], {}).kind
                record_diagnosis(tally, results.name, kind, truths)


def record_subgrids(tally, results, rng, count):
    """Analyze random parts of the grid on one seed. The truth is the mean of all seeds.

    Half of the parts have an additional parameter without an effect, which only selects a random seed.
    """
    source_axes = results.spec.blocks[0]
    by_point = {repr([*results.search_points[candidate.id].values()]): candidate for candidate in results.candidates}
    for _ in range(count):
        axes = {}
        for name, values in source_axes.items():
            size = rng.integers(1 + (name == "learning_rate"), len(values) + 1)
            axes[name] = values[(start := rng.integers(len(values) - size + 1)) : start + size]
        inert_values, common_seed = [2, 3, 4][: rng.choice([1, 1, 2, 3])], rng.integers(SEED_COUNT)
        proposals, fits, true_scores = [], [], []
        for values in itertools.product(*axes.values()):
            candidate = by_point[repr([*values])]
            seeds = rng.permutation(SEED_COUNT) if len(inert_values) > 1 else [common_seed]
            for inert_value, seed in zip(inert_values, seeds, strict=False):
                point = dict(zip(axes, values, strict=True)) | {"inert": inert_value}
                proposals.append(Proposal(str(len(fits)), candidate.params | point, point))
                fits.append(replace(candidate.fits[seed], candidate_id=proposals[-1].id, replicate=0))
                true_scores.append(np.nan if candidate.score is None else candidate.score)
        axes["inert"] = inert_values
        if np.isnan(true_scores).any():
            continue
        analysis = MemoryAnalysis(copy_metadata(results.metadata, axes, len(fits), replicates=1), proposals, fits)
        swept_axes = {name: values for name, values in axes.items() if len(values) > 1}
        true_errors = compute_errors(results.metadata.objective, np.array(true_scores))
        true_errors = true_errors.reshape([*map(len, swept_axes.values())])
        record_effects(tally, results.name, analysis, swept_axes, true_errors)


def record_baseline(tally, directory, rows, table, rng, is_shuffled):
    """Run a small sweep on a sample of `rows`. With shuffled targets, no model is better than a constant."""
    target, metric = TABLES[table]
    rows = rows.drop_duplicates().sample(frac=1, random_state=rng)[: round(draw_log_uniform(rng, 300, 2000))].copy()
    if is_shuffled:
        rows[target] = rng.permutation(rows[target])
    directory = Path(directory, str(rng.integers(2**62)))
    directory.mkdir(exist_ok=True)
    rows.to_csv(directory / "rows.csv", index=False)
    content = {
        "data": build_data_settings("rows.csv", table),
        "metric": metric,
        "fixed": {"optimizer": "adam", "epochs": 20},
    }
    sweep = {"learning_rate": [0.001, 0.01, 0.03], "lambda": [0, 0.01]}
    is_stated = "Baseline" in dict(run_inline(content | {"sweep": sweep}, directory).advice)
    tally.record_sweep(table, "Baseline", [(is_stated, Truth(is_shuffled, not is_shuffled))])


def check_trained_sweeps(tally, directory, seed, count):
    """Train on the digits and TABLES, and record their curves, `count` subgrids and `count` / 10 baselines each."""
    rng = np.random.default_rng(seed)
    sources = {"digits": ("digits", "val_accuracy")}
    for table, (_, metric) in TABLES.items():
        path = get_external_data_path("tables", table)
        sources[table.partition(".")[0]] = build_data_settings(path, table), metric
        rows = pd.read_csv(path, sep=None, engine="python")
        for index in range(count // 10):
            record_baseline(tally, directory, rows, table, rng, is_shuffled=index % 3 > 0)
    for name, (data, metric) in sources.items():
        results = train_grid(directory, name, data, metric, seed)
        record_curves(tally, results)
        record_subgrids(tally, results, rng, count)
