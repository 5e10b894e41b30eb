"""Locates the table in a delimited text file: its delimiter and its first row, under any title lines."""

import csv
import io
import math
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any

from sweeper.data.readers.read_options import ReadOptions
from sweeper.errors import InputError
from sweeper.runtime.categories import parse_float
from sweeper.runtime.schema import MISSING_FEATURE_MARKERS, match_names

DELIMITERS = "\t;,|"
SAMPLE_ROW_COUNT = 500


@dataclass(frozen=True)
class CsvDialect:
    """The layout of a delimited file, inferred from its first rows."""

    delimiter: str
    first_row: list[str]
    """The header, if the file has one."""
    line_count_above_data: int
    """The number of lines to skip if there is a header."""
    line_count_above_table: int
    """The number of lines to skip if there is none."""
    sample: list[list[str]]
    """Rows under `first_row`."""
    width_fraction: float
    """The fraction of the sampled lines that are as wide as `first_row`."""

    @property
    def has_columns(self) -> bool:
        return len(self.first_row) > 1 and self.width_fraction > 0.5


def infer_dialect(path: str, head: str, options: ReadOptions) -> CsvDialect:
    """Return the dialect of the file that starts with `head`. The delimiter " " means any run of blanks."""
    configured = {"tab": "\t", "\\t": "\t", None: ""}.get(options.delimiter, options.delimiter or "")
    delimiters = configured if configured and options.is_source else configured + DELIMITERS
    dialects = [dialect for delimiter in delimiters if (dialect := _try_delimiter(head, delimiter))]
    if not dialects:
        raise InputError(f"{path}: no table found. Check that it is text, and that every quote is closed.")
    # A header that no delimiter splits indicates a single column, whatever its cells contain.
    dialect = max(dialects, key=lambda dialect: (dialect.has_columns, dialect.width_fraction))
    if configured or dialect.has_columns or match_names(options.expected_names, dialect.first_row):
        return dialect
    spaced = _try_delimiter(head, " ")
    return spaced if spaced and spaced.has_columns else dialect


def resolve_header(path: str, dialect: CsvDialect, options: ReadOptions) -> list[str] | None:
    """Return the column names for a file without a header, or None if its first row is the header."""
    header, width = options.header, len(dialect.first_row)
    default_names = [f"column_{number}" for number in range(1, width + 1)]
    if isinstance(header, bool):
        return None if header else default_names
    if header is not None:
        if 2 * len(match_names(header, dialect.first_row)) > width:
            return None
        for omitted_names in [] if options.is_source else [[options.target], [options.target, options.weight]]:
            if len(header) == width + len(omitted_names) and None not in omitted_names:
                return [name for name in header if name not in omitted_names]
        if len(header) != width:
            raise InputError(f"{path}: the file has {width} columns, but data.header names {len(header)}.")
        return list(header)
    if options.column_names or not _is_data_row(dialect, options.target):
        return None
    if options.is_source and options.target not in default_names:
        raise InputError(
            f"{path}: the first row holds data, not column names: {', '.join(dialect.first_row)[:60]!r}. Set "
            f"data.header to a list that names the columns; or to false, which names them column_1 to "
            f"column_{width}; or to true, if this is the header."
        )
    return default_names


def split_lines(text: str, delimiter: str) -> Any:
    """Return a `csv.reader` of the rows of `text`."""
    lines = io.StringIO(text, newline="")
    if delimiter == " ":
        return csv.reader((line.strip().replace("\t", " ") for line in lines), delimiter=" ", skipinitialspace=True)
    return csv.reader(lines, delimiter=delimiter)


def _is_data_row(dialect: CsvDialect, target: str | None) -> bool:
    """Return whether the first row has numbers above the numbers, or repeats the values of its columns."""
    cells = [cell.strip() for cell in dialect.first_row]
    names = [cell for cell in cells if cell]
    if names == [str(index) for index in range(len(names))]:  # the default header of pandas
        return False
    if all(map(_is_number, names)):
        return True
    columns = [{row[index].strip() for row in dialect.sample} for index in range(len(cells))]
    is_repeated = [cell in column for cell, column in zip(cells, columns, strict=True)]
    name = match_names([target], cells).get(target) if target else None
    if name and not _is_number(name) and (not is_repeated[cells.index(name)] or cells in dialect.sample):
        return False
    cells_above_numbers = [
        cell
        for cell, column in zip(cells, columns, strict=True)
        if _is_present(cell) and any(map(_is_number, column)) and all(map(_is_number, filter(_is_present, column)))
    ]
    if cells_above_numbers:
        return all(map(_is_number, cells_above_numbers))
    return target is not None and 2 * sum(is_repeated) > len(cells)


def _try_delimiter(head: str, delimiter: str) -> CsvDialect | None:
    reader = split_lines(head, delimiter)
    lines, start = [], 0
    try:
        for cells in islice(reader, SAMPLE_ROW_COUNT):
            if _count_filled(cells):
                lines.append((start, reader.line_num, cells))
            start = reader.line_num
    except csv.Error:
        pass  # a cell exceeds the csv module's size limit; the lines before it are the sample
    while len(lines) > 1 and _is_comment(lines[0][2], lines[1][2]):
        del lines[0]
    if not lines:
        return None

    widths = Counter(len(cells) for _, _, cells in lines)
    width = max(widths, key=lambda size: (widths[size], size))
    max_filled_count = max(_count_filled(cells) for _, _, cells in lines if len(cells) == width)
    index = next(index for index, (_, _, cells) in enumerate(lines) if _can_be_header(cells, max_filled_count))
    _, data_start, first_row = lines[index]
    if index and _are_integers(first_row) and len(lines[index - 1][2]) == 1:
        return None  # one named column, whose decimal commas were taken for delimiters
    table_start = next(start for start, _, cells in lines if len(cells) in (width, len(first_row)))
    rows = [cells for _, _, cells in lines[index + 1 :]]
    first_row = _align_header(first_row, [cells for cells in rows if len(cells) == width], width)
    sample = [cells for cells in rows if len(cells) == len(first_row)]
    return CsvDialect(delimiter, first_row, data_start, table_start, sample, widths[len(first_row)] / len(lines))


def _align_header(header: list[str], rows: list[list[str]], width: int) -> list[str]:
    """Pad or trim the header for trailing delimiters. The reader refuses any other difference in width."""
    if not any(_count_filled(cells[min(width, len(header)) :]) for cells in (header, *rows)):
        return (header + [""] * width)[:width]
    if len(header) == width - 1 and len({cells[0] for cells in rows}) == len(rows) > 4:
        return ["", *header]  # R writes no header cell for its row names
    return header


def _is_comment(cells: list[str], next_cells: list[str]) -> bool:
    first_cell = cells[0].lstrip()
    return first_cell.lower().startswith("sep=") or (first_cell.startswith("#") and len(cells) != len(next_cells))


def _can_be_header(cells: list[str], max_filled_count: int) -> bool:
    has_unnamed_index = len(cells) == 2 and not cells[0]
    return _count_filled(cells) > max_filled_count / 2 or has_unnamed_index


def _are_integers(cells: list[str]) -> bool:
    return all(cell.strip().lstrip("-").isdigit() for cell in cells)


def _is_number(cell: str) -> bool:
    return not math.isnan(parse_float(cell.replace(",", ".")))


def _is_present(cell: str) -> bool:
    return cell.lower() not in MISSING_FEATURE_MARKERS


def _count_filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
