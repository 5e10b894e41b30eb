"""The benchmark's tables, their split, and the error of a prediction."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error


class TableDefinition(NamedTuple):
    """The target column of a table, and its task."""

    target: str
    is_regression: bool = False


TABLES = {
    "adult": TableDefinition("income"),
    "california": TableDefinition("median_house_value", is_regression=True),
    "letter": TableDefinition("letter"),
    "phoneme": TableDefinition("class"),
    "spambase": TableDefinition("type"),
    "abalone": TableDefinition("rings", is_regression=True),
    "concrete": TableDefinition("strength", is_regression=True),
    "credit_g": TableDefinition("default"),
}


@dataclass(frozen=True)
class SplitTable:
    """A table's training and test rows, each with the target column."""

    train: pd.DataFrame
    test: pd.DataFrame
    target: str
    classes: list[object]
    """The sorted labels; empty for regression."""

    def encode_target(self, rows: pd.DataFrame) -> np.ndarray:
        """Return the indices into `classes` of the labels of `rows`, or their target values."""
        labels = rows[self.target]
        return pd.Index(self.classes).get_indexer(labels) if self.classes else labels.to_numpy(float)

    def compute_error(self, outputs: np.ndarray) -> float:
        """Return RMSE, 1 − AUC for two classes, or log loss. `outputs` is [test row] or [test row, class]."""
        y = self.encode_target(self.test)
        if not self.classes:
            return root_mean_squared_error(y, outputs)
        if len(self.classes) == 2:
            return 1 - roc_auc_score(y, outputs[:, 1])
        return log_loss(y, outputs / outputs.sum(1, keepdims=True), labels=range(len(self.classes)))


class Outcome(NamedTuple):
    """One model's test error on one table, and the wall-clock time of its training."""

    error: float
    seconds: float
    has_timed_out: bool = False


def get_table_path(name: str) -> Path:
    """Return the file of the table `name`, which may not exist."""
    return Path(os.environ.get("SWEEPER_DATA", ""), "tables", f"{name}.csv.gz")


def split_table(rows: pd.DataFrame, definition: TableDefinition) -> SplitTable:
    """Drop rows whose features repeat, shuffle the others, and hold out their first quarter for the test."""
    target = definition.target
    rows = rows[~rows.drop(columns=target).duplicated()].sample(frac=1, random_state=0)
    test_row_count = len(rows) // 4
    classes = [] if definition.is_regression else sorted(rows[target].unique().tolist())
    return SplitTable(rows.iloc[test_row_count:], rows.iloc[:test_row_count], target, classes)
