"""The size limits of the data, all of which is held in memory."""

from sweeper.errors import InputError

MAX_FILE_BYTES = 10 * 10**9
MAX_VALUES = 10**9
MAX_COLUMNS = 20_000
MAX_CLASSES = 10_000


def check_byte_count(path: str, byte_count: int) -> None:
    """Raise InputError if a file, or its decompressed content, exceeds MAX_FILE_BYTES."""
    if byte_count > MAX_FILE_BYTES:
        raise InputError(
            f"{path}: the content exceeds the limit of {MAX_FILE_BYTES / 1e9:g} GB. Use fewer rows or columns."
        )


def check_value_count(path: str, value_count: int) -> None:
    """Raise InputError if `value_count` exceeds MAX_VALUES."""
    if value_count > MAX_VALUES:
        raise InputError(
            f"{path}: {value_count:,} values exceed the limit of {MAX_VALUES:,}. Use fewer rows or columns."
        )


def check_column_count(path: str, column_count: int) -> None:
    """Raise InputError if `column_count` exceeds MAX_COLUMNS."""
    if column_count > MAX_COLUMNS:
        raise InputError(f"{path}: {column_count:,} columns exceed the limit of {MAX_COLUMNS:,}.")
