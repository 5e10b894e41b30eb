"""Helpers that write a script and run a sweep of it in this process."""

from contextlib import suppress
from textwrap import dedent

import psutil

from sweeper.store.records import FitKey
from tests.support import run_inline


def write_script(directory, source, name="train.py"):
    (directory / name).write_text(dedent(source).lstrip())


def run_script(directory, source, name="train.py", **settings):
    """Write the script, sweep it with the metric `loss`, and return the Results."""
    write_script(directory, source, name)
    command = f"{'python' if name.endswith('.py') else 'sh'} {name}"
    return run_inline({"command": command, "metric": "loss", "goal": "min"} | settings, directory)


def read_curve(results, candidate=None):
    """Return the metrics of each epoch of a candidate, by default the first."""
    with results.directory.open_journal() as journal:
        return [point.metrics for point in journal.read_curve(FitKey((candidate or results.candidates[0]).id, 0))]


def is_process_alive(process_id):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(process_id)).status() != psutil.STATUS_ZOMBIE
    return False
