"""A table gives the same result however it was saved, or a message that locates the error."""

from contextlib import suppress
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sweeper.data import limits
from sweeper.data.dataset_builder import load_dataset
from sweeper.data.readers import delimited
from sweeper.data.source import Source
from sweeper.errors import InputError


def format_csv(table, **options):
    return table.to_csv(**{"index": False, **options})


def format_german_csv(table):
    return format_csv(table.assign(mass=table.mass.map("{:,}".format).str.replace(",", ".")), sep=";", decimal=",")


FORMATTERS = {
    "semicolons": lambda t: format_csv(t, sep=";"),
    "tabs": lambda t: format_csv(t, sep="\t"),
    "decimal commas": lambda t: format_csv(t, sep=";", decimal=","),
    "quoted decimal commas": lambda t: format_csv(t, decimal=","),
    "thousands points": format_german_csv,
    "money": lambda t: format_csv(t.assign(mass=t.mass.map("${:,.2f}".format))),
    "byte-order mark and CRLF": lambda t: "\ufeff" + format_csv(t, lineterminator="\r\n"),
    "money beside decimal commas": lambda t: format_csv(t.assign(mass=t.mass.map("${:,}".format)), decimal=","),
    "units": lambda t: format_csv(t.assign(mass=t.mass.map("{} g".format))),
    "capital header": lambda t: format_csv(t.rename(columns=str.upper)),
    "row names as R writes them": lambda t: format_csv(t, index=True, index_label=False),
    "stray spellings": lambda t: format_csv(t).replace("red", "Red.", 2).replace("dog", "DOG", 1),
    "all quoted": lambda t: format_csv(t, quoting=1),
    "padded": lambda t: format_csv(t).replace(",", " , "),
    "title": lambda t: "Animals, 2024\n\n" + format_csv(t),
    "spreadsheet title": lambda t: "Animals,,,,\n,,,,\n" + format_csv(t),
    "separator hint": lambda t: "sep=;\n" + format_csv(t, sep=";"),
    "empty rows": lambda t: format_csv(t) + "\n,,,,\n  \n",
    "empty columns": lambda t: format_csv(t).replace("\n", ",,\n"),
    "row numbers": lambda t: format_csv(t, index=True),
    "capital booleans": lambda t: format_csv(t).replace("True", "TRUE").replace("False", "FALSE"),
    **{
        f"missing values as {marker}": lambda t, marker=marker: format_csv(t, na_rep=marker)
        for marker in ("?", "NA", "null", "#N/A", "-")
    },
}


@pytest.mark.parametrize("variant", FORMATTERS)
def test_resaved_table_gives_same_fingerprint(table, load_table, variant):
    table.loc[::9, "length"] = table.loc[::7, "colour"] = None
    assert load_table(FORMATTERS[variant](table)).fingerprint == load_table(table).fingerprint


def test_parquet_and_csv_give_same_fingerprint(table, load_table):
    table["tame"] = table.tame.astype("boolean").mask(table.index % 5 == 0)
    typed = table.astype({"colour": "category", "kind": "category", "mass": "Int16"})
    typed["length"] = table.length.astype(str).map(Decimal)
    typed["tags"] = [[1, 2]] * len(table)
    assert load_table(typed, name="table.parquet").fingerprint == load_table(table).fingerprint


@pytest.mark.parametrize("name", ["table.csv", "table.parquet"])
def test_uri_is_read_like_path(table, write_table, name):
    path = write_table(table, name)
    assert (
        load_dataset(Source(f"file://{path}", "kind"), 0).fingerprint
        == load_dataset(Source(path, "kind"), 0).fingerprint
    )


def test_column_that_becomes_text_in_later_block_is_reread(table, load_table, monkeypatch):
    table["doors"] = ["2", "4"] * 55 + ["more"] * 10
    expected = load_table(table)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 512)
    assert load_table(table).fingerprint == expected.fingerprint
    assert dict(expected.columns)["doors"] == "3 categories"


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("length", "inf", "infinite"),
        ("mass", "12 kg", "not a number"),
        ("kind", "", "missing"),
        ("kind", "?", "missing"),
    ],
)
def test_invalid_cell_error_names_file_column_and_row(table, load_table, column, value, message):
    table = table.astype(object)
    table.loc[6, column] = value
    with pytest.raises(InputError, match=f"table.csv: column '{column}', row 7: .*{message}"):
        load_table(table)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: "", "empty"),
        (lambda text: text.partition("\n")[0], "no rows"),
        (lambda text: text + "1,2\n", "row 121 has 2 cells"),
        (lambda text: text.replace("dog", '"dog', 1), "row 41 opens a quote"),
        (lambda text: text + text, "row 121 repeats the header"),
        (lambda text: text + "4800,9000,,,Total\n", "row 121: 'Total' marks totals"),
        (lambda text: text.replace("mass", "length"), "2 columns are named 'length'"),
        (lambda text: text.encode().replace(b"red", b"r\x81d"), "not UTF-8, UTF-16 or .*data.encoding"),
        (lambda text: text.replace("\n", "\n#7,red\n", 3), "row 1 has 2 cells"),
        (lambda text: "1,2\n3,4\n", "names the columns"),
        (lambda text: "a;kind\n1.234;x\n950;y\n", "row 1: '1.234' is ambiguous.*data.decimal"),
    ],
)
def test_malformed_file_error_names_cause(table, load_table, corrupt, message):
    with pytest.raises(InputError, match=message):
        load_table(corrupt(format_csv(table)))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("t.parquet", "not a readable Parquet"),
        ("t.npz", "not a readable .npz"),
        ("t.xlsx", "not a readable workbook"),
        ("t.csv.gz", "not a readable .gz"),
        ("t.zip", "not a readable .zip"),
        ("t.csv.xz", "not a readable .xz"),
        ("t.jsonl", "not readable as JSON lines"),
        ("t.arff", "not a readable ARFF"),
        ("t.pkl", "not supported as tables"),
    ],
)
def test_content_of_other_format_is_refused(load_table, name, message):
    with pytest.raises(InputError, match=message):
        load_table("a,b\n1,2\n", name=name)


@pytest.mark.parametrize("name", ["absent.csv", "absent.npz", "absent"])
def test_missing_file_error_names_path(tmp_path, name):
    with pytest.raises(InputError, match=f"{name}: no such file"):
        load_dataset(Source(str(tmp_path / name)), 0)


@pytest.mark.parametrize("name", ["table.csv", "table.parquet"])
@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_VALUES", "MAX_COLUMNS"])
def test_data_above_limit_is_refused(table, load_table, monkeypatch, limit, name):
    monkeypatch.setattr(limits, limit, 4)
    with pytest.raises(InputError, match="limit of"):
        load_table(table, name=name)


@settings(derandomize=True, deadline=None, max_examples=80, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 200), st.text(',;"\n\r\t .-e019a#\0é', max_size=6), st.integers(0, 30))
def test_corrupted_file_gives_finite_data_or_input_error(table, load_table, offset, inserted, removed_count):
    text = format_csv(table[::6])
    with suppress(InputError):
        assert np.isfinite(load_table(text[:offset] + inserted + text[offset + removed_count :]).train.x).all()
