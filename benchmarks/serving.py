"""Measures `predict`, `export`, `report` and an exported model, for `python -m benchmarks.size serving`."""

import json
import os
import resource
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sweeper.network_isolation import TELEMETRY_OPT_OUT_ENVIRONMENT

from .measurement import SWEEPER_EXECUTABLE, measure_command, measure_local_sweep, print_header, print_row

_SWEEP = {
    "data": {"source": "train.csv", "target": "label"},
    "metric": "val_auc",
    "fixed": {"epochs": 4, "batch_size": 64, "optimizer": "adamw", "activation": "relu", "scaling": "quantile"},
    "sweep": {"hidden": [[64], [64, 64]], "bins": [0, 16], "learning_rate": [0.003, 0.01]},
}
_SETTINGS = {"One network": {}, "An ensemble, 5 folds": {"folds": 5, "ensemble": True}}
_EXPORT_SCRIPT = """
import json, sys, time
import mlflow.pyfunc, pandas

def time_call(function):
    start_time = time.process_time()
    return function(), time.process_time() - start_time

rows = pandas.read_parquet("million.parquet")
model, load_seconds = time_call(lambda: mlflow.pyfunc.load_model(sys.argv[1]))
row_seconds = min(time_call(lambda: model.predict(rows[:1]))[1] for _ in range(20))
table_seconds = [time_call(lambda: predictor.predict(rows))[1] for predictor in (model, model.get_raw_model())]
print(json.dumps([load_seconds, row_seconds, *table_seconds]))
"""


def benchmark_serving(directory: Path) -> None:
    """Print CPU seconds for a single network and for an ensemble, on a table of 20 columns."""
    _write_tables(directory)
    columns = []
    for index, settings in enumerate(_SETTINGS.values()):
        measure_local_sweep(_SWEEP | settings, directory)
        commands = {
            "`predict`, one row": ["predict", "sweep", "one.csv"],
            "`predict`, a million rows, CSV": ["predict", "sweep", "million.csv", "--output", "out.csv"],
            "`predict`, a million rows, Parquet": ["predict", "sweep", "million.parquet", "--output", "out.parquet"],
            "`report`": ["report", "sweep"],
            "`export`": ["export", "sweep", "--output", f"model-{index}"],
        }
        seconds = {name: _measure_cpu_seconds(arguments, directory) for name, arguments in commands.items()}
        output = subprocess.check_output(
            [sys.executable, "-c", _EXPORT_SCRIPT, f"model-{index}"],
            cwd=directory,
            env=os.environ | TELEMETRY_OPT_OUT_ENVIRONMENT,
        )
        names = (
            "Loading the export, after importing MLflow",
            "Its call, one row",
            "Its call, a million rows",
            "The same through `get_raw_model()`",
        )
        columns.append(seconds | dict(zip(names, json.loads(output), strict=True)))
    print_header("CPU time", *_SETTINGS)
    for name in columns[0]:
        print_row(name, *(f"{column[name]:.2g} s" for column in columns))
    members = json.loads((directory / "model-1/data/model.json").read_text())["members"]
    print(f"\nThe ensemble has {len(members)} members.")


def _write_tables(directory: Path) -> None:
    generator = np.random.default_rng(0)
    x = generator.normal(size=(1_000_000, 20)).round(4)
    table = pd.DataFrame(x[:, :16]).add_prefix("x")
    for index in range(16, 20):
        table[f"category{index}"] = np.array(list("abcde"))[np.digitize(x[:, index], [-1, -0.3, 0.3, 1])]
    signal = x[:, 0] * x[:, 1] + np.sin(3 * x[:, 2]) + x[:, 16] + generator.normal(size=len(x))
    table.assign(label=np.where(signal > 1, "yes", "no"))[:10_000].to_csv(directory / "train.csv", index=False)
    table[:1].to_csv(directory / "one.csv", index=False)
    table.to_csv(directory / "million.csv", index=False)
    table.to_parquet(directory / "million.parquet")


def _measure_cpu_seconds(arguments: Sequence[str], directory: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    measure_command([SWEEPER_EXECUTABLE, *arguments], directory)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
