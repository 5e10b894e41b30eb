"""Workers of the built-in network load the kernel without torch, and the driver waits for them."""

import subprocess
import sys

from sweeper.engine.preload_plan import COMPILING_MARKER_NAME, PreloadPlan
from tests.support import build_environment

PLAN = PreloadPlan(worker_count=1, thread_count=1, needs_torch=False)


def test_preload_imports_neither_torch_nor_pandas_and_ends_the_wait(tmp_path, monkeypatch):
    for name, value in PLAN.build_environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    (tmp_path / COMPILING_MARKER_NAME).touch()
    code, module_names, notes = "import sys, sweeper.engine.preload; print(*sys.modules)", [], []

    def start_worker():
        assert not module_names
        output = subprocess.check_output([sys.executable, "-c", code], env=build_environment(), text=True, timeout=120)
        module_names.extend(output.split())

    PLAN.wait_for_workers(tmp_path, start_worker, notes.append)
    assert {"sweeper.engine.trainable", "trainers.kernel.library"} <= set(module_names)
    assert not {"torch", "pandas", "mlflow"} & set(module_names)
    assert [note.split()[0] for note in notes] == ["Compiling"]
