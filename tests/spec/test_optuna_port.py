"""The message for an Optuna objective shows a port that runs."""

import textwrap

import pytest
import yaml

from sweeper.errors import InputError
from tests.support import prepare_test_sweep, run_inline

SOURCE = """
import optuna

def choose_depth(trial):
    return trial.suggest_int("depth", 2, 9, step=2)

def objective(trial):
    rate = trial.suggest_float("rate", 1e-5, 1e-1, log=True)
    kind = trial.suggest_categorical("kind", ["no", None])
    return rate + choose_depth(trial) + trial.suggest_int("width", low=1, high=3) + (kind is None)

def main():
    optuna.create_study(direction="maximize").optimize(objective)
"""


def read_error(directory, source):
    (directory / "study.py").write_text(source)
    with pytest.raises(InputError, match="trainer is an Optuna objective") as error:
        prepare_test_sweep({"trainer": "study.py:objective", "metric": "val_loss"}, directory)
    return str(error.value)


def test_port_in_the_message_runs(tmp_path):
    code, _, text = read_error(tmp_path, SOURCE).partition("\n")[2].partition("  and move the search space")
    (tmp_path / "study.py").write_text(SOURCE + textwrap.dedent(code))
    text = textwrap.dedent(text.partition("\n")[2])
    assert yaml.safe_load(text)["sweep"]["depth"] == {"min": 2, "max": 8, "count": 4, "integer": True}
    results = run_inline(text.replace("100", "10"), tmp_path)
    assert (results.is_successful, results.goal, len(results.best.params)) == (True, "max", 4)


def test_computed_suggestion_is_listed_as_a_comment(tmp_path):
    error = read_error(tmp_path, "def objective(t):\n    return t.suggest_int(f'units{1}', 1, 2), t.should_prune()\n")
    assert "# add each parameter of line 2: t.suggest_int(" in error
    assert "halving" in error


def test_trainer_that_builds_its_own_trial_is_accepted(tmp_path):
    source = SOURCE + "def fit(trial):\n    yield {'val_loss': objective(optuna.trial.FixedTrial(trial))}\n"
    (tmp_path / "study.py").write_text(source)
    prepare_test_sweep({"trainer": "study.py:fit", "metric": "val_loss"}, tmp_path)
