"""A DataFrame with a column of each type."""

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def frame():
    """200 rows with a shuffled index. `label` follows from `size` and `zone`."""
    random, row_count = np.random.default_rng(0), 200
    size, zone = random.normal(size=row_count), random.integers(3, size=row_count)
    columns = {
        "size": size,
        "zone": pd.Categorical(np.array([30, 10, 20])[zone]),
        "code": random.choice(["01", "1", "2"], row_count),
        "count": pd.Series(random.integers(9, size=row_count), dtype="Int64").mask(random.random(row_count) < 0.1),
        "flag": pd.Series(random.random(row_count) < 0.5, dtype="boolean").mask(random.random(row_count) < 0.1),
        "day": pd.Timestamp("2024-01-01", tz="Europe/Paris")
        + pd.to_timedelta(random.integers(400, size=row_count), "D"),
        "band": pd.cut(random.random(row_count), [0, 0.5, 1]),
        "mixed": np.array([1, "a", None, 2.5], object)[random.integers(4, size=row_count)],
        "label": np.where(size + 2 * (zone == 1) > 0.6, "high", "low"),
    }
    return pd.DataFrame(columns).set_axis(random.permutation(row_count) + 1000)
