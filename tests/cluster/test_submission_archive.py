"""The contents of the archive that `submit` uploads."""

import io
import json
import random
import zipfile
from pathlib import Path

import pytest
import yaml

from sweeper.cluster import submission_archive
from sweeper.errors import InputError
from sweeper.planning.sweep_builder import prepare_sweep
from sweeper.spec.loader import load_spec
from sweeper.store.workspace import Workspace
from tests.support import run_inline

TABLE = "a,label\n" + "".join(f"{index * 7 % 41}.5,{'xy'[index % 2]}\n" for index in range(40))


def build_test_archive(directory, content, overrides=()):
    (file := directory / "sweep.yaml").write_text(yaml.safe_dump(content))
    return submission_archive.build_archive(
        file, overrides, load_spec(file, overrides, is_remote=True)[0], Workspace(directory / ".sweeper")
    )


def list_archived_paths(archive):
    return sorted(name.partition("/")[2] for name in zipfile.ZipFile(io.BytesIO(archive.content)).namelist()[1:])


@pytest.mark.parametrize("is_absolute", [False, True])
def test_archive_contains_only_referenced_files_and_yields_same_proposals(tmp_path, is_absolute):
    files = {
        "client/data/it's é.csv": TABLE,
        "client/data/private.csv": TABLE,
        "client/work/.gitignore": "*",
        "client/work/.env": "KEY=1",
        "client/work/train.py": "import parts\ndef fit(params): yield {}",
        "client/work/parts.py": "",
        "client/work/unrelated.py": "",
        "client/work/texts/a.txt": "a",
    }
    for path, content in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(content)
    sweep_root = tmp_path / "client/work"
    path_prefix = f"{sweep_root}/" if is_absolute else ""
    content = {
        "data": {"source": f"{path_prefix}../data/it's é.csv", "target": "label"},
        "trainer": f"{path_prefix}train.py:fit",
        "files": [f"{path_prefix}texts"],
    }
    archive = build_test_archive(sweep_root, content, ["x=[1, 2]"])
    assert list_archived_paths(archive) == [
        "data/it's é.csv",
        *("work/parts.py", "work/sweep.yaml", "work/texts/", "work/texts/a.txt", "work/train.py"),
    ]

    local_sweep = prepare_sweep(*load_spec(sweep_root / "sweep.yaml", ["x=[1, 2]"]))
    (tmp_path / "client").rename(tmp_path / "moved")
    zipfile.ZipFile(io.BytesIO(archive.content)).extractall(tmp_path / "job")
    submission_archive.persist_files(tmp_path / "job", tmp_path / "head")
    assert prepare_sweep(*submission_archive.load_submitted_spec(tmp_path / "head")).proposals == local_sweep.proposals


def test_manifest_keeps_released_json_keys(tmp_path):
    archive = build_test_archive(tmp_path, {"data": "circle"}, ["epochs=2"])
    manifest = json.loads(zipfile.ZipFile(io.BytesIO(archive.content)).read("sweep-manifest.json"))
    assert manifest == {"file": "sweep.yaml", "origin": "sweep.yaml", "sets": ["epochs=2"]}


@pytest.mark.parametrize("source", ["/only/on/the/cluster.csv", "s3://bucket/table.csv"])
def test_nonlocal_data_is_listed_as_remote(tmp_path, source):
    archive = build_test_archive(tmp_path, {"data": {"source": source, "target": "label"}})
    assert (list_archived_paths(archive), archive.remote_paths) == (["sweep.yaml"], [source])


def test_oversized_data_is_rejected_unless_path_is_absolute(tmp_path, monkeypatch):
    monkeypatch.setattr(submission_archive, "MAX_UPLOAD_BYTES", 2000)
    (large_file := tmp_path / "large.npz").write_bytes(random.Random(0).randbytes(3000))
    with pytest.raises(InputError, match=r"too large to upload.*large\.npz.*absolute path"):
        build_test_archive(tmp_path, {"data": "large.npz"})
    assert build_test_archive(tmp_path, {"data": str(large_file)}).remote_paths == [str(large_file)]


def test_standard_input_is_rejected(tmp_path):
    (file := tmp_path / "sweep.yaml").write_text("data: circle")
    with pytest.raises(InputError, match="standard input"):
        submission_archive.build_archive(Path("-"), (), load_spec(file)[0], Workspace(tmp_path))


def test_archive_includes_files_that_code_references_or_has_read(tmp_path):
    code = """
import os, sys
sys.path.insert(0, "lib")
import scale
def fit(params):
    unused = ".env", "data"
    yield {"error": len(open(os.path.join("data", "a.csv")).read() + open("data/%s.csv" % chr(98)).read())}
"""
    files = {"train.py": code, "lib/scale.py": "", "lib/other.py": "", ".env": ""}
    for path, content in (files | {f"data/{name}.csv": "" for name in "abc"}).items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(content)
    content = {"trainer": "train.py:fit", "metric": "error", "goal": "min"}
    assert build_test_archive(tmp_path, content).discovered_paths == ["data/a.csv", "lib/scale.py"]
    run_inline(content, tmp_path)
    assert build_test_archive(tmp_path, content).discovered_paths == ["data/a.csv", "data/b.csv", "lib/scale.py"]


def test_archive_contains_the_tester_and_what_it_reads(tmp_path):
    (tmp_path / "train.py").write_text("def fit(params): return 1")
    (tmp_path / "scoring.py").write_text("import parts\ndef test(params): return float(open('answer.txt').read())")
    for name in ("parts.py", "answer.txt", "unrelated.py"):
        (tmp_path / name).write_text("2")
    content = {"trainer": "train.py:fit", "tester": f"{tmp_path}/scoring.py:test", "metric": "val_loss"}
    expected_paths = ["answer.txt", "parts.py", "scoring.py", "sweep.yaml", "train.py"]
    assert list_archived_paths(build_test_archive(tmp_path, content)) == expected_paths
