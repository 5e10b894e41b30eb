"""Finds MNIST in the data directory, and downloads missing or corrupt files."""

import gzip
import hashlib
import os
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from sweeper.errors import SweeperError

URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
CHECKSUMS = {  # MD5 of the official .gz, and of its contents
    "train-images-idx3-ubyte": ("f68b3c2dcbeaaa9fbdd348bbdeb94873", "6bbc9ace898e44ae57da46a324031adb"),
    "train-labels-idx1-ubyte": ("d53e105ee54ea40749a09fcbcd1e9432", "a25bea736e30d166cdddb491f175f624"),
    "t10k-images-idx3-ubyte": ("9fb629c4189551a2d022fa330f9573f3", "2646ac647ad5339dbf082846283269ea"),
    "t10k-labels-idx1-ubyte": ("ec29112dd5afa0611ce80d1b7f02629c", "27ae3e4e09519cfbb04c329615203637"),
}


def get_mnist_files() -> dict[str, str]:
    """Return the paths of the four verified files, as `idx.read_files` takes them."""
    directory = Path(os.environ.get("SWEEPER_DATA") or user_cache_path("sweeper")).expanduser() / "mnist"
    return {name.partition("-idx")[0]: str(_get_file(directory, name)) for name in CHECKSUMS}


def _get_file(directory: Path, name: str) -> Path:
    for path in (directory / name, directory / f"{name}.gz"):
        if _is_intact(path, CHECKSUMS[name]):
            return path
    return _download_file(directory / f"{name}.gz", CHECKSUMS[name][0])


def _is_intact(path: Path, checksums: tuple[str, str]) -> bool:
    def has_checksum(open_file: Callable[..., Any]) -> bool:
        with open_file(path, "rb") as file:
            return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() in checksums

    try:
        return has_checksum(open) or has_checksum(gzip.open)
    except OSError, EOFError, zlib.error:
        return False


def _download_file(path: Path, checksum: str) -> Path:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    url = URL + path.name
    is_terminal = sys.stderr.isatty()
    print(f"Downloading {url}", file=sys.stderr)
    try:
        downloader = pooch.HTTPDownloader(progressbar=is_terminal, timeout=30, chunk_size=1 << 16)
        pooch.retrieve(url, f"md5:{checksum}", path.name, path.parent, downloader=downloader)
    except (OSError, ValueError) as error:
        cause = "the download has the wrong checksum" if type(error) is ValueError else str(error)
        raise SweeperError(
            f"{path} is {'corrupt' if os.path.exists(path) else 'missing'}, and downloading {url} failed: "
            f"{cause}. Try again, put the file there yourself, or set SWEEPER_DATA to a writable directory."
        ) from None
    return path
