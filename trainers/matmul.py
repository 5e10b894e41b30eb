"""Matrix products by the faster of torch's two CPU libraries.

torch dispatches all of them to MKL, which runs at half speed on AMD processors. oneDNN does not, but it takes
10 µs to call.
"""

from __future__ import annotations

import torch
from torch import Tensor

_MIN_ONEDNN_MULTIPLICATIONS = 2**21
"""The number of scalar multiplications in one product at which oneDNN becomes faster."""
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def multiply_matrices(a: Tensor, b: Tensor) -> Tensor:
    """Return a [m, k] @ b [k, n]."""
    return _multiply_with_onednn(a, b) if _is_onednn_faster(a, b) else torch.mm(a, b)


def _is_onednn_faster(a: Tensor, b: Tensor) -> bool:
    """Return whether oneDNN supports a @ b and computes it faster than MKL."""
    return (
        a.numel() * b.shape[1] >= _MIN_ONEDNN_MULTIPLICATIONS
        and _HAS_ONEDNN
        and a.dtype == b.dtype == torch.float32
        and a.is_cpu
    )


def _multiply_with_onednn(a: Tensor, b: Tensor) -> Tensor:
    """Return a @ b. oneDNN accepts `b` in either memory order, but would copy a transposed `a`."""
    if a.T.is_contiguous() and not a.is_contiguous() and a.numel() > b.numel() + len(a) * b.shape[1]:
        return _multiply_with_onednn(b.T.contiguous(), a.T).T.contiguous()
    weight = b.T if b.is_contiguous() else b.T.contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(a, weight, None, "none", [], "")
