"""`sweeper predict` and `sweeper export`."""

import io

import numpy as np
import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

from sweeper.cli import app
from sweeper.data.dataset_builder import read_raw_split
from sweeper.errors import InputError
from tests.support import run_cli, run_inline

NEW_ROWS = "Colour;id;ripe;count;size\nmauve;7;false;0;20,5\nred;8;true;?;90\n"


@pytest.fixture
def run_command(project_directory, tmp_path, monkeypatch):
    """In this process, and in an empty directory but for new.csv."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "new.csv").write_text(NEW_ROWS)
    workspace = {"SWEEPER_WORKSPACE": str(project_directory / ".sweeper")}
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), env=workspace, catch_exceptions=False)


def test_predict_reads_other_dialect_and_escapes_formulas(grade, project_directory, run_command, tmp_path):
    arguments = ["predict", "grade", "new.csv", "--workspace", project_directory / ".sweeper"]
    process = run_cli(*arguments, "--output=out.csv", cwd=tmp_path)
    assert (process.stdout, process.stderr) == ("Wrote 2 predictions to out.csv\n", "")
    assert pd.read_csv("out.csv").prediction.tolist() == ["'=1+1", "très bon"]
    run_command(*arguments, "--output=out.parquet")
    assert pd.read_parquet("out.parquet").prediction.tolist() == ["=1+1", "très bon"]


@pytest.mark.parametrize("name", ["price", "images", "custom"])
def test_predict_reproduces_test_score(name, request, run_command):
    results = request.getfixturevalue(name)
    rows, labels = read_raw_split(results.spec.build_data_source(), results.spec.seed, "test")
    rows.to_csv("rows.csv", index=False) if name == "price" else np.savez("rows.npz", x=rows)
    output = run_command("predict", name, "rows.csv" if name == "price" else "rows.npz").stdout
    errors = pd.read_csv(io.StringIO(output)).prediction - labels
    actual = np.sqrt(np.mean(errors**2)) if name == "price" else np.mean(errors == 0)
    assert actual == pytest.approx(results.test[results.metric.removeprefix("val_")], rel=1e-4)


def test_predict_refuses_to_overwrite_input_or_training_data(grade, project_directory, run_command, tmp_path):
    (tmp_path / "link.csv").symlink_to("new.csv")
    for output in (
        "new.csv",
        tmp_path / "new.csv",
        "link.csv",
        project_directory / "fruit.csv",
        "out.xlsx",
        "no/out.csv",
    ):
        with pytest.raises(InputError):
            run_command("predict", "grade", "new.csv", "--output", output)
    assert (tmp_path / "new.csv").read_text() == NEW_ROWS


def test_invalid_rows_are_named_and_existing_output_is_kept(grade, run_command, tmp_path):
    (tmp_path / "bad.csv").write_text("size,count,ripe\n1,2,true\n")
    with pytest.raises(InputError, match=r"bad\.csv.*'colour'"):
        run_command("predict", "grade", "bad.csv", "--output=new.csv")
    assert (tmp_path / "new.csv").read_text() == NEW_ROWS


def test_export_writes_any_candidate_without_overwriting(grade, run_command, tmp_path):
    def read_candidate_id(directory):
        return yaml.safe_load((tmp_path / directory / "MLmodel").read_text())["metadata"]["candidate"]

    best, other = (candidate.id for candidate in grade.candidates)
    run_command("export", "grade")
    run_command("export", "grade", "--candidate", other[:6], "--output", "a/b")
    for arguments in (["--candidate", other], ["--output=new.csv"], ["--output=c", "--candidate=xyz"]):
        with pytest.raises(InputError):
            run_command("export", "grade", *arguments)
    assert (read_candidate_id("grade-model"), read_candidate_id("a/b")) == (best, other)
    assert {path.name for path in tmp_path.iterdir()} == {"a", "grade-model", "new.csv"}


def test_candidate_without_model_is_refused_with_cause(project_directory, run_command):
    (project_directory / "loop.py").write_text("def fit(params):\n    yield {'gain': params['x']}\n")
    run_inline(
        {"name": "loop", "trainer": "loop.py:fit", "metric": "gain", "goal": "max", "sweep": {"x": [1]}},
        project_directory,
    )
    for arguments in (["export", "loop"], ["predict", "loop", "new.csv"]):
        with pytest.raises(InputError, match="loop has no model: it ran your own `trainer:`"):
            run_command(*arguments)
    diverging = {"name": "diverging", "data": "circle", "fixed": {"epochs": 3, "lambda": 1}}
    diverged = run_inline(diverging | {"sweep": {"learning_rate": [0.1, 1e6]}}, project_directory).candidates[-1]
    with pytest.raises(InputError, match="has no model: its state is diverged"):
        run_command("export", "diverging", "--candidate", diverged.id)


def test_predict_keep_copies_columns_as_written(grade, run_command, tmp_path):
    (tmp_path / "ids.csv").write_text(
        "id,size,count,colour,ripe,note\n007,20.50,0,red,true,=A1\n1234567890123456789,,1,,false,\n"
    )
    arguments = ["predict", "grade", "ids.csv", "--keep=ID", "--keep=size", "--keep=note"]
    output = pd.read_csv(io.StringIO(run_command(*arguments).stdout), dtype=str, keep_default_na=False)
    assert output.iloc[:, :3].to_dict("list") == {
        "id": ["007", "1234567890123456789"],
        "size": ["20.50", ""],
        "note": ["'=A1", ""],
    }
    assert output.iloc[:, 3:].to_csv(index=False) == run_command(*arguments[:3]).stdout
    with pytest.raises(InputError, match=r"--keep names 'notes'.*Did you mean 'note'"):
        run_command(*arguments, "--keep=notes")
    (tmp_path / "ids.csv").write_text("prediction,size,count,colour,ripe\n1,2,3,red,true\n")
    with pytest.raises(InputError, match="--keep prediction: the output has a column of that name"):
        run_command(*arguments[:3], "--keep=prediction")
