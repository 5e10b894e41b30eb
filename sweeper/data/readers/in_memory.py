"""Reads a DataFrame or arrays that a Python caller passes, with the same checks as a file's content."""

import io
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from sweeper.data.raw_dataset import RawDataset, RawSplit
from sweeper.data.readers import npz
from sweeper.data.source import InMemoryRows, Source
from sweeper.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_DEFAULT_TARGET_NAME = "target"


def convert_rows(argument_name: str, value: Any, target: str | None) -> tuple[InMemoryRows, str | None]:
    """Return the rows of a DataFrame or of a pair (x, y), and the name of their target. Raises InputError.

    `target` is `data.target`. The rows of x and y are matched by position.
    """
    if (frame := as_dataframe(value)) is not None:
        return frame, target
    if not (isinstance(value, tuple | list) and len(value) == 2):
        raise InputError(
            f"{argument_name} must be a DataFrame or a pair (x, y), not {type(value).__name__}. "
            "A file's path belongs in the sweep's data section."
        )
    x, y = value
    if (frame := as_dataframe(x)) is None:
        x, y = convert_array(f"{argument_name}: x", x), convert_array(f"{argument_name}: y", y, allows_text=True)
        return (x, y), None
    import pandas as pd

    if np.shape(y) not in ((len(frame),), (len(frame), 1)):
        raise InputError(
            f"{argument_name}: y must hold one value for each of the {len(frame):,} rows of x, "
            f"but has the shape {np.shape(y)}."
        )
    labels = pd.DataFrame(y).iloc[:, 0]
    name = target or (labels.name if isinstance(labels.name, str) else find_unused_name(_DEFAULT_TARGET_NAME, frame))
    if name in frame.columns:
        raise InputError(f"{argument_name}: x contains the target {name!r}. Drop that column from x, or rename y.")
    return frame.reset_index(drop=True).assign(**{name: labels.array}), name


def as_dataframe(value: Any) -> pd.DataFrame | None:
    """Return a pandas, Polars or Arrow table as a pandas DataFrame, and None for any other value."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.DataFrame):
        return value
    return value.to_pandas() if hasattr(value, "to_pandas") and hasattr(value, "columns") else None


def convert_array(description: str, value: Any, allows_text: bool = False) -> np.ndarray:
    """Return `value` as an array without Python objects. Raises InputError."""
    if hasattr(value, "toarray"):
        raise InputError(f"{description} is a sparse matrix, which is not supported. Convert it with toarray().")
    try:
        array = np.asarray(value)
        if array.dtype == object:
            is_text = allows_text and any(isinstance(cell, str) for cell in array.flat)
            array = np.where(_mask_missing(array), "", array).astype(str) if is_text else array.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise InputError(f"{description} is not an array of numbers ({error}). Pass a DataFrame for text.") from error
    return array


def find_unused_name(name: str, frame: pd.DataFrame) -> str:
    """Return `name`, with underscores appended until no column of `frame` has it in any case."""
    used_names = {str(column).strip().casefold() for column in frame.columns}
    while name.casefold() in used_names:
        name += "_"
    return name


def is_table(rows: InMemoryRows) -> bool:
    """Return whether `rows` is a DataFrame."""
    return not isinstance(rows, tuple)


def get_rows(source: Source, name: str) -> InMemoryRows:
    """Return the rows of the placeholder `name`. Raises InputError if the caller passed none."""
    if name not in source.in_memory_rows:
        raise InputError(
            f"{name} stands for rows that were passed from Python, which are not stored. Pass them again, as in "
            f"sweeper.run(sweep, {name.strip('<>')}=frame), or replace {name} with a file."
        )
    return source.in_memory_rows[name]


def read_source(source: Source) -> RawDataset:
    """Return the raw dataset of the placeholder `source.source`."""
    if not is_table(rows := get_rows(source, source.source)):
        return RawDataset(_create_array_split(source.source, rows))
    from sweeper.data.tables import build_raw_dataset

    return build_raw_dataset(rows, source)


def read_held_out(source: Source, raw_dataset: RawDataset, key: str) -> RawSplit:
    """Return the rows of the placeholder in `data.<key>`, under the schema of `raw_dataset`."""
    name = getattr(source, key)
    if not is_table(rows := get_rows(source, name)):
        return _create_array_split(name, rows)
    from sweeper.data.raw_table import RawTable
    from sweeper.data.tables import build_held_out_split

    return build_held_out_split(RawTable.from_frame(name, rows), raw_dataset, key)


def serialize_rows(name: str, rows: InMemoryRows) -> tuple[str, bytes]:
    """Return the suffix and the content of a file that is read as the same dataset as `rows`."""
    buffer = io.BytesIO()
    if not is_table(rows):
        np.savez(buffer, x=rows[0], y=rows[1])
        return ".npz", buffer.getvalue()
    from pyarrow import parquet

    from sweeper.data.raw_table import convert_frame

    parquet.write_table(convert_frame(name, rows), buffer)
    return ".parquet", buffer.getvalue()


def _create_array_split(name: str, rows: InMemoryRows) -> RawSplit:
    return npz.create_split(name, dict(zip("xy", rows, strict=True)), None, ("",))


def _mask_missing(array: np.ndarray) -> np.ndarray:
    import pandas as pd

    return pd.isna(array)
