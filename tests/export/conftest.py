"""A few small sweeps, of every kind that has a model."""

import numpy as np
import pandas as pd
import pytest

from tests.support import run_inline

NET_SOURCE = """
from layers import squash
from torch import nn

class Net(nn.Module):
    def __init__(self, input_shape, out_features, channels=4):
        super().__init__()
        self.convolution = nn.Conv2d(input_shape[0], channels, 3)
        self.norm, self.out = nn.BatchNorm2d(channels), nn.Linear(channels * 36, out_features)

    def forward(self, x):
        return self.out(squash(self.norm(self.convolution(x))).flatten(1))
"""


def generate_table():
    generator = np.random.default_rng(0)
    size, count = generator.normal(50, 10, 400), generator.integers(0, 9, 400)
    colour, ripe = generator.choice(["red", "green", "blue"], 400), generator.random(400) < 0.5
    signal = size / 10 + count / 3 + 2 * (colour == "red") + ripe + generator.normal(0, 0.4, 400)
    columns = {"size": size.round(2), "count": count, "colour": colour, "ripe": ripe}
    rows = pd.DataFrame(columns | {"grade": np.array(["=1+1", "fine", "très bon"])[np.digitize(signal, [7, 8.5])]})
    rows["price"] = (200_000 + 10_000 * signal).round()
    rows.loc[::17, "size"] = rows.loc[::19, "colour"] = None
    return rows


@pytest.fixture(scope="package")
def project_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    generate_table().to_csv(directory / "fruit.csv", index=False)
    return directory


def run_table_sweep(project_directory, target, dropped_name, **fixed):
    content = {"name": target, "data": {"source": "fruit.csv", "target": target, "drop": [dropped_name]}}
    grid = {"sweep": {"learning_rate": [0.01, 0.2]}}
    return run_inline(
        content | {"fixed": {"epochs": 25, "hidden": [16], "momentum": 0.8} | fixed} | grid, project_directory
    )


@pytest.fixture(scope="package")
def grade(project_directory):
    return run_table_sweep(project_directory, "grade", "price", bags=3)


@pytest.fixture(scope="package")
def price(project_directory):
    return run_table_sweep(project_directory, "price", "grade")


@pytest.fixture(scope="package")
def images(project_directory):
    content = {"name": "images", "data": "digits", "replicates": 2, "fixed": {"epochs": 2, "hidden": [16]}}
    return run_inline(content | {"sweep": {"learning_rate": [0.1]}}, project_directory)


@pytest.fixture(scope="package")
def custom(project_directory):
    """A user's module, which imports a file beside it."""
    (project_directory / "net.py").write_text(NET_SOURCE)
    (project_directory / "layers.py").write_text("def squash(x):\n    return x.tanh()\n")
    content = {"name": "custom", "data": "digits", "model": "net.py:Net", "fixed": {"epochs": 2, "bags": 2}}
    return run_inline(content | {"sweep": {"channels": [3]}}, project_directory)
