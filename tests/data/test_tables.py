import json

import numpy as np
import pandas as pd
import pytest

from sweeper.data.dataset_builder import load_dataset
from sweeper.data.source import Source
from sweeper.errors import InputError


def test_every_column_is_described_in_file_order(table, load_table):
    dataset = load_table(table, drop=("mass",))
    assert dataset.columns == [
        ("length", "number"),
        ("mass", "left out: listed in data.drop"),
        ("colour", "3 categories"),
        ("tame", "boolean"),
        ("kind", "target: 3 classes"),
    ]
    assert (dataset.task, dataset.classes, dataset.input_shape) == (
        "classification",
        ["cat", "dog", "fox"],
        (5,),
    )
    assert dataset.train.x.dtype == np.float32
    assert dataset.train.x.flags.c_contiguous
    json.dumps([dataset.encoding, dataset.classes], allow_nan=False)


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("n", np.arange(1, 121), "a row number"),
        ("n", np.arange(120) * 7 % 120, "a row number"),
        ("customer_id", np.arange(120) ** 2, "an id"),
        ("code", [f"A{i:04}" for i in range(120)], "an id"),
        ("remark", [f"seen {i} times" for i in range(120)], "free text"),
        ("version", 3, "constant"),
        ("site", "north", "constant"),
        ("blank", None, "empty"),
    ],
)
def test_uninformative_column_is_excluded_without_changing_fingerprint(table, load_table, name, values, reason):
    dataset = load_table(table.assign(**{name: values}))
    assert dict(dataset.columns)[name].startswith(f"left out: {reason}")
    assert dataset.fingerprint == load_table(table).fingerprint


def test_years_and_only_feature_are_not_row_numbers(table, load_table):
    assert dict(load_table(table.assign(year=range(1900, 2020))).columns)["year"] == "number"
    assert dict(load_table(table[["kind"]].assign(x=range(120))).columns)["x"] == "number"


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y"])
def test_dates_are_read_in_common_formats(table, load_table, date_format):
    dates = pd.date_range("2020-01-01", periods=120, freq="5D")
    dataset = load_table(table.assign(seen=dates.strftime(date_format)))
    assert dict(dataset.columns)["seen"] == "date" + ", two-digit years read as 1950 to 2049" * ("%y" in date_format)
    assert dataset.fingerprint == load_table(table.assign(seen=dates), name="t.parquet").fingerprint


def test_ambiguous_dates_are_refused(table, load_table):
    with pytest.raises(InputError, match="column 'seen', row 1: '01/02/2024' is ambiguous: the day or the month"):
        load_table(table.assign(seen=["01/02/2024", "03/04/2024"] * 60))


def test_outlier_does_not_flatten_column(table, load_table):
    table.loc[::20, "length"] = 1e12
    dataset = load_table(table[["length", "kind"]])
    inliers = dataset.train.x[dataset.train.x[:, 0] < 1]
    assert np.abs(dataset.train.x).max() <= 10
    assert inliers.std(axis=0).max() > 0.1


def test_large_target_is_standardized_reversibly(table, load_table):
    table["price"] = 200_000 + table.length
    dataset = load_table(table, "price", drop=("length",))
    assert dataset.task == "regression"
    assert (dataset.train.y.mean(), dataset.train.y.std()) == pytest.approx((0, 1), abs=1e-5)
    y = np.concatenate([dataset.train.y, dataset.validation.y, dataset.test.y]).astype(float)
    assert np.sort(y * dataset.target_scale + dataset.target_center) == pytest.approx(np.sort(table.price), abs=1e-4)


@pytest.mark.parametrize(
    "labels", [[3, 7], [False, True], ["01", "02"], ["Mild", "None"], ["+", "-"], ["1 star", "2 star"]]
)
def test_classes_are_original_labels(table, load_table, labels):
    assert json.dumps(load_table(table.assign(kind=labels * 60)).classes) == json.dumps(labels)


def test_inferred_task_is_reported_and_can_be_overridden(table, load_table):
    table["kind"] = [1, 2, 3, 4] * 30
    assert "task: regression" in load_table(table).notes[0]
    assert load_table(table, task="regression").task == "regression"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": None}, "set data.target .* 'length', 'mass'"),
        ({"target": "Kinds"}, "data.target names 'Kinds'.* Did you mean 'kind'"),
        ({"drop": ("color",)}, "data.drop names 'color'.* Did you mean 'colour'"),
        ({"drop": ("kind",)}, "remove it from data.drop"),
        ({"drop": ("length", "mass", "colour", "tame")}, "no column is left"),
        ({"task": "regression"}, "column 'kind', row 1: 'cat' is not a number"),
        ({"target": "length", "task": "classification"}, "too many for classes"),
    ],
)
def test_invalid_option_error_names_remedy(table, load_table, options, message):
    with pytest.raises(InputError, match=message):
        load_table(table, **options)


@pytest.mark.parametrize(
    ("name", "target", "task", "excluded_names"),
    [
        ("penguins", "species", "classification", []),
        ("mpg", "mpg", "regression", ["name"]),
        ("winequality-red", "quality", "classification", []),
    ],
)
def test_real_tables_load_without_options(find_real_data, name, target, task, excluded_names):
    dataset = load_dataset(Source(find_real_data(f"tables/{name}.csv"), target), 0)
    assert dataset.task == task
    assert [column for column, text in dataset.columns if text.startswith("left out")] == excluded_names
    assert not set(map(bytes, dataset.train.x)) & set(map(bytes, [*dataset.validation.x, *dataset.test.x]))
