"""Real tables, swept as they are, against scikit-learn on the same split."""

import warnings

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neural_network import MLPClassifier, MLPRegressor

from tests.support import InlineRunner, get_external_data_path

GRID = {
    "learning_rate": [0.003, 0.01, 0.03],
    "momentum": [0, 0.9],
    "lambda": [0, 1e-3],
    "keep_prob": [0.8, 1],
}


@pytest.mark.parametrize(
    ("file_name", "target"),
    [("penguins.csv", "species"), ("mpg.csv", "mpg"), ("winequality-red.csv", "quality")],
)
def test_winner_matches_scikit_learn_within_standard_error(file_name, target, tmp_path):
    runner = InlineRunner(
        {
            "data": {"source": str(get_external_data_path("tables", file_name)), "target": target},
            "sweep": GRID,
        },
        tmp_path,
    )
    dataset, test_metrics = runner.sweep.dataset, runner.finish_sweep().test
    baselines = (
        (LogisticRegression(), MLPClassifier(random_state=0))
        if dataset.classes
        else (LinearRegression(), MLPRegressor(random_state=0))
    )
    for baseline in baselines:
        with warnings.catch_warnings(action="ignore"):
            predictions = baseline.fit(*dataset.train).predict(dataset.test.x)
        errors = (
            predictions != dataset.test.y
            if dataset.classes
            else ((predictions - dataset.test.y) * dataset.target_scale) ** 2
        )
        winner_error = 1 - test_metrics["accuracy"] if dataset.classes else test_metrics["rmse"] ** 2
        assert winner_error <= errors.mean() + max(errors.std() / np.sqrt(len(errors)), 1.5 / len(errors))
