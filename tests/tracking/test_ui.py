"""`sweeper ui`, in a real browser. This also guards the saved view, whose format MLflow does not document."""

import signal
import socket
import subprocess

import psutil
import pytest
import requests
from playwright.sync_api import expect

from sweeper.tracking.entities import Run, RunUpdate
from sweeper.tracking.sinks.embedded import EmbeddedSink
from tests import browser
from tests.support import SWEEPER_EXECUTABLE, build_environment, run_cli, run_inline
from tests.tracking.support import (
    SWEEP,
    get_run_name,
    synchronize,
)

_CURVES_SCRIPT = "[...document.querySelector('.js-plotly-plot').data].map(curve => [curve.name, curve.y])"


@pytest.fixture(scope="module")
def running_ui(tmp_path_factory):
    """Serves an unsynchronized sweep in a shared experiment, and asserts that no request goes to a proxy."""
    directory = tmp_path_factory.mktemp("ui")
    run_inline(SWEEP | {"name": "earlier"}, directory)
    results = run_inline(SWEEP | {"sweep": {"learning_rate": [1e-3, 0.1, 1, 1e6], "lambda": [1e-3, 1]}}, directory)
    sink = EmbeddedSink(results.directory.workspace)
    foreign_tags = {"sweeper.owner": "other", "sweeper.current": "true", "sweeper.order": "0"}  # sorts first
    foreign_update = RunUpdate(Run(), "foreign", "FINISHED", 1, 2, foreign_tags)
    sink.write_runs(sink.create_experiment(results.name).id, [foreign_update])
    with socket.create_server(("127.0.0.1", 0)) as recorder:
        proxy = f"http://127.0.0.1:{recorder.getsockname()[1]}"
        clean_environment = {
            "HOME": str(directory),
            "PATH": build_environment()["PATH"],
            "http_proxy": proxy,
            "https_proxy": proxy,
        }
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(
            [SWEEPER_EXECUTABLE, "ui", "--port=0"], cwd=directory, env=clean_environment, **pipes
        ) as process:
            try:
                links = dict(process.stdout.readline().split() for _ in range(2))
                yield results, links, process
                process.send_signal(signal.SIGINT)
                assert (process.stdout.read(), process.wait()) == ("Serving until Ctrl-C.\n", 0)
            finally:
                process.kill()
        recorder.setblocking(False)
        with pytest.raises(BlockingIOError):
            recorder.accept()


@pytest.mark.extended
def test_links_open_on_winner_and_its_curves(running_ui):
    results, links, _ = running_ui
    labels = [get_run_name(results, candidate, candidate is results.best) for candidate in results.candidates]
    assert results.candidates[-1].state == "diverged"
    requested_urls, timeout_option = [], {"timeout": 90_000}
    with browser.open_page() as page:
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(links["Leaderboard:"])
        for row, label in enumerate(labels):
            expect(page.locator(f'.ag-row[row-index="{row}"]').first).to_contain_text(label, **timeout_option)
        score = page.locator('.ag-row[row-index="0"] [col-id*="best_val_accuracy"]')
        assert float(score.inner_text()) == pytest.approx(results.best.score, abs=1e-4)

        page.goto("about:blank")
        page.goto(links["Charts:"])
        page.wait_for_selector(".js-plotly-plot .scatterlayer .trace")
        curve = [point.metrics["val_accuracy"] for point in results.curve(results.best.id)]
        page.wait_for_function(f"{_CURVES_SCRIPT}.some(([name, y]) => name == {labels[0]!r} && y.length == 4)")
        plotted_curves = [y for name, y in page.evaluate(_CURVES_SCRIPT) if name == labels[0]]
        assert all(y == pytest.approx(curve) for y in plotted_curves)  # none is smoothed
    allowed_prefixes = (links["Charts:"].partition("#")[0], "data:", "blob:")
    assert [url for url in requested_urls if not url.startswith(allowed_prefixes)] == []


def test_ui_accepts_only_loopback_and_its_own_host(running_ui):
    _, links, process = running_ui
    connections = psutil.Process(process.pid).net_connections()
    assert {connection.laddr.ip for connection in connections} == {"127.0.0.1"}
    search_url = links["Charts:"].partition("#")[0] + "api/2.0/mlflow/experiments/search?max_results=9"
    assert "sweep" in requests.get(search_url, timeout=90).text
    assert requests.get(search_url, headers={"Host": "other.example"}, timeout=90).status_code == 403


def test_port_in_use_and_empty_workspace_are_reported(running_ui, tmp_path):
    results, links, _ = running_ui
    port = links["Charts:"].split("/")[2].partition(":")[2]
    port_conflict = run_cli(
        "ui",
        "--port",
        port,
        "--workspace",
        results.directory.workspace.path,
        cwd=tmp_path,
        expected_exit_code=2,
    )
    assert "--port" in port_conflict.stderr
    assert "no sweeps" in run_cli("ui", cwd=tmp_path, expected_exit_code=2).stderr


def test_sweep_on_server_opens_server_link(rest_client, server, sweep, tmp_path):
    synchronize(run_inline(sweep, tmp_path).directory, is_live=True)
    assert f"Leaderboard: {server}/#/experiments/" in run_cli("ui", sweep["name"], cwd=tmp_path).stdout
    assert not (tmp_path / ".sweeper/mlflow.db").exists()
