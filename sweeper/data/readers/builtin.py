"""The two datasets that need no download."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from sweeper.data.raw_dataset import RawDataset, RawSplit
from sweeper.errors import SweeperError
from sweeper.runtime.schema import Encoding

CIRCLE_ROW_COUNTS = {"train": 200, "validation": 1000, "test": 1000}


def create_array_encoding(shape: tuple[int, ...], scale: float) -> Encoding:
    """Return the encoding that divides every value by `scale`."""
    return {"kind": "array", "shape": list(shape), "center": 0.0, "scale": scale}


def load_digits() -> RawDataset:
    """Return scikit-learn's images of 8 × 8 pixels."""
    # Importing scikit-learn takes longer than the rest of `sweeper check`, so only its data file is read.
    package = find_spec("sklearn")
    if package is None or package.origin is None:
        raise SweeperError("The digits data comes with scikit-learn, which is not installed.")
    path = Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"
    table = np.loadtxt(path, delimiter=",", dtype=np.int64)
    split = RawSplit.from_rows("digits", table[:, :-1].reshape(-1, 8, 8), table[:, -1])
    return RawDataset(split, task="classification", encoding=create_array_encoding((8, 8), 16.0))


def generate_circle(seed: int) -> RawDataset:
    """Return noisy points, labelled by whether they are outside the unit circle."""
    generator = np.random.default_rng(seed)

    def generate_split(row_count: int) -> RawSplit:
        points = generator.uniform([-1, 0], [1, 2], (row_count, 2))
        labels = ((points**2).sum(axis=1) >= 1).astype(np.int64)
        return RawSplit.from_rows("circle", points + generator.normal(0, 0.1, points.shape), labels)

    train, validation, test = map(generate_split, CIRCLE_ROW_COUNTS.values())
    return RawDataset(train, validation, test, "classification", create_array_encoding((2,), 1.0), is_ordered=True)
