"""Writes and runs small projects whose best `x` is the value of an expression."""

import textwrap

from tests.support import InlineRunner

SWEEP = {"trainer": "train.py:fit", "metric": "error", "goal": "min", "sweep": {"x": [1, 2, 3]}}
IMPORTS = "import glob, importlib, os, pathlib, shutil, subprocess, sys\n"


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)


def write_trainer(project, target_expression, body=""):
    statements = f"{textwrap.dedent(body)}\nyield {{'error': abs(params['x'] - ({target_expression}))}}"
    write_file(project / "train.py", f"{IMPORTS}def fit(params):\n{textwrap.indent(statements, '    ')}\n")


def run_and_count(project, **settings):
    """Return the winner's x and the number of fits that were trained."""
    runner = InlineRunner(SWEEP | settings, project)
    results = runner.finish_sweep()
    assert results.is_successful, [candidate.error for candidate in results.candidates]
    return results.best.params["x"], sum(len(job.fit_requests) for job in runner.jobs)
