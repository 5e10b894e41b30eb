"""How a command receives its parameters, and which commands are refused."""

import json
import re

import pytest

from sweeper.errors import InputError
from tests.command.scripts import run_script, write_script
from tests.support import prepare_test_sweep, run_cli, run_inline

RECORDING_SCRIPT = """
    import json, os, sys
    arguments = [open(word).read() if word.endswith("params.json") else word for word in sys.argv[1:]]
    json.dump({"arguments": arguments, "environment": dict(os.environ)}, open("call.json", "w"))
    print("loss=1")
"""
PARAMS_JSON = '{"rate": 0.1, "fast": true, "slow": false}'


def record_call(directory, **settings):
    assert run_script(directory, RECORDING_SCRIPT, **settings).is_successful
    return json.loads((directory / "call.json").read_text())


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python train.py", ["--rate=0.1", "--fast=True", "--slow=False"]),
        ("train.py ${seed}", ["0", "--rate=0.1", "--fast=True", "--slow=False"]),
        ("python train.py -r ${rate} 'a b' x${fast} $${rate}", ["-r", "0.1", "a b", "xTrue", "${rate}"]),
        ("python train.py ${args_no_boolean_flags}", ["--rate=0.1", "--fast"]),
        ("python train.py ${args_no_hyphens}", ["rate=0.1", "fast=True", "slow=False"]),
        ("python train.py ${args_no_equals}", ["--rate", "0.1", "--fast", "True", "--slow", "False"]),
        ("python train.py ${args_json} ${args_json_file}", [PARAMS_JSON, PARAMS_JSON]),
        (["python", "-m", "train", 5, "${no_args}"], ["5"]),
        ("""sh -c 'python train.py "$@"'""", ["--rate=0.1", "--fast=True", "--slow=False"]),
    ],
)
def test_macros_expand_to_arguments(tmp_path, command, expected):
    call = record_call(tmp_path, command=command, fixed={"rate": 0.1, "fast": True, "slow": False})
    assert call["arguments"] == expected


def test_environment_has_parameters_seed_and_thread_count(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_JOB_ID", "01")
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    call = record_call(tmp_path, command="RATE=${a.rate} python train.py", fixed={"a.rate": 1.0}, seed=7, nested="a")
    expected = {"RATE": "1.0", "SWEEPER_PARAM_a_rate": "1.0", "SWEEPER_PARAMS": '{"a": {"rate": 1.0}}'}
    assert (expected | {"SWEEPER_SEED": "7", "OMP_NUM_THREADS": "1"}).items() <= call["environment"].items()
    assert "RAY_JOB_ID" not in call["environment"]


def test_value_with_shell_syntax_arrives_unchanged(tmp_path):
    value = "a b; touch created $(touch created) `touch created` ${seed} *\n'\""
    call = record_call(tmp_path, command="python train.py ${text} ${args}", fixed={"text": value})
    assert call["arguments"] == [value, f"--text={value}"]
    assert not (tmp_path / "created").exists()


def test_candidate_id_names_outputs(tmp_path):
    source = """
        import os, sys, wandb
        run = wandb.init()
        assert sys.argv[1:] == [os.environ["SWEEPER_CANDIDATE_ID"], "--x=1"]
        open(os.path.join(run.dir, "model"), "w").close()
        run.log({"loss": 1})
    """
    results = run_script(tmp_path, source, command="python train.py ${candidate_id}", fixed={"x": 1})
    assert (tmp_path / "wandb" / f"run-{results.best.id}-0" / "files" / "model").exists()


def test_changed_epochs_start_a_new_run(tmp_path):
    for epochs in (2, 3):
        results = run_script(tmp_path, 'echo "loss=$SWEEPER_PARAM_epochs"', "train.sh", fixed={"epochs": epochs})
        assert results.best.score == epochs


def test_finalists_receive_fresh_seeds(tmp_path):
    source = 'echo "loss=$1$2"'
    settings = {"command": "sh train.sh ${x} ${seed}", "sweep": {"x": [1, 2]}, "finalists": 1, "replicates": 3}
    assert run_script(tmp_path, source, "train.sh", **settings).best.scores == [11, 12]


def test_environment_variable_is_hashed_and_not_stored(tmp_path, monkeypatch):
    command, candidate_ids = "python train.py ${envvar:SHARD}", set()
    with pytest.raises(InputError, match="needs the environment variable SHARD"):
        record_call(tmp_path, command=command)
    for value in ("first-shard", "second-shard"):
        monkeypatch.setenv("SHARD", value)
        results = run_script(tmp_path, RECORDING_SCRIPT, command=command)
        candidate_ids.add(results.best.id)
        assert json.loads((tmp_path / "call.json").read_text())["arguments"] == [value]
        assert value.encode() not in results.directory.journal_file.read_bytes()
    assert len(candidate_ids) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": "bash -o pipefail -ec 'echo ${rate}'"}, "${rate} in text that a shell interprets"),
        ({"command": "env A=1 /bin/sh -c ${args}"}, "${args} in text that a shell interprets"),
        ({"command": "python train.py | tee log"}, "runs without a shell, so `|` belongs in a script"),
        ({"command": "python train.py ${rat}"}, "did you mean rate?"),
        ({"command": "python train.py x${args}"}, "must be a separate word"),
        ({"command": "python -u trian.py"}, "runs a file that does not exist"),
        ({"command": "python 'train.py"}, "No closing quotation"),
        ({"command": "A=1"}, "names no program"),
        ({"command": []}, "must be a command line"),
        ({"data": "digits"}, "data cannot be combined with `command`"),
        ({"halving": True}, "needs `min_epochs`"),
        ({"metric": None}, "set it to the command's metric"),
    ],
)
def test_invalid_command_is_refused(tmp_path, settings, message):
    write_script(tmp_path, "")
    content = {"command": "python train.py", "metric": "loss", "goal": "min", "sweep": {"rate": [1, 2]}}
    with pytest.raises(InputError, match=re.escape(message)):
        prepare_test_sweep(content | settings, tmp_path)


@pytest.mark.parametrize(("name", "source"), [("train.sh", "echo loss=1"), ("train.py", '#!/bin/sh\n"echo" "loss=1"')])
def test_script_without_an_interpreter_uses_its_shebang_or_its_suffix(tmp_path, name, source):
    assert run_script(tmp_path, source, name, command=name).is_successful


def test_missing_program_fails_the_candidate(tmp_path):
    results = run_inline({"command": "no-such-program", "metric": "val_loss"}, tmp_path)
    assert "cannot start 'no-such-program': No such file or directory" in results.candidates[0].error


def test_check_shows_the_first_command(tmp_path):
    write_script(tmp_path, "")
    (tmp_path / "sweep.yaml").write_text("command: python train.py\nmetric: val_loss\nsweep: {name: [a b, c]}")
    assert "python train.py '--name=a b'" in run_cli("check", "sweep.yaml", cwd=tmp_path).stdout
