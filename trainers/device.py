"""Device configuration, GPU health checks, and the memory limit of a pack."""

from __future__ import annotations

import torch

_COPIES_PER_WEIGHT = 8
"""The weight, two moments and the best epoch's weight, doubled while members are being removed."""
_memory_fraction = 1.0


def get_gpu_error(index: int = 0) -> str | None:
    """Return why torch cannot compute on the visible GPU `index`, or None if it can.

    It runs kernels, because a GPU that is too old for the build of torch is still reported as available.
    A GPU that is only full or busy counts as usable.
    """
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA"
    try:
        ones = torch.ones(2, 2, device=f"cuda:{index}")
        (ones @ ones).sum().item()
    except Exception as error:  # torch's lazy initialization raises several types
        message = str(error).strip().partition("\n")[0]
        is_temporary = any(text in message for text in ("out of memory", "ALLOC_FAILED", "busy or unavailable"))
        return None if is_temporary else message or type(error).__name__
    return None


def is_cuda_context_healthy() -> bool:
    """Return False if an earlier error, such as a device-side assert, makes this process's CUDA calls fail.

    Only a new process recovers from that. It does not initialize CUDA.
    """
    if not torch.cuda.is_initialized():
        return True
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def configure_device(thread_count: int, gpu_fraction: float) -> torch.device:
    """Set this process's thread count and GPU memory limit. Return the GPU if it is usable, else the CPU."""
    global _memory_fraction
    torch.set_num_threads(thread_count)
    torch.set_flush_denormal(True)  # decaying weights would otherwise slow arithmetic many times over
    if not gpu_fraction or get_gpu_error() is not None:
        return torch.device("cpu")
    # Ray does not enforce a fractional GPU's memory limit, and TF32 would make a result depend on the device.
    torch.cuda.set_per_process_memory_fraction(_memory_fraction := float(gpu_fraction))
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda")


def compute_member_limit(device: torch.device | str, member_bytes: int) -> int | None:
    """Return how many members fit in half of this process's free GPU memory, or None on a CPU.

    The other half is reserved for activations.
    """
    if torch.device(device).type != "cuda":
        return None
    limit_bytes = torch.cuda.get_device_properties(device).total_memory * _memory_fraction
    free_bytes = limit_bytes - torch.cuda.memory_allocated(device)
    return max(1, int(free_bytes / 2 / (_COPIES_PER_WEIGHT * member_bytes)))
