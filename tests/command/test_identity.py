"""The files that identify a command's results, locally and through `submit`."""

import io
import zipfile

import pytest
import yaml

from sweeper.cluster.submission_archive import build_archive, load_submitted_spec
from sweeper.planning.refinement import build_refined_sweep
from sweeper.planning.sweep_builder import prepare_sweep
from sweeper.spec.loader import load_spec
from sweeper.store.workspace import Workspace
from sweeper.user_code import snapshot
from tests.support import InlineRunner, prepare_test_sweep, run_inline

SETTINGS = {"metric": "loss", "goal": "min"}
PROJECTS = {
    "python": ("python train.py", {"train.py": "print('loss=' + open('value' + '.txt').read())"}),
    "module": ("python -m package.train", {"package/train.py": "print('loss=' + open('value.txt').read())"}),
    "shell": ("./train.sh", {"train.sh": "#!/bin/sh\nsh lib/inner.sh", "lib/inner.sh": "echo loss=$(cat value.txt)"}),
    "argument": ("sed s/^/loss=/ value.txt ${no_args}", {}),
}


def write_project(directory, files):
    for name, content in ({"value.txt": "1\n", "unread.txt": "1"} | files).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)


@pytest.mark.parametrize("project", PROJECTS)
def test_changed_input_retrains_and_reverting_restores(tmp_path, project):
    command, files = PROJECTS[project]
    write_project(tmp_path, files)
    content = SETTINGS | {"command": command}
    first = run_inline(content, tmp_path).best
    (tmp_path / "unread.txt").write_text("2")
    assert run_inline(content, tmp_path).best.id == first.id
    (tmp_path / "value.txt").write_text("2\n")
    assert (first.score, run_inline(content, tmp_path).best.score) == (1, 2)
    (tmp_path / "value.txt").write_text("1\n")
    runner = InlineRunner(content, tmp_path)
    assert (runner.finish_sweep().best.id, runner.jobs) == (first.id, [])


@pytest.mark.parametrize("project", ["python", "argument"])
def test_input_that_is_too_large_to_copy_is_tracked(tmp_path, monkeypatch, project):
    monkeypatch.setattr(snapshot, "MAX_CODE_BYTES", 500)
    command, files = PROJECTS[project]
    for value in (1, 2):
        write_project(tmp_path, files | {"value.txt": f"{value}{' ' * 1000}"})
        assert run_inline(SETTINGS | {"command": command}, tmp_path).best.score == value


def test_creating_a_file_that_was_absent_retrains(tmp_path):
    write_project(tmp_path, {"train.py": "import os; print(f'loss={int(os.path.exists(\"flag\"))}')"})
    assert run_inline(SETTINGS | {"command": "train.py"}, tmp_path).best.score == 0
    (tmp_path / "flag").touch()
    assert run_inline(SETTINGS | {"command": "train.py"}, tmp_path).best.score == 1


def test_output_is_published_and_is_no_input(tmp_path):
    write_project(tmp_path, {"train.sh": 'date +%N >> "$1"; cat "$1"; echo loss=1'})
    content = SETTINGS | {"command": "sh train.sh log.txt", "sweep": {"x": [1]}}
    first_id = run_inline(content, tmp_path).best.id
    for values in ([1, 2], [1, 2, 3]):
        results = run_inline(content | {"sweep": {"x": values}}, tmp_path)
        assert first_id in {candidate.id for candidate in results.candidates}
    assert len((tmp_path / "log.txt").read_text().split()) == 3


@pytest.mark.parametrize("is_absolute", [False, True])
def test_edit_during_the_sweep_has_no_effect(tmp_path, is_absolute):
    write_project(tmp_path, {"train.sh": "echo loss=1"})
    content = SETTINGS | {"command": ["sh", str(tmp_path / "train.sh") if is_absolute else "train.sh"]}
    runner = InlineRunner(content, tmp_path)
    (tmp_path / "train.sh").write_text("echo loss=2")
    assert runner.finish_sweep().best.score == 1
    assert run_inline(content, tmp_path).best.score == 2


def test_changed_command_line_retrains(tmp_path):
    for value in (1, 2):
        assert run_inline(SETTINGS | {"command": f"echo loss={value}"}, tmp_path).best.score == value


@pytest.mark.parametrize("project", [*PROJECTS, "wandb"])
def test_submitted_archive_runs_without_the_project(tmp_path, project):
    command, files = PROJECTS.get(project, PROJECTS["module"])
    content = SETTINGS | {"command": command}
    if project == "wandb":
        content = {"program": "package/train.py", "method": "grid", "metric": {"name": "loss"}}
        content |= {"parameters": {"x": {"value": 1}}, "command": ["${interpreter}", "${program}", "${now:%H}"]}
    write_project(directory := tmp_path / "project", files | {"sweep.yaml": yaml.safe_dump(content)})
    spec, document = load_spec(directory / "sweep.yaml")
    context_hash = prepare_sweep(spec, document).metadata.context_hash
    if project == "python":  # it computes the file's name, so only a local run reveals it
        run_inline(prepare_sweep(spec, document), directory)
    archive = build_archive(directory / "sweep.yaml", [], spec, Workspace.from_path(directory / ".sweeper"))
    assert "unread.txt" not in archive.discovered_paths
    zipfile.ZipFile(io.BytesIO(archive.content)).extractall(tmp_path / "job")
    directory.rename(tmp_path / "moved")
    sweep = prepare_sweep(*load_submitted_spec(tmp_path / "job"))
    assert sweep.metadata.context_hash == context_hash
    assert run_inline(sweep, tmp_path / "job").best.score == 1


def test_refined_sweep_keeps_the_command_and_multiple_of(tmp_path):
    write_project(tmp_path, {"train.sh": 'echo "loss=$SWEEPER_PARAM_x"'})
    axis = {"min": 8, "max": 256, "scale": "log", "multiple_of": 8}
    search = {"method": "random", "candidates": 8}
    results = run_inline(SETTINGS | {"command": "sh train.sh", "sweep": {"x": axis}, "search": search}, tmp_path)
    sweep = prepare_test_sweep(build_refined_sweep(results, "refined", tmp_path)[0], tmp_path)
    assert sweep.metadata.spec.command == results.spec.command
    assert all(proposal.params["x"] % 8 == 0 < proposal.params["x"] for proposal in sweep.proposals)
