import numpy as np
import pandas as pd
import pytest

from sweeper.errors import InputError
from tests.data.splitting.generators import (
    build,
    get_kinds,
    is_disjoint,
    make_entities,
    make_ordinary,
    split_rows,
)


def make_dates(days):
    return pd.Timestamp("2022-01-01") + pd.to_timedelta(days, "D")


def is_chronological(times, parts):
    train, validation, test = (np.asarray(times)[part] for part in parts)
    return train.max() < validation.min() and validation.max() < test.min()


@pytest.mark.parametrize("day_count", [3, 40, 5000])
@pytest.mark.parametrize("convert", [make_dates, np.asarray])
def test_latest_rows_validate_and_test_and_equal_times_stay_together(day_count, convert):
    days = np.random.default_rng(0).integers(0, day_count, 2000)
    summary, parts = split_rows(make_ordinary().assign(sold=convert(days)), time="sold")
    assert (summary.time, get_kinds(summary)) == ("sold", ["time"])
    assert is_chronological(days, parts)
    assert sum(map(len, parts)) == 2000
    assert day_count == 3 or [len(part) for part in parts] == pytest.approx([1200, 400, 400], abs=50)


def test_dropped_time_column_splits_and_folds_are_consecutive_periods():
    frame = make_ordinary(row_count=1000).assign(sold=make_dates(np.arange(1000)))
    dataset = build(frame, time="sold", drop=("sold",))
    assert dataset.train.x.shape[1] == 4
    assert "test 2024-03-11 to 2024-09-26" in dataset.split.decisions[0].text
    test_rows = split_rows(frame, time="sold", drop=("sold",))[1][2]
    assert np.array_equal(dataset.jackknife_folds["test"], (test_rows - 800) // 10)


@pytest.mark.parametrize("group", [None, "customer_id"])
def test_short_lived_entities_are_split_by_both_time_and_group(group):
    frame, entities = make_entities()
    days = entities + np.random.default_rng(0).integers(0, 20, len(frame))
    summary, parts = split_rows(frame.assign(sold=make_dates(days)), time="sold", group=group)
    assert is_chronological(days, parts)
    assert is_disjoint(entities, parts)
    assert f"{len(frame) - sum(map(len, parts))} rows are unused" in summary.decisions[0].text


def test_recurring_entities_follow_time_unless_declared():
    frame, entities = make_entities()
    days = frame.groupby(entities).cumcount().to_numpy()
    frame["sold"] = make_dates(days)
    summary, parts = split_rows(frame, time="sold")
    assert [len(part) for part in parts] == [900, 300, 300]
    assert summary.group is None
    assert "`data.group: customer_id` scores only new ones" in summary.decisions[1].text
    with pytest.raises(InputError, match="each in the period of 'sold' in which it starts, leave no"):
        build(frame, time="sold", group="customer_id")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["spring", "fall"] * 50, "read as a category and has no order"),
        ([1.5, 2.5, np.nan, 3.5] * 25, "column 'sold', row 3: data.time is missing, in 25 of 100 rows"),
        ([2023, 2024] * 50, "2 distinct values of data.time 'sold' leave no"),
    ],
)
def test_invalid_time_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        build(make_ordinary(row_count=100).assign(sold=values), time="sold")


def test_test_file_must_follow_the_training_rows(write_table, load_table):
    frame = make_ordinary(row_count=300).assign(sold=make_dates(np.arange(300)))
    assert len(load_table(frame[:200], "y", time="sold", test=write_table(frame[200:], "test.csv")).test.y) == 100
    with pytest.raises(InputError, match="rows that precede training rows"):
        load_table(frame[100:], "y", time="sold", test=write_table(frame[:100], "test.csv"))


def test_time_column_is_no_copy_of_a_cumulative_target():
    frame = make_ordinary(is_numeric=True).assign(sold=make_dates(np.arange(2000)))
    assert get_kinds(build(frame.assign(y=frame.y.abs().cumsum()), time="sold").split) == ["time"]
