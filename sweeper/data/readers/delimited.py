"""Reads delimited text a block at a time, so that plain numbers are never all in memory as text."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from sweeper.data.limits import check_column_count, check_value_count
from sweeper.data.number_formats import (
    MAX_NUMERIC_CODES,
    NONCANONICAL_PATTERN,
    ZERO_PADDED_PATTERN,
    has_decimal_evidence,
)
from sweeper.data.raw_table import RawTable, normalize_names
from sweeper.data.readers.csv_dialect import CsvDialect, infer_dialect, resolve_header, split_lines
from sweeper.data.readers.read_options import ReadOptions
from sweeper.data.readers.text_files import write_csv
from sweeper.errors import InputError
from sweeper.runtime.number_parsing import cast_plain_numbers, mask_missing, match_pattern
from sweeper.runtime.schema import MIN_LONG_ID, MISSING_FEATURE_MARKERS

BLOCK_BYTES = 1 << 22


@dataclass
class _ColumnReader:
    """Collects one column, as float64 while that loses nothing that type inference needs."""

    decimals: str
    """The decimal separators that are still possible; "" once the column is text."""
    has_evidence: bool = False
    """Whether a cell has shown the decimal separator, which is then the only one in `decimals`."""
    chunks: list[pa.Array] = field(default_factory=list)

    def append_cells(self, cells: pa.Array) -> None:
        numbers = self._convert_cells(cells) if self.decimals else None
        if numbers is None:
            self.decimals = ""
        self.chunks.append(pc.utf8_trim_whitespace(cells) if numbers is None else numbers)

    def _convert_cells(self, cells: pa.Array) -> pa.Array | None:
        decimal = self.decimals[0]
        if (numbers := cast_plain_numbers(cells, decimal)) is None:
            cells = mask_missing(cells, MISSING_FEATURE_MARKERS)
            for decimal in self.decimals:
                if (numbers := cast_plain_numbers(cells, decimal)) is not None:
                    break
            else:
                return None
        # The search in the bytes is faster, but they can include those of missing cells.
        may_have_decimal = not self.has_evidence and decimal.encode() in _get_bytes(cells).tobytes()
        if may_have_decimal and pc.any(pc.match_substring(cells, decimal)).as_py():
            if not has_decimal_evidence(cells, decimal):
                return None  # other columns decide what 1.234 means
            self.decimals, self.has_evidence = decimal, True
        if (np.abs(numbers.to_numpy(zero_copy_only=False)) >= MIN_LONG_ID).any() or _has_zero_padding(cells):
            return None
        return None if _may_have_colliding_codes(cells) else numbers


def read_delimited(path: str, file: pa.NativeFile, options: ReadOptions) -> RawTable:
    """Read a UTF-8 `file`. Each column is float64 or trimmed text."""
    head = file.read(BLOCK_BYTES)
    if len(head) == BLOCK_BYTES:
        head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
    if b"\0" in head[:4]:
        raise InputError(f"{path}: not UTF-8 text. If it is UTF-16, set data.encoding to utf-16-le or utf-16-be.")
    dialect = infer_dialect(path, head.decode("utf-8-sig", "replace"), options)
    if dialect.delimiter == " ":  # Arrow takes one character per delimiter
        file.seek(0)
        file = write_csv(path, split_lines(file.read().decode("utf-8-sig", "replace"), " "))
        return read_delimited(path, file, replace(options, delimiter=","))
    check_column_count(path, len(dialect.first_row))
    assigned_names = resolve_header(path, dialect, options)
    names = normalize_names(assigned_names or dialect.first_row)
    skipped_line_count = dialect.line_count_above_table if assigned_names else dialect.line_count_above_data

    readers = [_ColumnReader(options.get_decimals(name)) for name in names]
    while True:
        for block in _read_blocks(path, file, dialect, skipped_line_count):
            for reader, cells in zip(readers, block.columns, strict=True):
                reader.append_cells(cells)
        if not readers[0].chunks:
            raise InputError(f"{path}: there are no rows under the header.")
        if all(reader.chunks[0].type == reader.chunks[-1].type for reader in readers):
            break
        # A column became text after its first block, so its earlier cells are needed as written.
        readers = [_ColumnReader(reader.decimals, reader.has_evidence) for reader in readers]

    _check_closed_quote(path, file, pa.chunked_array(readers[-1].chunks))
    decimals = {
        name: reader.decimals
        for name, reader in zip(names, readers, strict=True)
        if reader.has_evidence and reader.decimals
    }
    table = RawTable.from_arrow(path, pa.table([pa.chunked_array(readers.pop(0).chunks) for _ in names], names=names))
    return replace(table, has_header=not assigned_names, delimiter=dialect.delimiter, decimals=decimals)


def _has_zero_padding(cells: pa.Array) -> bool:
    """Match the pattern only against cells whose first bytes are 0 and a digit; matching all is slow."""
    offsets, content = _get_offsets(cells), _get_bytes(cells)
    (indices,) = np.nonzero(np.diff(offsets) > 1)
    starts = offsets[indices] - offsets[0]
    indices = indices[(content[starts] == ord("0")) & (content[starts + 1] >= ord("0"))]
    return bool(len(indices) and match_pattern(cells.take(indices), ZERO_PADDED_PATTERN).any())


def _may_have_colliding_codes(cells: pa.Array) -> bool:
    """Return whether there are few distinct cells, and one is spelled like 1E2 or 250.00."""
    if len(pc.unique(cells[:200])) > MAX_NUMERIC_CODES + 1:  # one can be null
        return False
    content = _get_bytes(cells).tobytes().lower()
    return (b"." in content or b"e" in content) and bool(match_pattern(pc.unique(cells), NONCANONICAL_PATTERN).any())


def _get_offsets(cells: pa.StringArray) -> np.ndarray:
    return np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1, 4 * cells.offset)


def _get_bytes(cells: pa.StringArray) -> np.ndarray:
    offsets = _get_offsets(cells)
    return np.frombuffer(cells.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def _read_blocks(path: str, file: Any, dialect: CsvDialect, skipped_line_count: int) -> Iterator[pa.RecordBatch]:
    names = [str(index) for index in range(len(dialect.first_row))]
    invalid_rows = []

    def handle_invalid_row(row: Any) -> str:
        if not row.text.strip(dialect.delimiter + " \t"):
            return "skip"
        invalid_rows.append(row)
        return "error"

    file.seek(0)
    row_count = 0
    try:
        for block in csv.open_csv(
            file,
            csv.ReadOptions(
                use_threads=False, block_size=BLOCK_BYTES, skip_rows=skipped_line_count, column_names=names
            ),
            csv.ParseOptions(
                delimiter=dialect.delimiter, newlines_in_values=True, invalid_row_handler=handle_invalid_row
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ):
            row_count += len(block)
            check_value_count(path, row_count * len(names))
            yield block
    except pa.ArrowInvalid as error:
        if invalid_rows:
            row = invalid_rows[0]
            raise InputError(
                f"{path}: row {row.number - skipped_line_count} has {row.actual_columns} cells where the header has "
                f"{len(names)}: {row.text[:60]!r}. Remove it, quote cells that contain {dialect.delimiter!r}, or "
                "set data.delimiter."
            ) from None
        if dialect.sample:
            raise InputError(f"{path}: not readable: {error}. Close every quote, and check data.encoding.") from None


def _check_closed_quote(path: str, file: Any, last_column: pa.ChunkedArray) -> None:
    """Arrow reads everything after an unclosed quote in the last column as one cell."""
    file.seek(max(0, file.size() - 64))
    if "\n" in str(last_column[-1]).strip() and b'"' not in file.read():
        raise InputError(f"{path}: row {len(last_column)} opens a quote that is never closed.")
