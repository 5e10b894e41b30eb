"""The README's install command gives a tool that runs outside the checkout."""

import re
import shlex
import subprocess

import pytest
from uv import find_uv_bin

from tests.support import REPOSITORY_ROOT, build_environment

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


@pytest.mark.parametrize("source_kind", ["wheel", "git"])
def test_installed_tool_runs_a_sweep_the_report_and_predict(source_kind, tmp_path):
    variables = build_environment(UV_TOOL_DIR=str(tmp_path / "tools"), UV_TOOL_BIN_DIR=str(tmp_path / "bin"))

    def run_command(*command):
        process = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=900)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    source = f"git+{REPOSITORY_ROOT.as_uri()}"
    if source_kind == "wheel":
        run_command("git", "clone", REPOSITORY_ROOT, "clone")
        run_command(find_uv_bin(), "build", "--out-dir", "dist", "clone")
        (source,) = (tmp_path / "dist").glob("*.whl")
    arguments = re.search(r"^uv (tool install .*) \. ", (REPOSITORY_ROOT / "README.md").read_text(), re.MULTILINE)[1]
    run_command(find_uv_bin(), *shlex.split(arguments), source)

    rows = [f"{n % 17},{n % 13},{'ab'[n % 17 > n % 13]}" for n in range(221)]
    (tmp_path / "rows.csv").write_text("\n".join(["x,y,label", *rows]))
    executable = tmp_path / "bin/sweeper"
    run_command(executable, "init", "rows.csv", "--target", "label")
    assert "incomplete" not in run_command(executable, "run", "rows.yaml", "--set", "epochs=10")
    run_command(executable, "report", "rows", "--output", "report.html")
    run_command(executable, "predict", "rows", "rows.csv", "--output", "out.csv")
    assert "Winner" in (tmp_path / "report.html").read_text()
    assert "prediction" in (tmp_path / "out.csv").read_text().splitlines()[0]
