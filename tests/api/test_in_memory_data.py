"""In-memory rows give the dataset and the errors that a file gives."""

import io
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from sweeper import InputError
from sweeper.api.cluster_run import build_request_archive
from sweeper.api.request import build_request
from sweeper.cluster.submission_archive import load_submitted_spec
from sweeper.planning.sweep_builder import prepare_sweep
from sweeper.store.workspace import Workspace

X, Y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60) % 2


def load_rows(source, target=None, sweep=None, **held_out):
    return build_request(sweep or {}, {"source": source, **held_out}, target).prepare_sweep().dataset


def test_dataframe_keeps_its_types_and_is_not_modified(frame):
    original = frame.copy(deep=True)
    columns = {column["name"]: column for column in load_rows(frame, "label").encoding["columns"]}
    assert {name: column["kind"] for name, column in columns.items()} == {
        **dict.fromkeys(["zone", "code", "band", "mixed"], "category"),
        **{"size": "number", "count": "number", "flag": "boolean", "day": "date"},
    }
    assert len(columns["code"]["categories"]) == 3
    pd.testing.assert_frame_equal(frame, original)


def test_equivalent_forms_give_one_dataset(frame):
    frame = frame.drop(columns=["mixed", "band"])
    x, y = frame.drop(columns="label"), frame["label"]
    forms = [(x, y), (x, y.reset_index(drop=True)), (x, y.tolist()), (x, y.to_frame())]
    datasets = [*map(load_rows, forms), load_rows(pa.Table.from_pandas(frame, preserve_index=False), "label")]
    assert {dataset.fingerprint for dataset in datasets} == {load_rows(frame, "label").fingerprint}


@pytest.mark.parametrize("kind", ["table", "images"])
def test_cluster_archive_has_the_same_dataset(frame, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images, labels = np.random.default_rng(0).integers(256, size=(200, 4, 4), dtype=np.uint8), frame["label"]
    values = {"source": frame[:150], "test": frame[150:]}
    if kind == "images":
        values = {"source": (images[:150], labels[:150]), "test": (images[150:], labels[150:])}
    request = build_request({"fixed": {"epochs": 1}}, values, "label")
    archive = build_request_archive(request, request.load_spec()[0], Workspace(tmp_path), [])
    assert not list(tmp_path.iterdir())
    zipfile.ZipFile(io.BytesIO(archive.content)).extractall(tmp_path / "job")
    remote, local = prepare_sweep(*load_submitted_spec(tmp_path / "job")).dataset, request.prepare_sweep().dataset
    assert (remote.fingerprint, remote.test_fingerprint) == (local.fingerprint, local.test_fingerprint)
    assert len(local.test.y) == 50


def test_leak_checks_apply(frame):
    with pytest.raises(InputError, match="<data>: column 'copy' gives the target 'label' away"):
        load_rows(frame.assign(copy=frame["label"].str.upper()), "label")
    with pytest.raises(InputError, match="<test_data>"):
        load_rows(frame, "label", test=frame[:50])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": X}, r"data must be a DataFrame or a pair \(x, y\), not ndarray"),
        ({"source": (X, Y[:5])}, "one number or text for each of the 60 rows"),
        ({"source": (pd.DataFrame(X), Y[:5])}, "one value for each of the 60 rows"),
        ({"source": (sparse.csr_array(X), Y)}, "toarray"),
        ({"source": (X, ["a", None, "b"] * 20)}, "row 2: the target is missing"),
        ({"source": pd.DataFrame(X)}, "set data.target"),
        ({"source": pd.DataFrame({"y": []}), "target": "y"}, "the DataFrame is empty"),
        ({"source": (pd.DataFrame({"y": Y}), pd.Series(Y, name="y"))}, "x contains the target 'y'"),
        ({"source": (X, Y), "test": pd.DataFrame(X)}, "<test_data> must be a pair of arrays"),
        ({"source": (X, Y), "sweep": {"data": {"group": "g"}}}, "no named columns"),
        ({"source": None, "sweep": {"data": "<data>"}}, r"sweeper.run\(sweep, data=frame\)"),
        ({"source": None, "sweep": {"data": pd.DataFrame(X)}}, r"sweeper.run\(sweep, data=frame\)"),
    ],
)
def test_invalid_rows_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        load_rows(**arguments)
