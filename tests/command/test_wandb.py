"""W&B sweep files, and the local `wandb` package."""

import math
import re
import statistics
import sys
from collections import Counter
from itertools import islice

import pytest
import yaml

from sweeper.errors import InputError
from sweeper.planning.halving import compute_rungs
from sweeper.planning.point_generation import sample_random_points
from tests.command.scripts import read_curve, run_script, write_script
from tests.support import prepare_test_sweep, run_inline

BASE = {"program": "train.py", "method": "random", "metric": {"name": "loss"}, "parameters": {"x": {"values": [1, 2]}}}


@pytest.fixture
def prepare_sweep(tmp_path):
    write_script(tmp_path, "")
    return lambda *overrides, **keys: prepare_test_sweep(BASE | keys, tmp_path, overrides)


def sample_values(sweep):
    return [point["x"] for point in islice(sample_random_points(sweep.metadata.spec), 4000)]


@pytest.mark.parametrize(
    ("definition", "transform", "expected_mean", "expected_deviation"),
    [
        ("{min: 1.0, max: 4}", float, 2.5, 3 / 12**0.5),
        ("{distribution: uniform, min: 1, max: 4}", float, 2.5, 3 / 12**0.5),
        ("{distribution: log_uniform, min: -9, max: -3}", math.log, -6, 6 / 12**0.5),
        ("{distribution: log_uniform_values, min: 0.0001, max: 0.1}", math.log10, -2.5, 3 / 12**0.5),
        ("{distribution: inv_log_uniform, min: 1, max: 4}", math.log, -2.5, 3 / 12**0.5),
        ("{distribution: inv_log_uniform_values, min: 10, max: 1000}", math.log10, 2, 2 / 12**0.5),
        ("{distribution: normal}", float, 0, 1),
        ("{distribution: normal, mu: 1000, sigma: 0.01}", float, 1000, 0.01),
        ("{distribution: log_normal, mu: -3, sigma: 2}", math.log, -3, 2),
        ("{distribution: q_normal, mu: 100, sigma: 10}", float, 100, 10),
        ("{distribution: q_log_normal, mu: 8, sigma: 0.5, q: 2}", math.log, 8, 0.5),
        ("{distribution: q_log_uniform, min: 5, max: 8}", math.log, 6.5, 3 / 12**0.5),
    ],
)
def test_distribution_has_its_documented_moments(
    prepare_sweep, definition, transform, expected_mean, expected_deviation
):
    values = list(map(transform, sample_values(prepare_sweep(parameters={"x": yaml.safe_load(definition)}))))
    assert statistics.mean(values) == pytest.approx(expected_mean, abs=0.06 * expected_deviation)
    assert statistics.stdev(values) == pytest.approx(expected_deviation, rel=0.05)


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        ("{min: 1, max: 3}", {1: 1 / 3, 2: 1 / 3, 3: 1 / 3}),
        ("{distribution: q_uniform, min: 0, max: 2}", {0: 0.25, 1: 0.5, 2: 0.25}),
        ("{distribution: q_uniform, min: 0.1, max: 0.3, q: 0.1}", {0.1: 0.25, 0.2: 0.5, 0.3: 0.25}),
        ("{distribution: q_log_uniform_values, min: 2, max: 8, q: 8}", {0: 0.5, 8: 0.5}),
        ("{values: [a, b, c, a], probabilities: [0.5, 0.2, 0, 0.3]}", {"a": 0.8, "b": 0.2}),
    ],
)
def test_discrete_distribution_has_its_documented_frequencies(prepare_sweep, definition, expected):
    counts = Counter(sample_values(prepare_sweep(parameters={"x": yaml.safe_load(definition)})))
    assert {repr(value): count / 4000 for value, count in counts.items()} == pytest.approx(
        {repr(value): frequency for value, frequency in expected.items()}, abs=0.03
    )


def test_run_cap_and_its_absence(prepare_sweep):
    continuous = {"x": {"min": 0.0, "max": 1.0}}
    grid = {"x": {"min": 1, "max": 4}, "y": {"distribution": "q_uniform", "min": 0, "max": 1, "q": 0.5}}
    sweep = prepare_sweep(parameters=continuous)
    assert len(sweep.proposals) == 100
    assert "Without run_cap" in sweep.spec_notes[0]
    assert prepare_sweep("run_cap=7", parameters=continuous, run_cap=3).proposals == sweep.proposals[:7]
    assert len(prepare_sweep().proposals) == 2
    assert len(prepare_sweep(method="grid", parameters=grid).proposals) == 12
    assert len(prepare_sweep(method="grid", parameters=grid, run_cap=5).proposals) == 5


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"min_iter": 3}, [3, 9, 27, 81]),
        ({"min_iter": 2, "eta": 10}, [2, 20]),
        ({"max_iter": 27, "s": 2}, [3, 9]),
        ({"max_iter": 10, "s": 5}, [1, 3]),
        ({"min_iter": 2, "max_iter": 18}, [2, 6]),
    ],
)
def test_hyperband_brackets_become_rungs(prepare_sweep, settings, expected):
    parameters = {"x": {"min": 0.0, "max": 1.0}, "epochs": {"value": 5}}
    sweep = prepare_sweep(early_terminate={"type": "hyperband"} | settings, parameters=parameters, run_cap=81)
    assert compute_rungs(sweep.metadata.spec) == expected


def test_metric_overrides_and_ignored_keys(prepare_sweep):
    assert prepare_sweep().metadata.goal == "min"
    sweep = prepare_sweep(
        *("x=5", "time_limit=1m", "metric.target=0.9"),
        metric={"name": "val/acc", "goal": "maximize"},
        project="demo",
        early_terminate={"type": "hyperband", "min_iter": 1, "strict": True},
    )
    spec = sweep.metadata.spec
    assert (spec.metric, spec.goal, spec.search.target) == ("val/acc", "max", 0.9)
    assert (spec.fixed, spec.time_limit) == ({"x": 5}, "1m")
    assert sweep.spec_notes == ("Ignored W&B keys: project, early_terminate.strict",)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"job": "a:latest"}, "job is a W&B key that sweeper does not support"),
        ({"runcap": 5}, "runcap is not a key of a W&B sweep file; did you mean run_cap?"),
        ({"method": "custom"}, "sweep.yaml:2: method must be grid, random or bayes, not custom"),
        ({"metric": None}, "--set metric.name=loss"),
        ({"metric": {"name": "loss", "goal": "up"}}, "metric.goal must be 'minimize' or 'maximize'"),
        ({"program": None}, "--set program=train.py"),
        ({"program": "missing.py"}, "sweep.yaml:1: command runs a file that does not exist"),
        ({"early_terminate": {"type": "envelope"}}, "early_terminate.type must be 'hyperband'"),
        ({"early_terminate": {"type": "hyperband", "max_iter": 9}}, "needs min_iter, or max_iter and s"),
        ({"parameters": {"x": {"distribution": "beta"}}}, "sweep.yaml:6: parameters.x has the distribution beta"),
        ({"parameters": {"x": {"min": 0, "max": 8, "q": 2}}}, "parameters.x.q is not a key of int_uniform"),
        ({"parameters": {"x": {"min": 0}}}, "parameters.x needs max"),
        ({"parameters": {"x": [1, 2]}}, "parameters.x must be a mapping"),
        ({"parameters": {"x": {"values": [1, 2], "probabilities": [1]}}}, "needs 2 `probabilities`"),
        ({"parameters": {"x": {"distribution": "log_uniform", "min": 1, "max": 1000}}}, "log_uniform_values takes"),
        ({"parameters": {"x": {"distribution": "log_uniform_values", "min": 0, "max": 1}}}, "needs min above 0"),
        ({"method": "grid", "parameters": {"x": {"min": 0.1, "max": 1}}}, "uniform, which has no grid"),
    ],
)
def test_unsupported_key_is_named(prepare_sweep, keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        prepare_sweep(**keys)


def test_bayes_file_with_nesting_and_hyperband_runs(tmp_path):
    write_script(
        tmp_path,
        """
        import sys, wandb

        defaults = {"optimizer": {"rate": 9, "name": "sgd"}, "width": 1, "tag": "default"}
        with wandb.init(project="demo", config=defaults) as run:
            config = wandb.config
            config.width = 1
            config.update({"width": 1}, allow_val_change=True)
            assert (config.tag, config["optimizer"]["name"], config.width % 8) == ("default", "sgd", 0)
            rate = run.config.optimizer["rate"]
            assert sys.argv[1:] == ["--epochs=4", f"--optimizer={ {'rate': rate} }", f"--width={config.width}", "${a}"]
            for epoch in range(1, config.epochs + 1):
                print("loss=99")
                run.log({"loss": rate / epoch})
        """,
    )
    content = """
        program: train.py
        method: bayes
        run_cap: 11
        metric:
          goal: minimize
          name: loss
        parameters:
          epochs:
            value: 4
          optimizer:
            parameters:
              rate: {distribution: log_normal, mu: -3}
          width: {distribution: q_log_uniform_values, min: 2, max: 256, q: 8}
        early_terminate:
          type: hyperband
          min_iter: 2
        command:
          - ${env}
          - ${interpreter}
          - ${program}
          - ${args}
          - ${a}
    """
    results = run_inline(content, tmp_path)
    assert len(results.candidates) == 11
    assert {candidate.state for candidate in results.candidates} == {"finished", "pruned"}
    assert results.best.score == min(candidate.params["optimizer.rate"] for candidate in results.candidates) / 4
    assert results.to_json()


def test_local_package_replaces_an_installed_one_and_opens_no_socket(tmp_path, tmp_path_factory):
    library_directory = tmp_path_factory.mktemp("library")
    (library_directory / "wandb.py").write_text("raise SystemExit('the installed package was imported')")
    (library_directory / "sitecustomize.py").write_text("import builtins; builtins.is_customized = True")
    (tmp_path / "wandb").mkdir()
    (tmp_path / "config-defaults.yaml").write_text("depth:\n  value: 3")
    source = """
        import argparse, os, sys
        sys.addaudithook(lambda event, _: event.startswith("socket.") and os._exit(9))
        import numpy as np
        import wandb
        from wandb.sdk.wandb_run import Run

        def main():
            run = wandb.init(config=argparse.Namespace(x=0, y=2), settings=wandb.Settings(start_method="thread"))
            assert is_customized and isinstance(wandb.run, Run) and dict(run.config) == {"x": 1, "y": 2, "depth": 3}
            wandb.watch(object(), log="all")
            wandb.define_metric("loss", summary="min")
            table = wandb.Table(columns=["a"])
            table.add_data(1)
            for step in (1, 2):
                wandb.log({"train": {"error": np.float32(step)}, "image": wandb.Image(np.eye(2))}, commit=False)
                wandb.log({"loss": np.array([1 / step]), "plot": wandb.plot.line(table), "text": "3", "row": [1, 2]})
            artifact = wandb.Artifact("model", type="model")
            artifact.add_file(os.path.join(run.dir, "model.pt"))
            run.log_artifact(artifact).wait()
            wandb.summary["test"] = run.summary["loss"] + 1
            wandb.finish()
            assert wandb.run is None

        wandb.login()
        wandb.agent(wandb.sweep({}), function=main, count=10)
    """
    command = f"PYTHONPATH={library_directory} {sys.executable} train.py"  # the script needs numpy
    results = run_script(tmp_path, source, command=command, fixed={"x": 1})
    assert results.candidates[0].error is None
    assert read_curve(results) == [{"loss": 1, "train.error": 1}, {"loss": 0.5, "train.error": 2, "test": 1.5}]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("run.summary['loss'] = 1", None),
        ("run.log({'accuracy': 1})", "logged no number named 'loss'; `metric` can be one of: accuracy"),
        ("run.use_artifact('rows:latest')", "use_artifact needs a W&B server"),
        ("wandb.Api()", "wandb.Api is not available"),
    ],
)
def test_summary_counts_and_unavailable_calls_are_named(tmp_path, statement, message):
    error = run_script(tmp_path, f"import wandb; run = wandb.init(); {statement}").candidates[0].error
    assert message in error if message else error is None
