"""`export --format state_dict` and `--format onnx` reproduce `predict`."""

import json
import runpy
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from sweeper.cli import app
from sweeper.data import category_fitting
from sweeper.export.predictions import predict_rows
from sweeper.export.stored_model import get_served_threshold
from tests.support import run_inline
from trainers.arrays import interpolate_columns

MODULE_SOURCE = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, in_features, out_features, width=6):
        super().__init__()
        self.first, self.norm = nn.Linear(in_features, width), nn.BatchNorm1d(width)
        self.middle, self.tied = nn.Linear(width, width), nn.Linear(width, width)
        self.tied.weight = self.middle.weight
        self.dropout, self.last = nn.Dropout(0.1), nn.Linear(width, out_features)
        self.register_buffer("gain", torch.tensor(2.0), persistent=False)

    def forward(self, x):
        return self.last(self.dropout(self.tied(self.middle(self.norm(self.first(x)).tanh())))) * self.gain

class Branching(Net):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else x * 1.0001)
"""
ENCODE_SCRIPT = """
import json, sys
import numpy as np, pandas as pd
sys.modules["sweeper"] = sys.modules["trainers"] = sys.modules["torch"] = None
from sweeper_inputs import encode_inputs

rows, members = pd.read_csv("../new.csv", dtype=str), json.load(open("model.json")).get("members", [])
inputs = {network["file"]: encode_inputs(rows, network) for member in members for network in member["networks"]}
np.savez("../inputs.npz", x=encode_inputs(rows), **inputs)
"""
EMBEDDINGS = {"scaling": "quantile", "bins": 5, "frequencies": 2}
ENSEMBLE = {"ensemble": True, "replicates": 2, "sweep": {"activation": ["gelu", "silu"]}}


@pytest.fixture(autouse=True)
def _limit_indicators(monkeypatch):
    """Make the towns need effects, which are fitted per fold."""
    monkeypatch.setattr(category_fitting, "MAX_TABLE_VALUES", 1)


def run_table_sweep(directory, target, fixed=(), data=(), **settings):
    """Train on a table with a category whose encoding depends on the fold. new.csv has more extreme rows."""
    for name, row_count, spread in (("rows", 1500, 1), ("new", 200, 1.5)):
        generator = np.random.default_rng(row_count)
        x, town = generator.normal(size=(row_count, 3)) * spread, generator.integers(0, 150, row_count)
        signal = x[:, 0] + x[:, 1] ** 2 / 2 + town % 3 + generator.normal(size=row_count)
        targets = {
            "rare": np.where(signal > 3.5, "yes", "no"),
            "grade": np.array(["a", "b", "c"])[np.digitize(signal, [1, 2.5])],
            "price": 1000 * np.exp(signal / 3),
        }
        columns = {"a": x[:, 0], "b": x[:, 1], "c": x[:, 2].round(), "town": [f"t{index}" for index in town]}
        pd.DataFrame(columns | {target: targets[target]}).to_csv(directory / f"{name}.csv", index=False)
    (directory / "net.py").write_text(MODULE_SOURCE)
    network = {} if "model" in settings else {"hidden": [6, 5]}
    content = {
        "data": {"source": "rows.csv", "target": target, "group": "none", **dict(data)},
        "fixed": {"epochs": 3, "optimizer": "adam", "learning_rate": 0.01, **network, **dict(fixed)},
    }
    results = run_inline(content | settings, directory)
    assert results.best, results.candidates[0].error
    assert bool(results.metadata.data.fold_features) == ("folds" in settings)
    assert not results.ensemble or len(results.ensemble.members) > 1
    return results


def export_sweep(results, format_name, directory, *arguments, expected_exit_code=0):
    workspace = str(results.directory.workspace.path)
    options = ["--format", format_name, "--output", str(directory / "export"), "--workspace", workspace, *arguments]
    result = CliRunner().invoke(app, ["export", results.name, *options])
    assert bool(result.exception) == bool(expected_exit_code), result.exception
    return result


def encode_new_rows(directory):
    subprocess.run([sys.executable, "-c", ENCODE_SCRIPT], cwd=directory / "export", check=True)
    return np.load(directory / "inputs.npz")


def assert_equal_predictions(results, directory, prediction, probabilities=None):
    expected = predict_rows(results, str(directory / "new.csv"))
    if classes := results.metadata.data.classes:
        np.testing.assert_allclose(probabilities, expected.iloc[:, 1:], atol=1e-4)
        assert [classes[index] for index in prediction] == expected.prediction.tolist()
    else:
        np.testing.assert_allclose(prediction, expected.prediction, rtol=1e-4, atol=0.01)


def create_session(directory):
    onnxruntime = pytest.importorskip("onnxruntime")
    return onnxruntime.InferenceSession(directory / "export" / "model.onnx", providers=["CPUExecutionProvider"])


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("rare", {"fixed": EMBEDDINGS | {"epochs": 8}, "folds": 2, "metric": "val_auc", **ENSEMBLE}),
        ("grade", {"fixed": {"bags": 3, "bag_combine": "vote", "loss": "sigmoid_cross_entropy"}}),
        ("rare", {"fixed": {"loss": "mse"}}),
        ("price", {"fixed": EMBEDDINGS | {"bags": 2}, "folds": 2, "data": {"target_transform": "log"}}),
        ("price", {"model": "net.py:Net", "fixed": {"bags": 2}, "folds": 2}),
    ],
)
@pytest.mark.extended
def test_onnx_reproduces_predict(tmp_path, target, options):
    pytest.importorskip("onnxscript")
    results = run_table_sweep(tmp_path, target, **options)
    if results.ensemble:
        assert get_served_threshold(results) != 0.5
    export_sweep(results, "onnx", tmp_path)
    assert_equal_predictions(
        results, tmp_path, *create_session(tmp_path).run(None, {"x": encode_new_rows(tmp_path)["x"]})
    )
    assert b"trainers/" not in (tmp_path / "export" / "model.onnx").read_bytes()


def test_onnx_of_a_convolutional_module_takes_flat_rows(custom, tmp_path):
    pytest.importorskip("onnxscript")
    export_sweep(custom, "onnx", tmp_path)
    assert create_session(tmp_path).get_inputs()[0].shape == ["rows", 64]


def test_module_that_cannot_be_traced_writes_nothing(tmp_path):
    pytest.importorskip("onnxscript")
    results = run_table_sweep(tmp_path, "price", model="net.py:Branching")
    assert "--format state_dict" in str(export_sweep(results, "onnx", tmp_path, expected_exit_code=1).exception)
    assert not (tmp_path / "export").exists()


def predict_member(directory, description, member, inputs):
    """Follow docs/model.md for one entry of `members`."""
    outputs = []
    for network in member["networks"]:
        if "arguments" in member:
            module = runpy.run_path(str(directory / "net.py"))["Net"](**member["arguments"])
        else:
            activation = {"relu": nn.ReLU, "gelu": nn.GELU, "silu": nn.SiLU, "tanh": nn.Tanh}[member["activation"]]
            layers = [layer for pair in pairwise(member["layer_widths"]) for layer in (nn.Linear(*pair), activation())]
            module = nn.Sequential(*layers[:-1])
        module.load_state_dict(torch.load(directory / "export" / network["file"]))
        z = module.eval()(torch.from_numpy(inputs[network["file"]])).detach().double()
        outputs.append(
            z.softmax(1) if description["classes"] else z[:, 0] * network["output_scale"] + network["output_offset"]
        )
    mean, first = torch.stack(outputs).mean(0).numpy(), member["networks"][0]
    if description["target_transform"]:
        mean = np.exp(mean.clip(None, first["max_output"]))
    return mean if description["classes"] else mean.clip(first["min_prediction"], None)


@pytest.mark.parametrize(
    ("target", "options", "expected_files"),
    [
        ("price", {}, ["state_dict.pt"]),
        ("grade", {"model": "net.py:Net"}, ["state_dict.pt"]),
        ("price", {"folds": 2, "data": {"target_transform": "log"}}, ["state_dict-0.pt", "state_dict-1.pt"]),
        ("grade", {"fixed": {"bags": 2, "scaling": "quantile", "epochs": 12}, "folds": 2, **ENSEMBLE}, None),
    ],
)
def test_state_dicts_reproduce_predict(tmp_path, target, options, expected_files):
    results = run_table_sweep(tmp_path, target, **options)
    export_sweep(results, "state_dict", tmp_path)
    assert not expected_files or sorted(path.name for path in tmp_path.glob("export/*.pt")) == expected_files
    description, inputs = json.loads((tmp_path / "export" / "model.json").read_text()), encode_new_rows(tmp_path)
    mean = sum(each["weight"] * predict_member(tmp_path, description, each, inputs) for each in description["members"])
    if description["classes"]:
        mean **= 1 / description["temperature"]
        assert_equal_predictions(results, tmp_path, mean.argmax(1), mean / mean.sum(1, keepdims=True))
    else:
        assert_equal_predictions(results, tmp_path, mean)


def test_unavailable_format_is_an_error(tmp_path):
    results = run_table_sweep(tmp_path, "price", {"bins": 4})
    for arguments, expected_error in (
        (["state_dict"], "use --format onnx"),
        (["files"], "is for the output_directory of a `trainer:`"),
        (["onnx", "--register", "name"], "cannot be combined with --format onnx"),
    ):
        result = export_sweep(results, arguments[0], tmp_path, *arguments[1:], expected_exit_code=2)
        assert expected_error in str(result.exception)


def test_interpolation_of_tensors_equals_numpy():
    generator = np.random.default_rng(0)
    knots = [np.sort(generator.normal(size=count)).astype(np.float32) for count in (2, 3, 4, 5, 256)]
    values = [np.sort(generator.normal(size=len(column))) for column in knots]
    x = np.concatenate(
        [generator.normal(0, 2, (500, 5)), [[column[index] for column in knots] for index in (0, 1, -1)]]
    )
    x = x.astype(np.float32)
    actual = interpolate_columns(torch.from_numpy(x), knots, values)
    np.testing.assert_allclose(actual, interpolate_columns(x, knots, values), atol=1e-5)
