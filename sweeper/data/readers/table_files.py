"""Reads a table file with the reader for its format."""

from pathlib import PurePosixPath

import pyarrow as pa

from sweeper.data import filesystem
from sweeper.data.raw_dataset import RawDataset, RawSplit
from sweeper.data.raw_table import RawTable
from sweeper.data.readers import formats, typed_files
from sweeper.data.readers.delimited import read_delimited
from sweeper.data.readers.read_options import ReadOptions
from sweeper.data.readers.text_files import convert_to_utf8, decompress_file
from sweeper.data.source import Source
from sweeper.data.tables import build_held_out_split, build_raw_dataset
from sweeper.errors import InputError


def read_table_dataset(source: Source) -> RawDataset:
    """Read the table `source.source` and infer its schema."""
    return build_raw_dataset(read_table(source.source, ReadOptions.for_source(source)), source)


def read_held_out_table(path: str, raw_dataset: RawDataset, key: str) -> RawSplit:
    """Read the file that `data.<key>` names, under the schema of `raw_dataset`."""
    options = ReadOptions.for_schema(raw_dataset.column_schemas, raw_dataset.file_options)
    return build_held_out_split(read_table(path, options), raw_dataset, key)


def read_table(path: str, options: ReadOptions) -> RawTable:
    """Read a table file or a Parquet directory. A file with an unknown extension is delimited text."""
    if filesystem.is_directory(path):
        return typed_files.read_parquet_directory(path)
    # Arrow reads ahead on its own threads, which must not call into a Python file.
    with filesystem.open_file(path, pa.OSFile) as file:
        name = filesystem.get_file_name(path)
        if name.endswith(formats.COMPRESSION_SUFFIXES):
            name, file = decompress_file(path, name, file)
        suffix = PurePosixPath(name).suffix
        if suffix in formats.UNSUPPORTED_SUFFIXES:
            raise InputError(
                f"{path}: {suffix} files are not supported as tables. Save the table as CSV, Excel, Parquet, "
                "JSON lines or ARFF."
            )
        if suffix in formats.PARQUET_SUFFIXES:
            return typed_files.read_parquet(path, file)
        if suffix in formats.EXCEL_SUFFIXES:
            from sweeper.data.readers.excel import read_excel

            return read_excel(path, file, options)
        file = convert_to_utf8(path, file, options)
        if suffix in formats.JSON_SUFFIXES:
            return typed_files.read_json_lines(path, file)
        return typed_files.read_arff(path, file, options) if suffix == ".arff" else read_delimited(path, file, options)
