"""Every file format gives the result of the clean CSV file, and every inferred option can be stated."""

import bz2
import gzip
import io
import json
import lzma
from compression import zstd
from html import escape
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

from sweeper.data import limits
from sweeper.data.dataset_builder import build_dataset, load_dataset
from sweeper.data.readers import text_files
from sweeper.data.readers.formats import list_data_files
from sweeper.data.source import Source
from sweeper.data.tables import build_raw_dataset
from sweeper.errors import InputError
from tests.support import prepare_test_sweep

SCHEMAS = "http://schemas.openxmlformats.org"


def format_csv(table, **options):
    return table.to_csv(index=False, **options)


def create_zip(files):
    content = io.BytesIO()
    with ZipFile(content, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def create_workbook(**tables):
    def format_cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        if isinstance(value, bool):
            return f'<c t="b"><v>{value:d}</v></c>'
        return "<c/>" if pd.isna(value) else f"<c><v>{value}</v></c>"

    files, sheets, relationships = {}, "", ""
    for number, (name, table) in enumerate(tables.items(), 1):
        rows = (map(format_cell, row) for row in [list(table), *table.astype(object).to_numpy().tolist()])
        body = "".join(f"<row>{''.join(row)}</row>" for row in rows)
        files[f"xl/worksheets/{number}.xml"] = f"<worksheet><sheetData>{body}</sheetData></worksheet>"
        sheets += f'<sheet name="{name}" sheetId="{number}" r:id="r{number}"/>'
        relationships += (
            f'<Relationship Id="r{number}" Target="worksheets/{number}.xml" '
            f'Type="{SCHEMAS}/officeDocument/2006/relationships/worksheet"/>'
        )
    files["_rels/.rels"] = (
        f'<Relationships><Relationship Id="r" Target="xl/workbook.xml" '
        f'Type="{SCHEMAS}/officeDocument/2006/relationships/officeDocument"/></Relationships>'
    )
    files["xl/workbook.xml"] = (
        f'<workbook xmlns:r="{SCHEMAS}/officeDocument/2006/relationships"><sheets>{sheets}</sheets></workbook>'
    )
    files["xl/_rels/workbook.xml.rels"] = f"<Relationships>{relationships}</Relationships>"
    return create_zip(files)


def format_arff(table):
    types = ["numeric", "integer", "{red,green,blue}", "{True,False}", "{cat,dog,fox}"]
    attributes = "".join(f"@attribute {name} {kind}\n" for name, kind in zip(table, types, strict=True))
    return f"% comment\n@relation animals\n{attributes}@data\n{format_csv(table, header=False, na_rep='?')}"


WRITERS = {
    "t.txt": lambda table: format_csv(table, sep="\t"),
    "t.data": format_csv,
    "aligned.dat": lambda table: table.to_string(index=False),
    "t.csv.gz": lambda table: gzip.compress(format_csv(table).encode("utf-16")),
    "t.csv.bz2": lambda table: bz2.compress(format_csv(table).encode()),
    "t.csv.xz": lambda table: lzma.compress(format_csv(table).encode()),
    "t.csv.zst": lambda table: zstd.compress(format_csv(table).encode()),
    "t.zip": lambda table: create_zip({"a/t.csv": format_csv(table), "__MACOSX/a/._t.csv": "x"}),
    "t.xlsx": lambda table: create_workbook(animals=table),
    "t.jsonl": lambda table: table.to_json(orient="records", lines=True),
    "t.jsonl.gz": lambda table: gzip.compress(table.to_json(orient="records", lines=True).encode()),
    "array.json": lambda table: table.to_json(orient="records", indent=2),
    "mixed.jsonl": lambda table: table.to_json(orient="records", lines=True).replace('"length":null', '"length":"NA"'),
    "t.arff": format_arff,
}


@pytest.mark.parametrize("name", WRITERS)
def test_format_gives_fingerprint_of_csv(table, load_table, name):
    table.loc[::9, "length"] = table.loc[::7, "colour"] = None
    assert load_table(WRITERS[name](table), name=name).fingerprint == load_table(table).fingerprint


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("block_bytes", [1 << 22, 64, 70])
def test_text_encoding_is_detected(table, load_table, monkeypatch, encoding, block_bytes):
    monkeypatch.setattr(text_files, "BLOCK_BYTES", block_bytes)
    dataset = load_table(format_csv(table).replace("fox", "renard ‘déjà’ €").encode(encoding))
    assert dataset.classes == ["cat", "dog", "renard ‘déjà’ €"]


def test_partitioned_parquet_directory_gives_fingerprint_of_csv(table, load_table, tmp_path):
    table.to_parquet(tmp_path / "rows", partition_cols=["kind"])
    (tmp_path / "rows/_SUCCESS").touch()
    for prefix in ("", "file://"):
        dataset = load_dataset(Source(f"{prefix}{tmp_path}/rows", "kind"), 0)
        assert dataset.fingerprint == load_table(table).fingerprint
    assert [path.suffix for path in list_data_files(tmp_path / "rows")] == [".parquet"] * 3


def test_partition_value_keeps_its_leading_zero(table, tmp_path):
    table.assign(zip=["02134", "10001"] * 60).to_parquet(tmp_path / "rows", partition_cols=["zip"])
    assert dict(load_dataset(Source(str(tmp_path / "rows"), "kind"), 0).columns)["zip"] == "2 categories"


def test_arff_values_can_be_quoted_and_not_ascii(table, load_table):
    text = format_arff(table).replace("fox", "'renard, é'").replace("\n", "\r\n")
    assert load_table(text, name="t.arff").classes == ["cat", "dog", "renard, é"]


def test_data_frame_gives_fingerprint_of_csv_and_is_not_modified(table, load_table):
    frame = table.astype({"colour": object, "kind": "category"}).set_axis(range(500, 620))
    original = frame.copy()
    dataset = build_dataset(build_raw_dataset(frame, Source("frame", "kind")), 0)
    assert dataset.fingerprint == load_table(table).fingerprint
    pd.testing.assert_frame_equal(frame, original)


@pytest.mark.parametrize(
    ("write", "options"),
    [
        (lambda t: format_csv(t, sep=":"), {"delimiter": ":"}),
        (lambda t: format_csv(t, sep="\t"), {"delimiter": "tab"}),
        (lambda t: format_csv(t).encode("utf-16-be"), {"encoding": "utf-16-be"}),
        (lambda t: format_csv(t, header=False), {"header": ("length", "mass", "colour", "tame", "kind")}),
        (lambda t: format_csv(t, na_rep="unknown"), {"missing": ("unknown",)}),
        (lambda t: format_csv(t, na_rep="-999"), {"missing": ("-999",)}),
        (lambda t: create_workbook(notes=t[["mass"]], rows=t), {"sheet": "rows", "name": "t.xlsx"}),
    ],
)
def test_stated_option_gives_fingerprint_of_csv(table, load_table, write, options):
    table.loc[::9, "length"] = table.loc[::7, "colour"] = None
    assert load_table(write(table), **options).fingerprint == load_table(table).fingerprint


@pytest.mark.parametrize(("decimal", "divisor"), [(".", 1000), (",", 1)])
def test_stated_decimal_resolves_ambiguous_numbers(table, load_table, decimal, divisor):
    rows = table[["mass", "kind"]].assign(mass=table.mass + 1000)
    text = format_csv(rows.assign(mass=rows.mass / 1000), sep=";", float_format="%.3f")
    expected = load_table(rows.assign(mass=rows.mass / divisor))
    assert (
        load_table(text, decimal=decimal).encoding["columns"][0]["center"]
        == (expected.encoding["columns"][0]["center"])
    )


@pytest.mark.parametrize("first_row", ["39.5,1200,red,True,cat", "?,1200,?,True,cat"])
def test_file_without_header_is_read_whole_or_names_setting(table, load_table, first_row):
    text = f"{first_row}\n{format_csv(table, header=False)}"
    for target in (None, "kind", "cat"):
        with pytest.raises(InputError, match=r"the first row holds data.*data\.header"):
            load_table(text, target)
    for options in ({}, {"header": False}):
        dataset = load_table(text, "column_5", **options)
        assert sum(len(rows.y) for rows in (dataset.train, dataset.validation, dataset.test)) == 121


def test_numeric_column_names_are_a_header(table, load_table):
    rows = table.rename(columns={"length": "2019", "mass": "2020"})
    assert dict(load_table(rows).columns)["2019"] == "number"
    assert load_table(rows, "2019", header=True).task == "regression"


@pytest.mark.parametrize(
    ("write", "options", "message"),
    [
        (format_csv, {"encoding": "klingon"}, "data.encoding must be an encoding"),
        (format_csv, {"encoding": "base64"}, "data.encoding must be an encoding"),
        (lambda t: format_csv(t).replace("red", "röd"), {"encoding": "ascii"}, "Set data.encoding"),
        (lambda t: format_csv(t).encode("utf-16-le"), {}, "set data.encoding to utf-16-le"),
        (format_csv, {"header": ("a", "b")}, "has 5 columns, but data.header names 2"),
        (format_csv, {"columns": {"mas": "number"}}, "data.columns names 'mas'.*Did you mean 'mass'"),
        (format_csv, {"columns": {"colour": "number"}}, "column 'colour', row 1: .* is not a number"),
        (format_csv, {"columns": {"colour": "date"}}, "column 'colour', row 1: .* is not a date"),
        (lambda t: create_workbook(a=t), {"sheet": "b", "name": "t.xlsx"}, "data.sheet names 'b'.* 'a'"),
        (lambda t: create_zip({"a.csv": "", "b.csv": ""}), {"name": "t.zip"}, "contains a.csv, b.csv"),
    ],
)
def test_invalid_option_error_names_setting(table, load_table, write, options, message):
    with pytest.raises(InputError, match=message):
        load_table(write(table), **options)


def test_decompressed_size_is_limited(load_table, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10_000)
    with pytest.raises(InputError, match="exceeds the limit"):
        load_table(gzip.compress(b"1,2\n" * 10_000), name="t.csv.gz")


def test_sweep_file_passes_options_as_typed(table, write_table, tmp_path):
    table.loc[::9, "length"] = None
    write_table(table, header=False, sep=":", na_rep="-9.90")
    sweep = prepare_test_sweep(
        """
        data:
          source: table.csv
          target: kind
          header: [length, 2024, colour, tame, kind]
          delimiter: ":"
          missing: [-9.90]
          columns: {2024: category}
        sweep: {learning_rate: [0.1]}
        """,
        tmp_path,
    )
    descriptions = dict(sweep.dataset.columns)
    assert "missing in" in descriptions["length"]
    assert "categories" in descriptions["2024"]


@pytest.mark.parametrize("ids", [[10**19 + 1, 10**19 + 2, None], [10**25 + 1, 10**25 + 2, 7], ["02134", 10001, 2134]])
def test_json_ids_stay_distinct(load_table, ids):
    rows = [{"shop_id": ids[index % 3], "size": index % 7, "kind": index % 2} for index in range(120)]
    dataset = load_table("\n".join(map(json.dumps, rows)), name="t.jsonl")
    assert dict(dataset.columns)["shop_id"].startswith("3 categories")


@pytest.mark.parametrize("partition_names", [None, ["colour"]])
def test_parquet_dictionary_of_integers_is_categorical(table, tmp_path, partition_names):
    frame = table.assign(ward=[1, 2, 30, 4] * 30, kind=np.repeat([1, 2, 10], 40))
    frame.astype({"ward": "category", "kind": "category"}).to_parquet(tmp_path / "t.pq", partition_cols=partition_names)
    dataset = load_dataset(Source(str(tmp_path / "t.pq"), "kind"), 0)
    assert dict(dataset.columns)["ward"] == "4 categories"
    assert dataset.classes == [1, 2, 10]
    numeric_dataset = load_dataset(Source(str(tmp_path / "t.pq"), "kind", columns={"ward": "number"}), 0)
    assert dict(numeric_dataset.columns)["ward"].startswith("number")
