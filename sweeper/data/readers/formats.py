"""Which file extensions belong to which format."""

from pathlib import Path, PurePosixPath

from sweeper.data import filesystem
from sweeper.data.readers import idx

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
UNSUPPORTED_SUFFIXES = (".npy", ".npz", ".pkl", ".pickle", ".h5", ".hdf5", ".feather", ".mat", ".tar", ".tgz")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".data", ".dat", ".arff")


def has_table_suffix(path: str) -> bool:
    """Return whether the name is that of a table, as opposed to an IDX file, which has no fixed extension."""
    name = PurePosixPath(filesystem.get_file_name(path))
    suffix = PurePosixPath(name.stem).suffix if name.suffix in COMPRESSION_SUFFIXES else name.suffix
    return name.suffix == ".zip" or suffix in (*_TEXT_SUFFIXES, *EXCEL_SUFFIXES, *PARQUET_SUFFIXES, *JSON_SUFFIXES)


def list_data_files(directory: Path) -> list[Path]:
    """Return the files that are read when a local `directory` is a source."""
    if idx_files := [path for path in directory.iterdir() if idx.match_file_name(path.name)]:
        return idx_files
    return [
        path
        for path in directory.rglob("*")
        if path.is_file() and not any(part.startswith((".", "_")) for part in path.relative_to(directory).parts)
    ]
