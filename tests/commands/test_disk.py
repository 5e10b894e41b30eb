"""A workspace on a small tmpfs that becomes full or read-only."""

import json
import shutil
import subprocess

import pytest
import yaml

from tests.support import SWEEPER_EXECUTABLE, build_environment

pytestmark = pytest.mark.extended

SWEEP = {
    "data": "digits",
    "fixed": {"hidden": [500, 500], "epochs": 2},
    "sweep": {"learning_rate": [0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.07, 0.08]},
}
UNSHARE_COMMAND = ["unshare", "--map-root-user", "--mount"]
SCRIPT = """
mount -t tmpfs -o size=8m none disk || exit 77
step() { name=$1; shift; "$0" "$@" --workspace disk >$name.out 2>&1; echo $? >$name.code; }
step full run sweep.yaml
head -c 9M /dev/zero >disk/filler
step full-results results sweep
step full-list list
mount -o remount,size=200m disk
step freed run sweep.yaml
mount -o remount,ro,bind disk
step read-only run sweep.yaml
step read results sweep --json
mount -o remount,rw,bind disk
head -c 200M /dev/zero >>disk/filler
step full-finished results sweep
step full-delete delete sweep --yes
step deleted list
"""


@pytest.mark.skipif(not shutil.which("unshare"), reason="needs Linux")
def test_full_or_read_only_disk_is_reported_without_data_loss(tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(SWEEP))
    subprocess.run(
        [*UNSHARE_COMMAND, "bash", "-c", SCRIPT, SWEEPER_EXECUTABLE],
        cwd=tmp_path,
        env=build_environment(),
        timeout=280,
    )
    if not (tmp_path / "full.code").exists():
        pytest.skip("needs permission to mount a file system")
    output_by_step = {file.stem: file.read_text() for file in tmp_path.glob("*.out")}
    exit_code_by_step = {file.stem: int(file.read_text()) for file in tmp_path.glob("*.code")}
    assert exit_code_by_step == dict.fromkeys(output_by_step, 0) | {"full": 1, "read-only": 1}, output_by_step
    assert "sweep" in output_by_step["full-list"]
    assert "Winner" in output_by_step["full-finished"]
    assert "No sweeps yet" in output_by_step["deleted"]
    assert not any("Traceback" in text for text in output_by_step.values()), output_by_step
    assert "disk is full" in output_by_step["full"]
    assert "8 finished" in output_by_step["freed"]
    assert "incomplete" not in output_by_step["freed"]
    assert "Read-only file system" in output_by_step["read-only"]
    assert json.loads(output_by_step["read"])["state"] == "finished"
