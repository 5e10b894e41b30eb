"""Sweeps never overwrite each other, stored candidates stay accessible, and a copied project uses its new location."""

import shutil
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from sweeper import results_of
from sweeper.cli import app
from sweeper.errors import InputError
from sweeper.planning.sweep_builder import prepare_sweep
from sweeper.planning.sweep_naming import assign_name
from sweeper.spec.loader import load_spec, parse_spec
from sweeper.spec.yaml_document import parse_document
from sweeper.store.workspace import Workspace
from tests.support import InlineRunner, run_inline

CIRCLE = {"data": "circle", "fixed": {"epochs": 1, "hidden": [2]}, "sweep": {"learning_rate": [0.1, 0.3]}}
TABLE = CIRCLE | {"data": {"source": "rows.csv", "target": "label"}}


@pytest.fixture(autouse=True)
def _enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_with_assigned_name(content, path=None):
    """Run a sweep file, or a dict without `path`, in ./.sweeper, and return the name that it gets."""
    if path:
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(yaml.safe_dump(content))
        spec, document = load_spec(Path(path))
    else:
        document = parse_document(yaml.safe_dump(content), "sweep")
        spec = parse_spec(document, Path.cwd(), "sweep")
    return InlineRunner(assign_name(prepare_sweep(spec, document), Workspace.from_path()), ".").finish_sweep().name


def invoke_cli(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def write_table(offset=0):
    rows = [
        f"{(index * 7 + offset) % 23}.5,{index * 5 % 19}.25,{'ab'[index * 7 % 23 > index * 5 % 19]}"
        for index in range(80)
    ]
    Path("rows.csv").write_text("\n".join(["x,y,label", *rows]))


@pytest.mark.parametrize("settings", [{}, {"name": "sweep", "seed": 1}])
def test_sweep_files_with_the_same_name_get_separate_sweeps(settings):
    other_content = CIRCLE | {"sweep": {"lambda": [0, 0.1]}} | settings
    assert [run_with_assigned_name(CIRCLE, "a/sweep.yaml"), run_with_assigned_name(other_content, "b/sweep.yaml")] == [
        "sweep",
        "sweep-2",
    ]
    assert [
        run_with_assigned_name(other_content | {"seed": 2}, "b/sweep.yaml"),
        run_with_assigned_name(CIRCLE, "a/sweep.yaml"),
    ] == [
        "sweep-2",
        "sweep",
    ]
    assert [results_of(name).spec.swept_names for name in ("sweep", "sweep-2")] == [
        ["learning_rate"],
        ["lambda"],
    ]
    shutil.rmtree(results_of("sweep").directory.path)
    assert run_with_assigned_name(other_content, "b/sweep.yaml") == "sweep-2"


def test_moved_file_and_named_extension_continue_the_sweep():
    run_with_assigned_name(CIRCLE, "a/sweep.yaml")
    shutil.rmtree("a")
    assert run_with_assigned_name(CIRCLE, "b/sweep.yaml") == "sweep"
    assert run_with_assigned_name(CIRCLE | {"name": "sweep", "sweep": {"learning_rate": [0.2]}}, "more.yaml") == "sweep"


def test_unnamed_dict_continues_only_the_sweep_that_it_extends():
    contents = [
        CIRCLE,
        CIRCLE | {"sweep": {"lambda": [0, 0.1]}},
        CIRCLE | {"seed": 1},
        CIRCLE | {"sweep": {"learning_rate": [0.1, 0.3, 1]}},
        CIRCLE | {"sweep": {"lambda": [0, 0.1]}},
    ]
    assert list(map(run_with_assigned_name, contents)) == ["sweep", "sweep-2", "sweep-3", "sweep", "sweep-2"]
    assert [run_with_assigned_name(CIRCLE | {"name": "explicit", "seed": seed}) for seed in (0, 1)] == [
        "explicit",
        "explicit",
    ]


def test_candidates_of_earlier_values_data_and_code_remain_accessible():
    code = "from torch import nn\ndef build(in_features, out_features):\n    return {}"
    linear_layer = "nn.Linear(in_features, out_features)"
    write_table()
    shutil.copy("rows.csv", "new.csv")
    model_sweep = TABLE | {"model": "net.py:build", "fixed": {"epochs": 1}}
    predictions = {}
    for offset, module, content in [
        (0, linear_layer, TABLE),
        (0, linear_layer, TABLE | {"sweep": {"learning_rate": [0.01]}}),
        (9, linear_layer, TABLE),
        (9, linear_layer, model_sweep),
        (9, f"nn.Sequential(nn.Tanh(), {linear_layer})", model_sweep),
    ]:
        write_table(offset)
        Path("net.py").write_text(code.format(module))
        winner_id = run_inline(content, ".").best.id
        predictions[winner_id] = invoke_cli("predict", "sweep", "new.csv")
    assert len(set(predictions.values())) == 5
    for candidate_id, expected in predictions.items():
        assert invoke_cli("predict", "sweep", "new.csv", "--candidate", candidate_id[:8]) == expected
    with pytest.raises(InputError, match="no candidates with the id prefix 'xyz'"):
        invoke_cli("predict", "sweep", "new.csv", "--candidate", "xyz")


def test_copied_project_protects_and_refines_its_own_data(tmp_path, monkeypatch):
    (original := tmp_path / "original").mkdir()
    monkeypatch.chdir(original)
    write_table()
    run_with_assigned_name(TABLE, "sweep.yaml")
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "copy"))
    shutil.copy("rows.csv", "new.csv")
    with pytest.raises(InputError, match="the sweep's data"):
        invoke_cli("predict", "sweep", "new.csv", "--output", "rows.csv")
    invoke_cli("refine", "sweep")
    assert yaml.safe_load(Path("sweep-refined.yaml").read_text())["data"]["source"] == "rows.csv"
    assert run_with_assigned_name(TABLE | {"seed": 1}, "sweep.yaml") == "sweep"
