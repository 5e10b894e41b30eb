"""Selects the reader for a source, and applies or refuses its options. Arrays are read without pandas."""

from dataclasses import replace

from sweeper.data import filesystem
from sweeper.data.raw_dataset import RawDataset, RawSplit
from sweeper.data.readers import builtin, idx, in_memory, npz
from sweeper.data.readers.mnist import get_mnist_files
from sweeper.data.source import BUILT_IN, PLACEHOLDERS, Source
from sweeper.errors import InputError

_TABLE_KEYS = (
    "drop",
    "weight",
    "group",
    "time",
    "columns",
    "header",
    "delimiter",
    "decimal",
    "encoding",
    "sheet",
    "missing",
)


def read_dataset(source: Source, seed: int) -> RawDataset:
    """Read `source` and its validation and test files. Raises InputError for invalid data or options."""
    if source.fold_count and source.validation is not None:
        remedy = "Append the file's rows to data.source, and remove" if isinstance(source.validation, str) else "Remove"
        raise InputError(
            f"folds validates on every row outside the test split, so it cannot use data.validation. "
            f"{remedy} data.validation; or remove folds."
        )
    raw_dataset = _read_source(source, seed)
    if raw_dataset.task and source.task not in (None, raw_dataset.task):
        raise InputError(f"{source.source}: the labels are classes, so remove data.task.")
    return replace(
        raw_dataset,
        validation=_read_held_out(source, raw_dataset, "validation"),
        test=_read_held_out(source, raw_dataset, "test"),
        task=raw_dataset.task or source.task,
        source=source,
    )


def release_memory() -> None:
    """Return the memory that Arrow's allocators retain after reading a table to the operating system."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()


def _read_source(source: Source, seed: int) -> RawDataset:
    path = source.source
    if path in BUILT_IN:
        _check_unused_keys(source, "target", *_TABLE_KEYS)
        if path == "mnist":
            return idx.read_files(get_mnist_files())
        return builtin.load_digits() if path == "digits" else builtin.generate_circle(seed)
    if path in PLACEHOLDERS.values():
        if not in_memory.is_table(in_memory.get_rows(source, path)):
            _check_unused_keys(source, "target", *_TABLE_KEYS)
        return in_memory.read_source(source)
    if filesystem.get_suffix(path) == ".npz":
        _check_unused_keys(source, *_TABLE_KEYS)
        return npz.read_npz(path, source.target)
    if filesystem.is_directory(path) and (files := idx.find_files(path)):
        _check_unused_keys(source, "target", *_TABLE_KEYS)
        return idx.read_files(files)
    from sweeper.data.readers.table_files import read_table_dataset

    return read_table_dataset(source)


def _check_unused_keys(source: Source, *keys: str) -> None:
    if configured := [f"data.{key}" for key in keys if getattr(source, key) not in (None, (), {}, "none")]:
        raise InputError(f"{source.source} has no named columns, so remove {' and '.join(configured)}.")


def _read_held_out(source: Source, raw_dataset: RawDataset, key: str) -> RawSplit | float:
    """Return the rows or the fraction for `key`, which is "validation" or "test"."""
    configured, default = getattr(source, key), getattr(raw_dataset, key)
    if configured is None:
        return default
    if not isinstance(configured, str):
        if configured and isinstance(default, RawSplit):
            raise InputError(f"{source.source} has its own {key} rows, so remove data.{key}.")
        return configured
    if configured == source.source:
        raise InputError(f"data.{key} is the training file itself. Give a fraction or another file.")
    if configured in PLACEHOLDERS.values():
        if raw_dataset.is_table != in_memory.is_table(in_memory.get_rows(source, configured)):
            expected = "a DataFrame" if raw_dataset.is_table else "a pair of arrays"
            raise InputError(f"{configured} must be {expected}, like {source.source}.")
        return in_memory.read_held_out(source, raw_dataset, key)
    if raw_dataset.is_table == (filesystem.get_suffix(configured) == ".npz"):
        expected = "a table" if raw_dataset.is_table else "a .npz file"
        raise InputError(f"{configured}: for {source.source}, data.{key} must be a fraction or {expected}.")
    if not raw_dataset.is_table:
        return npz.read_held_out(configured, source.target, key)
    from sweeper.data.readers.table_files import read_held_out_table

    return read_held_out_table(configured, raw_dataset, key)
