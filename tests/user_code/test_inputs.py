"""A result's identity covers the files that produced it, and the code runs from the snapshot that was hashed."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from sweeper.errors import SweeperError
from sweeper.user_code import access_recorder, snapshot
from tests.support import InlineRunner, run_inline
from tests.user_code.projects import SWEEP, run_and_count, write_file, write_trainer

RUN_SCRIPT = f"int(subprocess.check_output([{sys.executable!r}, 'tools/run.py']))"
# The file that holds the target, its content, and the expression that reads it.
READERS = {
    "open": ("target.txt", "{}", "int(open('target.txt').read())"),
    "computed name": ("data/t1.csv", "{}", "int(open('da' + 'ta/t%d.csv' % 1).read())"),
    "beside the module": (
        "target.txt",
        "{}",
        "int((pathlib.Path(__file__).parent / 'target.txt').read_text())",
    ),
    "parent directory": ("../target.txt", "{}", "int(open('../target.txt').read())"),
    "search path": (
        "lib/goal.py",
        "T = {}",
        "sys.path.insert(0, 'lib') or importlib.import_module('goal').T",
    ),
    "script": ("tools/run.py", "print({})", RUN_SCRIPT),
    "import of a script": ("tools/goal.py", "T = {}", RUN_SCRIPT),
    "shell script": ("run.sh", "#!/bin/sh\necho {}", "int(subprocess.check_output('./run.sh', shell=True))"),
    "native reader": ("target.txt", "{}", "int(subprocess.check_output('cat targ*', shell=True))"),
}


@pytest.fixture(params=READERS)
def set_target(request, project):
    path, template, expression = READERS[request.param]
    if request.param == "native reader":
        (probe := project / "probe").write_text("x")
        os.utime(probe, (0, 1))
        if probe.read_text() and not probe.stat().st_atime:
            pytest.skip("needs a file system that records access times")
    write_file(project / "tools/run.py", "import goal; print(goal.T)")
    write_trainer(project, expression)
    return lambda target: write_file(project / path, template.format(target))


def test_changed_input_retrains_and_restored_input_restores_the_results(project, set_target):
    outcomes = []
    for target in (1, 1, 3, 3, 1):
        set_target(target)
        write_file(project / "notes.md", str(len(outcomes)))
        outcomes.append(run_and_count(project))
    assert outcomes == [(1, 3), (1, 0), (3, 3), (3, 0), (1, 0)]


def test_edit_during_a_run_does_not_reach_it(project, set_target):
    set_target(1)
    runner = InlineRunner(SWEEP, project)
    set_target(3)
    assert runner.finish_sweep().best.params == {"x": 1}
    assert run_and_count(project) == (3, 3)


@pytest.mark.parametrize("reader", ["open", "search path", "import of a script"])
def test_inputs_are_found_without_access_times(project, monkeypatch, reader):
    monkeypatch.setattr(access_recorder.AccessRecorder, "_scan_file_times", lambda *_: None)
    path, template, expression = READERS[reader]
    write_file(project / "tools/run.py", "import goal; print(goal.T)")
    write_trainer(project, expression)
    for target in (1, 3):
        write_file(project / path, template.format(target))
        assert run_and_count(project) == (target, 3)


def test_new_file_in_a_listed_directory_retrains_only_if_it_resembles_an_input(project):
    write_trainer(project, "sum(int(open(path).read()) for path in glob.glob('*.csv'))")
    write_file(project / "a.csv", "1")
    assert run_and_count(project) == (1, 3)
    write_file(project / "report.html", "")
    assert run_and_count(project) == (1, 0)
    write_file(project / "b.csv", "2")
    assert run_and_count(project) == (3, 3)


@pytest.mark.parametrize(
    "body",
    [
        "try:\n    target = int(open('override.txt').read())\nexcept FileNotFoundError:\n    target = 1",
        "target = 2 if os.path.exists('override.txt') else 1",
        "target = 2 if pathlib.Path('override.txt').is_file() else 1",
    ],
)
def test_optional_file_that_appears_retrains(project, body):
    write_trainer(project, "target", body)
    assert run_and_count(project) == (1, 3)
    write_file(project / "override.txt", "2")
    assert run_and_count(project) == (2, 3)


@pytest.mark.parametrize("settings", [{}, {"files": ["out"]}])
def test_outputs_reach_the_project_and_are_no_inputs(project, settings):
    body = """
    open("log.txt", "a").write(".")
    subprocess.run(f"echo {params['x']} > out/native.txt", shell=True)
    open("out/native.txt").read(), open("log.txt").read(), os.listdir("out")
    os.makedirs("new/empty", exist_ok=True)
    pathlib.Path("new/draft").write_text(str(params["x"]))
    os.replace("new/draft", "new/final")
    """
    write_trainer(project, "1", body)
    write_file(project / "log.txt", "start")
    write_file(project / "out/native.txt", "earlier")
    assert run_and_count(project, **settings) == (1, 3)
    assert (project / "log.txt").read_text() == "start..."
    assert (project / "out/native.txt").read_text() == "3\n"
    assert sorted(path.name for path in (project / "new").iterdir()) == ["empty", "final"]
    assert run_and_count(project, sweep={"x": [1, 2, 3, 4]}, **settings) == (1, 1)
    assert (project / "new/final").read_text() == "4"
    assert not list(project.glob(".sweeper/sweeps/*/snapshot*"))


def test_rotated_and_deleted_outputs_are_mirrored(project):
    body = """
    if os.path.exists("last"):
        os.replace("last", "previous")
        os.remove(f"step-{params['x'] - 1}")
    for name in ("last", f"step-{params['x']}"):
        pathlib.Path(name).write_text(str(params["x"]))
    """
    write_trainer(project, "1", body)
    for count in (1, 2, 3):
        run_and_count(project, sweep={"x": [1, 2, 3][:count]})
    outputs = {path.name: path.read_text() for path in project.iterdir() if path.name not in ("train.py", ".sweeper")}
    assert outputs == {"previous": "2", "last": "3", "step-3": "3"}


@pytest.mark.parametrize("is_absolute", [False, True])
def test_input_outside_the_snapshot_counts_and_its_change_stops_the_run(project, monkeypatch, is_absolute):
    monkeypatch.setattr(snapshot, "MAX_UNREFERENCED_FILE_BYTES", 0)
    write_trainer(project, f"int(open({str(project) if is_absolute else '.'!r} + '/big' + '.bin').read())")
    for target in (1, 3):
        write_file(project / "big.bin", str(target))
        assert run_and_count(project) == (target, 3)
    monkeypatch.setattr(snapshot, "MAX_CODE_BYTES", 0)
    runner = InlineRunner(SWEEP | {"sweep": {"x": [3, 4]}}, project)
    write_file(project / "big.bin", "4")
    with pytest.raises(SweeperError, match=r"big\.bin changed during the run"):
        runner.finish_sweep()


def test_environments_and_hidden_directories_are_not_inputs(project):
    write_trainer(project, "int(open('en' + 'v/a').read() + open('.cache/a').read())")
    write_file(project / "env/pyvenv.cfg", "")
    for expected, text in (((1, 3), "1"), ((1, 0), "2")):
        write_file(project / "env/a", text)
        write_file(project / ".cache/a", " " * int(text))
        assert run_and_count(project) == expected


def test_moved_project_keeps_its_results_and_traceback_names_the_original_file(project):
    write_trainer(project, READERS["open"][2])
    write_file(project / "target.txt", "2")
    assert run_and_count(project) == (2, 3)
    moved = shutil.move(project, project.with_name("moved"))
    assert run_and_count(moved) == (2, 0)
    write_file(moved / "target.txt", "two")
    assert f'File "{moved}/train.py"' in run_inline(SWEEP, moved).candidates[0].error


def test_user_parameters_keep_their_types(project):
    write_trainer(project, "params['x'] + isinstance(params['x'], int)")
    both = run_inline(SWEEP | {"sweep": {"x": [1, 1.0]}}, project)
    assert [(c.format_label(["x"]), c.score) for c in both.candidates] == [("x=1.0", 0), ("x=1", 1)]
    assert [run_inline(SWEEP | {"sweep": {"x": [x]}}, project).best.score for x in (2, 2.0)] == [1, 0]
    search = {
        "sweep": {"x": [*range(8), *map(float, range(8))]},
        "search": {"method": "tpe", "candidates": 16},
    }
    assert sorted(c.score for c in run_inline(SWEEP | search, project).candidates) == [0] * 8 + [1] * 8


def test_database_is_shared_with_other_programs_and_is_an_input_until_written(project):
    def execute_sql(statement):
        with closing(sqlite3.connect(project / "values.db")) as database, database:
            return database.execute(statement).fetchall()

    body = "import sqlite3\ndatabase = sqlite3.connect('values.db', autocommit=True)\n"
    target_expression = "database.execute('SELECT max(x) FROM t').fetchone()[0]"
    write_trainer(project, target_expression, body)
    execute_sql("CREATE TABLE t AS SELECT 1 AS x")
    assert [run_and_count(project), run_and_count(project)] == [(1, 3), (1, 0)]
    execute_sql("UPDATE t SET x = 2")
    assert run_and_count(project) == (2, 3)

    write_trainer(project, "1", body + "database.execute('INSERT INTO t VALUES (0)')")
    runner = InlineRunner(SWEEP, project)
    execute_sql("INSERT INTO t VALUES (7)")
    runner.finish_sweep()
    assert execute_sql("SELECT x FROM t") == [(2,), (7,), (0,), (0,), (0,)]
    assert run_and_count(project) == (1, 0)


def test_file_opened_for_update_is_an_input_until_written(project):
    write_trainer(project, "int(numpy.memmap('target.bin')[0])", "import numpy")  # its default mode is r+
    for target, expected_count in ((1, 3), (1, 0), (3, 3)):
        (project / "target.bin").write_bytes(bytes([target]))
        assert run_and_count(project) == (target, expected_count)


def test_input_behind_a_resolved_link_counts(project, tmp_path):
    write_trainer(project, "int((pathlib.Path('data').resolve() / ('tar' + 'get')).read_text())")
    (project / "data").symlink_to(tmp_path / "volume")
    for target in (1, 3):
        write_file(tmp_path / "volume/target", str(target))
        assert run_and_count(project) == (target, 3)


def test_editable_package_of_the_enclosing_repository_counts(project, monkeypatch):
    write_file(project.parent / "pyproject.toml", "")
    write_trainer(project, "sys.modules.pop('editable_goal').T", "import editable_goal")
    (project.parent / "src").mkdir()
    monkeypatch.syspath_prepend(project.parent / "src")
    for target, expected_count in ((1, 3), (1, 0), (3, 3)):
        write_file(project.parent / "src/editable_goal.py", f"T = {target}")
        assert run_and_count(project) == (target, expected_count)


def test_new_file_retrains_if_only_the_names_in_its_directory_are_seen(project):
    write_trainer(project, "len(os.listdir('images'))")
    for name, expected in (("a.png", (1, 3)), ("a.png", (1, 0)), ("b.png", (2, 3))):
        write_file(project / "images" / name, "")
        assert run_and_count(project) == expected


def test_git_status_does_not_make_tracked_files_inputs(project):
    write_trainer(project, "1", "subprocess.run(['git', 'status'], check=True)")
    write_file(project / "notes.md", "first")
    for path in project.iterdir():
        os.utime(path, (1, 1))  # git reads a file that is as recent as its index
    subprocess.run("git init -q && git add .", shell=True, cwd=project, check=True)
    assert run_and_count(project) == (1, 3)
    write_file(project / "notes.md", "second")
    assert run_and_count(project) == (1, 0)


def test_symbolic_links_to_the_code_and_the_project_resolve_as_without_a_snapshot(project, tmp_path):
    library = tmp_path / "library"
    sibling = "(pathlib.Path(__file__).resolve().parent / 'a').read_text()"
    write_trainer(library, f"int({sibling}) + int(open('../b').read())")
    (project / "train.py").symlink_to(library / "train.py")
    (link := tmp_path / "link").symlink_to(project)
    write_file(project.parent / "b", "1")
    for target, expected in ((1, (2, 3)), (1, (2, 0)), (2, (3, 3))):
        write_file(library / "a", str(target))
        assert run_and_count(link) == expected


def test_code_outside_the_project_copies_no_other_directory_of_the_home(project, monkeypatch):
    monkeypatch.setenv("HOME", str(home := project.parent))
    write_trainer(home / "code", "int(open('../settings/target.txt').read())")
    write_file(home / "settings/target.txt", "2")
    write_file(home / "private/notes.txt", "unrelated")
    copied_paths, copy_file = [], snapshot._SnapshotBuilder.copy_file
    monkeypatch.setattr(
        snapshot._SnapshotBuilder,
        "copy_file",
        lambda self, *args: copied_paths.append(args[0]) or copy_file(self, *args),
    )
    assert run_and_count(project, trainer="../code/train.py:fit") == (2, 3)
    assert str(home / "private/notes.txt") not in copied_paths
    write_file(home / "settings/target.txt", "3")
    assert run_and_count(project, trainer="../code/train.py:fit") == (3, 3)
