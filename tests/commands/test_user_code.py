"""User code on real Ray workers, started through `sweeper.run`."""

import pytest

import sweeper
from tests.support import read_results_json, run_cli

LOADER_LOOP = """
import warnings
import torch
from torch.utils.data import DataLoader, Dataset

class Rows(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return int(open(f"rows/{index}.txt").read())

def fit(params):
    warnings.warn("a harmless warning")
    loader = DataLoader(Rows(), batch_size=2, num_workers=2, multiprocessing_context=params["context"])
    total = next(iter(loader)).sum()
    torch.save(total, f"{params['context']}.pt")
    yield {"total": total}
"""


@pytest.mark.extended
def test_data_loader_subprocesses_run_and_changed_input_retrains(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONWARNINGS", "invalid")  # makes the driver write to standard error
    (tmp_path / "train.py").write_text(LOADER_LOOP)
    (tmp_path / "rows").mkdir()
    for index in range(2):
        (tmp_path / f"rows/{index}.txt").write_text("1")
    content = {"name": "loader", "trainer": "train.py:fit", "metric": "total", "goal": "max"}
    results = sweeper.run(content | {"sweep": {"context": [None, "spawn", "invalid"]}}, ".sweeper", quiet=True)
    assert [(candidate.state, candidate.score) for candidate in results.candidates] == [
        ("finished", 2),
        ("finished", 2),
        ("failed", None),
    ]
    assert sorted(path.name for path in tmp_path.glob("*.pt")) == ["None.pt", "spawn.pt"]

    (tmp_path / "rows/1.txt").write_text("5")
    assert sweeper.run(content | {"sweep": {"context": [None]}}, ".sweeper", quiet=True).best.score == 6


OUTPUT_SOURCE = """
def fit(params, frames, candidate_id, output_directory):
    (output_directory / "id.txt").write_text(candidate_id)
    return params["a"] * len(frames["x_val"])

def test(params, frames, candidate_id, output_directory):
    assert (output_directory / "id.txt").read_text() == candidate_id
    return {"rows (all)": len(frames["x_test"])}
"""


def test_output_files_reach_export_and_the_winners_mlflow_run(tmp_path):
    from mlflow import MlflowClient

    (tmp_path / "train.py").write_text(OUTPUT_SOURCE)
    rows = [f"{index % 7}.{index},{'ab'[index % 2]}" for index in range(100)]
    (tmp_path / "rows.csv").write_text("\n".join(["x,y", *rows]))
    (tmp_path / "kept.yaml").write_text(
        "data: {source: rows.csv, target: y}\ntrainer: train.py:fit\ntester: train.py:test\n"
        "metric: score\ngoal: max\nsweep: {a: [1, 2]}"
    )
    assert "by your tester" in run_cli("run", "kept.yaml", cwd=tmp_path).stdout
    best = read_results_json("kept", tmp_path)["best"]
    assert (best["params"], best["test"]) == ({"a": 2}, {"rows (all)": 20})
    run_cli("export", "kept", cwd=tmp_path)
    assert (tmp_path / "kept-files/id.txt").read_text() == best["id"]

    (artifact_path,) = tmp_path.glob(".sweeper/mlartifacts/*/*/artifacts/outputs/seed-0-epoch-1/id.txt")
    client = MlflowClient(f"sqlite:///{tmp_path}/.sweeper/mlflow.db")
    assert artifact_path.read_text() == best["id"]
    assert client.get_run(artifact_path.parents[3].name).info.run_name.endswith(" a=2")
