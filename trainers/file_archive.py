"""Files by relative path, and their stored form: an uncompressed ZIP archive."""

from __future__ import annotations

import io
import zipfile

Files = dict[str, bytes]


def serialize_files(files: Files) -> bytes:
    """Return `files` as an archive, which is not empty even if they are."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in files.items():
            archive.writestr(zipfile.ZipInfo(path), content)
    return buffer.getvalue()


def deserialize_files(content: bytes) -> Files:
    """Return the files of a result of `serialize_files`."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {path: archive.read(path) for path in archive.namelist()}


def is_archive(content: bytes) -> bool:
    """Return whether `content` is a result of `serialize_files`, and not safetensors."""
    return content.startswith((b"PK\x03\x04", b"PK\x05\x06"))
