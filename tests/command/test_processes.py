"""No process of a command survives it, its worker or its sweep."""

import signal

import psutil
import pytest

from tests.command.scripts import is_process_alive, run_script, write_script
from tests.commands.background_run import BackgroundRun
from tests.support import build_environment, read_results_json, wait_until

SPAWNING_SCRIPT = """
    import os, signal, subprocess, sys, time
    if os.environ.get("IGNORES_SIGTERM"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen(["sleep", "600"])
    daemon = subprocess.run("sleep 600 >&2 & echo $!", shell=True, start_new_session=True, stdout=subprocess.PIPE)
    with open(os.environ["PROCESS_IDS_PATH"], "a") as file:
        print(os.getpid(), child.pid, int(daemon.stdout), file=file)
    print("loss=1")
    time.sleep(float(os.environ["SWEEPER_PARAM_seconds"]))
"""
CONTENT = {"name": "spawn", "command": "python train.py", "metric": "loss", "goal": "min"}


@pytest.fixture
def process_ids_file(tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("processes") / "ids"
    path.touch()
    monkeypatch.setenv("PROCESS_IDS_PATH", str(path))
    yield path
    for process_id in filter(is_process_alive, path.read_text().split()):
        psutil.Process(int(process_id)).kill()


def list_survivors(process_ids):
    assert process_ids
    return list(filter(is_process_alive, process_ids))


def test_descendants_end_when_the_command_exits(tmp_path, process_ids_file):
    assert run_script(tmp_path, SPAWNING_SCRIPT, fixed={"seconds": 0}).is_successful
    assert list_survivors(process_ids_file.read_text().split()) == []


def test_command_that_ignores_sigterm_is_killed(tmp_path, process_ids_file):
    source = 'trap "" TERM; sleep 600 & echo $$ $! >> "$PROCESS_IDS_PATH"; echo loss=nan; wait'
    assert run_script(tmp_path, source, "train.sh").candidates[0].state == "diverged"
    assert list_survivors(process_ids_file.read_text().split()) == []


@pytest.mark.extended
def test_descendants_end_with_a_killed_worker_a_stopped_sweep_and_a_killed_driver(tmp_path, process_ids_file):
    write_script(tmp_path, SPAWNING_SCRIPT)
    content, environment = CONTENT | {"fixed": {"seconds": 600}}, build_environment(IGNORES_SIGTERM="1")

    def wait_for_process_ids(run, run_count):
        run.wait_until(lambda: len(process_ids_file.read_text().split()) >= 3 * run_count)
        return process_ids_file.read_text().split()

    with BackgroundRun(content, tmp_path, environment) as run:
        process_ids = wait_for_process_ids(run, 1)
        run.list_workers()[0].kill()
        wait_until(lambda: not list_survivors(process_ids), 20)
        process_ids = wait_for_process_ids(run, 2)
        run.process.send_signal(signal.SIGINT)
        run.wait_for_exit()
        assert list_survivors(process_ids) == []
    with BackgroundRun(content, tmp_path, environment) as run:
        process_ids = wait_for_process_ids(run, 3)
        run.process.kill()
        wait_until(lambda: not list_survivors(process_ids), 60)


@pytest.mark.extended
def test_time_limit_ends_a_hung_command(tmp_path, process_ids_file):
    write_script(tmp_path, SPAWNING_SCRIPT)
    with BackgroundRun(CONTENT | {"sweep": {"seconds": [0, 600]}, "time_limit": "20s"}, tmp_path) as run:
        run.wait_for_exit()
        assert list_survivors(process_ids_file.read_text().split()) == []
    assert read_results_json("spawn", tmp_path)["state"] == "stopped"
