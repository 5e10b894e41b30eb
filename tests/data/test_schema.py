"""The schema is inferred from all rows, whatever their order, and preserves labels and codes."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sweeper.data import category_fitting
from sweeper.data.dataset_builder import load_dataset
from sweeper.data.readers import delimited, read_dataset
from sweeper.data.source import Source
from sweeper.errors import InputError
from sweeper.runtime.encoding import encode_rows
from tests.support import InlineRunner

CELL_POOLS = [
    ["1", "2", "30", "007"],
    ["1.234", "950", "2.5", "3,5", "1,234"],
    ["$1,200", "$5", "7", "¥3", "(8)"],
    ["8 mm", "9.5 mm", "7", "2 cm"],
    ["2024-01-31", "01/02/24", "13/02/24", "02/13/50"],
    ["true", "FALSE", "1", "no", "NO", "None"],
    ["250.0", "250.00", "1E2", "100"],
    ["1234567890123456789", "1234567890123456788", "5", "1E2", "100"],
]


@pytest.fixture
def read_raw(write_table):
    def read_raw(content, name="table.csv", **options):
        return read_dataset(Source(write_table(content, name), "kind", **options), 0)

    return read_raw


def format_days(days):
    return (pd.Timestamp(0) + pd.to_timedelta(days, "D").round("s")).astype(str).tolist()


@settings(derandomize=True, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(CELL_POOLS), min_size=2, max_size=3), st.sampled_from(",;"), st.integers(0, 999))
def test_row_order_changes_no_schema_or_value(read_raw, monkeypatch, pools, delimiter, seed):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 400)
    generator = np.random.default_rng(seed)
    columns = {"kind": ["a", "b"] * 30}
    for index, pool in enumerate(pools):
        frequent, rare = generator.choice(pool, 2), generator.choice([*pool, "NA"], 1)
        columns[f"x{index}"] = [*generator.choice(frequent, 59), *rare]
    table = pd.DataFrame(columns)

    def describe_table(rows):
        try:
            raw_dataset = read_raw(rows.to_csv(index=False, sep=delimiter))
        except InputError:
            return None
        order = np.argsort(rows.index)
        values = [[*map(str, raw_dataset.parse_column(name)[order])] for name in raw_dataset.column_names]
        return raw_dataset.column_schemas, values

    assert describe_table(table) == describe_table(table[::-1])
    assert describe_table(table) == describe_table(table.sample(frac=1, random_state=seed))


@pytest.mark.parametrize("seed", range(3))
def test_column_order_changes_no_fingerprint(table, load_table, seed):
    assert load_table(table.sample(frac=1, axis=1, random_state=seed)).fingerprint == load_table(table).fingerprint


def test_user_code_gets_features_in_file_order(table, write_table, tmp_path):
    write_table(table)
    (tmp_path / "loop.py").write_text("def fit(params):\n    yield {'val_accuracy': 1}\n")
    content = {
        "data": {"source": "table.csv", "target": "kind"},
        "trainer": "loop.py:fit",
        "sweep": {"x": [1]},
    }
    encoding = InlineRunner(content, tmp_path).sweep.dataset.encoding
    assert [column["name"] for column in encoding["columns"]] == ["length", "mass", "colour", "tame"]


def test_zero_padded_code_in_late_row_makes_column_categorical(read_raw):
    rows = pd.DataFrame({"zip": ["10001", "94110"] * 260 + ["02134"] * 2, "kind": ["a", "b"] * 261})
    assert read_raw(rows).get_column_type("zip") == read_raw(rows[::-1]).get_column_type("zip") == "category"


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_parquet_text_of_digits_is_categorical(table, load_table, dtype):
    rows = table.assign(zone=["10", "20", "30"] * 40, kind=["1", "2"] * 60).astype({"zone": dtype, "kind": dtype})
    dataset = load_table(rows, name="t.parquet")
    assert (dict(dataset.columns)["zone"], dataset.classes) == ("3 categories", ["1", "2"])
    assert dict(load_table(rows, name="t.parquet", columns={"zone": "number"}).columns)["zone"] == "number"


@pytest.mark.parametrize(
    "labels",
    [
        ["3.1", "3.10", "3.9"],
        ["+1", "1"],
        ["100", "1E2"],
        ["01", "1"],
        ["A", "a"],
        [str(10**18), str(10**18 + 1)],
    ],
)
@pytest.mark.parametrize("task", [None, "classification"])
def test_distinct_label_spellings_are_distinct_classes(table, load_table, labels, task):
    assert load_table(table.assign(kind=labels * (120 // len(labels))), task=task).classes == labels


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        (["250.0", "250.00", "4"], "3 categories"),
        (["1E2", "100", "4"], "3 categories"),
        (["1", "1.0", "4"], "number"),
    ],
)
def test_codes_with_equal_numeric_value_are_distinct(table, load_table, codes, expected):
    assert dict(load_table(table.assign(code=codes * 40)).columns)["code"] == expected


def test_labels_that_differ_in_case_or_padding_are_one_class(table, load_table):
    assert load_table(table.assign(kind=["no", "no", "NO", " yes", "yes", "Yes "] * 20)).classes == [
        "no",
        "yes",
    ]


def test_label_with_trailing_zero_is_returned_as_written(table, load_table):
    assert load_table(table.assign(kind=["3.10", "3.9"] * 60), task="classification").classes == [
        "3.10",
        "3.9",
    ]


def test_held_out_label_matches_only_unambiguous_spelling(table, write_table, load_table):
    rows = table.assign(kind=["1", "2.5", "2.50", "x"] * 30)
    dataset = load_table(rows[4:], test=write_table(rows[:4].assign(kind=["1.0", "2.5", "2.50", "X"]), "test.csv"))
    assert dataset.test.y.tolist() == [0, 1, 2, 3]
    with pytest.raises(InputError, match=r"no training row has the class '2\.500'"):
        load_table(rows[4:], test=write_table(rows[:4].assign(kind="2.500"), "test.csv"))


def test_class_named_na_is_shown_and_can_be_kept(table, load_table):
    rows = table.assign(kind=["EU", "NA"] * 60, length=table.length.astype(str).mask(table.index == 3, "NA"))
    with pytest.raises(InputError, match=r"row 2: 'NA' means that the target is missing.*data\.missing"):
        load_table(rows)
    dataset = load_table(rows, missing=())
    assert dataset.classes == ["EU", "NA"]
    assert dict(dataset.columns)["length"].startswith("number")


def test_test_file_without_target_points_to_predict(table, write_table, load_table):
    with pytest.raises(InputError, match=r"test\.csv: data\.test needs the target column 'kind'.*`sweeper predict`"):
        load_table(table[9:], test=write_table(table[:9].drop(columns="kind"), "test.csv"))


@pytest.mark.parametrize(
    ("start", "frequency", "date_format"),
    [
        ("2024-01-31 10:00", "7h", "%Y-%m-%d %H:%M:%S UTC"),
        ("2010-01-01", "MS", "%Y-%m"),
        ("2010-01-01", "MS", "%b %Y"),
        ("2024-01-31", "D", "%d.%m.%y"),
        ("1970-01-01 00:05:09", "11min", "%H:%M:%S"),
        ("1950-06-15", "150D", "%m/%d/%y"),
        ("1931-06-15", "260D", "%d-%b-%y"),
    ],
)
def test_dates_and_times_are_parsed(table, read_raw, start, frequency, date_format):
    dates = pd.date_range(start, periods=120, freq=frequency)
    raw_dataset = read_raw(table.assign(seen=dates.strftime(date_format)))
    assert raw_dataset.get_exclusion_reason("seen") is None
    assert format_days(raw_dataset.parse_column("seen")) == dates.astype(str).tolist()


def test_day_numbers_and_bounds_are_numbers(table, read_raw):
    levels = table.length.astype(str).mask(table.index % 6 == 0, "<0.5")
    raw_dataset = read_raw(table.assign(day=range(1, 121), level=levels))
    assert {"day", "level"} <= set(raw_dataset.feature_names)
    assert np.array_equal(raw_dataset.parse_column("level"), table.length.mask(table.index % 6 == 0, 0.5))


@pytest.mark.parametrize("template", ["({})", "{}-", "−{}", "-${}"])
def test_negative_numbers_are_parsed(table, read_raw, template):
    raw_dataset = read_raw(table.assign(mass=table.mass.map(template.format)))
    assert np.array_equal(raw_dataset.parse_column("mass"), -table.mass)


def test_declared_type_overrides_inference(table, read_raw, load_table):
    rows = table.assign(
        n=range(120), code=["1E2", "100"] * 60, padded=["01", "02"] * 60, seen=[20240131, 20240201] * 60
    )
    assert "data.columns" in dict(load_table(rows).columns)["n"]
    declared_types = {"n": "number", "code": "category", "padded": "number", "seen": "date"}
    raw_dataset = read_raw(rows, columns=declared_types)
    assert {name: raw_dataset.get_column_type(name) for name in raw_dataset.feature_names[4:]} == declared_types
    assert len(raw_dataset.parse_column("code").unique()) == 2
    assert format_days(raw_dataset.parse_column("seen")[:2]) == ["2024-01-31", "2024-02-01"]


def test_two_currencies_in_source_are_refused(table, load_table):
    prices = table.mass.map("${}".format).mask(table.index % 3 == 2, "¥500")
    with pytest.raises(InputError, match=r"row 3: '¥500' is not a number in '\$'"):
        load_table(table.assign(mass=prices))


def test_dropped_column_is_not_validated(table, load_table):
    rows = table.assign(seen=["01/02/2024", "03/04/2024"] * 60, ratio=["inf", "1"] * 60)
    assert load_table(rows, drop=("seen", "ratio")).fingerprint == load_table(table).fingerprint


def test_long_label_does_not_multiply_memory(write_table):
    generator = np.random.default_rng(0)
    labels = generator.choice(["a", "b"], 10_000).astype(object)
    labels[:3] = "x" * 2000
    path = write_table(pd.DataFrame({"x": generator.normal(size=10_000), "kind": labels}))
    tracemalloc.start()
    try:
        dataset = load_dataset(Source(path, "kind"), 0)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert dataset.classes[2] == "x" * 2000
    assert peak_bytes < 10_000 * 2000 * 4 / 2  # half of one fixed-width copy of the labels


def test_many_categories_stay_within_budget_and_keep_their_signal(load_table, monkeypatch):
    monkeypatch.setattr(category_fitting, "MAX_TABLE_VALUES", 100_000)
    generator = np.random.default_rng(0)
    codes, effects = generator.integers(0, 300, (3, 6000)), generator.normal(size=300)
    rows = pd.DataFrame({name: [f"c{code}" for code in column] for name, column in zip("abc", codes, strict=True)})
    dataset = load_table(rows.assign(kind=effects[codes[0]] + generator.normal(0, 0.5, 6000)), group="none")
    assert dataset.input_shape == (3 * category_fitting.MIN_INDICATORS + 1,)
    assert ["effects" in column for column in dataset.encoding["columns"]] == [True, False, False]
    x = encode_rows(dataset.encoding, rows)
    assert np.corrcoef(x[:, category_fitting.MIN_INDICATORS], effects[codes[0]])[0, 1] > 0.95


@pytest.mark.parametrize(("name", "expected"), [("icd9", "40 categories"), ("weight", "number")])
def test_many_colliding_numbers_are_codes_only_under_a_code_name(table, load_table, name, expected):
    codes = [f"{number}.{suffix}" for number in range(240, 250) for suffix in ("0", "00", "1", "10")]
    frame = table.loc[table.index.repeat(5)].assign(**{name: codes * 15})
    assert dict(load_table(frame).columns)[name] == expected


@pytest.mark.parametrize(
    "date_format", ["%d%b%Y", "%b %d %Y", "%a, %d %b %Y %H:%M:%S GMT", "%A, %B %d, %Y", "%a %b %d %H:%M:%S %Y"]
)
def test_dates_with_names_give_fingerprint_of_iso_dates(table, load_table, date_format):
    dates = pd.date_range("2020-01-01", periods=120, freq="5D").to_series().sample(frac=1, random_state=0)
    expected = load_table(table.assign(sold=dates.to_numpy())).fingerprint
    assert load_table(table.assign(sold=dates.dt.strftime(date_format).to_numpy())).fingerprint == expected


def test_serial_number_declared_a_date_is_refused_with_remedy(table, load_table):
    with pytest.raises(InputError, match=r"'44927' is not a date in a supported format.* as a number"):
        load_table(table.assign(sold=[44927, 44930, 45001] * 40), columns={"sold": "date"})
