"""The record that identifies a sweep's validation rows, whatever their encoding."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RowSource:
    """The checksums of one file's rows, in file order."""

    row_count: int
    target: str
    target_checksum: int
    column_checksums: dict[str, int]
    """By column name. An array is the one column "x"."""


@dataclass(frozen=True)
class RowIdentity:
    """The files that the validation rows come from, and which of their rows those are."""

    sources: list[RowSource]
    """One, or with `folds` an array source's training and validation arrays."""
    validation_checksum: int
    """Of the sorted row ids."""
