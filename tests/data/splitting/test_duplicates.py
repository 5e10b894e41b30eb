import itertools

import numpy as np
import pandas as pd
import pytest

from sweeper.data.dataset_builder import load_dataset
from sweeper.data.source import Source
from sweeper.data.splitting import table as table_module
from tests.data.splitting.generators import (
    get_kinds,
    is_disjoint,
    make_entities,
    make_features,
    make_ordinary,
    split_rows,
)

FEATURE_FAMILIES = {
    "continuous": lambda random, count: make_features(random, count),
    "one_continuous": lambda random, count: make_features(random, count, 1).assign(flag=random.random(count) < 0.5),
    "rounded": lambda random, count: make_features(random, count).round(1),
    "integer": lambda random, count: (make_features(random, count) * 20).round().astype(int),
    "binary": lambda random, count: make_features(random, count, 16) > 0,
    "text": lambda random, count: pd.DataFrame(random.choice(list("abcdef"), (count, 7))).add_prefix("c"),
}


def make_load_times(row_count):
    return pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(row_count), "min")


def make_copies(family, seed=0, count=400, copy_count=5):
    random = np.random.default_rng(seed)
    frame = FEATURE_FAMILIES[family](random, count).assign(y=random.integers(0, 2, count))
    originals = random.permutation(np.arange(count).repeat(copy_count))
    return frame.iloc[originals], originals


@pytest.mark.parametrize("family", FEATURE_FAMILIES)
@pytest.mark.parametrize("copy_count", [2, 5])
def test_copies_that_differ_in_bookkeeping_columns_stay_together(family, copy_count):
    frame, originals = make_copies(family, copy_count=copy_count)
    load_times, batches = make_load_times(len(frame)), frame.groupby(originals).cumcount().to_numpy()
    for columns in (
        {"loaded_at": load_times},
        {"batch": batches},
        {"loaded_at": load_times, "batch": batches},
    ):
        summary, parts = split_rows(frame.assign(**columns))
        assert get_kinds(summary) == ["near_duplicates"], list(columns)
        assert is_disjoint(originals, parts)


@pytest.mark.parametrize("noise", [1e-9, 1e-5, 1e-2])
@pytest.mark.parametrize("is_numeric", [False, True])
def test_copies_that_differ_by_noise_stay_together(noise, is_numeric):
    frame, originals = make_entities(name=None, spread=noise, is_numeric=is_numeric)
    for table in (frame, frame.assign(loaded_at=make_load_times(len(frame)))):
        summary, parts = split_rows(table)
        assert get_kinds(summary) == ["near_duplicates"]
        assert is_disjoint(originals, parts)
    assert split_rows(frame, group="none")[0].decisions == []


@pytest.mark.parametrize("family", ["one_continuous", "rounded", "integer"])
def test_noise_on_discrete_or_single_features_is_detected(family):
    frame, originals = make_copies(family)
    frame = frame.assign(x0=frame.x0 + np.random.default_rng(0).normal(0, 1e-9, len(frame)))
    assert is_disjoint(originals, split_rows(frame)[1])


def test_copies_of_a_fifth_of_the_rows_stay_together():
    originals = np.r_[:2000, :400]
    frame = make_ordinary().iloc[originals]
    assert is_disjoint(originals, split_rows(frame.assign(x0=frame.x0 + np.arange(2400) * 1e-12))[1])


def test_rows_that_share_a_static_attribute_stay_together_and_keep_it():
    frame, entities = make_entities(name=None, spread=None)
    summary, parts = split_rows(frame.assign(income=np.random.default_rng(1).lognormal(9, 1, 300).round(2)[entities]))
    assert (summary.group, summary.decisions[0].column) == (None, "income")
    assert is_disjoint(entities, parts)


@pytest.mark.parametrize("family", ["continuous", "binary"])
def test_copies_are_detected_from_a_sample(family, monkeypatch):
    monkeypatch.setattr(table_module, "SAMPLE_ROW_LIMITS", (2000, 2000))
    frame, originals = make_copies(family, count=4000)
    assert is_disjoint(originals, split_rows(frame.assign(loaded_at=make_load_times(len(frame))))[1])


def test_near_duplicates_in_an_array_share_folds(tmp_path):
    frame, _ = make_entities(name=None, spread=1e-6)
    np.savez(tmp_path / "rows.npz", x=frame.drop(columns="y").to_numpy(), y=frame.y.to_numpy())
    dataset = load_dataset(Source(str(tmp_path / "rows.npz")), 0)
    assert dataset.split.effective_rows["test"] == len(dataset.test.y) / 5


@pytest.mark.parametrize("family", FEATURE_FAMILIES)
def test_exact_copies_are_not_taken_for_few_combinations(family):
    frame, originals = make_copies(family)
    summary, parts = split_rows(frame)
    assert get_kinds(summary) == ["duplicates"]
    assert is_disjoint(originals, parts)


@pytest.mark.parametrize(
    ("levels", "row_count"),
    [((2, 3, 4), 3000), ((2, 3, 4), 100), ((24,), 300), ((10, 10, 5), 3000), ((2,) * 9, 958)],
)
def test_few_combinations_are_split_by_row(levels, row_count):
    random = np.random.default_rng(0)
    combinations = pd.DataFrame(itertools.product(*map(range, levels))).map("v{}".format).add_prefix("c")
    frame = combinations.assign(y=random.integers(0, 2, len(combinations))).sample(
        row_count, replace=True, random_state=0
    )
    summary, (train, _, test) = split_rows(frame)
    assert get_kinds(summary) == ["few_combinations"]
    assert frame.index[test].isin(frame.index[train]).mean() > 0.6
    if row_count == 3000:  # an irrelevant measurement does not turn them into near-duplicates
        assert split_rows(frame.assign(noise=random.normal(size=row_count)))[0].decisions == []


@pytest.mark.parametrize("column_count", [1, 2, 3, 8])
@pytest.mark.parametrize("digits", [1, 2, 9])
def test_dense_or_clustered_independent_rows_are_no_near_duplicates(column_count, digits):
    for seed, row_count in enumerate([150, 4000]):
        random = np.random.default_rng(seed)
        classes = random.integers(0, 3, row_count)
        frame = make_features(random, row_count, column_count).add(classes * 4, axis=0).round(digits)
        assert "near_duplicates" not in get_kinds(split_rows(frame.assign(y=classes))[0])


@pytest.mark.parametrize("spread", [0, 1e-9])
def test_integer_attribute_of_copies_is_no_entity(spread):
    frame, originals = make_entities(count=600, name=None, spread=spread)
    summary, parts = split_rows(frame.assign(credit_score=np.random.default_rng(1).integers(0, 170, 600)[originals]))
    assert summary.group is None
    assert is_disjoint(originals, parts)


def test_copies_of_a_small_share_of_rows_stay_together():
    originals = np.concatenate([np.arange(2000), np.arange(70)])
    frame = make_copies("continuous", count=2000, copy_count=1)[0].iloc[originals]
    for columns in ({"loaded_at": make_load_times(2070)}, {"x0": frame.x0.to_numpy() + np.arange(2070) * 1e-12}):
        assert is_disjoint(originals, split_rows(frame.assign(**columns))[1])
