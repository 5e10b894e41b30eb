import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sweeper.data.dataset_builder import read_raw_split
from sweeper.data.raw_dataset import RawDataset, RawSplit
from sweeper.data.source import Source
from sweeper.data.splits import split_dataset
from sweeper.errors import InputError


def test_a_table_sorted_by_label_is_shuffled_and_stratified(table, load_table):
    data = load_table(table)
    counts = [np.bincount(rows.y).tolist() for rows in (data.train, data.validation, data.test)]
    assert counts == [[24] * 3, [8] * 3, [8] * 3]
    assert set(data.train.y[:15]) == {0, 1, 2}
    assert load_table(table, seed=1).fingerprint != data.fingerprint


def test_a_class_of_two_rows_trains_and_validates_and_one_of_one_is_named(table, load_table):
    table.loc[:2, "kind"] = ["elk", "elk", "yak"]
    data = load_table(table)
    assert data.classes.index("elk") in set(data.train.y) & set(data.validation.y)
    assert "No validation row has the class 'yak'" in data.notes[0]


def test_rows_that_differ_only_in_their_id_stay_together(table, load_table):
    data = load_table(pd.concat([table, table[:60]]).assign(id=range(180)))
    train, validation, test = (set(map(bytes, rows.x)) for rows in (data.train, data.validation, data.test))
    assert len(train | validation | test) == len(train) + len(validation) + len(test)
    assert "60 rows repeat" in data.split.decisions[0].text


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 60), st.integers(0, 3)), min_size=30, max_size=90),
    st.sampled_from(["classification", "regression"]),
    st.integers(0, 9),
)
def test_each_row_is_in_one_split_with_its_duplicates(rows, task, seed):
    keys, labels = np.array(rows).T
    try:
        splits = split_dataset(RawDataset(RawSplit.from_rows("rows", keys[:, None], labels)), task, seed)
    except InputError:
        assume(False)
    parts = splits.parts.values()
    assert sorted(np.concatenate([part.row_indices for part in parts])) == list(range(len(rows)))
    if "few_combinations" not in [decision.kind for decision in splits.summary.decisions]:
        assert sum(len(set(part.rows[:, 0])) for part in parts) == len(set(keys))
    assert task == "regression" or set(splits.parts["training"].labels) == set(labels)


def test_too_few_rows_are_refused(table, load_table):
    with pytest.raises(InputError, match=r"leave no \w+ rows"):
        load_table(table[::60])


def test_held_out_rows_do_not_shape_the_encoding(table, write_table, load_table):
    before = load_table(table)
    for part in ("validation", "test"):
        held = read_raw_split(Source(write_table(table), "kind"), 0, part)[0].index - 1
        table.loc[held, "length"] += 1000
        table.loc[held, "colour"] = "mauve"
    after = load_table(table)
    assert after.encoding == before.encoding
    assert np.array_equal(after.train.x, before.train.x)


def test_own_files_are_used_whole_and_the_test_file_chooses_nothing(table, write_table, load_table):
    train, validation, test = table[::3], write_table(table[1::3], "validation.parquet"), table[2::3]
    first = load_table(train, validation=validation, test=write_table(test, "test.csv"))
    other = test.assign(colour="mauve", length=1e9).iloc[:, ::-1]
    second = load_table(train, validation=validation, test=write_table(other, "test.csv"))
    assert [len(rows.y) for rows in (first.train, first.validation, first.test)] == [40, 40, 40]
    assert first.fingerprint == second.fingerprint
    assert first.test_fingerprint != second.test_fingerprint
    assert not first.split.decisions


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda t: t.assign(kind="emu"), "column 'kind', row 1: no training row has the class 'emu'"),
        (lambda t: t.drop(columns="mass"), "the model needs the column 'mass'"),
        (lambda t: t.assign(mass="heavy"), "column 'mass', row 1: 'heavy' is not a number"),
    ],
)
def test_an_own_file_that_does_not_fit_is_named(table, write_table, load_table, change, words):
    with pytest.raises(InputError, match=f"own.csv: {words}"):
        load_table(table, test=write_table(change(table), "own.csv"))
