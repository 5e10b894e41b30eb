"""Labelled rows before splitting and encoding, as every reader returns them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from sweeper.data.dataset import Task
from sweeper.data.filesystem import add_path_to_errors
from sweeper.data.source import Source
from sweeper.runtime.encoding import find_columns
from sweeper.runtime.schema import ColumnSchema, Encoding, match_names

ColumnType = Literal["number", "boolean", "date", "category", "unsupported"]


@dataclass(frozen=True)
class RawSplit:
    """A selection of one file's rows. Selecting copies only indices, not rows."""

    path: str
    all_rows: Any
    """An array, or a DataFrame whose index holds the file's row numbers."""
    all_labels: np.ndarray
    """[rows]: numbers, booleans, or str (dtype object or U)."""
    row_indices: np.ndarray
    target: str = "label"

    @classmethod
    def from_rows(cls, path: str, rows: Any, labels: np.ndarray, target: str = "label") -> RawSplit:
        """Return a split that selects every row."""
        return cls(path, rows, labels, np.arange(len(labels)), target)

    def __len__(self) -> int:
        return len(self.row_indices)

    def take(self, indices: np.ndarray | slice) -> RawSplit:
        """Return the split of the rows at `indices` within this one."""
        return replace(self, row_indices=self.row_indices[indices])

    @property
    def rows(self) -> Any:
        return self.all_rows.take(self.row_indices, axis=0)

    @property
    def labels(self) -> np.ndarray:
        return self.all_labels[self.row_indices]

    def get_row_number(self, index: int) -> int:
        """Return the row number in the file, counting from 1, of this split's row `index`."""
        row_index = self.row_indices[index]
        return row_index + 1 if isinstance(self.all_rows, np.ndarray) else self.all_rows.index[row_index]

    def describe_label_location(self, index: int) -> str:
        """Return the file, column and row of label `index`, for error messages."""
        return f"{self.path}: column {self.target!r}, row {self.get_row_number(index)}"


@dataclass(frozen=True)
class RawDataset:
    """The contents of a source before it is split."""

    main: RawSplit
    validation: RawSplit | float = 0.2
    test: RawSplit | float = 0.2
    task: Task | None = None
    encoding: Encoding | None = None
    """Set where the source fixes it; otherwise it is fitted on the training rows."""
    is_ordered: bool = False
    """Keep the row order, and hold out the last rows."""
    column_schemas: dict[str, ColumnSchema] = field(default_factory=dict)
    """For tables: the schema of each column but the target, in file order."""
    target_schema: ColumnSchema = field(default_factory=dict)
    weight_name: str | None = None
    """For tables: the column that `data.weight` names."""
    file_options: dict[str, Any] = field(default_factory=dict)
    """For tables: what a reader needs to read another file like the source. It is stored with the model."""
    source: Source = field(default_factory=lambda: Source(""))
    """The options that it was read with."""

    @property
    def is_table(self) -> bool:
        return not isinstance(self.main.all_rows, np.ndarray)

    @property
    def column_names(self) -> list[str]:
        """Every column but the target, excluded ones too, in file order. Empty for arrays."""
        return list(self.column_schemas)

    @property
    def feature_names(self) -> list[str]:
        """The columns that are not excluded from training."""
        return [name for name in self.column_schemas if self.get_exclusion_reason(name) is None]

    def find_column(self, key: str, name: str) -> str:
        """Return the column that setting `key` calls `name`; it may be the target. Raises InputError."""
        from sweeper.data.raw_table import find_column

        return find_column(self.main.path, self.main.all_rows.columns, key, name)

    def get_column_type(self, name: str) -> ColumnType:
        """Return the inferred or declared type. Text ids, free text and empty columns are categories."""
        return self.column_schemas[name]["kind"]

    def get_exclusion_reason(self, name: str) -> str | None:
        """Return why the column is excluded from training, or None for a feature."""
        return self.column_schemas[name].get("reason")

    def is_declared(self, name: str) -> bool:
        """Return whether `data.columns` lists the column."""
        return name in self._declared_names

    @cached_property
    def _declared_names(self) -> set[str]:
        return set(match_names(self.source.columns, self.column_schemas).values())

    def parse_column(self, name: str, split: RawSplit | None = None) -> Any:
        """Return a column's values for the rows of `split`, by default `main`. Raises InputError.

        Numbers and booleans are float64 and dates float64 days since 1970, with NaN for missing values.
        Categories are a `pandas.Categorical` of strings that compare across files, with "" for missing values.
        """
        from sweeper.runtime.value_parsing import parse_column

        split = self.main if split is None else split
        names = split.all_rows.columns
        with add_path_to_errors(split.path):
            cells = split.all_rows[name if name in names else find_columns([name], names)[name]]
            return parse_column(self.column_schemas[name], cells)[split.row_indices]

    def exclude_column(self, name: str, reason: str) -> RawDataset:
        """Return a copy that does not train on the column. `check` prints "left out: " and `reason`."""
        schemas = self.column_schemas | {name: self.column_schemas[name] | {"reason": reason}}
        return replace(self, column_schemas=schemas)
