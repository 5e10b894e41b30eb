"""The process-wide settings of a worker, and whether its process can run another job."""

import ctypes
import gc
import re
import sys

import psutil

from .worker_status import StatusFile

MAX_LEAKED_BYTES = 256 * 2**20
_FATAL_ERROR_PATTERN = re.compile(r"CUDA error|cudaError|device-side assert|CU(BLAS|DNN)_STATUS_|\bMemoryError\b")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class HostProcess:
    """A process that belongs to the caller. The worker changes nothing in it, and cannot have it replaced."""

    needs_restart = False

    def tune_allocator(self) -> None:
        """Prepare the memory allocator for large temporary tensors."""

    def set_request_index(self, index: int) -> None:
        """Publish the index of the running fit request, or -1 for all of them."""

    def set_snapshot_directory(self, directory: str) -> None:
        """Publish the prefix that the project's files have in this process's stack."""

    def check_health(self, error: str) -> None:
        """Set `needs_restart` if the work that just ended, with this error or "", has damaged the process."""


class DedicatedProcess(HostProcess):
    """A process that exists for one worker."""

    def __init__(self, status_file: StatusFile, runs_user_code: bool) -> None:
        self._status_file, self._runs_user_code = status_file, runs_user_code
        self._process = psutil.Process()
        self._libc = ctypes.CDLL(None)
        self._baseline_bytes: int | None = None

    def tune_allocator(self) -> None:
        # By default glibc returns large blocks to the system, and pays page faults for each new one.
        if hasattr(self._libc, "mallopt"):
            self._libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
            self._libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)

    def set_request_index(self, index: int) -> None:
        self._status_file.set_request_index(index)

    def set_snapshot_directory(self, directory: str) -> None:
        self._status_file.set_snapshot_directory(directory)

    def check_health(self, error: str) -> None:
        self.needs_restart = (
            self.needs_restart
            or bool(_FATAL_ERROR_PATTERN.search(error))
            or not _is_cuda_healthy()
            or (self._runs_user_code and self._has_leaked())
        )

    def _has_leaked(self) -> bool:
        """The first job sets the baseline, which therefore includes the imports and the data."""
        if self._baseline_bytes is None:
            self._trim_heap()
            self._baseline_bytes = self._measure_memory()
        if self._measure_memory() - self._baseline_bytes < MAX_LEAKED_BYTES:
            return False
        gc.collect()
        self._trim_heap()
        return self._measure_memory() - self._baseline_bytes >= MAX_LEAKED_BYTES

    def _trim_heap(self) -> None:
        if hasattr(self._libc, "malloc_trim"):
            self._libc.malloc_trim(0)

    def _measure_memory(self) -> int:
        """Return the private resident bytes, plus those of torch's tensors on the GPU."""
        memory = self._process.memory_info()
        torch = sys.modules.get("torch")
        gpu_bytes = torch.cuda.memory_allocated() if torch and torch.cuda.is_initialized() else 0
        return memory.rss - getattr(memory, "shared", 0) + gpu_bytes


def _is_cuda_healthy() -> bool:
    if "torch" not in sys.modules:
        return True
    from trainers.device import is_cuda_context_healthy

    return is_cuda_context_healthy()
