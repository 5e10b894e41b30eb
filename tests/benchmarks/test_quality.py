"""The quality benchmark's split, errors and targets."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.quality.__main__ import print_targets
from benchmarks.quality.tables import Outcome, TableDefinition, split_table


def test_split_holds_out_a_quarter_of_the_distinct_rows():
    rows = pd.DataFrame({"x": np.arange(100) % 40, "y": np.arange(100)})
    table = split_table(rows, TableDefinition("y", is_regression=True))
    assert len(table.test) == 10
    assert sorted([*table.train.x, *table.test.x]) == list(range(40))
    assert table.compute_error(table.test.y.to_numpy() + 3) == pytest.approx(3)


@pytest.mark.parametrize(("labels", "expected_error"), [("ba", 0), ("cab", np.log(2))])
def test_error_reads_probabilities_in_the_order_of_the_sorted_labels(labels, expected_error):
    table = split_table(pd.DataFrame({"x": range(60), "y": list(labels) * (60 // len(labels))}), TableDefinition("y"))
    scores = 1 + (table.test.y.to_numpy()[:, None] == np.array(sorted(labels)))
    assert table.compute_error(scores / scores.sum(1, keepdims=True)) == pytest.approx(expected_error)


def test_print_targets_marks_each_missed_target(capsys):
    print_targets({"sweeper": [Outcome(1, 2), Outcome(2, 3)], "catboost": [Outcome(8, 1), Outcome(1, 1)]})
    assert [line.split(" | ")[1:] for line in capsys.readouterr().out.splitlines()[3:]] == [
        ["0.500", "at most 0.92 |"],
        ["2.000", "at most 1.05, missed |"],
        ["2.500", "at most 3 |"],
    ]
