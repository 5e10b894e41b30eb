"""An exported model reproduces the reported scores without importing sweeper."""

import json
import shutil
import subprocess
import sys

import mlflow
import numpy as np
import pandas as pd
import pytest
import requests

from sweeper.data.dataset_builder import read_raw_split
from sweeper.export.bundle import export_model
from sweeper.export.requirements import list_requirements
from tests.support import run_inline
from tests.tracking.support import run_mlflow_server

_WITHOUT_SWEEPER = """
import json, sys
sys.modules["sweeper"] = sys.modules["trainers"] = None  # importing either now raises
import mlflow, numpy, pandas

models = {name: mlflow.pyfunc.load_model(name) for name in sys.argv[1:]}
for name, model in models.items():
    for split_name in ("validation", "test"):
        is_table = "columns" in model.metadata.metadata
        rows = pandas.read_parquet(f"{name}-{split_name}") if is_table else numpy.load(f"{name}-{split_name}.npy")
        model.predict(rows).to_parquet(f"{name}-{split_name}-predictions")
"""


def read_split(results, split_name):
    return read_raw_split(results.spec.build_data_source(), results.spec.seed, split_name)


def compute_score(results, predictions, labels):
    if results.metadata.data.classes:
        return np.mean(np.asarray(predictions) == labels)
    return np.sqrt(np.mean((np.asarray(predictions) - labels) ** 2))


@pytest.fixture(scope="module")
def export_directory(grade, price, images, custom, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export_directory")
    for results in (grade, price, images, custom):
        export_model(results, directory / results.name)
    return directory


@pytest.fixture(scope="module")
def model(export_directory):
    return mlflow.pyfunc.load_model(str(export_directory / "grade"))


def test_exports_share_process_without_sweeper_and_reproduce_scores(export_directory, grade, price, images, custom):
    assert all(results.best.epoch < 25 for results in (grade, price)), "the last epoch must not be the best"
    shutil.copytree(
        export_directory / "custom", export_directory / "copy"
    )  # the same file names, with other code in them
    (export_directory / "copy/data/user_code/layers.py").write_text("def squash(x):\n    return x * 0\n")
    sweeps = {"grade": grade, "copy": custom, "price": price, "custom": custom, "images": images}
    labels = {}
    for name, results in sweeps.items():
        for split_name in ("validation", "test"):
            rows, labels[name, split_name] = read_split(results, split_name)
            file = export_directory / f"{name}-{split_name}"
            rows.to_parquet(file) if isinstance(rows, pd.DataFrame) else np.save(file, rows)
    subprocess.run([sys.executable, "-I", "-c", _WITHOUT_SWEEPER, *sweeps], cwd=export_directory, check=True)

    assert pd.read_parquet(export_directory / "copy-test-predictions").prediction.nunique() == 1
    for results in (grade, price, custom, images):
        reported_scores = {
            "validation": results.best.best_fit.best_history[-1].score,
            "test": results.test[results.metric[4:]],
        }
        for split_name, value in reported_scores.items():
            predictions = pd.read_parquet(export_directory / f"{results.name}-{split_name}-predictions")
            assert compute_score(results, predictions.prediction, labels[results.name, split_name]) == pytest.approx(
                value, rel=1e-4
            )
    assert pd.read_parquet(export_directory / "price-test-predictions").prediction.between(220_000, 330_000).all()


def test_raw_rows_in_any_form_give_original_labels(model, grade):
    rows = read_split(grade, "test")[0][["size", "count", "colour", "ripe"]]
    predictions = model.predict(rows)
    assert list(predictions) == model.metadata.signature.outputs.input_names()
    assert list(predictions) == ["prediction", "probability_=1+1", "probability_fine", "probability_très bon"]
    assert set(predictions.prediction) == {"=1+1", "fine", "très bon"}
    assert predictions.iloc[:, 1:].sum(axis=1).to_numpy() == pytest.approx(1)
    assert rows.isna().any(axis=None)
    for equivalent_rows in (
        rows.iloc[:, ::-1],
        rows.astype({"count": float}),
        rows.astype({"count": int}),
        rows.assign(x=1),
    ):
        pd.testing.assert_frame_equal(model.predict(equivalent_rows), predictions)
    pd.testing.assert_frame_equal(model.get_raw_model().predict(rows), predictions)
    assert model.predict(rows[:0]).empty


def test_missing_values_are_predicted_and_missing_column_is_named(model):
    rows = pd.DataFrame({"size": [20, 90], "count": None, "colour": ["mauve", None], "ripe": [False, True]})
    assert model.predict(rows).prediction.tolist() == ["=1+1", "très bon"]
    with pytest.raises(mlflow.MlflowException, match="colour"):
        model.predict(rows.drop(columns="colour"))


def test_array_model_declares_its_shape_and_accepts_any_dtype(export_directory):
    model = mlflow.pyfunc.load_model(str(export_directory / "images"))
    (spec,) = model.metadata.get_input_schema().inputs
    assert (spec.type, spec.shape) == (np.float64, (-1, *model.metadata.metadata["row_shape"]))
    expected = model.predict(model.input_example)
    for rows in (model.input_example.astype(np.uint8), np.zeros((1, 64), np.float32)):
        pd.testing.assert_frame_equal(model.predict(rows), expected)


def test_export_has_no_pickle_and_pins_requirements(export_directory, custom):
    suffixes = {file.suffix or file.name for file in (export_directory / "custom").rglob("*") if file.is_file()}
    assert suffixes - {".pyc"} == {"MLmodel", ".yaml", ".txt", ".json", ".py", ".safetensors"}
    pins = dict(line.split("==") for line in (export_directory / "custom/requirements.txt").read_text().split())
    assert pins.keys() == {"mlflow", "numpy", "pandas", "pyarrow", "safetensors", "torch"}
    assert "+" not in pins["torch"]
    assert any(
        pin.startswith("scikit-learn==") for pin in list_requirements(custom.metadata, {"a.py": b"import sklearn.svm"})
    )


@pytest.mark.parametrize("name", ["grade", pytest.param("custom", marks=pytest.mark.slow)])
def test_served_model_reproduces_test_score(export_directory, name, request, tmp_path):
    results = request.getfixturevalue(name)
    rows, labels = read_split(results, "test")
    if isinstance(rows, pd.DataFrame):
        bodies = [
            {f"dataframe_{form}": json.loads(rows.iloc[:, ::-1].to_json(orient=form))} for form in ("split", "records")
        ]
    else:
        bodies = [{"inputs": rows.tolist()}, {"instances": rows.reshape(len(rows), -1).tolist()}]
    arguments = ["models", "serve", "--model-uri", export_directory / name, "--env-manager=local"]
    with run_mlflow_server(arguments, tmp_path) as address:
        for body in bodies:
            response = requests.post(f"{address}/invocations", json=body, timeout=120)
            assert response.ok, response.text
            predictions = [row["prediction"] for row in response.json()["predictions"]]
            assert compute_score(results, predictions, labels) == pytest.approx(results.test["accuracy"])


@pytest.mark.parametrize("labels", [(False, True), (-1, 7), ("007", "7a"), (0.5, 1.5)], ids=str)
def test_labels_of_every_type_are_returned_unchanged(labels, tmp_path):
    is_second_half = np.arange(120) >= 60
    rows = pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=120),
            "code": pd.Categorical(np.where(is_second_half, "b", "a")),
            "count": pd.array([None if n % 9 == 0 else n % 7 for n in range(120)], "Int64"),
            "y": np.where(is_second_half, *labels),
        }
    )
    rows.to_parquet(tmp_path / "rows.parquet")
    data = {
        "source": "rows.parquet",
        "target": "y",
        "task": "classification",
        "columns": {"code": "category", "day": "date"},
    }
    results = run_inline({"data": data, "fixed": {"epochs": 20}, "sweep": {"learning_rate": [0.3]}}, tmp_path)
    export_model(results, tmp_path / "model")
    predictions = mlflow.pyfunc.load_model(str(tmp_path / "model")).predict(rows)
    pd.testing.assert_series_equal(predictions.prediction, rows.y, check_names=False)
