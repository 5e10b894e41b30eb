"""File operations in a snapshot have the effect that they would have in the project directory."""

import os
import shutil
import subprocess
import sys

import pytest

from sweeper.user_code import snapshot
from tests.user_code.projects import run_and_count, write_file, write_trainer

OPERATIONS = {
    "append, then rename": "open('draft', 'a').write('x'); os.replace('draft', 'final')",
    "append, then remove": "open('scratch', 'a').write('x'); text = open('scratch').read(); os.remove('scratch')\n"
    "open('result', 'w').write(text)",
    "remove, then append": "os.remove('large.bin'); open('large.bin', 'a').write('x')",
    "recreate a log directory": "shutil.rmtree('logs', ignore_errors=True); os.makedirs('logs/run')\n"
    "open('logs/run/events', 'a').write('x')",
    "recreate a database": "import sqlite3; pathlib.Path('a.db').unlink(missing_ok=True)\n"
    "database = sqlite3.connect('a.db'); database.execute('CREATE TABLE t (x)'); database.close()",
    "back up a large file": "os.rename('large.bin', f\"backup-{params['x']}\"); open('large.bin', 'w').write('new')",
    "back up a large directory": "os.rename('many', f\"many-{params['x']}\"); os.mkdir('many')",
    "recreate a large directory": "shutil.rmtree('many'); os.mkdir('many'); open('many/new', 'w').close()",
    "rename a directory with a log": "os.mkdir('draft'); open('draft/log', 'a').write('x')\n"
    "os.rename('draft', f\"run-{params['x']}\")",
    "rotate a log": "import logging.handlers as h; handler = h.RotatingFileHandler('log', backupCount=2)\n"
    "handler.stream.write(str(params['x'])); handler.doRollover(); handler.close()",
    "link to the latest": "name = f\"step-{params['x']}\"; open(name, 'w').write(name)\n"
    "pathlib.Path('latest').unlink(missing_ok=True); os.symlink(name, 'latest')",
    "write far above": "open('../../../result', 'w').write(open('../../../' + 'sou' + 'rce').read())",
}


def read_tree(directory):
    """Return the target of each link and the content of each file, outside the workspace."""
    return {
        str(path.relative_to(directory)): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in directory.rglob("*")
        if ".sweeper" not in path.parts and not path.is_dir()
    }


@pytest.mark.parametrize("operation", OPERATIONS)
def test_project_ends_as_after_plain_python(tmp_path, monkeypatch, operation):
    monkeypatch.setattr(snapshot, "MAX_UNREFERENCED_FILE_BYTES", 10)
    monkeypatch.setattr(snapshot, "MAX_ENTRY_COUNT", 20)
    actual, expected, relative_path = tmp_path / "actual", tmp_path / "expected", "a/b/my project"
    project = actual / relative_path
    write_trainer(project, "1", OPERATIONS[operation].replace("'large.bin'", "'large' + '.bin'"))
    write_file(actual / "source", "text")
    write_file(project / "large.bin", "irreplaceable")
    for index in range(21):
        write_file(project / f"many/{index}", "")
    shutil.copytree(actual, expected)
    program = "import train\nfor x in 1, 2, 3, 4: list(train.fit({'x': x}))"
    subprocess.run([sys.executable, "-B", "-c", program], cwd=expected / relative_path, check=True)
    assert run_and_count(project) == (1, 3)
    assert run_and_count(project, sweep={"x": [1, 2, 3, 4]}) == (1, 1)
    assert read_tree(actual) == read_tree(expected)


def test_cached_absolute_path_is_valid_in_the_next_run(project):
    body = "if not os.path.exists('index'): open('index', 'w').write(os.path.abspath('target.txt'))"
    write_trainer(project, "int(open(open('index').read()).read())", body)
    for target in (1, 3):
        write_file(project / "target.txt", str(target))
        assert run_and_count(project) == (target, 3)
