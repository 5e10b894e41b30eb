"""Compares the sweep of `sweeper init` with boosted trees: `python -m benchmarks.quality [TABLE…] [--peers …]`."""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import pandas as pd

from ..measurement import SWEEPER_EXECUTABLE, measure_command, parse_benchmark_arguments, print_header, print_row
from .boosting import measure_catboost, measure_lightgbm
from .tables import TABLES, Outcome, SplitTable, get_table_path, split_table

_PEER_NAMES = ("catboost", "lightgbm")


def measure_sweeper(table: SplitTable, overrides: Sequence[str]) -> Outcome:
    """Run `init`, `run` and `predict`. The time is that of `run`, and no command reads the test rows' targets."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        table.train.to_csv(directory / "train.csv", index=False)
        table.test.drop(columns=table.target).to_csv(directory / "test.csv", index=False)
        _, run_measurement, _ = (
            measure_command([SWEEPER_EXECUTABLE, *arguments], directory)
            for arguments in (
                ["init", "train.csv", "--target", table.target],
                ["run", "train.yaml", *(f"--set={override}" for override in overrides)],
                ["predict", "train", "test.csv", "--output", "predictions.csv"],
            )
        )
        predictions = pd.read_csv(directory / "predictions.csv")
    output_names = [f"probability_{label}" for label in table.classes] or "prediction"
    return Outcome(table.compute_error(predictions[output_names].to_numpy()), run_measurement.seconds)


def print_targets(outcomes: dict[str, list[Outcome]]) -> None:
    """Print each target whose peer ran, with sweeper's ratio to that peer. `outcomes` has one entry per table."""
    rows = []
    if "catboost" in outcomes:
        ratios = _compute_error_ratios(outcomes, "catboost")
        time_ratio = _sum_seconds(outcomes["sweeper"]) / _sum_seconds(outcomes["catboost"])
        rows += [
            ("Geometric mean of the error, to catboost's", geometric_mean(ratios), 0.92),
            ("Error on the worst table, to catboost's", max(ratios), 1.05),
            ("Total time, to catboost's", time_ratio, 3),
        ]
    if "lightgbm" in outcomes:
        ratios = _compute_error_ratios(outcomes, "lightgbm")
        rows.append(("Geometric mean of the error, to lightgbm's", geometric_mean(ratios), 1))
        pairs = zip(ratios, outcomes["lightgbm"], strict=True)
        complete_ratios = [ratio for ratio, outcome in pairs if not outcome.has_timed_out]
        if 0 < len(complete_ratios) < len(ratios):
            rows.append(("The same, without the tables where it timed out", geometric_mean(complete_ratios), 1))
    if rows:
        print()
        print_header("sweeper", "Ratio", "Target")
    for description, ratio, target in rows:
        print_row(description, f"{ratio:.3f}", f"at most {target}{', missed' if ratio > target else ''}")


def _compute_error_ratios(outcomes: dict[str, list[Outcome]], peer: str) -> list[float]:
    return [own.error / other.error for own, other in zip(outcomes["sweeper"], outcomes[peer], strict=True)]


def _sum_seconds(outcomes: list[Outcome]) -> float:
    return sum(outcome.seconds for outcome in outcomes)


def _format_cells(outcome: Outcome) -> tuple[str, str]:
    error = f"{outcome.error:,.0f}" if outcome.error >= 1000 else f"{outcome.error:#.4g}"
    return error, f"{outcome.seconds:.1f} s{', timed out' if outcome.has_timed_out else ''}"


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=",".join(_PEER_NAMES), help="`none` runs sweeper alone")
    parser.add_argument("--lightgbm-timeout", type=float, default=300, metavar="SECONDS", help="per table; default 300")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="passed to `sweeper run`")
    arguments = parse_benchmark_arguments(parser, "table", TABLES)
    arguments.peers = [] if arguments.peers == "none" else arguments.peers.split(",")
    if unknown_names := [name for name in arguments.peers if name not in _PEER_NAMES]:
        parser.error(f"no peer named {', '.join(unknown_names)}; there are {', '.join(_PEER_NAMES)}")
    if missing_paths := [str(path) for path in map(get_table_path, arguments.names) if not path.is_file()]:
        parser.error(f"{', '.join(missing_paths)} not found; set SWEEPER_DATA to the directory that holds tables/")
    return arguments


def main() -> None:
    """Print each model's test error and time on the selected tables, and then the targets."""
    arguments = _parse_arguments()
    measure_functions: dict[str, Callable[[SplitTable], Outcome]] = {
        "sweeper": partial(measure_sweeper, overrides=arguments.set),
        "catboost": measure_catboost,
        "lightgbm": partial(measure_lightgbm, timeout_seconds=arguments.lightgbm_timeout),
    }
    outcomes: dict[str, list[Outcome]] = {model: [] for model in ("sweeper", *arguments.peers)}
    print_header("Table", *(cell for model in outcomes for cell in (model, "Time")))
    for name in arguments.names:
        table = split_table(pd.read_csv(get_table_path(name)), TABLES[name])
        for model, model_outcomes in outcomes.items():
            model_outcomes.append(measure_functions[model](table))
        print_row(name, *(cell for model_outcomes in outcomes.values() for cell in _format_cells(model_outcomes[-1])))
    totals = [
        Outcome(geometric_mean(outcome.error for outcome in model_outcomes), _sum_seconds(model_outcomes))
        for model_outcomes in outcomes.values()
    ]
    print_row("Geometric mean; total time", *(cell for total in totals for cell in _format_cells(total)))
    print_targets(outcomes)


if __name__ == "__main__":
    main()
