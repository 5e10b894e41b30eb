"""Reads the rows to predict, under the schema that is stored with the model."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sweeper.data import filesystem
from sweeper.data.number_formats import (
    DistinctValues,
    check_ambiguous_numbers,
    check_same_decimals,
    choose_table_decimal,
    infer_number_format,
)
from sweeper.data.raw_table import RawTable, find_column
from sweeper.data.readers import idx, in_memory, npz
from sweeper.data.readers.formats import has_table_suffix
from sweeper.data.readers.read_options import ReadOptions
from sweeper.data.readers.table_files import read_table
from sweeper.errors import InputError
from sweeper.runtime.encoding import encode_rows, find_columns
from sweeper.runtime.number_parsing import parse_numbers
from sweeper.runtime.schema import MISSING_FEATURE_MARKERS, NUMBER_FORMAT, Encoding, match_names, upgrade_encoding

_ROWS_NAME = "<rows>"


class PredictionInput(NamedTuple):
    """The rows of a file, in its order. A row of empty cells is kept, so that predictions stay aligned."""

    x: np.ndarray
    """float32 [rows, features]."""
    kept_columns: pd.DataFrame
    """The columns of `--keep`, as they are written in the file."""


def read_prediction_input(path: str, encoding: Encoding, keep: Sequence[str] = ()) -> PredictionInput:
    """Read and encode a table, an .npz file or an IDX file. Raises InputError."""
    encoding, is_npz = upgrade_encoding(encoding), filesystem.get_suffix(path) == ".npz"
    if encoding["kind"] == "table" and is_npz:
        raise InputError(f"{path}: the model needs named columns, so give a table.")
    kept_columns = pd.DataFrame()
    rows: Any
    with filesystem.add_path_to_errors(path):
        if encoding["kind"] == "table" or has_table_suffix(path) or filesystem.is_directory(path):
            columns = {column["name"]: column for column in encoding["columns"]} if encoding["kind"] == "table" else {}
            table = read_table(path, ReadOptions.for_schema(columns, encoding.get("file_options", {}), keep))
            kept_names = [find_column(path, table.frame.columns, "--keep", name) for name in keep]
            kept_columns = table.frame[list(dict.fromkeys(kept_names))].reset_index(drop=True)
            if encoding["kind"] == "table":
                table.check_data_rows()
                check_same_decimals(table.frame, columns)
                rows, encoding = table.frame, _complete_decimals(table, encoding)
            else:
                rows = _convert_to_array(table, encoding["shape"], kept_names)
        elif keep:
            raise InputError(f"{path}: --keep needs a table, and this file has no named columns.")
        else:
            rows = npz.read_unlabelled(path) if is_npz else idx.read_array(path)
        return PredictionInput(encode_rows(encoding, rows), kept_columns)


def encode_in_memory_rows(rows: Any, encoding: Encoding) -> np.ndarray:
    """Return float32 [rows, features] for a DataFrame or an array. Raises InputError."""
    encoding, frame = upgrade_encoding(encoding), in_memory.as_dataframe(rows)
    with filesystem.add_path_to_errors(_ROWS_NAME):
        if encoding["kind"] != "table":
            return encode_rows(encoding, in_memory.convert_array(_ROWS_NAME, rows))
        if frame is None:
            raise ValueError(f"the model needs named columns, so pass a DataFrame, not {type(rows).__name__}")
        # Only the model's columns are converted, as they were in training.
        names = find_columns([column["name"] for column in encoding["columns"]], frame.columns)
        frame = frame.loc[:, frame.columns.isin(list(names.values()))]
        return encode_rows(encoding, RawTable.from_frame(_ROWS_NAME, frame).frame if len(frame) else frame)


def _complete_decimals(table: RawTable, encoding: Encoding) -> Encoding:
    """Infer from `table` the decimal separators that an upgraded encoding does not know."""
    unknown_names = [column["name"] for column in encoding["columns"] if column.get("decimal", ".") is None]
    if not unknown_names:
        return encoding
    decimals = _infer_decimals(table, [*match_names(unknown_names, table.frame.columns).values()])
    names = match_names(unknown_names, decimals)
    columns = [
        column | {"decimal": decimals[names[column["name"]]]} if column["name"] in names else column
        for column in encoding["columns"]
    ]
    return encoding | {"columns": columns}


def _infer_decimals(table: RawTable, names: list[str]) -> dict[str, str]:
    decimals = {}
    for name, cells in table.frame.items():
        if cells.dtype == "str":
            inference = infer_number_format(DistinctValues.from_cells(cells, MISSING_FEATURE_MARKERS), None)
            decimals[name] = None if len(inference.invalid_text) else inference.number_format["decimal"]
    table_decimal = choose_table_decimal(decimals.values())
    for name in names:
        if not (decimals.get(name) or table_decimal):
            check_ambiguous_numbers(table.frame[name], table.delimiter)
    return {name: decimals.get(name) or table_decimal or "." for name in names}


def _convert_to_array(table: RawTable, shape: list[int], kept_names: list[str]) -> np.ndarray:
    """Return [rows, *shape] from a table with one column per value, and optionally a label and an index."""
    names, value_count = list(table.frame.columns), math.prod(shape)
    if len(names) > value_count:
        names = [name for name in names if name.lower() not in (*npz.LABEL_NAMES, "id", "index")]
    if len(names) > value_count:
        names = [name for name in names if not name.startswith("Unnamed") and name not in kept_names]
    if len(names) != value_count:
        raise ValueError(f"the model needs {value_count} values per row, not {len(names)}")
    columns = [
        parse_numbers({"kind": "number", **NUMBER_FORMAT, "decimal": decimal, "unit": None}, table.frame[name])
        for name, decimal in _infer_decimals(table, names).items()
    ]
    return np.column_stack(columns).reshape(len(table.frame), *shape)
