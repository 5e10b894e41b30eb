import numpy as np
import pandas as pd
import pytest

from sweeper.errors import InputError
from tests.data.splitting.generators import build, get_kinds, make_ordinary

RANDOM = np.random.default_rng(0)
NOISE, STEPS = RANDOM.normal(size=2000), RANDOM.integers(1, 5000, 2000)
CLASS_COPIES = {
    "exact": lambda y: y,
    "words": lambda y: y.map({0: "stayed", 1: "left"}),
    "inverted": lambda y: y == 0,
    "one_percent_wrong": lambda y: y ^ (NOISE > 2.33),
    "partly_missing": lambda y: y.where(NOISE < 0.5),
    "noisy": lambda y: y + 0.01 * NOISE,
    "present_for_one_class": lambda y: pd.Series(NOISE).where(y == 1),
    "zero_for_one_class": lambda y: y * np.exp(NOISE),
}
NUMERIC_COPIES = {
    "exact": lambda y: y,
    "other_unit": lambda y: 32 - 1.8 * y,
    "exponential": np.exp,
    "rounded": lambda y: y.round(1),
    "noisy": lambda y: y + 1e-3 * NOISE,
    "two_percent_wrong": lambda y: y.where(NOISE < 2, 0),
}


@pytest.mark.parametrize(
    ("is_numeric", "name"),
    [*((False, name) for name in CLASS_COPIES), *((True, name) for name in NUMERIC_COPIES)],
)
def test_target_copy_is_refused_until_dropped_or_declared(is_numeric, name):
    frame = make_ordinary(seed=1, is_numeric=is_numeric)
    frame["status"] = (NUMERIC_COPIES if is_numeric else CLASS_COPIES)[name](frame.y)
    with pytest.raises(InputError, match=r"column 'status' gives the target 'y' away.*data.drop.*data.columns"):
        build(frame)
    assert build(frame, drop=("status",)).split.decisions == []
    declared = build(frame, columns={"status": "number" if frame.status.dtype.kind in "if" else "category"})
    assert get_kinds(declared.split) == ["target_leak"]
    assert declared.train.x.shape[1] > 4


def test_all_copies_of_a_multiclass_target_are_named():
    frame = make_ordinary().assign(y=np.arange(2000) % 7)
    with pytest.raises(InputError, match="columns 'code', 'title' each give"):
        build(frame.assign(title=frame.y.map("class {}".format), code=frame.y * 3 % 7))


@pytest.mark.parametrize(
    ("make_target", "expected_kinds"),
    [
        (lambda x: (x > 0.3) * 1, ["dominant_column"]),
        (lambda x: (x + 0.2 * NOISE > 0) * 1, []),
        (lambda x: 3 * x + 0.1 * NOISE, ["dominant_column"]),
        (lambda x: 3 * x + NOISE, []),
        (lambda x: (NOISE > 2.6) * 1, []),
    ],
)
def test_strong_predictor_is_trained_on(make_target, expected_kinds):
    frame = make_ordinary(seed=1).assign(rare_flag=np.arange(2000) % 400 == 0)
    dataset = build(frame.assign(y=make_target(frame.x0)))
    assert get_kinds(dataset.split) == expected_kinds
    assert "x0" in [column["name"] for column in dataset.encoding["columns"]]


@pytest.mark.parametrize("numbers", [np.arange(2000) * 7 + 100, STEPS.cumsum(), -(STEPS % 3 + 1).cumsum()])
@pytest.mark.parametrize("labels", [NOISE > 0, STEPS % 5, NOISE])
def test_sequence_number_of_a_file_sorted_by_target_is_left_out(numbers, labels):
    frame = make_ordinary(seed=1).assign(customer_number=numbers, y=np.sort(labels))
    dataset = build(frame)
    assert [(d.kind, d.column) for d in dataset.split.decisions] == [("sequence_number", "customer_number")]
    assert dataset.train.x.shape[1] == 4
    assert build(frame, columns={"customer_number": "number"}).train.x.shape[1] == 5


def test_counter_is_left_out_after_the_sorted_file_is_shuffled():
    frame = make_ordinary(seed=1).assign(ticket=(STEPS % 3 + 1).cumsum(), y=np.sort(NOISE > 0))
    assert get_kinds(build(frame.sample(frac=1, random_state=0)).split) == ["sequence_number"]


def test_sorted_measurement_is_no_sequence_number():
    frame = make_ordinary(seed=1).sort_values("x0")
    assert build(frame.assign(x0=(frame.x0 * 1e8).round())).split.decisions == []


def test_features_of_repeated_rows_are_no_copy_of_a_numeric_target():
    frame = make_ordinary(row_count=200, is_numeric=True)
    assert get_kinds(build(pd.concat([frame] * 5)).split) == ["duplicates"]
