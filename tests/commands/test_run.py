"""End-to-end tests of `sweeper run` and `sweeper.run`, on real Ray and MLflow."""

import ipaddress
import os
import select
import signal
import socket
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

import sweeper
from tests.commands.background_run import BackgroundRun
from tests.support import get_external_data_path, read_results_json, run_cli, run_inline

SHELL_METACHARACTER_NAME = '../it\'s $(touch hacked) "odd"'
FIVE_AXES = {
    "lambda": [0, 1e-3],
    "keep_prob": [0.8, 1],
    "learning_rate": [0.03, 1e9],
    "momentum": [0, 0.9],
    "init_scale": [0.5, 1],
    "bags": [1, 3],
}
SWEEP = {"name": SHELL_METACHARACTER_NAME, "data": "digits", "fixed": {"epochs": 3, "hidden": [16]}, "sweep": FIVE_AXES}


@pytest.fixture(scope="module")
def monitored(tmp_path_factory):
    """Run one sweep in a clean environment, and record its socket addresses and any connection to the proxy."""
    directory, home = tmp_path_factory.mktemp("work"), tmp_path_factory.mktemp("home")
    for module_name in ("trainers", "sweeper", "random", "ray"):
        (directory / f"{module_name}.py").write_text("raise SystemExit('a user file shadowed a package')")
    addresses = set()

    def record_addresses():
        for process in run.list_live_processes():
            with suppress(psutil.NoSuchProcess):
                connections = process.net_connections()
                addresses.update(
                    endpoint.ip
                    for connection in connections
                    for endpoint in (connection.laddr, connection.raddr)
                    if endpoint
                )

    with socket.create_server(("127.0.0.1", 0)) as proxy_listener:
        proxy_url = f"http://127.0.0.1:{proxy_listener.getsockname()[1]}"
        environment = {"PATH": os.environ["PATH"], "HOME": str(home)}
        with BackgroundRun(SWEEP, directory, environment | {"http_proxy": proxy_url, "https_proxy": proxy_url}) as run:
            run.wait_until(record_addresses)
            assert run.wait_for_exit() == 0, run.output
        has_used_proxy = bool(select.select([proxy_listener], [], [], 0)[0])
    return SimpleNamespace(run=run, directory=directory, home=home, addresses=addresses, has_used_proxy=has_used_proxy)


def test_run_uses_only_loopback_addresses(monitored):
    def is_loopback(text):
        address = ipaddress.ip_address(text)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback

    assert not monitored.has_used_proxy
    assert monitored.addresses
    assert [address for address in monitored.addresses if not is_loopback(address)] == []


def test_run_writes_only_to_workspace(monitored):
    assert list(monitored.home.iterdir()) == []
    created_names = {path.name for path in monitored.directory.iterdir() if path.suffix not in (".py", ".yaml", ".out")}
    assert created_names == {".sweeper"}


def test_run_prints_progress_results_and_link_without_library_logs(monitored):
    output = monitored.run.output
    for expected_text in ("64/64 done", "Winner", "Test", "viewStateShareKey=best"):
        assert expected_text in output
    for unexpected_text in ("INFO", "WARNING", "Warning", "Traceback", "pid=", "\x1b"):
        assert unexpected_text not in output


def test_results_json_has_documented_keys_and_matches_inline_run(monitored, tmp_path):
    ray_results, inline_results = (
        read_results_json(SHELL_METACHARACTER_NAME, monitored.directory),
        run_inline(SWEEP, tmp_path).to_json(),
    )
    assert [ray_results[key] for key in ("name", "state", "metric", "goal")] == [
        SHELL_METACHARACTER_NAME,
        "finished",
        "val_accuracy",
        "max",
    ]
    assert ray_results["best"].keys() >= {"id", "params", "score", "epoch", "test"}
    assert ray_results["best"]["id"] == ray_results["candidates"][0]["id"]
    assert ray_results["best"]["test"].keys() >= {"accuracy", "loss"}
    assert ray_results["candidates"][-1]["state"] == "diverged"
    scores, expected_scores = (
        {
            candidate["id"]: candidate["score"]
            for candidate in results["candidates"]
            if candidate["params"]["learning_rate"] < 1
        }
        for results in (ray_results, inline_results)
    )
    assert scores == pytest.approx(expected_scores, abs=0.006)


def test_rerun_trains_nothing(monitored):
    fits_before = monitored.run.read_fits()
    assert "Winner" in run_cli("run", monitored.run.sweep_file, cwd=monitored.directory).stdout
    assert monitored.run.read_fits() == fits_before


def test_invalid_sweep_file_reports_all_errors_and_creates_no_workspace(tmp_path):
    (tmp_path / "bad.yaml").write_text("data: digits\nsweep:\n  learing_rate: [1]\n  keep_prob: [0]\n")
    first_error, second_error = run_cli("run", "bad.yaml", cwd=tmp_path, expected_exit_code=2).stderr.splitlines()
    assert first_error.startswith("bad.yaml:3:")
    assert first_error.endswith("did you mean learning_rate?")
    assert second_error.startswith("bad.yaml:4:")
    assert not (tmp_path / ".sweeper").exists()


def test_request_for_missing_gpu_is_rejected(tmp_path):
    (tmp_path / "gpu.yaml").write_text("data: circle\nresources: {gpus: 1}\n")
    process = run_cli("run", "gpu.yaml", cwd=tmp_path, expected_exit_code=2, CUDA_VISIBLE_DEVICES="")
    assert "there is no GPU" in process.stderr


def test_concurrent_sweeps_share_workspace_and_second_driver_is_rejected(tmp_path):
    endless_sweep = {"name": "endless", "data": "circle", "fixed": {"epochs": 10**7}}
    with BackgroundRun(endless_sweep, tmp_path) as first_run, BackgroundRun(SWEEP, tmp_path) as second_run:
        first_run.wait_until(first_run.directory.load_metadata)
        stderr = run_cli("run", first_run.sweep_file, cwd=tmp_path, expected_exit_code=2).stderr
        assert f"already running as process {first_run.process.pid}" in stderr
        assert second_run.wait_for_exit() == 0, second_run.output
        first_run.wait_until(lambda: any(fit.epoch for fit in first_run.read_fits().values()))
        os.killpg(first_run.process.pid, signal.SIGINT)
        assert first_run.wait_for_exit() == 1
    assert "stopped" in first_run.output
    assert "incomplete" not in first_run.output + second_run.output


FAULTY_LOOP = """
import os
from trainers import SCALE

def fit(params):
    if params["mode"] == "raise":
        raise KeyError("user error")
    if params["mode"] == "crash":
        os.abort()
    yield {"gain": SCALE * len(params["mode"]), "has_user_home": os.environ["HOME"] == params["home"]}
"""


def test_api_run_isolates_raising_and_crashing_candidates(tmp_path, monkeypatch, capsys):
    (tmp_path / "loop.py").write_text(FAULTY_LOOP)
    (tmp_path / "trainers.py").write_text("SCALE = 10")
    monkeypatch.chdir(tmp_path)
    for variable in ("SWEEPER_WORKSPACE", "MLFLOW_TRACKING_URI"):
        monkeypatch.delenv(variable, raising=False)
    results = sweeper.run(
        {
            "trainer": "loop.py:fit",
            "metric": "gain",
            "goal": "max",
            "fixed": {"home": os.environ["HOME"]},
            "sweep": {"mode": ["raise", "a", "crash", "bb"]},
        }
    )
    states = {candidate.params["mode"]: candidate.state for candidate in results.candidates}
    assert states == {"a": "finished", "bb": "finished", "raise": "failed", "crash": "failed"}
    assert results.curve(results.best.id)[0].metrics == {"gain": 20, "has_user_home": 1}
    assert not results.is_successful
    assert 'raise KeyError("user error")' in capsys.readouterr().out


def test_api_run_raises_input_error_before_creating_files(tmp_path):
    with pytest.raises(sweeper.InputError, match="did you mean keep_prob"):
        sweeper.run({"data": "digits", "sweep": {"dropout": [0.2]}}, workspace=tmp_path / "w")
    assert list(tmp_path.iterdir()) == []


def test_mnist_grid_finishes_with_expected_accuracy(tmp_path):
    get_external_data_path("mnist")
    fixed = {"epochs": 3, "hidden": [30], "train_size": 2000}
    content = SWEEP | {"data": "mnist", "fixed": fixed, "sweep": FIVE_AXES | {"learning_rate": [0.03, 0.1]}}
    results = sweeper.run(content, workspace=tmp_path, quiet=True)
    assert [candidate.state for candidate in results.candidates] == ["finished"] * 64
    assert results.test["accuracy"] > 0.87
