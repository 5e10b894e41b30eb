"""How to read one table file: the source, or a file that is read under the source's schema."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sweeper.data.column_types import ID_NAME_PATTERN
from sweeper.data.number_formats import CODE_NAME_PATTERN
from sweeper.data.source import Source
from sweeper.runtime.schema import ColumnSchema


@dataclass(frozen=True)
class ReadOptions:
    """None selects inference. For a file other than the source, a setting applies only where it fits."""

    is_source: bool = False
    header: bool | Sequence[str] | None = None
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    target: str | None = None
    column_names: Sequence[str] = ()
    """The columns that the schema knows, by which a header is recognized."""
    get_decimals: Callable[[str], str] = lambda name: ".,"
    """Given a column name, the decimal separators with which the reader may convert it; "" keeps the text."""
    weight: str | None = None

    @classmethod
    def for_source(cls, source: Source) -> ReadOptions:
        """Return the options for the training source. Labels, ids and codes stay text."""
        text_names = _fold_names(
            [source.target or "", *(name for name, kind in source.columns.items() if kind != "number")]
        )

        def get_decimals(name: str) -> str:
            is_text = name.casefold() in text_names or ID_NAME_PATTERN.search(name) or CODE_NAME_PATTERN.search(name)
            return "" if is_text else source.decimal or ".,"

        return cls(
            True, source.header, source.delimiter, source.encoding, source.sheet, source.target, (), get_decimals
        )

    @classmethod
    def for_schema(
        cls, columns: dict[str, ColumnSchema], file_options: dict[str, Any], text_names: Iterable[str] = ()
    ) -> ReadOptions:
        """Return the options for a validation, test or prediction file. Only number columns are converted."""
        kept_as_text = _fold_names(text_names)
        decimals = {name: column.get("decimal") or "" for name, column in columns.items()}

        def get_decimals(name: str) -> str:
            return "" if name.casefold() in kept_as_text else decimals.get(name, "")

        return cls(**file_options, column_names=list(columns), get_decimals=get_decimals)

    @property
    def expected_names(self) -> list[str]:
        return [*self.column_names, *([self.target] if self.target else [])]


def _fold_names(names: Iterable[str]) -> set[str]:
    return {name.strip().casefold() for name in names}
