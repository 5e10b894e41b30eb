"""The introductory commands: help, version, schema, shell completion, init and check."""

import json
import re
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from sweeper.cli import app
from tests.support import prepare_test_sweep, run_cli, run_inline

COMMANDS = [name for name, command in typer.main.get_command(app).commands.items() if not command.hidden]


@pytest.mark.parametrize("command", COMMANDS)
def test_command_help_has_example(command):
    result = CliRunner().invoke(app, [command, "--help"])
    assert re.search(rf"Example.*sweeper\s+{command}", result.output, re.DOTALL)


def test_cli_import_loads_no_large_library():
    code = "import sys, sweeper.cli; print(*sys.modules)"
    module_names = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "pandas", "torch", "ray", "mlflow", "pydantic"} & set(module_names.split())


def test_version_schema_and_completion_print_expected_output(tmp_path):
    assert re.fullmatch(r"sweeper \d+\.\d+\.\d+\n", run_cli("--version", cwd=tmp_path).stdout)
    assert "sweep" in json.loads(run_cli("schema", cwd=tmp_path).stdout)["properties"]
    completion_variables = {"_SWEEPER_COMPLETE": "complete_bash", "COMP_WORDS": "sweeper resul", "COMP_CWORD": "1"}
    assert run_cli(cwd=tmp_path, **completion_variables).stdout.split() == ["results"]


def test_init_writes_runnable_sweep_and_never_overwrites(tmp_path):
    rows = [f"{index},{index * 37 % 101}.5,{'yes' if index * 37 % 101 > 50 else 'no'}" for index in range(101)]
    (tmp_path / "my: data.csv").write_text("\n".join(["id,size,is #big", *rows]))
    run_cli("init", "my: data.csv", "--target", "is #big", cwd=tmp_path)
    template = (tmp_path / "my: data.yaml").read_text()
    assert "Columns left out: id" in run_cli("check", "my: data.yaml", cwd=tmp_path).stdout
    assert run_inline(prepare_test_sweep(template, tmp_path, ["epochs=20"]), tmp_path).test["accuracy"] > 0.85
    process = run_cli("init", "my: data.csv", "--target", "is #big", cwd=tmp_path, expected_exit_code=2)
    assert "my: data.yaml" in process.stderr
    assert "already exists" in process.stderr


def test_output_replaces_unencodable_characters(tmp_path):
    run_cli("init", "circle", "--output", "größe.yaml", cwd=tmp_path, PYTHONIOENCODING="ascii")
    assert "gr??e" in run_cli("check", "größe.yaml", cwd=tmp_path, PYTHONIOENCODING="ascii").stdout


def test_platform_without_posix_signals_is_rejected():
    code = "import signal; del signal.SIGHUP; import sweeper.__main__"
    process = subprocess.run([sys.executable, "-c", code, "run", "a.yaml"], capture_output=True, text=True, timeout=60)
    assert (process.returncode, process.stderr) == (
        1,
        "sweeper runs on Linux and macOS. On Windows, run it in WSL 2.\n",
    )
