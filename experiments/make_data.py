"""Generates the synthetic data of bagging.yaml and polynomial.yaml in experiments/data/."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split


def write_datasets(output_directory: Path) -> None:
    """Write the digits with 30% label noise, and the training and validation points of a noisy line."""
    output_directory.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)

    x, y = load_digits(return_X_y=True)
    x_train, x_val, y_train, y_val = train_test_split(x, y, test_size=0.4, stratify=y, random_state=0)
    noise_mask = rng.random(len(y_train)) < 0.3
    y_train[noise_mask] = (y_train[noise_mask] + rng.integers(1, 10, noise_mask.sum())) % 10
    np.savez(output_directory / "noisy-digits.npz", x_train=x_train, y_train=y_train, x_val=x_val, y_val=y_val)

    for name, points in (("line", np.linspace(0, 5, 10)), ("line-validation", rng.uniform(0, 5, 500))):
        rows = np.c_[points, 2 * points + rng.normal(0, 0.5, len(points))]
        np.savetxt(output_directory / f"{name}.csv", rows, "%.5f", ",", header="x,y", comments="")


if __name__ == "__main__":
    write_datasets(Path(__file__).parent / "data")
