"""Runs the plotted experiments, or reuses their stored results, and writes docs/experiments.png."""

from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

import sweeper
from sweeper.results.results import Results

EXPERIMENTS_DIRECTORY = Path(__file__).parent


def run_experiment(name: str) -> Results:
    """Run the sweep file `name`, and return its results."""
    return sweeper.run(EXPERIMENTS_DIRECTORY / f"{name}.yaml", quiet=True)


def plot_curves(axes: Axes, name: str, metric: str, **filters: object) -> None:
    """Plot `metric` by epoch for each candidate whose parameters match `filters`."""
    results = run_experiment(name)
    for candidate in results.candidates:
        if all(candidate.params[key] == value for key, value in filters.items()):
            curve = results.curve(candidate.id)
            label = candidate.format_label([key for key in results.spec.swept_names if key not in filters])
            axes.plot([point.epoch for point in curve], [point.metrics[metric] for point in curve], label=label)
    axes.set(title=f"{name}.yaml", xlabel="epoch", ylabel=metric)


def plot_best_scores(axes: Axes, name: str, x_parameter: str, series_parameter: str) -> None:
    """Plot the best score by `x_parameter`, with one line per value of `series_parameter`."""
    results = run_experiment(name)
    table = results.to_dataframe().fillna({"train_size": 50_000})
    for value, rows in table.groupby(series_parameter):
        axes.plot(rows.groupby(x_parameter)["score"].max(), marker="o", label=f"{series_parameter}={value}")
    axes.set(title=f"{name}.yaml", xlabel=x_parameter, ylabel=f"best {results.metric}", xscale="log")


def main() -> None:
    """Write the figure."""
    figure, grid = plt.subplots(2, 3, figsize=(13, 7), layout="constrained")
    plot_curves(grid[0, 0], "overfitting", "val_loss")
    plot_curves(grid[0, 1], "initialization", "val_accuracy", hidden=[30], epochs=30)
    plot_curves(grid[0, 2], "circle", "val_loss")
    plot_curves(grid[1, 0], "bagging", "val_accuracy", bag_combine="mean")
    plot_best_scores(grid[1, 1], "dropout-advice", "learning_rate", "keep_prob")
    plot_best_scores(grid[1, 2], "more-data", "train_size", "shift")
    grid[0, 0].set_ylim(top=2)
    grid[1, 0].set_ylim(bottom=0.58)
    grid[1, 1].set_ylim(0.89, 0.96)
    for axes in grid.flat:
        axes.legend(frameon=False)
    figure.savefig(EXPERIMENTS_DIRECTORY.parent / "docs" / "experiments.png", dpi=80)


if __name__ == "__main__":
    main()
