"""What the estimators do beyond scikit-learn's checks."""

import pickle
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sweeper import InputError, SweepClassifier, SweepRegressor
from sweeper.api.estimator_data import build_training_rows
from sweeper.api.estimator_sweep import build_estimator_request
from sweeper.driver.dispatcher import Dispatcher
from sweeper.engine import worker
from sweeper.planning.sweep_template import write_sweep_template
from sweeper.spec.loader import load_spec
from tests.support import REPOSITORY_ROOT
from tests.test_docs import read_code_blocks

SPACE, FIXED = {"learning_rate": [0.1, 1e-5]}, {"hidden": [8], "epochs": 10}
X = np.random.default_rng(0).normal(size=(120, 3))
Y = (X[:, 0] > 0).astype(int)


def create_classifier(**params):
    return SweepClassifier(**{"search_space": SPACE, "fixed": FIXED, "folds": 3} | params)


def build_default_request(x, y, task, groups=None, sample_weight=None, **params):
    rows = build_training_rows(x, np.asarray(y), groups, sample_weight)
    return build_estimator_request(SweepClassifier(**params).get_params(), rows, task, 0)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_default_sweep_is_that_of_init_without_test_rows(frame, task, tmp_path):
    x = frame[["size", "zone", "count"]].reset_index(drop=True)
    y = frame["label"].to_numpy() if task == "classification" else np.exp(2 * x["size"] + np.arange(len(x)) % 3 / 3)
    x.assign(y=y).to_parquet(tmp_path / "rows.parquet")
    init_file = write_sweep_template(str(tmp_path / "rows.parquet"), "y", tmp_path / "sweep.yaml")
    expected, sweep = load_spec(init_file)[0].to_dict(), build_default_request(x, y, task).prepare_sweep()
    expected["data"] |= {"source": "<data>", "test": 0}
    expected["fixed"] |= {name: sweep.metadata.spec.fixed[name] for name in ("epochs", "batch_size")}  # by row count
    assert sweep.metadata.spec.to_dict() == expected
    assert (len(sweep.dataset.train.y), sweep.dataset.test) == (len(x), None)


def test_parameters_replace_those_of_the_default_sweep():
    params = {"folds": 3, "metric": "val_f1", "time_limit": 90, "candidates": 2, "fixed": {"learning_rate": 0.5}}
    sweep = build_default_request(X, Y, "classification", **params).prepare_sweep()
    spec = sweep.metadata.spec
    assert (spec.folds, spec.metric, spec.time_limit, spec.ensemble) == (3, "val_f1", "90.000000s", True)
    assert [proposal.params["learning_rate"] for proposal in sweep.proposals] == [0.5, 0.5]


def test_default_sweep_leaves_out_a_copy_of_the_target(frame):
    x = frame[["size", "zone"]].assign(copy=frame["label"].str.upper())
    with pytest.warns(UserWarning, match="left out: 'copy'"):
        request = build_default_request(x, frame["label"], "classification")
    assert [column["name"] for column in request.prepare_sweep().dataset.encoding["columns"]] == ["size", "zone"]


def test_groups_stay_in_one_fold_and_are_no_feature():
    groups = np.repeat(["NA", "None", "", "?", "a", "A", *"bcdefg"], 10)
    x = np.column_stack([X, np.arange(len(X))])
    dataset = build_default_request(x, Y, "classification", groups).prepare_sweep().dataset
    row_groups = dataset.train.x[:, 3].argsort().argsort() // 10
    assert dataset.input_shape == (4,)
    assert len(dataset.folds) == 5
    for train_indices, validation_indices in dataset.folds:
        assert set(row_groups[train_indices]).isdisjoint(row_groups[validation_indices])


def test_rows_of_weight_zero_do_not_train():
    is_flipped = np.arange(len(X)) % 3 > 0
    classifier = create_classifier(fixed=FIXED | {"epochs": 30}).fit(X, Y ^ is_flipped, sample_weight=~is_flipped)
    assert classifier.score(X, Y) > 0.85


@pytest.mark.parametrize("classes", [["b", "a"], ["a", "A"], ["NA", ""], ["true", "false"], ["01", "1"], [2.0, -1.0]])
@pytest.mark.parametrize("x", [X, pd.DataFrame(X, columns=["y", "groups", "b"])], ids=["array", "frame"])
def test_labels_are_returned_unchanged(x, classes):
    y = np.array(classes)[Y]
    classifier = create_classifier().fit(x, y)
    assert np.mean(classifier.predict(x) == y) > 0.9
    assert np.mean(classifier.classes_[classifier.predict_proba(x).argmax(1)] == y) > 0.9


def test_cv_results_rank_higher_scores_first():
    regressor = SweepRegressor(SPACE, fixed=FIXED).fit(X, 1e9 + X[:, 0])
    table = pd.DataFrame(regressor.cv_results_)
    assert table["param_learning_rate"].tolist() == [0.1, 1e-5]
    assert table["mean_test_score"].tolist() == (-table["val_rmse"]).tolist()
    assert (regressor.best_params_, regressor.best_score_) == ({"learning_rate": 0.1}, table["mean_test_score"].max())
    assert regressor.score(X, 1e9 + X[:, 0]) > 0.9


def test_pipeline_is_cross_validated_and_dataframe_model_is_pickled(frame):
    x, y = frame.drop(columns="label"), frame["label"]
    encoder = make_column_transformer((OneHotEncoder(sparse_output=False), ["zone"]), ("passthrough", ["size"]))
    assert cross_val_score(make_pipeline(encoder, create_classifier()), x, y, cv=2).min() > 0.8
    classifier = create_classifier().fit(x, y)
    expected = classifier.predict_proba(x)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(classifier)).predict_proba(x), expected)


@pytest.mark.filterwarnings("error")
def test_dataframe_without_names_can_hold_text():
    x = pd.DataFrame({0: X[:, 1], 1: np.array(["a", "b"])[Y]}).mask(np.eye(len(X), 2, dtype=bool))
    settings = {"data": {"columns": {"x1": "category"}}}
    assert create_classifier(settings=settings).fit(x, Y).score(x, Y) > 0.95


def test_interrupted_fit_keeps_the_best_candidate_so_far(monkeypatch):
    record_report = Dispatcher.record_report
    monkeypatch.setattr(worker, "_MIN_REPORT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(
        Dispatcher, "record_report", lambda *arguments: (record_report(*arguments), signal.raise_signal(signal.SIGINT))
    )
    classifier = create_classifier()
    with pytest.raises(KeyboardInterrupt, match="fitted with the best candidate"):
        classifier.fit(X, Y)
    assert set(classifier.cv_results_["state"]) == {"pending"}
    assert classifier.predict(X).shape == Y.shape


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({"search_space": {"learning_rat": [0.1]}}, {}, "did you mean learning_rate"),
        ({"fixed": {"epoch": 3}}, {}, "^sweep: fixed.epoch .*did you mean epochs"),
        ({"metric": "val_rmse"}, {}, "must be one of val_accuracy"),
        ({"backend": "dask"}, {}, "backend must be"),
        ({"n_jobs": 0}, {}, "n_jobs must be"),
        ({"settings": {"data": {"target": "a"}}}, {}, "remove it from settings"),
        ({}, {"groups": [1, 2]}, "groups must hold one value for each of the 120 rows"),
        ({}, {"groups": np.arange(120) % 2}, "needs 3 groups"),
        ({}, {"groups": [1, None] * 60}, "groups is missing in row 2"),
        ({}, {"sample_weight": -np.ones(120)}, "must be a number from 0"),
    ],
)
def test_invalid_input_is_refused_and_leaves_no_model(params, arguments, message):
    classifier = create_classifier(**params)
    classifier.model_ = "of an earlier fit"
    with pytest.raises(InputError, match=message) as raised:
        classifier.fit(X, Y, **arguments)
    assert isinstance(raised.value, ValueError)
    with pytest.raises(NotFittedError):
        classifier.predict(X)


FRESH_PROCESS_CODE = """
import gc, os, random, signal, sys, threading
import numpy as np, sklearn.base, sweeper
import rich.style  # its import draws a random number

def get_state():
    random_states = random.getstate(), np.random.get_state()[1].tobytes()
    files = [name for name in os.listdir() if not name.startswith("sweeper-kernel-")]  # the cache of compiled code
    process_state = dict(os.environ), os.getcwd(), files, signal.getsignal(signal.SIGINT), threading.enumerate()
    return *random_states, *process_state, gc.get_freeze_count(), np.geterr(), np.float32(1e-30) * np.float32(1e-10)

x = np.random.default_rng(0).normal(size=(60, 3))
expected = get_state()
sweeper.SweepRegressor(fixed={"epochs": 2}, candidates=2, n_jobs=2).fit(x, x[:, 0]).predict(x)
assert get_state() == expected, [pair for pair in zip(get_state(), expected) if pair[0] != pair[1]]
assert not {"torch", "ray", "mlflow"} & sys.modules.keys()
"""


def test_fit_leaves_no_files_threads_or_global_state(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY", raising=False)
    subprocess.run([sys.executable, "-c", FRESH_PROCESS_CODE], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    "code", read_code_blocks(REPOSITORY_ROOT / "docs" / "python.md", "python"), ids=lambda code: ""
)
def test_documented_example_runs(code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SWEEPER_WORKSPACE", raising=False)
    exec(code, {})
    assert "learning_rate" in capsys.readouterr().out
