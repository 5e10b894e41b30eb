"""A `trainer:` as a plain function, its optional arguments, its folds, its output files and its `tester`."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from sweeper.cluster.journal_snapshot import create_snapshot, open_snapshot
from sweeper.data import category_fitting
from sweeper.driver.sweep_run import build_worker_context
from sweeper.engine.in_process_executor import InProcessExecutor
from sweeper.errors import InputError, SweeperError
from sweeper.export.stored_model import read_output_files
from sweeper.results.presentation.summary import summarize_winner
from sweeper.results.results import Results
from tests.support import InlineRunner, prepare_test_sweep, run_inline
from trainers.loops import output_directory

TABLE = {"source": "rows.csv", "target": "label", "drop": ["secret"], "group": "none"}
PEAK_LOOP = """
import random

def fit(params, state, output_directory, candidate_id, fold):
    for state["epoch"] in range(state.get("epoch", 0) + 1, params["epochs"] + 1):
        score = -abs(state["epoch"] - 3 - fold * 0.4) + params["offset"] + random.random() / 100
        (output_directory / "model.txt").write_text(f"{candidate_id} {state['epoch']} {score}")
        with open(output_directory / "log.txt", "a") as log:
            log.write(str(state["epoch"]))
        yield {"score": score}
    (output_directory / "model.txt").write_text("last")
    (output_directory / "done.txt").write_text("done")
"""
PEAK_SWEEP = {"fixed": {"epochs": 5}, "sweep": {"offset": [0, 1, 2]}}


def build_sweep(directory, source, **settings):
    (directory / "train.py").write_text(source)
    return {"trainer": "train.py:fit", "metric": "score", "goal": "max"} | settings


def write_table(directory, row_count=300):
    generator = np.random.default_rng(0)
    x, towns = generator.normal(size=row_count), generator.integers(0, 120, row_count)
    columns = {
        "x": x.round(4),
        "town": [f"town {index}" for index in towns],
        "note": [f"free text number {index} of this table" for index in generator.permutation(row_count)],
        "secret": generator.integers(0, 3, row_count),
        "importance": generator.integers(1, 4, row_count),
        "label": np.where(x + 2 * (towns % 2) > 1, "yes", "no"),
    }
    (rows := pd.DataFrame(columns)).to_csv(directory / "rows.csv", index=False)
    return rows.set_axis(rows.index + 1)


def read_json_file(results, path="seen.json"):
    assert results.best, results.candidates[0].error
    return json.loads(read_output_files(results)[path])


@pytest.mark.parametrize("expression", ["params['a']", "np.float32(params['a'])", "{'score': params['a'], 'b': 0}"])
def test_plain_function_is_called_once_even_under_halving(tmp_path, expression):
    source = f"import numpy as np\ndef fit(params):\n    return {expression}\n"
    settings = {"fixed": {"epochs": 9}, "sweep": {"a": [1, 3, 2]}, "halving": True}
    runner = InlineRunner(build_sweep(tmp_path, source, **settings), tmp_path)
    results = runner.finish_sweep()
    assert [(each.score, each.state) for each in results.candidates] == [(score, "finished") for score in (3, 2, 1)]
    assert sum(len(job.fit_requests) for job in runner.train_jobs) == 3


@pytest.mark.parametrize(
    ("expression", "expected_error"),
    [
        ("None", "must return a number or a dict of metrics, not None"),
        ("'0.5'", "must return a number"),
        ("(1, 2)", "must return a number"),
        ("{'loss': 1}", "returned no 'score'; `metric` can be one of: loss"),
        ("float('nan')", "score was nan"),
    ],
)
def test_invalid_result_fails_the_candidate(tmp_path, expression, expected_error):
    results = run_inline(build_sweep(tmp_path, f"def fit(params):\n    return {expression}\n"), tmp_path)
    assert expected_error in results.candidates[0].error


def test_returned_number_is_not_ranked_by_the_default_metric(tmp_path):
    content = build_sweep(tmp_path, "def fit(params):\n    return 0.3\n", data="circle", metric=None, goal=None)
    assert "the sweep file must name it" in run_inline(content, tmp_path).candidates[0].error


def test_own_parameters_with_the_new_names_keep_their_meaning(tmp_path):
    source = """
import functools

def add_images(function):
    @functools.wraps(function)
    def wrapper(params, data):
        return function(params, data, "own")
    return wrapper

@add_images
def fit(params, data, images, output_directory="out", fold=7, frames=None):
    assert (images, output_directory, fold, frames) == ("own", "out", 7, None)
    assert params == {"candidate_id": 2, "output_directory": "mine"}
    assert list(data) == ["x_train", "y_train", "x_val", "y_val"]
    yield {"score": 1}
"""
    fixed = {"candidate_id": 2, "output_directory": "mine"}
    assert run_inline(build_sweep(tmp_path, source, data="circle", fixed=fixed), tmp_path).is_successful


def test_images_have_their_shape(tmp_path):
    source = """
def fit(params, data, images):
    assert images["x_val"].shape[1:] == (1, 8, 8)
    return float((images["x_train"].reshape(-1, 64) == data["x_train"]).all())
"""
    assert run_inline(build_sweep(tmp_path, source, data="digits"), tmp_path).best.score == 1


@pytest.mark.parametrize(
    ("arguments", "settings", "expected_error"),
    [
        ("frames", {"data": "digits"}, "takes `frames`, which requires a table"),
        ("images", {"data": "circle"}, "takes `images`, which requires images"),
        ("data", {"folds": 3}, "folds requires `data`"),
        ("data", {"tester": "train.py:fitt"}, "train.py defines no fitt"),
        ("data", {"tester": "train.py:fit", "data": {"source": "digits", "test": 0}}, "tester requires test rows"),
        ("data", {"tester": "train.py:fit", "data": "digits", "trainer": None}, "tester requires `trainer`"),
    ],
)
def test_unavailable_argument_is_an_error_before_training(tmp_path, arguments, settings, expected_error):
    with pytest.raises(InputError, match=expected_error):
        prepare_test_sweep(
            build_sweep(tmp_path, f"def fit(params, {arguments}):\n    return 1\n", **settings), tmp_path
        )


FRAMES_SOURCE = """
import json

def fit(params, data, frames, fold, output_directory):
    seen = {name: frames[name].index.tolist() for name in ("x_train", "x_val")}
    seen |= {"notes": frames["x_val"]["note"].tolist(), "labels": frames["y_val"].tolist(), "keys": list(frames)}
    seen |= {"columns": list(frames["x_train"]), "y": data["y_val"].tolist(), "x": data["x_val"].tolist()}
    seen["weights"] = data["weight_val"].tolist() if "weight_val" in data else None
    (output_directory / "seen.json").write_text(json.dumps(seen))
    del frames["x_val"]["note"]
    return fold

def test(params, frames, output_directory):
    seen = json.loads((output_directory / "seen.json").read_text())
    assert seen["x_val"] == frames["x_val"].index.tolist()
    return {"overlap": len({*seen["x_train"], *seen["x_val"]} & {*frames["x_test"].index}), "n": len(frames["y_test"])}
"""


def test_frames_are_the_raw_rows_and_part_of_the_ids(tmp_path):
    rows = write_table(tmp_path)
    content = build_sweep(tmp_path, FRAMES_SOURCE, data=TABLE, sweep={"a": [1, 2]}, tester="train.py:test")
    results = run_inline(content, tmp_path)
    seen = read_json_file(results)
    assert results.is_successful
    assert (seen["keys"], seen["columns"]) == (
        ["x_train", "y_train", "x_val", "y_val"],
        ["x", "town", "note", "importance"],
    )
    assert seen["notes"] == rows.note[seen["x_val"]].tolist()
    assert seen["labels"] == rows.label[seen["x_val"]].tolist() == [["no", "yes"][index] for index in seen["y"]]
    assert results.test == {"overlap": 0, "n": 60}
    rows.loc[seen["x_train"][0], "note"] = "another free text that is not encoded"
    rows.to_csv(tmp_path / "rows.csv", index=False)
    assert prepare_test_sweep(content, tmp_path).metadata.context_hash != results.metadata.context_hash


def test_folds_get_their_rows_features_and_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(category_fitting, "MAX_TABLE_VALUES", 1)
    rows, data = write_table(tmp_path, 1200), TABLE | {"weight": "importance"}
    runner = InlineRunner(build_sweep(tmp_path, FRAMES_SOURCE, data=data, folds=3, tester="train.py:test"), tmp_path)
    results, dataset = runner.finish_sweep(), runner.sweep.dataset
    folds = [read_json_file(results, f"fold{index}/seen.json") for index in range(3)]
    assert len({row for seen in folds for row in seen["x_val"]}) == 960
    for seen, fold, features in zip(folds, dataset.folds, dataset.fold_features, strict=True):
        assert len({*seen["x_train"], *seen["x_val"]}) == len(seen["x_train"] + seen["x_val"]) == 960
        assert seen["x"] == dataset.validation.x[fold.validation_indices][:, features].tolist()
        assert np.corrcoef(seen["weights"], rows.importance[seen["x_val"]])[0, 1] == pytest.approx(1)
        assert "importance" not in seen["columns"]
    assert results.best.score == pytest.approx(np.average([0, 1, 2], weights=[sum(seen["weights"]) for seen in folds]))
    assert results.test == {"overlap": 0, "n": 240}


@pytest.mark.parametrize("settings", [{}, {"halving": {"min_epochs": 1, "factor": 2}}, {"halving": {"min_epochs": 4}}])
def test_kept_files_are_those_of_the_best_epoch(tmp_path, settings):
    results = run_inline(build_sweep(tmp_path, PEAK_LOOP, **PEAK_SWEEP, **settings), tmp_path)
    expected_model = f"{results.best.id} 3 {results.best.score}".encode()
    assert read_output_files(results) == {"model.txt": expected_model, "log.txt": b"123", "done.txt": b"done"}
    with open_snapshot("sweep", create_snapshot(results.directory, "best")) as directory:
        assert read_output_files(Results(directory)) == read_output_files(results)
    other = results.candidates[-1]
    assert read_output_files(Results(results.directory, other.id))["model.txt"].endswith(str(other.score).encode())
    assert sorted(path.name for path in tmp_path.iterdir()) == [".sweeper", "train.py"]


def test_corrupt_files_of_a_paused_fit_are_recreated(tmp_path):
    results = run_inline(build_sweep(tmp_path, PEAK_LOOP, **PEAK_SWEEP, halving={"min_epochs": 4}), tmp_path)
    with closing(sqlite3.connect(results.directory.journal_file)) as database, database:
        database.execute("UPDATE tensors SET crc = 0 WHERE kind = 'best'")
    results = run_inline(build_sweep(tmp_path, PEAK_LOOP, **PEAK_SWEEP), tmp_path)
    assert read_output_files(Results(results.directory, results.candidates[-1].id))["log.txt"] == b"123"


def test_files_above_the_limit_fail_the_candidate(tmp_path, monkeypatch):
    monkeypatch.setattr(output_directory, "MAX_OUTPUT_BYTES", 100)
    source = (
        "def fit(params, output_directory):\n    return (output_directory / 'a').write_text('x' * params['size'])\n"
    )
    kept, failed = run_inline(build_sweep(tmp_path, source, sweep={"size": [100, 101]}), tmp_path).candidates
    assert (kept.score, failed.state) == (100, "failed")
    assert "'a' is the largest; the limit is" in failed.error


def test_folds_share_one_best_epoch(tmp_path):
    results = run_inline(build_sweep(tmp_path, PEAK_LOOP, **PEAK_SWEEP, data="digits", folds=3), tmp_path)
    entries = [read_output_files(results)[f"fold{index}/model.txt"].split() for index in range(3)]
    assert [entry[1] for entry in entries] == [b"3"] * 3  # the last fold's own best epoch is 4
    assert results.best.score == pytest.approx(np.mean([float(entry[2]) for entry in entries]), abs=1e-3)


def test_folds_that_share_a_global_variable_fail(tmp_path):
    source = "def fit(params):\n    global model\n    model = []\n    yield {'score': 1}\n"
    results = run_inline(build_sweep(tmp_path, source, data="circle", folds=2), tmp_path)
    assert "each fold assigns the global variable `model`" in results.candidates[0].error


def test_changed_tester_runs_again_without_training(tmp_path):
    source = "def fit(params, data):\n    assert 'x_test' not in data\n    return params['a']\n"
    content = build_sweep(tmp_path, source, data="digits", sweep={"a": [1, 2]})
    assert run_inline(content, tmp_path).test is None
    content["tester"] = "scoring.py:test"
    (tmp_path / "scoring.py").write_text("def test(params, data):\n    return data['missing']\n")
    with pytest.raises(SweeperError, match=r"(?s)the tester failed.*scoring\.py.*KeyError"):
        run_inline(content, tmp_path)
    (tmp_path / "scoring.py").write_text("def test(params, data):\n    return params['a'] * len(data['y_test'])\n")
    for expected_job_count in (1, 0):
        runner = InlineRunner(content, tmp_path)
        results = runner.finish_sweep()
        assert (len(runner.jobs), runner.train_jobs) == (expected_job_count, [])
    assert results.test == results.to_json()["best"]["test"] == {"score": 2 * results.metadata.data.row_counts["test"]}
    assert "by your tester" in dict(summarize_winner(results))["Test"]
    assert run_inline(content | {"tester": None}, tmp_path).test is None


def test_worker_with_its_own_snapshot_returns_files_and_runs_the_tester(tmp_path):
    """A cluster's worker shares no directory with the driver."""
    (tmp_path / "scoring.py").write_text(
        "def test(params, output_directory):\n    return int((output_directory / 'log.txt').read_text())\n"
    )
    content = build_sweep(tmp_path, PEAK_LOOP, **PEAK_SWEEP, tester="scoring.py:test", halving={"min_epochs": 2})
    runner = InlineRunner(content, tmp_path)
    runner.close_worker()
    executor = InProcessExecutor(build_worker_context(runner.sweep, None, runner.sweep.project_snapshot))
    with executor.start_workers(runner.dispatcher):
        executor.run_jobs(runner.dispatcher, lambda slot_count: None)
    assert Results(runner.directory).test == {"score": 123}
