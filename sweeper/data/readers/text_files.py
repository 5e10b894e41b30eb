"""Decompresses a file and converts its text to UTF-8, in memory."""

import codecs
import csv
import io
import lzma
import zlib
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any
from zipfile import BadZipFile, ZipFile

import pyarrow as pa

from sweeper.data.limits import check_byte_count
from sweeper.data.readers.read_options import ReadOptions
from sweeper.errors import InputError

BLOCK_BYTES = 1 << 22
_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


def decompress_file(path: str, name: str, file: pa.NativeFile) -> tuple[str, pa.NativeFile]:
    """Return the name and the content of the file inside the compressed `file`, which is called `name`."""
    suffix, name = PurePosixPath(name).suffix, PurePosixPath(name).stem
    try:
        stream: Any
        if suffix == ".zip":
            archive = ZipFile(io.BytesIO(file.read()))
            name = _find_archive_member(path, archive)
            stream = archive.open(name)
        elif suffix == ".xz":
            stream = lzma.LZMAFile(file)  # noqa: SIM115  `file` is closed by the caller
        else:
            stream = pa.CompressedInputStream(file, _ARROW_CODECS[suffix])
        return name.lower(), _copy_to_memory(path, _read_blocks(stream))
    except (OSError, BadZipFile, lzma.LZMAError, EOFError, zlib.error, RuntimeError) as error:
        raise InputError(f"{path}: not a readable {suffix} file: {error}") from None


def convert_to_utf8(path: str, file: pa.NativeFile, options: ReadOptions) -> pa.NativeFile:
    """Return `file` or a UTF-8 copy of it, at its start."""
    try:
        encoding = options.encoding and codecs.lookup(options.encoding).name
        if not (encoding and options.is_source):
            encoding = _detect_encoding(path, file, encoding or "cp1252")
        file.seek(0)
        if encoding == "utf-8":
            return file
        b"\0\0\0\0".decode(encoding, "ignore")  # raises LookupError for a codec that is not for text
        return _copy_to_memory(path, map(str.encode, codecs.iterdecode(_read_blocks(file), encoding)))
    except LookupError:
        raise InputError(f"data.encoding must be an encoding such as latin-1, not {options.encoding!r}.") from None
    except UnicodeError as error:
        raise InputError(f"{path}: cannot be decoded: {error}. Set data.encoding to its encoding.") from None


def write_csv(path: str, rows: Iterable[Iterable[str]]) -> pa.NativeFile:
    """Return an in-memory CSV file of `rows`."""
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return _copy_to_memory(path, [text.getvalue().encode()])


def _detect_encoding(path: str, file: pa.NativeFile, legacy_encoding: str) -> str:
    """Return the first of UTF-8, UTF-16 and `legacy_encoding` that decodes the first non-ASCII block."""
    sample = next((block for block in _read_blocks(file) if not block.isascii()), None)
    if sample is None:
        return "utf-8"
    from charset_normalizer import from_bytes

    if len(sample) == BLOCK_BYTES:  # the block can end inside a character
        sample = sample[: len(sample.rstrip(bytes(range(128, 256)))) // 2 * 2]
        sample = sample if sample[-1:].isascii() else sample[: sample.rfind(b"\n") + 1]
    encodings = ["utf-8", "utf-16", legacy_encoding]
    # A table is not prose, so no encoding is rejected for producing unlikely text.
    matches = from_bytes(sample, cp_isolation=encodings, threshold=float("inf"), preemptive_behaviour=False)
    valid_encodings = {codecs.lookup(name).name for match in matches for name in match.could_be_from_charset}
    if encoding := next((name for name in encodings if name in valid_encodings), None):
        return encoding
    raise InputError(f"{path}: not UTF-8, UTF-16 or Windows-1252 text. If it is text, set data.encoding.")


def _find_archive_member(path: str, archive: ZipFile) -> str:
    names = [
        name
        for name in archive.namelist()
        if not name.endswith("/") and not any(part.startswith((".", "__MACOSX")) for part in name.split("/"))
    ]
    if len(names) != 1:
        raise InputError(
            f"{path}: a .zip file must contain one table, but this contains {', '.join(names[:10]) or 'no file'}. "
            "Extract the table and give its path."
        )
    return names[0]


def _read_blocks(stream: Any) -> Iterator[bytes]:
    while block := stream.read(BLOCK_BYTES):
        yield block


def _copy_to_memory(path: str, blocks: Iterable[bytes]) -> pa.NativeFile:
    """Copy into an Arrow buffer, which Arrow's threads can read and release without the GIL."""
    output = pa.BufferOutputStream()
    for block in blocks:
        output.write(block)
        check_byte_count(path, output.tell())
    return pa.BufferReader(output.getvalue())
