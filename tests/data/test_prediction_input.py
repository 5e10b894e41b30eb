import ast
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sweeper import runtime
from sweeper.data.dataset_builder import load_dataset, read_raw_split
from sweeper.data.prediction_input import read_prediction_input
from sweeper.data.source import Source
from sweeper.errors import InputError
from sweeper.runtime.encoding import encode_rows
from sweeper.runtime.schema import get_inputs


def test_runtime_imports_only_its_own_modules_and_array_libraries():
    # Only MLflow's loader imports signature_hooks.
    paths = [path for path in Path(runtime.__file__).parent.glob("*.py") if path.stem != "signature_hooks"]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))]
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    modules = [node.module for node in imports if not node.level]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    packages = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    assert packages == {"numpy", "pandas", "pyarrow"}
    assert max(node.level for node in imports) == 1


def test_raw_rows_reproduce_encoded_split(table, write_table):
    source = Source(write_table(table), "kind")
    dataset = load_dataset(source, 0)
    rows, labels = read_raw_split(source, 0, "validation")
    assert np.array_equal(encode_rows(dataset.encoding, rows), dataset.validation.x)
    assert labels.tolist() == [dataset.classes[index] for index in dataset.validation.y]
    input_types = {"colour": "text", "length": "number", "mass": "number", "tame": "boolean"}
    assert get_inputs(dataset.encoding) == list(input_types.items())


def test_column_order_extra_columns_and_dtypes_do_not_change_encoding(table, load_table):
    encoding = load_table(table).encoding
    expected = encode_rows(encoding, table)
    for rows in (
        table.iloc[:, ::-1].assign(extra=1),
        table.astype(str),
        table.astype(object),
        table.convert_dtypes(),
    ):
        assert np.array_equal(encode_rows(encoding, rows), expected)
    assert np.array_equal(encode_rows(encoding, table[5:6]), expected[5:6])
    assert encode_rows(encoding, table[:0]).shape == (0, expected.shape[1])


@pytest.mark.parametrize("colour", ["mauve", None, np.nan])
def test_missing_values_and_unseen_categories_are_neutral(table, load_table, colour):
    x = encode_rows(load_table(table).encoding, table[:1].assign(length=None, colour=colour))
    assert abs(x[0, 3]) < 0.5
    assert x[0, :3].tolist() == [0, 0, 0]


@pytest.mark.parametrize("spelling", ["01", "1", 1, 1.0, True, " 1.0"])
def test_numeric_category_matches_any_unambiguous_spelling(table, load_table, spelling):
    encoding = load_table(table[["kind", "mass"]].assign(zone=["01", "02", "03"] * 40)).encoding
    assert encode_rows(encoding, pd.DataFrame({"mass": [1], "zone": [spelling]}))[0, 1:].tolist() == [1, 0, 0]


def test_encoding_errors_name_column(table, load_table):
    encoding = load_table(table).encoding
    with pytest.raises(ValueError, match="'mass'"):
        encode_rows(encoding, table.drop(columns="mass"))
    with pytest.raises(ValueError, match="column 'length', row 0: 'long' is not a number"):
        encode_rows(encoding, table.assign(length="long"))


def test_prediction_file_keeps_every_row_in_any_dialect(table, write_table, load_table):
    encoding = load_table(table).encoding
    new = table.drop(columns="kind").astype({"tame": object}).iloc[:, ::-1]
    new.loc[3] = None
    x, _ = read_prediction_input(write_table(new, "new.csv", sep=";", decimal=","), encoding)
    assert np.array_equal(x, encode_rows(encoding, new))
    with pytest.raises(InputError, match=r"new.csv: .*'mass'"):
        read_prediction_input(write_table(new.drop(columns="mass"), "new.csv"), encoding)


@pytest.mark.parametrize("text", ["length\n1.5\n2\n3.25\n", "length\n1,5\n2\n3,25\n", "length\n1,5\n2,0\n3,25\n"])
def test_prediction_file_can_have_one_column(table, write_table, load_table, text):
    encoding = load_table(table[["length", "kind"]]).encoding
    expected = encode_rows(encoding, pd.DataFrame({"length": [1.5, 2, 3.25]}))
    assert np.array_equal(read_prediction_input(write_table(text, "new.csv"), encoding).x, expected)


@pytest.mark.parametrize("options", [{}, {"header": False}, {"index": True}])
def test_images_can_be_table_of_pixels(write_table, options):
    images = read_raw_split(Source("digits"), 0, "test")[0][:5]
    path = write_table(pd.DataFrame(images.reshape(5, 64)), **options)
    dataset = load_dataset(Source("digits"), 0)
    assert np.array_equal(read_prediction_input(path, dataset.encoding).x, dataset.test.x[:5])


@pytest.mark.parametrize(
    ("template", "cell", "message"),
    [
        ("{} mm", "8 cm", "'8 cm' is in 'cm', but the column is in 'mm'"),
        ("${:,}", "¥500", r"'¥500' is in '¥', but the column is in '\$'"),
        ("{}", "12%", "'12%' is in '%', but the column has no unit"),
        ("{}", "<5", "'<5' is not a number"),
    ],
)
def test_other_unit_is_refused(table, write_table, load_table, template, cell, message):
    training = table.assign(mass=table.mass.map(template.format))
    encoding = load_table(training).encoding
    assert np.array_equal(encode_rows(encoding, table), encode_rows(encoding, training))
    with pytest.raises(InputError, match=f"new.csv: column 'mass', row 1: {message}"):
        read_prediction_input(write_table(training[:1].assign(mass=cell), "new.csv"), encoding)
    with pytest.raises(InputError, match=f"test.csv: column 'mass', row 1: {message}"):
        load_table(training[1:], test=write_table(training[:1].assign(mass=cell), "test.csv"))


@pytest.mark.parametrize(("decimal", "expected"), [(",", 1.25), (".", 1250)])
def test_ambiguous_number_follows_stored_decimal(table, write_table, load_table, decimal, expected):
    encoding = load_table(table[["length", "kind"]].to_csv(index=False, sep=";", decimal=decimal)).encoding
    expected_x = encode_rows(encoding, pd.DataFrame({"length": [expected]}))[0]
    for other_rows in ("", "7\n", f'"2{decimal}5"\n', '"3,750"\n'):
        x, _ = read_prediction_input(write_table(f'length\n"1,250"\n{other_rows}', "new.csv"), encoding)
        assert np.array_equal(x[0], expected_x)
    mixed_cells = pd.DataFrame({"length": ["1,250", expected, 1.234]}, dtype=object)
    assert np.array_equal(
        encode_rows(encoding, mixed_cells),
        encode_rows(encoding, mixed_cells[1:].iloc[[0, 0, 1]].astype(float)),
    )


def test_ambiguous_number_in_column_with_other_decimal_is_refused(table, write_table, load_table):
    encoding = load_table(table[["length", "kind"]]).encoding
    with pytest.raises(InputError, match=r"row 1: '1,250' is ambiguous: the training data has .*'2,5'"):
        read_prediction_input(write_table('length\n"1,250"\n"2,5"\n', "new.csv"), encoding)


def test_ambiguous_number_in_file_with_other_decimal_is_refused(table, write_table, load_table):
    path = write_table("length;mass;kind\n40,5;2.660;cat\n", "other.csv")
    rows, message = table[["length", "mass", "kind"]], r"column 'mass', row 1: '2\.660' is ambiguous"
    with pytest.raises(InputError, match=message):
        read_prediction_input(path, load_table(rows).encoding)
    with pytest.raises(InputError, match=message):
        load_table(rows, test=path)


@pytest.mark.parametrize("name", ["shop_id", "shop"])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("file_name", ["table.csv", "table.parquet"])
def test_long_ids_are_never_read_as_floats(table, write_table, load_table, name, sign, file_name):
    ids = pd.array([sign * (1234567890123456780 + index % 6) for index in range(119)] + [None], "Int64")
    rows = table[["kind"]].assign(**{name: ids})
    encoding = load_table(rows, name=file_name, group="none").encoding
    x = encode_rows(encoding, rows)
    assert len(np.unique(x[:119], axis=0)) == 6
    assert np.array_equal(read_prediction_input(write_table(rows, "new.csv"), encoding).x, x)
    assert not encode_rows(encoding, pd.DataFrame({name: [sign * 1234567890123456789]})).any()
    with pytest.raises(ValueError, match="is an id that has lost digits"):
        encode_rows(encoding, rows.astype({name: float}))


def test_other_spelling_matches_only_unambiguous_code(table, load_table):
    rows = table[["kind"]].assign(code=["250.0", "250.00", "1", "V57", "no", "NO"] * 20)
    encoding = load_table(rows, group="none").encoding
    categories = encoding["columns"][0]["categories"]
    assert categories == ["1", "250.0", "250.00", "NO", "v57"]
    x = encode_rows(encoding, pd.DataFrame({"code": ["1.0", "250.00", " v57 ", "No", "250"]}))
    assert x.argmax(axis=1)[:4].tolist() == [0, 2, 4, 3]
    assert x.sum(axis=1).tolist() == [1, 1, 1, 1, 0]


def test_encoding_of_first_release_keeps_its_behavior(write_table):
    scaling = {"center": 0.0, "scale": 100.0, "fill": 0.0, "gaps": False}
    columns = [
        {"name": "size", "kind": "number", **scaling},
        {"name": "code", "kind": "category", "categories": ["250", "A", "male"]},
        {"name": "day", "kind": "date", "format": "%m/%d/%y", **scaling, "scale": 1e5, "periods": []},
    ]
    path = write_table("size;code;day\n1,250 cm;250.00;01/02/70\n2,5 cm;a;01/01/50\n;Male.;\n")
    x, _ = read_prediction_input(path, {"kind": "table", "columns": columns})
    expected = [[0.0125, 1, 0, 0, 1e-5], [0.025, 0, 0, 0, 0.2922], [0, 0, 0, 1, 0]]
    assert x == pytest.approx(np.array(expected))


def test_file_without_header_is_predicted_with_or_without_target(table, write_table, load_table):
    encoding = load_table(table.to_csv(index=False, header=False), header=tuple(table)).encoding
    for rows, has_header in (
        (table, False),
        (table.drop(columns="kind"), False),
        (table.iloc[:, ::-1], True),
    ):
        x, _ = read_prediction_input(write_table(rows, "new.data", header=has_header), encoding)
        assert np.array_equal(x, encode_rows(encoding, table))
