"""Formats predictions as CSV with Arrow's kernels, which are several times faster than `DataFrame.to_csv`."""

from collections.abc import Iterator

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..results.presentation.spreadsheet import escape_formula

_CHUNK_CELL_COUNT = 1_000_000


def generate_csv(table: pd.DataFrame, delimiter: str = ",") -> Iterator[str]:
    """Yield consecutive parts of a CSV file in which no text cell or column name is a spreadsheet formula."""
    yield delimiter.join(_format_text(str(name), delimiter) for name in table) + "\n"
    missing_text = '""' if table.shape[1] == 1 else ""  # readers skip an empty line
    chunk_row_count = max(1, _CHUNK_CELL_COUNT // table.shape[1])
    for start in range(0, len(table), chunk_row_count):
        columns = [_format_column(cells, delimiter) for _, cells in table.iloc[start : start + chunk_row_count].items()]
        lines = pc.binary_join_element_wise(*columns, delimiter, null_handling="replace", null_replacement=missing_text)
        yield "\n".join(lines.to_pylist()) + "\n"


def _format_column(cells: pd.Series, delimiter: str) -> pa.Array:
    if cells.dtype.kind in "iu":
        return pa.array(cells).cast(pa.string())
    if cells.dtype.kind == "f":
        texts = pa.array(cells).cast(pa.string())
        is_integral = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))
        return pc.if_else(is_integral, pc.binary_join_element_wise(texts, ".0", ""), texts)
    codes, values = cells.astype("str").factorize()
    texts = pa.array([_format_text(value, delimiter) for value in values.tolist()], pa.string())
    return texts.take(pa.array(codes, mask=codes < 0))


def _format_text(text: str, delimiter: str) -> str:
    text = escape_formula(text)
    needs_quotes = delimiter in text or '"' in text or "\n" in text or "\r" in text
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text
