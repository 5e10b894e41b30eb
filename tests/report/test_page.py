import json
import math
import random

import pytest

from sweeper.mlflow_links import get_local_url
from sweeper.report.page import render_report
from sweeper.report.parallel_coordinates import build_parallel_axes
from tests.report.support import drag_along_axis, extract_figures, read_column, read_match_count
from tests.results.synthetic import make_trainer_sweep, write_large_sweep, write_synthetic_journal
from tests.support import run_cli, run_inline

HTML_PAYLOAD = '</script><a href="#x" id="injected">x</a>'


def test_report_starts_with_winner_and_plots_its_curves(open_report, tmp_path):
    sweep = {"learning_rate": [0.001, 0.1], "momentum": [0, 0.9]}
    results = run_inline({"data": "digits", "fixed": {"epochs": 4, "hidden": [16]}, "sweep": sweep}, tmp_path)
    page, best = open_report(results), results.best
    assert page.eval_on_selector_all("section", "sections => sections.map(section => section.id)") == [
        *("winner", "advice", "leaderboard", "curves", "parameters", "pairs"),
        *("predictions", "failures", "reproduction"),
    ]
    for expected_text in (best.id, f"{best.score:.4f}", f"{results.interval.low:.4f}", "commonest class"):
        assert expected_text in page.inner_text("#winner")
    assert "learning_rate explains" in page.inner_text("#advice")

    y_by_trace = {trace["name"]: trace["y"] for trace in page.eval_on_selector("#curves .plot", "plot => plot.data")}
    for metric in ("val_accuracy", "train_accuracy"):
        assert y_by_trace[f"#1 {metric}"] == [point.metrics[metric] for point in results.curve(best.id)]
    assert page.locator("#curves .js-line").count() == 16
    cells = page.locator('[aria-label^="Confusion"] .heatmap-label').all_text_contents()
    assert sum(int(cell or 0) for cell in cells) == results.metadata.data.row_counts["test"]
    assert run_inline(page.inner_text("#reproduction pre"), tmp_path).best.id == best.id


@pytest.mark.extended
def test_large_report_sorts_filters_and_uses_log_axes(open_report, tmp_path):
    results = write_large_sweep(tmp_path)
    page = open_report(results)
    assert read_column(page, 1) == [str(rank) for rank in range(1, 11)]
    rates = sorted(candidate.params["learning_rate"] for candidate in results.candidates)
    for expected in (rates[:10], rates[:-11:-1]):
        page.click("#leaderboard th:has-text('learning_rate')")
        assert list(map(float, read_column(page, 4))) == expected
    page.fill("#leaderboard input", "failed")
    page.click("#leaderboard .show-more")
    assert read_column(page, 3) == ["failed"] * 50

    page.fill("#leaderboard input", "")
    drag_along_axis(page, "learning_rate", 0.25, 0.5)  # of the logarithm, from 1e-4 to 1
    assert read_match_count(page) == pytest.approx(sum(1e-3 <= rate <= 1e-2 for rate in rates), abs=20)

    assert page.eval_on_selector("#pairs .plot", "plot => plot.layout.xaxis.type") == "log"
    front_ids = [entry["id"] for entry in results.to_json()["pareto"]["weights"]]
    assert page.locator("#pareto table").first.locator("code").all_text_contents() == front_ids[-6:]
    assert page.locator(".point").count() < 5000
    for cause in ("units are left", "learning_rate of 0.7", "behind the others after 2 epochs"):
        assert cause in page.inner_text("#failures")


def test_report_escapes_user_names_and_values(open_report, tmp_path):
    def compute_curve(params, seed):
        if params["n"] == 3:
            raise ValueError(HTML_PAYLOAD)
        return [params["n"], params["n"] + (params[HTML_PAYLOAD] == HTML_PAYLOAD)]

    page = open_report(
        write_synthetic_journal(
            make_trainer_sweep(
                {HTML_PAYLOAD: [HTML_PAYLOAD, "<b>2020"], "n": [1, 2, 3]}, name=HTML_PAYLOAD, metric=HTML_PAYLOAD
            ),
            tmp_path,
            compute_curve,
        )
    )
    assert page.locator("a, #injected").count() == 0
    assert page.inner_text("h1") == read_column(page, 4)[0] == HTML_PAYLOAD
    assert HTML_PAYLOAD in page.inner_text("#failures")
    assert "<b>2020" in page.locator("#parameters .xtick").all_text_contents()


def test_report_escapes_class_labels(open_report, tmp_path):
    labels = ["<b>a</b>", "2020-01-01", "a&amp;b"]
    (tmp_path / "rows.csv").write_text(
        "x,y\n" + "".join(f"{math.sin(index)},{labels[index % 3]}\n" for index in range(60))
    )
    page = open_report(run_inline({"data": {"source": "rows.csv", "target": "y"}, "fixed": {"epochs": 1}}, tmp_path))
    assert sorted(page.locator('[aria-label^="Confusion"] g.xtick').all_text_contents()) == sorted(labels)


def test_report_without_winner_states_the_cause(open_report, tmp_path):
    page = open_report(
        write_synthetic_journal(
            make_trainer_sweep({"x": [1, 2]}), tmp_path, lambda params, seed: [math.nan], state="failed"
        )
    )
    assert "Every candidate diverged" in page.inner_text("#winner")
    assert "reward was nan at epoch 1" in page.inner_text("#advice")


def test_residuals_are_in_target_units(tmp_path):
    (tmp_path / "rows.csv").write_text(
        "x,y\n" + "".join(f"{math.sin(index)},{2e5 + math.sin(index)}\n" for index in range(100))
    )
    content = {"data": {"source": "rows.csv", "target": "y", "test": 0}, "fixed": {"epochs": 2}}
    ((title, figure),) = [item for item in extract_figures(run_inline(content, tmp_path)).items() if "Resid" in item[0]]
    assert title.endswith("validation rows")
    assert figure["data"][0]["x"] == pytest.approx([2e5] * len(figure["data"][0]["y"]), abs=2)


def test_heat_map_shows_best_score_per_cell(tmp_path):
    content = make_trainer_sweep({"a": [1, 2, 3], "b": [10, 20], "c": [0, 0.1]}, goal="min")
    figures = extract_figures(
        write_synthetic_journal(content, tmp_path, lambda params, seed: [params["a"] + params["b"] + params["c"]])
    )
    assert figures["b and a"]["data"][0]["z"] == [[11, 21], [12, 22], [13, 23]]


AXES = [
    [0, 1e-3, 1, "off"],
    [None, True, 1.5, [1, 2], {"a": 1}],
    [-5, 0, 5],
    [f"word {index}" for index in range(50)],
    [0, *(2**exponent for exponent in range(20))],
    {"min": 1e-9, "max": 1e9, "scale": "log"},
    {"min": -1, "max": 1},
    {"min": 1, "max": 3, "integer": True},
    [7],
]


@pytest.mark.parametrize("seed", range(30))
def test_report_has_finite_numbers_for_random_spaces_and_outcomes(tmp_path, seed):
    rng = random.Random(seed)
    blocks = [
        {name: rng.choice(AXES) for name in rng.sample("abcd", rng.randint(1, 3))} for _ in range(rng.randint(1, 3))
    ]
    search = {"method": "random", "candidates": rng.choice([1, 2, 5, 60])}
    content = make_trainer_sweep(blocks, search=search, goal=rng.choice(["min", "max"]), replicates=rng.randint(1, 2))
    scale, nan_probability, prune_probability = (
        rng.choice([0, 1e-12, 1, -1e15]),
        rng.choice([0, 0.2]),
        rng.choice([0, 0.5]),
    )

    def compute_curve(params, seed):
        return [math.nan if rng.random() < nan_probability else scale * rng.random() for _ in range(3)]

    results = write_synthetic_journal(
        content, tmp_path, compute_curve, prune=lambda params: rng.random() < prune_probability and 1
    )
    assert ("reward" in extract_figures(results)) == bool(results.best)
    axes = json.loads(json.dumps(build_parallel_axes(results), allow_nan=False))
    assert all(0 <= position <= 1 for axis in axes for position in axis["positions"])
    assert json.loads(json.dumps(results.to_json(), allow_nan=False))["name"] == "sweep"


def test_report_redacts_credentials_in_uris(tmp_path):
    results = write_synthetic_journal({"data": "circle"}, tmp_path, lambda params, seed: [1])
    results.spec.data.source = "s3://me:hunter2@bucket/rows.csv?token=hunter2"
    results.directory.mlflow_link_file.write_text("https://me:hunter2@mlflow.invalid/#/experiments/1")
    page = render_report(results)
    assert "hunter2" not in page
    assert "s3://bucket/rows.csv" in page
    assert 'href="https://mlflow.invalid/#/experiments/1"' in page


def test_report_command_overwrites_only_reports(tmp_path):
    write_synthetic_journal(make_trainer_sweep({"x": [1, 2]}, name="a/b"), tmp_path, lambda params, seed: [params["x"]])
    for _ in range(2):
        assert run_cli("report", "a/b", cwd=tmp_path).stdout == "Wrote a-b-report.html\n"
    assert "--force" in run_cli("report", "a/b", "--output", "loop.py", cwd=tmp_path, expected_exit_code=2).stderr
    assert (tmp_path / "loop.py").read_text().startswith("def train")


def test_report_names_the_ui_command_instead_of_a_local_port(tmp_path):
    results = write_synthetic_journal({"data": "circle", "name": "a b"}, tmp_path, lambda params, seed: [1])
    results.directory.mlflow_link_file.write_text(f"{get_local_url()}/#/experiments/1")
    page = render_report(results)
    assert get_local_url() not in page
    assert "<code>sweeper ui &#39;a b&#39;</code>" in page


def test_zero_loss_keeps_the_log_axis_and_is_marked(tmp_path):
    content = make_trainer_sweep({"x": [1]}, metric="val_loss", goal="min")
    results = write_synthetic_journal(content, tmp_path, lambda params, seed: [368, 1, 0.01, 0])
    figure = extract_figures(results)["val_loss"]
    curve, star = figure["data"]
    assert figure["layout"]["yaxis"]["type"] == "log"
    assert 0 < curve["y"][-1] == star["y"][0] < 0.01
    assert (curve["marker"]["symbol"], curve["marker"]["size"]) == ("triangle-down", [0, 0, 0, 8])


def test_off_scale_median_is_a_labelled_triangle(tmp_path):
    def compute_curve(params, seed):
        return [0.28 if params["a"] == 1 else 0.98 - 0.01 * params["b"]]

    results = write_synthetic_journal(make_trainer_sweep({"a": [1, 2, 3, 4], "b": [1, 2, 3]}), tmp_path, compute_curve)
    figure = extract_figures(results)["a"]
    assert figure["data"][1]["marker"]["symbol"] == ["triangle-down", "circle", "circle", "circle"]
    assert [annotation["text"] for annotation in figure["layout"]["annotations"]] == ["0.2800"]
