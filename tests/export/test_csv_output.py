"""The CSV of `predict` has the cells that pandas writes."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

from sweeper.export import csv_output


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_cells_of_every_type_equal_those_of_pandas(delimiter, monkeypatch):
    monkeypatch.setattr(csv_output, "_CHUNK_CELL_COUNT", 20)
    table = pd.DataFrame(
        {
            'a,"b"': ["x,y", 'say "é"', "a\tb\nc", None, "-1"],
            "float": [1.0, -2.0, np.nan, 0.1 + 0.2, np.inf],
            "count": pd.array([1, None, -3, 2**62, 0], "Int64"),
            "flag": [True, False, True, True, False],
            "day": pd.to_datetime(["2024-01-02", None, "2024-01-03", "2024-01-04", "2024-01-05"]),
            "object": [[1, 2], None, 3, "a", -1.5],
            "category": pd.Categorical(["a", None, "b", "a", "b"]),
        }
    )
    for subset in (table, table[["float"]], table[:0]):
        assert "".join(csv_output.generate_csv(subset, delimiter)) == subset.to_csv(index=False, sep=delimiter)


def test_floats_round_trip_and_formulas_are_escaped():
    generator = np.random.default_rng(0)
    values = generator.normal(size=1000) * 10.0 ** generator.integers(-40, 40, 1000)
    header, *rows = csv.reader(io.StringIO("".join(csv_output.generate_csv(pd.DataFrame({"=a": values, "b": "@x"})))))
    assert header == ["'=a", "b"]
    assert [(float(value), text) for value, text in rows] == [(value, "'@x") for value in values]
