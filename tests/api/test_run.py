"""`sweeper.run` and the model of its results."""

import signal
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest

import sweeper
from sweeper.driver.dispatcher import Dispatcher
from sweeper.engine import worker

SWEEP = {"fixed": {"epochs": 10, "hidden": [8]}, "sweep": {"learning_rate": [0.1, 0.2, 0.3]}}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SWEEPER_WORKSPACE", raising=False)


def run_in_process(sweep=SWEEP, **arguments):
    return sweeper.run(sweep, **{"backend": "in_process", "quiet": True} | arguments)


def get_losses(results):
    return {candidate.id: candidate.loss for candidate in results.candidates}


def test_predictions_reproduce_the_test_score_and_equal_the_export(frame, monkeypatch):
    results, rows = run_in_process(data=frame[:150], test_data=frame[150:], target="label"), frame[150:]
    assert np.mean(results.predict(rows.iloc[:, ::-1]) == rows["label"]) == pytest.approx(results.test["accuracy"])
    assert results.test["accuracy"] > 0.8
    assert results.classes == ["high", "low"]
    assert results.predict(rows[:0]).shape == (0,)
    with pytest.raises(sweeper.InputError, match="needs the column 'size'"):
        results.predict(rows.drop(columns="size"))

    model_directory = results.export("model").absolute()
    monkeypatch.syspath_prepend(model_directory / "code")
    predictor = import_module(f"{next((model_directory / 'code').iterdir()).name}.predictor")
    exported = predictor._load_pyfunc(model_directory / "data").predict(rows)
    np.testing.assert_array_equal(exported.iloc[:, 1:], results.predict_proba(rows))


def test_regression_on_arrays_predicts_in_the_units_of_the_target(capsys):
    x = np.random.default_rng(0).normal(size=(200, 2))
    results = run_in_process(data=(x, y := 1000 + 50 * x[:, 0]), quiet=False)
    assert np.abs(results.predict(x) - y).mean() < 10
    assert "Winner:" in capsys.readouterr().out
    worst = sweeper.results_of("sweep", candidate=results.candidates[-1].id)
    assert not np.array_equal(worst.predict(x), results.predict(x))
    with pytest.raises(sweeper.InputError, match="no probabilities"):
        results.predict_proba(x)


def test_interrupt_stores_the_running_fits_and_the_same_call_resumes_them(frame, monkeypatch):
    arguments = {"data": frame, "target": "label", "n_jobs": 2}
    expected = get_losses(run_in_process(workspace="uninterrupted", data=frame, target="label", n_jobs=1))
    record_report = Dispatcher.record_report

    def record_and_interrupt(*report_arguments):
        signal.raise_signal(signal.SIGINT)
        record_report(*report_arguments)

    with monkeypatch.context() as patch:
        patch.setattr(worker, "_MIN_REPORT_INTERVAL_SECONDS", 0)
        patch.setattr(Dispatcher, "record_report", record_and_interrupt)
        with pytest.raises(KeyboardInterrupt, match=r"results_of\('sweep'"):
            run_in_process(**arguments)
    stopped = sweeper.results_of("sweep")
    assert stopped.state == "stopped"
    assert 0 < stopped.best.trained_epochs < 10
    assert len(stopped.predict(frame)) == len(frame)
    assert get_losses(run_in_process(**arguments)) == pytest.approx(expected, rel=1e-4)


def test_error_without_a_winner_has_the_traceback_as_its_cause(tmp_path):
    (tmp_path / "train.py").write_text("def fit(params):\n    yield {'loss': 1 / 0}\n")
    with pytest.raises(sweeper.SweeperError, match=r"no winner.*ZeroDivisionError") as raised:
        run_in_process({"trainer": "train.py:fit", "metric": "loss", "goal": "min"})
    assert 'train.py", line 2' in str(raised.value.__cause__)


def test_driver_process_raises_errors_in_the_data(frame):
    with pytest.raises(sweeper.InputError, match=r"<data>: data\.target names 'lable'.*Did you mean 'label'"):
        sweeper.run(SWEEP, data=frame, target="lable")


def test_import_loads_no_library():
    code = "import sys, sweeper; print({'numpy', 'pandas', 'pydantic', 'sklearn', 'rich'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
