"""The operating systems on which sweeper runs."""

import signal

from .errors import SweeperError


def check_platform() -> None:
    """Raise SweeperError on a system without POSIX signals, that is on Windows."""
    if not hasattr(signal, "SIGHUP"):
        raise SweeperError("sweeper runs on Linux and macOS. On Windows, run it in WSL 2.")
