"""Seeded tables with known dependence between rows, and a loader that exposes each split's source rows."""

import numpy as np
import pandas as pd

from sweeper.data.dataset_builder import build_dataset
from sweeper.data.source import Source
from sweeper.data.splits import split_dataset
from sweeper.data.tables import build_raw_dataset

KEY_FORMATS = {
    "counter": lambda random, count: np.arange(count) + 1001,
    "six_digits": lambda random, count: random.choice(900_000, count, replace=False) + 100_000,
    "code": lambda random, count: np.array([f"K-{number:05}" for number in random.permutation(count)]),
    "email": lambda random, count: np.array([f"user{number}@example.org" for number in range(count)]),
}


def make_features(random, row_count, column_count=6):
    return pd.DataFrame(random.normal(size=(row_count, column_count))).add_prefix("x")


def make_entities(
    seed=0,
    count=300,
    size=5,
    name="customer_id",
    key="counter",
    spread=0.3,
    label_noise=0.0,
    is_numeric=False,
):
    """Return a shuffled table with one random target per entity, and each row's entity index.

    `size` is a number of rows or "varied". `spread` is the features' noise around the entity's; None for none.
    """
    random = np.random.default_rng(seed)
    sizes = random.geometric(0.25, count) if size == "varied" else size
    entities = random.permutation(np.arange(count).repeat(sizes))
    frame = make_features(random, len(entities))
    if spread is not None:
        frame = frame * spread + make_features(random, count).to_numpy()[entities]
    if name:
        frame[name] = KEY_FORMATS[key](random, count)[entities]
    if is_numeric:
        frame["y"] = random.normal(size=count)[entities] + random.normal(0, 3 * label_noise, len(entities))
    else:
        frame["y"] = random.integers(0, 2, count)[entities] ^ (random.random(len(entities)) < label_noise)
    return frame, entities


def make_ordinary(seed=0, row_count=2000, is_numeric=False):
    """Return a table of independent rows whose target depends on two features."""
    random = np.random.default_rng(seed)
    frame = make_features(random, row_count, 4)
    score = frame.x0 + frame.x1 + random.normal(0, 0.5, row_count)
    return frame.assign(y=score if is_numeric else (score > 0).astype(int))


def make_raw_dataset(frame, **options):
    frame = frame.set_axis(range(1, len(frame) + 1))
    return build_raw_dataset(frame, Source("table.csv", "y", **options))


def build(frame, seed=0, **options):
    return build_dataset(make_raw_dataset(frame, **options), seed)


def split_rows(frame, seed=0, **options):
    """Return the split summary, and the row indices of the training, validation and test splits."""
    task = "regression" if frame.y.dtype.kind == "f" else "classification"
    splits = split_dataset(make_raw_dataset(frame, **options), task, seed)
    return splits.summary, [part.row_indices for part in splits.parts.values()]


def is_disjoint(keys, parts):
    return sum(len(set(np.asarray(keys)[part])) for part in parts) == len(set(np.asarray(keys)[np.concatenate(parts)]))


def get_kinds(summary):
    return [decision.kind for decision in summary.decisions]
