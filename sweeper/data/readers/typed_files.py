"""Reads the formats whose cells have types: Parquet, JSON lines and ARFF."""

import base64
import codecs
import csv
import io
import json
import re
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sweeper.data import filesystem
from sweeper.data.limits import check_byte_count, check_column_count, check_value_count
from sweeper.data.raw_table import RawTable
from sweeper.data.readers.delimited import read_delimited
from sweeper.data.readers.read_options import ReadOptions
from sweeper.data.readers.text_files import write_csv
from sweeper.errors import InputError
from sweeper.runtime.schema import MIN_LONG_ID

JSON_BLOCK_BYTES = 1 << 24


def read_parquet(path: str, file: pa.NativeFile) -> RawTable:
    """Read a Parquet file."""
    from pyarrow import parquet

    try:
        reader = parquet.ParquetFile(file, pre_buffer=False)
        check_column_count(path, len(reader.schema_arrow))
        check_value_count(path, reader.metadata.num_rows * len(reader.schema_arrow))
        return RawTable.from_arrow(path, _restore_dictionaries(reader.read(), reader.metadata.metadata), is_typed=True)
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise InputError(f"{path}: not a readable Parquet file: {error}") from None


def read_parquet_directory(path: str) -> RawTable:
    """Read the Parquet files under a directory, in name order. A directory such as year=2024 adds a column."""
    from pyarrow import dataset

    store, inner_path = filesystem.resolve_uri(path) if "://" in path else (None, path)
    try:
        with filesystem.translate_os_errors(path):
            files = dataset.dataset(inner_path, format="parquet", partitioning="hive", filesystem=store)
            if not files.files:
                raise InputError(f"{path}: the directory contains neither IDX nor Parquet files.")
            check_byte_count(path, sum(entry.size for entry in files.filesystem.get_file_info(files.files)))
            check_value_count(path, files.count_rows() * len(files.schema))
            # By default the first file decides the schema, and a partition such as zip=02134 is an integer.
            schemas = [fragment.physical_schema for fragment in files.get_fragments()]
            schema = pa.unify_schemas(schemas, promote_options="permissive")
            partitions = pa.schema([(name, pa.string()) for name in files.schema.names if name not in schema.names])
            partitioning = dataset.partitioning(partitions, flavor="hive")
            schema = pa.unify_schemas([schema, partitions])
            files = dataset.dataset(inner_path, schema, "parquet", store, partitioning)
            metadata = next(files.get_fragments()).metadata.metadata
            table = RawTable.from_arrow(path, _restore_dictionaries(files.to_table(), metadata), is_typed=True)
            return replace(table, untyped_names=frozenset(partitions.names))
    except pa.ArrowException as error:
        raise InputError(
            f"{path}: a directory must contain IDX files or only Parquet files; for another table, name the "
            f"file itself. {error}"
        ) from None


def read_json_lines(path: str, file: pa.NativeFile) -> RawTable:
    """Read one JSON object per line, or an array of objects. The types of strings are inferred."""
    from pyarrow import json as arrow_json

    content = file.read_buffer()
    with suppress(pa.ArrowException):
        table = arrow_json.read_json(pa.BufferReader(content), arrow_json.ReadOptions(block_size=JSON_BLOCK_BYTES))
        floats = (column for column in table.columns if column.type == pa.float64())
        if all((pc.max(pc.abs(column)).as_py() or 0) < MIN_LONG_ID for column in floats):
            return RawTable.from_arrow(path, table)
    # Arrow refuses arrays and keys of several types, and reads integers above 63 bits as floats.
    return replace(RawTable.from_frame(path, _parse_json_records(path, content.to_pybytes())), is_typed=False)


def _parse_json_records(path: str, content: bytes) -> pd.DataFrame:
    lines = content.removeprefix(codecs.BOM_UTF8).strip().splitlines()
    is_array = bool(lines) and lines[0].startswith(b"[")
    try:
        records = json.loads(content if is_array else b"[%b]" % b",\n".join(line for line in lines if line.strip()))
        if not all(isinstance(record, dict) for record in records):
            raise ValueError("a row is not an object")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not readable as JSON lines or as an array of objects: {error}") from None
    check_value_count(path, len(records) * len(set().union(*records)))
    return pd.DataFrame(records, dtype=object)


def _restore_dictionaries(table: pa.Table, metadata: dict[bytes, bytes] | None) -> pa.Table:
    """Re-encode the dictionary columns of a Parquet file's `metadata`; Arrow restores only those of text."""
    if stored_schema := (metadata or {}).get(b"ARROW:schema"):
        for field in pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored_schema))):
            index = table.schema.get_field_index(field.name)
            if pa.types.is_dictionary(field.type) and index >= 0 and pa.types.is_integer(table[index].type):
                table = table.set_column(index, field.name, table[index].dictionary_encode())
    return table


def read_arff(path: str, file: pa.NativeFile, options: ReadOptions) -> RawTable:
    """Read a dense ARFF file. Nominal attributes are categories.

    SciPy reads only the header: it takes the quote character from the first row, and needs ASCII values.
    """
    from scipy.io import arff

    header, *body = re.split(r"(?im)^\s*@data\s*$", file.read().decode("utf-8-sig", "replace"), maxsplit=1)
    if not body:
        raise InputError(f"{path}: not a readable ARFF file: it has no @data line.")
    try:
        metadata = arff.loadarff(io.StringIO(f"{header}\n@data\n", newline=None))[1]
        lines = (line for line in map(str.strip, "".join(body).split("\n")) if not line.startswith("%"))
        rows = csv.reader(lines, quotechar="'", escapechar="\\", skipinitialspace=True)
        text_file = write_csv(path, chain([metadata.names()], ([cell.strip('"') for cell in row] for row in rows)))
    except (arff.ArffError, NotImplementedError, ValueError, StopIteration, csv.Error) as error:
        raise InputError(
            f"{path}: not a readable ARFF file of numeric, nominal and date attributes: {error}. Save it as CSV."
        ) from None
    nominal_names = [name.strip() for name in metadata.names() if metadata[name][0] == "nominal"]
    text_options = replace(
        options,
        header=True,
        delimiter=",",
        get_decimals=lambda name: "" if name in nominal_names else options.get_decimals(name),
    )
    table = read_delimited(path, text_file, text_options)
    return replace(table, frame=table.frame.astype(dict.fromkeys(nominal_names, "category")))
