"""Reads directories of IDX files, the format of MNIST and similar datasets."""

import gzip
import math
import re
import struct
import zlib

import numpy as np

from sweeper.data import filesystem
from sweeper.data.limits import check_value_count
from sweeper.data.raw_dataset import RawDataset, RawSplit
from sweeper.data.readers.builtin import create_array_encoding
from sweeper.errors import InputError

_NAME_PATTERN = re.compile(r"(train|t10k|test)[-_](images|labels)[-_.]idx\d[-_.]\w+(\.gz)?$", re.IGNORECASE)
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def match_file_name(name: str) -> str | None:
    """Return the role of an IDX file, such as "train-images", or None for another name."""
    if name.startswith(".") or not (match := _NAME_PATTERN.search(name)):
        return None
    return f"{match[1]}-{match[2]}".lower().replace("test", "t10k")


def find_files(directory: str) -> dict[str, str]:
    """Map roles to paths; empty if there is no IDX file. Raises InputError for an incomplete set."""
    files: dict[str, str] = {}
    for name, path in filesystem.list_directory(directory).items():
        role = match_file_name(name)
        if role and files.setdefault(role, path).replace(".gz", "") != path.replace(".gz", ""):
            raise InputError(f"{files[role]} and {path} are both {role}. Keep one dataset in a directory.")
    for split in sorted({"train"} | {role.partition("-")[0] for role in files}):
        for role, rank in ((f"{split}-images", 3), (f"{split}-labels", 1)):
            if files and role not in files:
                raise InputError(f"{directory}: the IDX file {role}-idx{rank}-ubyte, or its .gz, is missing.")
    return files


def read_files(files: dict[str, str]) -> RawDataset:
    """Read the paths of train-images and train-labels, and optionally of t10k-images and t10k-labels."""
    train = _read_split(files["train-images"], files["train-labels"])
    test = _read_split(files["t10k-images"], files["t10k-labels"]) if "t10k-images" in files else 0.0
    images = train.all_rows
    encoding = create_array_encoding(images.shape[1:], 255.0) if images.dtype == np.uint8 else None
    return RawDataset(train, 1 / 6, test, "classification", encoding, is_ordered=True)


def read_array(path: str) -> np.ndarray:
    """Read one IDX file, which may be gzip-compressed."""
    with filesystem.open_file(path) as file:
        stream = gzip.GzipFile(fileobj=file) if filesystem.get_suffix(path) == ".gz" else file
        try:
            padding, dtype_code, rank = struct.unpack(">HBB", stream.read(4))
            if padding or dtype_code not in _DTYPES or not 1 <= rank <= 4:
                raise InputError(f"{path}: not an IDX file; its first four bytes are invalid.")
            shape = struct.unpack(f">{rank}I", stream.read(4 * rank))
            check_value_count(path, math.prod(shape))
            dtype = np.dtype(_DTYPES[dtype_code])
            byte_count = math.prod(shape) * dtype.itemsize
            body = bytearray()
            # In blocks, so that a corrupt header allocates no memory.
            while len(body) <= byte_count and (block := stream.read(1 << 24)):
                body += block
        except struct.error, EOFError, zlib.error:
            raise InputError(f"{path}: the file is truncated or corrupt. Download it again.") from None
    if not byte_count:
        raise InputError(f"{path}: the file holds no values; its shape is {shape}.")
    if len(body) != byte_count:
        raise InputError(
            f"{path}: the file is {'shorter' if len(body) < byte_count else 'longer'} than the shape {shape} "
            "in its header. Download it again."
        )
    return np.frombuffer(body, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _read_split(images_path: str, labels_path: str) -> RawSplit:
    images, labels = read_array(images_path), read_array(labels_path)
    if labels.ndim != 1 or labels.dtype.kind == "f":
        raise InputError(f"{labels_path}: labels must be one integer per image.")
    if images.ndim < 2 or len(images) != len(labels):
        raise InputError(
            f"{images_path} has the shape {images.shape}, but {labels_path} labels {len(labels):,} images."
        )
    return RawSplit.from_rows(images_path, images, labels.astype(np.int64))
