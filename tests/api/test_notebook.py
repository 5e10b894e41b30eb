"""`sweeper.run` in a real IPython kernel."""

import pytest
from jupyter_client.manager import KernelManager

from tests.support import build_environment

SETUP = """
import sweeper
from sklearn.datasets import load_wine
frame = load_wine(as_frame=True).frame
"""
RUN = """
sweep = {{"name": "wine", "fixed": {{"epochs": 100_000, "hidden": [8]}}, "sweep": {{"learning_rate": [0.01, 0.03]}}}}
sweeper.run(sweep, data=frame, target="target", backend={backend!r})
"""
CHECK = """
results = sweeper.results_of("wine")
print(results.state, (results.predict(frame) == frame["target"]).mean() > 0.9)
"""


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["in_process", "ray"])
def test_notebook_shows_progress_and_interrupt_keeps_the_work(backend, tmp_path):
    manager = KernelManager(transport="ipc", ip=str(tmp_path / "k"), connection_file=str(tmp_path / "kernel.json"))
    manager.start_kernel(cwd=tmp_path, env=build_environment(IPYTHONDIR=str(tmp_path)))
    client, messages, interrupted_bars = manager.client(), [], []

    def record_message(message):
        messages.append((message["msg_type"], content := message["content"]))
        bar = content["data"]["text/html"] if message["msg_type"] == "update_display_data" else ""
        if "best val_accuracy" in bar and not interrupted_bars:
            interrupted_bars.append(bar)
            manager.interrupt_kernel()

    def execute_cell(code):
        messages.clear()
        reply = client.execute_interactive(code, output_hook=record_message, timeout=200, stop_on_error=False)
        return reply["content"].get("ename"), "".join(content["text"] for kind, content in messages if kind == "stream")

    try:
        client.start_channels()
        client.wait_for_ready(100)
        assert execute_cell(SETUP) == (None, "")
        error_name, output = execute_cell(RUN.format(backend=backend))
        assert error_name == "KeyboardInterrupt"
        assert "<progress" in interrupted_bars[0]
        assert [kind for kind, _ in messages].count("display_data") == 1
        assert "Best so far:" in output
        assert "\x1b" not in output
        assert execute_cell(CHECK) == (None, "stopped True\n")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
