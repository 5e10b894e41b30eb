"""Device handling. Meta tensors raise on any operation with a host tensor, and on any read of a value."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.trainers.test_equality import draw_random_pack
from tests.trainers.test_module_network import BranchingModule, build_dense_module
from tests.trainers.toy_problems import assert_same_curve, make_problem, make_resume_request
from trainers import device
from trainers.backend import is_torch_faster
from trainers.interface import FitRequest, PackTooLargeError
from trainers.metrics import METRICS, list_epoch_metrics

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("seed", range(8))
def test_training_and_validation_make_no_transfer_to_host(seed):
    problem, configurations = draw_random_pack(seed)
    trainer = problem.make_trainer([FitRequest(params, 1) for params in configurations], device="meta")
    train_metrics = trainer._folds.train_epoch_(1)
    predictions = trainer._folds.predict_validation_rows([fit.ensemble for fit in trainer._fits], False)
    scores = [
        METRICS[name](predictions, trainer._y, problem.problem, trainer._row_weights)
        for name in list_epoch_metrics(problem.problem)
    ]
    assert {tensor.device.type for tensor in (train_metrics, *scores)} == {"meta"}


def test_pack_exceeding_gpu_memory_raises_with_member_limit(monkeypatch):
    monkeypatch.setattr("trainers.device.compute_member_limit", lambda device, member_bytes: 2)
    problem = make_problem()
    with pytest.raises(PackTooLargeError) as exception_info:
        problem.train_configurations([problem.resolve_params(learning_rate=rate) for rate in (0.1, 0.2, 0.3)])
    assert exception_info.value.member_limit == 2


@requires_cuda
@pytest.mark.parametrize("seed", range(20))
def test_cpu_checkpoint_resumes_on_gpu(seed):
    problem, configurations = draw_random_pack(seed)
    first_updates = problem.train_requests([FitRequest(params, target_epoch=1) for params in configurations], seed)
    resumed_updates = problem.train_requests(
        [make_resume_request(*pair) for pair in zip(configurations, first_updates, strict=True)], seed, "cuda"
    )
    for expected, before, after in zip(
        problem.train_configurations(configurations, seed), first_updates, resumed_updates, strict=True
    ):
        assert_same_curve(before.curve + after.curve, expected.curve)


class StepCountingModule(torch.nn.Linear):
    def __init__(self):
        super().__init__(16, 3)
        self.step_count = 0

    def forward(self, x):
        self.step_count += self.training
        return super().forward(x)


@requires_cuda
@pytest.mark.parametrize(
    ("module_factory", "expected_reason"),
    [(None, ""), (build_dense_module, ""), (BranchingModule, "synchroniz"), (StepCountingModule, "Python attributes")],
)
def test_steps_are_replayed_as_graphs_unless_a_reason_is_logged(module_factory, expected_reason, caplog):
    problem = make_problem(feature_count=16)._replace(module_factory=module_factory)
    trainer = problem.make_trainer([FitRequest(problem.resolve_params(epochs=4), 4)], device="cuda")
    graphs = trainer._folds.loops[0].backend.graphs
    assert trainer.train_until_report(lambda: False)[0].state == "finished"
    assert any(graphs._captures.values()) == (not expected_reason)
    assert expected_reason in caplog.text


@requires_cuda
def test_module_trains_on_gpu():
    problem = make_problem(feature_count=16)._replace(module_factory=build_dense_module)
    updates = problem.train_configurations(
        [problem.resolve_params(learning_rate=rate) for rate in (0.1, 0.2)], device="cuda"
    )
    assert [update.state for update in updates] == ["finished"] * 2
    assert device.compute_member_limit(torch.device("cuda"), 1000) > 1000


def run_python(source):
    """Return the output of a new process, whose CUDA context a test may corrupt."""
    command = [sys.executable, "-c", f"import torch\nfrom trainers.device import *\n{source}"]
    repository_root = Path(__file__).parents[2]
    return subprocess.run(command, cwd=repository_root, capture_output=True, text=True, check=True).stdout.split()


def test_get_gpu_error_accepts_only_visible_gpus():
    gpu_count = torch.cuda.device_count()
    assert [device.get_gpu_error(index) for index in range(gpu_count)] == [None] * gpu_count
    assert device.get_gpu_error(gpu_count)
    assert device.is_cuda_context_healthy()


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "CUDA error: no kernel image is available\nCompile with",
            "CUDA error: no kernel image is available",
        ),
        ("The NVIDIA driver on your system is too old", "The NVIDIA driver on your system is too old"),
        ("CUDA error: out of memory", None),
    ],
)
def test_get_gpu_error_reports_kernel_failure_but_not_out_of_memory(monkeypatch, message, expected):
    def raise_error(*_, **__):
        raise RuntimeError(message)

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch, "ones", raise_error)
    assert device.get_gpu_error() == expected


@requires_cuda
def test_configure_device_falls_back_to_cpu_without_visible_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert run_python("print(bool(get_gpu_error()), configure_device(1, 1))") == ["True", "cpu"]


CONTEXT_ERROR_SCRIPT = """
print(is_cuda_context_healthy(), torch.cuda.is_initialized())
values = torch.zeros(2, device="cuda")
try:
    torch.empty(2**45, device="cuda")
except torch.OutOfMemoryError:
    print(is_cuda_context_healthy())
try:
    values[torch.tensor([5], device="cuda")]
except RuntimeError:  # usually the assert is asynchronous, and nothing is raised here
    pass
print(is_cuda_context_healthy(), is_cuda_context_healthy())
"""


@requires_cuda
def test_cuda_context_is_corrupted_by_device_assert_but_not_by_out_of_memory():
    results = [token for token in run_python(CONTEXT_ERROR_SCRIPT) if token in ("True", "False")]
    assert results == ["True", "False", "True", "False", "False"]


@pytest.mark.parametrize(
    ("hidden", "bags", "thread_count", "expected"),
    [([800], 1, 4, True), ([800], 1, 2, False), ([800], 4, 4, False), ([100], 1, 16, False), ([], 1, 16, False)],
)
def test_torch_trains_only_wide_networks_that_would_leave_threads_idle(hidden, bags, thread_count, expected):
    assert is_torch_faster([FitRequest({"hidden": hidden, "bags": bags}, 1)], thread_count) == expected
