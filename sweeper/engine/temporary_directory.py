"""The temporary directory of a run. If the driver is killed, the sweep's next run removes it."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_MAX_PARENT_PATH_LENGTH = 20
"""Ray creates Unix sockets in the directory, and their paths are limited to about 100 bytes."""
_OWNER_FILE_NAME = "owner.txt"


@contextmanager
def create_temporary_directory(marker_file: Path) -> Iterator[Path]:
    """Yield a new directory, whose path `marker_file` holds meanwhile. The caller must hold the driver lock.

    The directory that an existing `marker_file` names is removed only if it was created for the same sweep
    directory. That is identified by device and inode, which a rename keeps and a copy does not.
    """
    status = marker_file.parent.stat()
    owner_id = f"{status.st_dev}:{status.st_ino}"
    with suppress(OSError, ValueError):
        previous_directory = Path(marker_file.read_text())
        if (previous_directory / _OWNER_FILE_NAME).read_text() == owner_id:
            shutil.rmtree(previous_directory, ignore_errors=True)
    marker_file.unlink(missing_ok=True)  # in a copy, it may be a hard link to the original's
    parent = tempfile.gettempdir()
    directory = Path(
        tempfile.mkdtemp(prefix="sweeper-", dir=parent if len(parent) <= _MAX_PARENT_PATH_LENGTH else "/tmp")
    )
    try:
        (directory / _OWNER_FILE_NAME).write_text(owner_id)
        marker_file.write_text(str(directory))
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        marker_file.unlink(missing_ok=True)
