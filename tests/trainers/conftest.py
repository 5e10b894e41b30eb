import pytest
import torch

from trainers import optimizers

TORCH_DEVICE_NAMES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


@pytest.fixture(params=["stacked", "fused"])
def optimizer_implementation(request, monkeypatch):
    """Run a test with both optimizer implementations. Test networks are below the fused kernels' size threshold."""
    if request.param == "fused":
        monkeypatch.setattr(optimizers, "_MIN_FUSED_ELEMENT_COUNT", 1)


@pytest.fixture(params=TORCH_DEVICE_NAMES)
def device_name(request, monkeypatch):
    """Blocks are short, so that test problems have several, and a GPU replays its graphs."""
    monkeypatch.setattr("trainers.torch_backend._MAX_BLOCK_STEPS", 2)
    return request.param


@pytest.fixture(params=[*TORCH_DEVICE_NAMES, "kernel"])
def backend_name(request, monkeypatch):
    """Each backend of the built-in network."""
    if request.param == "kernel":
        pytest.importorskip("llvmlite")
    monkeypatch.setattr("trainers.torch_backend._MAX_BLOCK_STEPS", 2)
    return request.param
