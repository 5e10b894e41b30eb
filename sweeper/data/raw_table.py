"""A table's cells before their types are inferred."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sweeper.data.limits import check_column_count, check_value_count
from sweeper.errors import InputError
from sweeper.runtime.schema import MIN_LONG_ID, match_names
from sweeper.suggestions import find_closest_name

_TOTAL_PATTERN = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_NULLABLE_TYPES = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


@dataclass(frozen=True)
class RawTable:
    """The cells of one table, and what its reader knows about them."""

    path: str
    frame: pd.DataFrame
    """Its index numbers the rows from 1."""
    is_typed: bool = False
    """Whether the source declares its types, so that text that looks like a number is still text."""
    untyped_names: frozenset[str] = frozenset()
    """The exceptions to `is_typed`."""
    has_header: bool = True
    delimiter: str = ","
    decimals: dict[str, str] = field(default_factory=dict)
    """The decimal separator that was seen in each column that the reader converted to float64."""

    @classmethod
    def from_arrow(cls, path: str, table: pa.Table, *, is_typed: bool = False) -> RawTable:
        """Convert `table`, which is unusable afterwards. Raises InputError."""
        if not table.num_rows or not table.num_columns:
            raise InputError(f"{path}: there are no rows under the header.")
        check_column_count(path, table.num_columns)
        check_value_count(path, table.num_rows * table.num_columns)
        names = normalize_names(table.column_names)
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise InputError(
                f"{path}: {count} columns are named {name!r}. Give each a unique name, or set data.header."
            )
        columns = dict(zip(names, table.columns, strict=True))
        del table
        frame = pd.DataFrame({name: _convert_column(columns.pop(name)) for name in names}, copy=False)
        frame.index += 1
        return cls(path, frame, is_typed)

    @classmethod
    def from_frame(cls, path: str, frame: pd.DataFrame) -> RawTable:
        """Return a typed table of `frame`, whose index is ignored. `path` names it in messages."""
        return cls.from_arrow(path, convert_frame(path, frame), is_typed=True)

    def remove_empty_rows(self) -> RawTable:
        """Return the table without the rows whose cells are all empty. Raises InputError if none remains."""
        is_empty = np.ones(len(self.frame), bool)
        for _, cells in self.frame.items():
            is_empty &= (cells.isna() | (cells == "") if cells.dtype == "str" else cells.isna()).to_numpy()
            if not is_empty.any():
                return self
        if is_empty.all():
            raise InputError(f"{self.path}: there are no rows under the header.")
        return replace(self, frame=self.frame[~is_empty])

    def check_data_rows(self) -> None:
        """Raise InputError for a repeated header or a final row of totals, which would be read as data."""
        index = self.frame.index
        text_columns = {name: cells for name, cells in self.frame.items() if cells.dtype == "str"}
        if len(text_columns) == self.frame.shape[1] > 1:
            is_header = np.logical_and.reduce([cells == name for name, cells in text_columns.items()])
            if is_header.any():
                raise InputError(f"{self.path}: row {index[is_header.argmax()]} repeats the header. Remove it.")
        for name, cells in text_columns.items():
            if _TOTAL_PATTERN.fullmatch(str(last := cells.iloc[-1])) and (cells == last).sum() == 1:
                raise InputError(
                    f"{self.path}: column {name!r}, row {index[-1]}: {last!r} marks totals. Remove the row."
                )


def convert_frame(path: str, frame: pd.DataFrame) -> pa.Table:
    """Return the columns of `frame` as an Arrow table. Raises InputError if it is empty."""
    if frame.empty:
        raise InputError(f"{path}: the DataFrame is empty: it has the shape {frame.shape}.")
    columns = []
    for _, cells in frame.items():
        if isinstance(cells.dtype, pd.SparseDtype):
            cells = cells.sparse.to_dense()
        elif isinstance(cells.dtype, pd.CategoricalDtype) and cells.cat.categories.dtype.kind not in "iu":
            cells = cells.cat.rename_categories(str)  # such as the intervals of pandas.cut
        elif isinstance(cells.dtype, pd.PeriodDtype):
            cells = cells.dt.to_timestamp()
        try:
            columns.append(pa.array(cells))
        except pa.ArrowException, OverflowError:  # values of several types, or integers above 64 bits
            columns.append(pa.array(cells.astype("str")))
    return pa.table(columns, names=[*map(str, frame.columns)])


def normalize_names(names: list[str]) -> list[str]:
    """Trim column names, and name the empty ones as pandas does."""
    return [name.strip() or f"Unnamed: {index}" for index, name in enumerate(names)]


def find_column(path: str, names: pd.Index, key: str, name: str) -> str:
    """Return the column that the setting `key` calls `name`. Raises an InputError that suggests another."""
    if name in names:
        return name
    if matches := match_names([name], names):
        return matches[name]
    suggestion = find_closest_name(name, names)
    hint = f"Did you mean {suggestion!r}?" if suggestion else format_names(names)
    raise InputError(f"{path}: {key} names {name!r}, but there is no such column. {hint}")


def format_names(names: pd.Index) -> str:
    """Return a sentence that lists at most 30 column names."""
    quoted = [repr(name[:60]) for name in names]
    return f"The columns are {', '.join(quoted if len(quoted) <= 30 else [*quoted[:15], '…', *quoted[-15:]])}."


def _convert_column(column: pa.ChunkedArray) -> pd.Series:
    """Convert without Python objects where possible, and without reading 64-bit integers as floats."""
    if pa.types.is_decimal(column.type):
        has_long_ids = column.type.scale == 0 and (pc.max(column).as_py() or 0) >= MIN_LONG_ID
        column = column.cast(pa.string())  # the direct cast to float64 is off in the last digit
        if not has_long_ids:
            column = column.cast(pa.float64())
    elif pa.types.is_time(column.type):
        column = column.cast(pa.time32("s"), safe=False).cast(pa.string())
    elif pa.types.is_boolean(column.type) and column.null_count:
        column = column.cast(pa.string())
    return column.to_pandas(date_as_object=False, types_mapper=_NULLABLE_TYPES.get if column.null_count else None)
