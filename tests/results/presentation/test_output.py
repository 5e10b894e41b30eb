"""Results as JSON, CSV, a DataFrame, notebook HTML and terminal text."""

import csv
import io
import json
import math
import subprocess
import sys

import pytest
from rich.cells import cell_len
from rich.console import Console

from sweeper.report.page import render_report
from sweeper.results.presentation.spreadsheet import escape_formula
from sweeper.results.presentation.summary import summarize_winner
from sweeper.results.results import Results
from sweeper.terminal.leaderboard import print_results
from tests.results.synthetic import make_trainer_sweep, write_large_sweep, write_synthetic_journal
from tests.support import InlineRunner, run_cli, run_inline

SPECIAL_VALUES = ["=1+1", "<b>bold</b>", "[red]x\x1b[2J", "模型\nnext"]


@pytest.fixture(scope="module")
def special_results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("odd")
    content = make_trainer_sweep({"@kind": SPECIAL_VALUES, "score": [-1, 2]}, name="<i>odd</i>", metric="<u>m</u>")
    return write_synthetic_journal(
        content,
        directory,
        lambda params, seed: [math.nan if params["score"] < 0 else -SPECIAL_VALUES.index(params["@kind"])],
    )


def render_terminal(results, width):
    console = Console(file=io.StringIO(), width=width, markup=False, emoji=False, highlight=False, soft_wrap=True)
    print_results(console, results)
    return console.file.getvalue()


def test_json_has_documented_keys_ties_interval_and_advice(tmp_path):
    content = {"data": {"source": "rows.csv", "target": "price"}, "fixed": {"epochs": 8}}
    (tmp_path / "rows.csv").write_text(
        "x,price\n" + "".join(f"{math.sin(index)},{2e5 + 9e3 * math.sin(index) + index}\n" for index in range(99))
    )
    run_inline(content | {"sweep": {"learning_rate": [0.01, 0.02, 1e9]}}, tmp_path)

    document = json.loads(run_cli("results", "sweep", "--json", cwd=tmp_path).stdout, parse_constant=pytest.fail)
    best, ties = document["best"], document["ties"]
    assert (document["state"], document["metric"], document["goal"]) == ("finished", "val_rmse", "min")
    assert [candidate["state"] for candidate in document["candidates"]] == ["finished", "finished", "diverged"]
    assert all(candidate.keys() >= {"id", "params", "score", "epoch"} for candidate in [best, *document["candidates"]])
    low, high = (best["test_interval"][end] for end in ("low", "high"))
    assert low < best["test"]["rmse"] < high < best["test_baseline"]["rmse"]
    assert ties["ids"][0] == best["id"]
    assert ties["cheapest"] in ties["ids"]
    assert document["advice"]["lines"][-1]["topic"] == "Next"


@pytest.mark.parametrize("cell", ["=A1", "+A1", "-A1", "@A1", "  =A1", "\tA", "\rA", "-1+1", "＝A1"])
def test_escape_formula_prefixes_formulas(cell):
    assert escape_formula(cell) == f"'{cell}"


@pytest.mark.parametrize("cell", ["a=b", "-1", "+1.5e-3", "", -1, None])
def test_escape_formula_keeps_other_cells(cell):
    assert escape_formula(cell) == cell


def test_csv_lists_every_candidate_and_escapes_formulas(special_results):
    text = run_cli("results", special_results.name, "--csv", cwd=special_results.spec.base_directory).stdout
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["'@kind"] for row in rows[:4]] == ["'=1+1", *SPECIAL_VALUES[1:]]
    assert (len(rows), float(rows[1]["score"]), rows[-1]["score"], rows[-1]["param_score"]) == (8, -1, "", "-1")


def test_dataframe_keeps_values_unescaped(special_results):
    frame = special_results.to_dataframe()
    assert frame["@kind"].tolist()[:4] == SPECIAL_VALUES
    assert frame.loc[2, "score"] == -1
    assert frame["score"].isna().sum() == 4


def test_notebook_html_escapes_names(special_results):
    html = special_results._repr_html_()
    for tag, text in (("b", "bold"), ("i", "odd"), ("u", "m")):
        assert f"<{tag}>{text}" not in html
        assert f"&lt;{tag}&gt;{text}" in html


def test_terminal_output_sanitizes_names(special_results):
    text = render_terminal(special_results, 80)
    assert "[red]x?[2J" in text
    assert "模型 next" in text
    assert "\x1b" not in text


@pytest.mark.parametrize("width", [50, 80, 120])
def test_terminal_output_fits_width_with_one_line_per_candidate(tmp_path, width):
    results = write_large_sweep(tmp_path, 300)
    results.directory.mlflow_link_file.write_text(link := "http://127.0.0.1:5000/#/" + "x" * 200)
    _, _, header, *lines, last_line = render_terminal(results, width).splitlines()
    assert max(map(cell_len, [header, *lines])) <= width
    assert "learning_rate" in header
    assert [line.split()[0].rstrip("=") for line in lines[:10]] == [str(rank) for rank in range(1, 11)]
    assert {"Winner:", "Tied:", "Failed:", "Mattered:", "Fit:"} <= {line.partition(" ")[0] for line in lines}
    assert last_line == f"MLflow: {link}"


def test_state_line_and_report_avoid_slow_imports(special_results):
    code = """
import sys, sweeper
from sweeper.report.page import render_report
from sweeper.terminal.leaderboard import format_state_line

results = sweeper.results_of(sys.argv[1], sys.argv[2])
format_state_line(results.summarize_status())
print('scipy' in sys.modules)
render_report(results)
print({'torch', 'pandas', 'scipy.stats', 'sklearn', 'plotly', 'mlflow', 'ray'} & set(sys.modules))
"""
    command = [sys.executable, "-c", code, special_results.name, special_results.directory.workspace.path]
    assert subprocess.check_output(command, text=True) == "False\nset()\n"


def test_output_distinguishes_user_integers_from_floats(tmp_path):
    content = make_trainer_sweep({"x": [1, 1.0, 2.0]})
    results = write_synthetic_journal(
        content, tmp_path, lambda params, seed: [params["x"] if type(params["x"]) is float else math.nan]
    )
    text, report = render_terminal(results, 200), render_report(results)
    assert [line.split()[4] for line in text.splitlines()[3:5]] == ["2.0", "1.0"]
    assert "x=2.0 is at an end" in text
    assert "with x=1: reward was nan" in text
    assert "<td>1.0</td>" in results._repr_html_()
    assert "<td>1</td>" in results._repr_html_()
    assert "x = 1.0" in report
    assert "x <b>2.0</b>" in report
    assert results.importance.parameter_levels["x"].labels == ["1", "1.0", "2.0"]


@pytest.mark.parametrize("seed_settings", [{"finalists": 2, "replicates": 3}, {"replicates": 2}])
def test_results_render_after_every_training_report(tmp_path, seed_settings):
    content = {"data": "circle", "fixed": {"epochs": 5, "hidden": [4]}, "halving": True} | seed_settings
    runner = InlineRunner(content | {"sweep": {"learning_rate": [0.01, 0.1, 1e12], "bags": [1, 2]}}, tmp_path)
    record_report, outputs = runner.dispatcher.record_report, []

    def render_snapshot():
        results = Results(runner.directory)
        json.dumps(results.to_json(), allow_nan=False)
        assert summarize_winner(results)[0].topic in render_report(results)
        outputs.append(render_terminal(results, 200))

    runner.dispatcher.record_report = lambda *arguments: (render_snapshot(), record_report(*arguments))
    assert "Winner: " in render_terminal(runner.finish_sweep(), 200)
    assert "No candidate has a score yet" in outputs[0]
    assert "Best so far" in outputs[-1]
    assert any("the leader has not finished" in text for text in outputs)
