"""Reads a sheet of a workbook as the CSV file that it would be saved as."""

import io
import re
from dataclasses import replace
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from sweeper.data.limits import check_value_count
from sweeper.data.raw_table import RawTable
from sweeper.data.readers.delimited import read_delimited
from sweeper.data.readers.read_options import ReadOptions
from sweeper.data.readers.text_files import write_csv
from sweeper.errors import InputError
from sweeper.runtime.categories import convert_to_text
from sweeper.runtime.number_parsing import AMBIGUOUS_NUMBER_PATTERN
from sweeper.runtime.schema import match_names


def read_excel(path: str, file: pa.NativeFile, options: ReadOptions) -> RawTable:
    """Read the sheet `options.sheet`, by default the first that is not empty."""
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        names = [*match_names([options.sheet or ""], workbook.sheet_names).values()]
        if options.sheet and not names and (options.is_source or len(workbook.sheet_names) > 1):
            raise InputError(
                f"{path}: data.sheet names {options.sheet!r}, but the sheets are "
                f"{', '.join(map(repr, workbook.sheet_names))}."
            )
        sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names or workbook.sheet_names)
        if (sheet := next((sheet for sheet in sheets if sheet.height), None)) is None:
            raise InputError(f"{path}: the sheet is empty.")
        check_value_count(path, sheet.height * sheet.width)
        rows = sheet.to_python()
    except CalamineError as error:
        raise InputError(f"{path}: not a readable workbook: {error}") from None
    text_file = write_csv(path, (map(_format_cell, row) for row in rows))
    table = read_delimited(f"{path}, sheet {sheet.name!r}", text_file, replace(options, delimiter=","))
    return replace(table, path=path)


def _format_cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    text = convert_to_text(value)
    # A fourth decimal place shows that the point is not a thousands separator.
    return f"{text}0" if re.match(AMBIGUOUS_NUMBER_PATTERN, text) else text
