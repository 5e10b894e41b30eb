"""Write a stored-format fixture with an installed release: python write_fixture.py SWEEPER DIRECTORY ARCHIVE.

It runs each sweep in `project/` through that release's command line, in a new DIRECTORY, and archives the
project with its workspace, an export and the expected values.
"""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
import time
from contextlib import closing
from pathlib import Path

FINISHED = ("grid", "tpe", "model", "trainer", "table", "regression")
UNFINISHED = ("unfinished", "unfinished-trainer")
PREDICTION_INPUTS = {"table": "rows.csv", "regression": "rows.csv"} | dict.fromkeys(FINISHED[:3], "points.csv")
EXPORTED = ("table", "model")


def read_mlflow_runs(workspace):
    """Return {run id: [experiment, run name, metric point count]} for the active runs."""
    with closing(sqlite3.connect(workspace / "mlflow.db")) as database:
        rows = database.execute(
            "SELECT run_uuid, experiments.name, runs.name, "
            "(SELECT count(*) FROM metrics WHERE metrics.run_uuid = runs.run_uuid) "
            "FROM runs JOIN experiments USING (experiment_id) WHERE runs.lifecycle_stage = 'active'"
        )
        return {run_id: values for run_id, *values in rows}


def main(executable, directory, archive_path):
    shutil.copytree(Path(__file__).with_name("project"), directory)
    os.chdir(directory)

    def run_sweeper(*arguments):
        return subprocess.run([executable, *arguments], capture_output=True, text=True, timeout=300).stdout

    expected = {"results": {}, "completed": {}, "predictions": {}}
    for name in FINISHED:
        run_sweeper("run", f"{name}.yaml")
    for name in UNFINISHED:
        run_sweeper("run", f"{name}.yaml", "--workspace", "reference")
        expected["completed"][name] = json.loads(run_sweeper("results", name, "--json", "--workspace", "reference"))
        environment = os.environ | {"EPOCH_SECONDS": "0.5"}
        with subprocess.Popen([executable, "run", f"{name}.yaml"], env=environment) as driver:
            while not json.loads(run_sweeper("status", name, "--json") or "{}").get("epochs"):
                time.sleep(0.05)
            driver.send_signal(signal.SIGINT)
    shutil.rmtree("reference")
    for name in (*FINISHED, *UNFINISHED):
        expected["results"][name] = json.loads(run_sweeper("results", name, "--json"))
    for name, input_path in PREDICTION_INPUTS.items():
        expected["predictions"][name] = run_sweeper("predict", name, input_path)
    for name in EXPORTED:
        run_sweeper("export", name)
    expected["mlflow_runs"] = read_mlflow_runs(Path(".sweeper"))
    Path("expected.json").write_text(json.dumps(expected))
    for log_path in Path(".sweeper").glob("sweeps/*/sweep.log"):
        log_path.write_text("")  # Ray logs installation paths
    with tarfile.open(archive_path, "w:xz", preset=9) as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path)


if __name__ == "__main__":
    main(sys.argv[1], *(Path(argument).absolute() for argument in sys.argv[2:]))
