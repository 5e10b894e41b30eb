import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sweeper.data.dataset_builder import load_dataset
from sweeper.data.source import Source


@pytest.fixture
def table():
    generator = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "length": generator.normal(40, 5, 120).round(2),
            "mass": generator.integers(900, 6000, 120),
            "colour": generator.choice(["red", "green", "blue"], 120),
            "tame": generator.random(120) < 0.5,
            "kind": np.repeat(["cat", "dog", "fox"], 40),
        }
    )


@pytest.fixture
def write_table(tmp_path):
    """Return a function that writes a DataFrame, text or bytes, and returns the path."""

    def write_table(content, name="table.csv", **options):
        path = tmp_path / name
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        elif path.suffix == ".parquet":
            content.to_parquet(path, **options)
        else:
            content.to_csv(path, **{"index": False, **options})
        return str(path)

    return write_table


@pytest.fixture
def load_table(write_table):
    def load_table(content, target="kind", name="table.csv", seed=0, **options):
        return load_dataset(Source(write_table(content, name), target, **options), seed)

    return load_table


@pytest.fixture
def find_real_data():
    def find_path(name):
        directory = os.environ.get("SWEEPER_DATA")
        if not directory or not (Path(directory) / name).exists():
            pytest.skip(f"SWEEPER_DATA holds no {name}")
        return str(Path(directory) / name)

    return find_path
