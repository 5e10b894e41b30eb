"""`predict`, the export and the served model agree, and leave the calling process unchanged."""

import json
import os
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import requests
import torch
from mlflow.models import Model
from mlflow.models.utils import _enforce_schema
from mlflow.pyfunc import scoring_server

from sweeper import runtime
from sweeper.export.bundle import export_model
from sweeper.export.predictions import predict_rows
from tests.support import run_inline
from tests.tracking.support import run_mlflow_server

NET_SOURCE = """
import sys
from pathlib import Path
from torch import nn

class Net(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        width = int(Path("models/width.txt").read_text())
        self.hidden, self.output = nn.Linear(in_features, width), nn.Linear(width, out_features)

    def forward(self, x):
        import activation
        return self.output(activation.apply(self.hidden(x))) * float(Path("models/gain.txt").read_text())
"""
SETTINGS = {"fixed": {"epochs": 3}, "sweep": {"learning_rate": [0.05]}}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Return the results of a sweep over formatted cells, and the directory with rows.csv and the export."""
    directory, generator = tmp_path_factory.mktemp("routes"), np.random.default_rng(0)
    days = pd.Timestamp("1950-01-01") + pd.to_timedelta(generator.integers(0, 25_000, 200), "D")
    rows = {
        "price": [f"${value:,}" for value in generator.integers(500, 5000, 200)],
        "length": [f"{value:.1f} mm".replace(".", ",") for value in generator.normal(80, 9, 200)],
        "sold": days.strftime("%b %d, %Y"),
        "born": days[::-1].strftime("%m/%d/%y"),
        "shop_id": 1234567890123456780 + generator.integers(0, 4, 200),
        "zip": generator.choice(["02134", "10001", "94110"], 200),
        "rooms": generator.choice(["", *map(str, range(20))], 200),
        "power": generator.choice(["?", *map(str, range(90, 120))], 200),
        "area": [f"{value:,}" for value in generator.integers(500, 2_000_000, 200)],
        "floors": generator.integers(1, 30, 200),
        "is_new": generator.choice(["true", "false"], 200),
        "opens": [f"{hour}:30" for hour in generator.integers(10, 20, 200)],
        "version": generator.choice(["3.1", "3.10", "3.9"], 200),
    }
    pd.DataFrame(rows).to_csv(directory / "rows.csv", index=False)
    results = run_inline({"data": {"source": "rows.csv", "target": "version"}} | SETTINGS, directory)
    export_model(results, directory / "model")
    return results, directory


def invoke_model(model, body, content_type):
    """Return the predictions of the handler that `mlflow models serve` calls."""
    response = scoring_server.invocations(body, content_type, model, model.metadata.get_input_schema())
    return pd.DataFrame(json.loads(response.response)["predictions"])


def test_export_and_predict_agree_for_any_subset_of_rows(project):
    results, directory = project
    expected = predict_rows(results, str(directory / "rows.csv"))
    assert list(expected)[1:] == ["probability_3.1", "probability_3.10", "probability_3.9"]
    model = mlflow.pyfunc.load_model(str(directory / "model"))
    for dtype in (None, str):
        rows = pd.read_csv(directory / "rows.csv", dtype=dtype)
        pd.testing.assert_frame_equal(model.predict(rows), expected)
    for row_count in (1, 2, 7):
        subset = rows.sample(row_count, random_state=row_count).iloc[:, ::-1]
        pd.testing.assert_frame_equal(model.predict(subset), expected.loc[subset.index], atol=1e-6)
        subset.to_csv(directory / "subset.csv", index=False)
        actual = predict_rows(results, str(directory / "subset.csv")).set_axis(subset.index)
        pd.testing.assert_frame_equal(actual, expected.loc[subset.index], atol=1e-6)


def test_signature_is_typed_and_example_is_synthetic(project):
    directory = project[1]
    model = mlflow.pyfunc.load_model(str(directory / "model"))
    types = {spec.name: spec.type.name for spec in model.metadata.get_input_schema().inputs}
    assert types == (
        dict.fromkeys(["price", "length", "sold", "born", "shop_id", "zip", "opens"], "string")
        | dict.fromkeys(["rooms", "power", "area", "floors"], "double")
        | {"is_new": "boolean"}
    )
    example = _enforce_schema(model.input_example, model.metadata.get_input_schema())
    assert len(model.predict(example)) == 1
    rows = pd.read_csv(directory / "rows.csv", dtype=str)
    assert rows.merge(example.astype(str), on=["sold", "born"]).empty
    request = (directory / "model/serving_input_example.json").read_text()
    pd.testing.assert_frame_equal(invoke_model(model, request, "application/json"), model.predict(example))


def test_scoring_handler_and_predict_agree_in_every_request_format(project):
    results, directory = project
    expected = predict_rows(results, str(directory / "rows.csv"))
    model = mlflow.pyfunc.load_model(str(directory / "model"))
    pd.testing.assert_frame_equal(invoke_model(model, (directory / "rows.csv").read_text(), "text/csv"), expected)
    for dtype in (None, str):
        rows = pd.read_csv(directory / "rows.csv", dtype=dtype)
        for key, orient in (("dataframe_split", "split"), ("dataframe_records", "records"), ("inputs", "records")):
            request = json.dumps({key: json.loads(rows.to_json(orient=orient))})
            pd.testing.assert_frame_equal(invoke_model(model, request, "application/json"), expected)


def test_other_model_with_equal_signature_is_still_enforced(project):
    model = mlflow.pyfunc.load_model(str(project[1] / "model"))
    metadata = Model(signature=model.metadata.signature, flavors={"python_function": {"loader_module": "other"}})
    other_model = mlflow.pyfunc.PyFuncModel(metadata, model.get_raw_model())
    with pytest.raises(mlflow.MlflowException, match="Failed to enforce schema"):
        other_model.predict(pd.read_csv(project[1] / "rows.csv"))


@pytest.mark.slow
def test_served_model_and_predict_agree(project, tmp_path):
    results, directory = project
    expected = predict_rows(results, str(directory / "rows.csv"))
    records = json.loads(pd.read_csv(directory / "rows.csv").to_json(orient="records"))
    bodies = [
        {"json": {"dataframe_records": records}},
        {"data": (directory / "rows.csv").read_bytes(), "headers": {"Content-Type": "text/csv"}},
    ]
    arguments = ["models", "serve", "--model-uri", directory / "model", "--env-manager=local"]
    with run_mlflow_server(arguments, tmp_path) as address:
        for body in bodies:
            response = requests.post(f"{address}/invocations", timeout=120, **body)
            assert response.ok, response.text
            pd.testing.assert_frame_equal(pd.DataFrame(response.json()["predictions"]), expected)


def test_export_contains_unchanged_runtime(project):
    (package,) = (project[1] / "model/code").iterdir()
    for path in Path(runtime.__file__).parent.glob("*.py"):
        assert (package / path.name).read_bytes() == path.read_bytes()


def test_user_model_reads_its_files_and_changes_no_process_state(tmp_path, monkeypatch):
    (tmp_path / "project/models").mkdir(parents=True)
    files = {"net.py": NET_SOURCE, "width.txt": "5", "gain.txt": "2", "activation.py": "apply = abs\n"}
    for name, content in files.items():
        (tmp_path / "project/models" / name).write_text(content)
    results = run_inline({"data": "circle", "model": "models/net.py:Net"} | SETTINGS, tmp_path / "project")
    export_model(results, tmp_path / "model")
    (tmp_path / "project/models").rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "activation", json)
    points = np.random.default_rng(0).normal(size=(4, 2))
    np.savez("points.npz", x=points)

    def get_process_state():
        return os.getcwd(), sys.modules["activation"], torch.get_rng_state().tolist()

    expected_state, expected_path = get_process_state(), list(sys.path)
    expected = predict_rows(results, "points.npz")
    assert sys.path == expected_path
    model = mlflow.pyfunc.load_model("model")
    for _ in range(2):
        pd.testing.assert_frame_equal(model.predict(points), expected)
    assert get_process_state() == expected_state
