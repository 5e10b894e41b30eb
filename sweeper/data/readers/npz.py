"""Reads NumPy archives: x and y, optionally with validation and test arrays beside them."""

import zlib
from dataclasses import replace
from zipfile import BadZipFile, ZipFile

import numpy as np

from sweeper.data import filesystem
from sweeper.data.limits import check_byte_count, check_value_count
from sweeper.data.raw_dataset import RawDataset, RawSplit
from sweeper.data.target_encoding import validate_labels
from sweeper.errors import InputError

ROW_NAMES = ("x", "features", "images", "data", "inputs", "arr_0")
LABEL_NAMES = ("y", "labels", "label", "target", "targets", "arr_1")
SPLIT_AFFIXES = {"train": ("", "train"), "validation": ("val", "valid", "validation"), "test": ("test",)}


def read_npz(path: str, target: str | None) -> RawDataset:
    """Read the training arrays, and the validation and test arrays if there are any."""
    arrays = _read_arrays(path)
    raw_dataset = RawDataset(create_split(path, arrays, target, SPLIT_AFFIXES["train"]))
    if _find_array(arrays, ROW_NAMES, SPLIT_AFFIXES["validation"]):
        raw_dataset = replace(raw_dataset, validation=create_split(path, arrays, target, SPLIT_AFFIXES["validation"]))
    if _find_array(arrays, ROW_NAMES, SPLIT_AFFIXES["test"]):
        raw_dataset = replace(raw_dataset, test=create_split(path, arrays, target, SPLIT_AFFIXES["test"]))
    return raw_dataset


def read_held_out(path: str, target: str | None, key: str) -> RawSplit:
    """Read the archive that `data.<key>` names."""
    return create_split(path, _read_arrays(path), target, (*SPLIT_AFFIXES[key], ""))


def read_unlabelled(path: str) -> np.ndarray:
    """Return the rows of an archive to predict."""
    arrays = _read_arrays(path)
    name = next(iter(arrays)) if len(arrays) == 1 else _find_array(arrays, ROW_NAMES, ("", "test"))
    if name is None:
        raise InputError(f"{path}: name the array of rows x. The file has {', '.join(arrays) or 'none'}.")
    return _validate_rows(path, name, arrays[name])


def _read_arrays(path: str) -> dict[str, np.ndarray]:
    with filesystem.open_file(path) as file:
        try:
            check_byte_count(path, sum(member.file_size for member in ZipFile(file).infolist()))
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return {name: np.asarray(archive[name]) for name in archive.files}
        except (BadZipFile, ValueError, EOFError, zlib.error, MemoryError, RuntimeError) as error:
            raise InputError(
                f"{path}: not a readable .npz file ({error}). Write it with numpy.savez from arrays of "
                "numbers or text; labels.astype(str) converts Python objects."
            ) from None


def _find_array(arrays: dict[str, np.ndarray], stems: tuple[str, ...], affixes: tuple[str, ...]) -> str | None:
    names = {name.lower(): name for name in arrays}
    candidates = (
        name.strip("_").lower()
        for affix in affixes
        for stem in stems
        for name in (f"{stem}_{affix}", f"{affix}_{stem}")
    )
    return next((names[name] for name in candidates if name in names), None)


def create_split(path: str, arrays: dict[str, np.ndarray], target: str | None, affixes: tuple[str, ...]) -> RawSplit:
    """Return the validated rows and labels among `arrays` whose names have one of `affixes`."""
    x_name, y_name = (
        _find_array(arrays, ROW_NAMES, affixes),
        _find_array(arrays, (target,) if target else LABEL_NAMES, affixes),
    )
    if x_name is None or y_name is None:
        suffix = "" if "" in affixes else f"_{affixes[0]}"
        raise InputError(
            f"{path}: needs the arrays x{suffix} and {target or 'y'}{suffix}, but has "
            f"{', '.join(arrays) or 'none'}. Rename them, or name the labels in data.target."
        )
    rows, labels = _validate_rows(path, x_name, arrays[x_name]), arrays[y_name]
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.shape != (len(rows),) or labels.dtype.kind not in "iufbUS":
        raise InputError(
            f"{path}: {y_name} must hold one number or text for each of the {len(rows):,} rows of {x_name}, "
            f"but is {labels.dtype} of shape {labels.shape}."
        )
    if labels.dtype.kind == "S":
        labels = np.strings.decode(labels, errors="replace")
    return validate_labels(RawSplit.from_rows(path, rows, labels, y_name))


def _validate_rows(path: str, name: str, rows: np.ndarray) -> np.ndarray:
    if rows.dtype.kind not in "iufb" or not rows.ndim or not rows.size:
        raise InputError(f"{path}: {name} must hold rows of numbers, but is {rows.dtype} of shape {rows.shape}.")
    check_value_count(path, rows.size)
    rows = rows.astype(rows.dtype.newbyteorder("="), copy=False)
    return rows[:, None] if rows.ndim == 1 else rows
