"""The `data` section of a sweep file, as the data layer receives it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

BUILT_IN = ("digits", "circle", "mnist")
PLACEHOLDERS = {"source": "<data>", "validation": "<validation_data>", "test": "<test_data>"}
"""By key under `data`: the value that stands for rows that a Python caller passes, named after its argument."""

InMemoryRows = Any
"""A DataFrame, or a tuple of the arrays x and y."""


@dataclass(frozen=True)
class Source:
    """Each path is a built-in name, a placeholder, an absolute path or an object-store URI such as s3://bucket/key.

    The fields are the keys of `sweeper.spec.settings.DataSettings`. None selects the inferred or default value.
    """

    source: str
    target: str | None = None
    drop: tuple[str, ...] = ()
    task: Literal["classification", "regression"] | None = None
    validation: float | str | None = None
    """A fraction of the rows, or a path."""
    test: float | str | None = None
    """A fraction of the rows, or a path; 0 means no test rows."""
    group: str | None = None
    """A column name, or "none" to split by row."""
    time: str | None = None
    columns: Mapping[str, Literal["number", "category", "date"]] = field(default_factory=dict)
    header: bool | tuple[str, ...] | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    sheet: str | None = None
    missing: tuple[str, ...] | None = None
    weight: str | None = None
    target_transform: Literal["log"] | None = None
    fold_count: int | None = None
    """The top-level key `folds`."""
    keeps_column_order: bool = False
    """Not a key. Order features as in the file, on which user code can depend, and not by name."""
    in_memory_rows: Mapping[str, InMemoryRows] = field(default_factory=dict, compare=False, repr=False)
    """Not a key. The rows of each placeholder."""
    keeps_raw_rows: bool = False
    """Not a key. Fill `Dataset.raw_rows`."""
