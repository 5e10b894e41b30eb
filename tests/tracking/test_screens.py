"""What MLflow's pages show of a sweep in a real browser, on `sweeper ui` and on the cluster's server app."""

import os
import re
import subprocess
from unittest import mock

import pytest
from playwright.sync_api import expect

from sweeper.store.workspace import Workspace
from sweeper.tracking.embedded_store import ensure_database, to_sqlite_uri
from tests import browser
from tests.support import SWEEPER_EXECUTABLE, build_environment
from tests.tracking.support import SWEEP, run_and_synchronize, run_mlflow_server

pytestmark = pytest.mark.extended

expect.set_options(timeout=90_000)

_LOOP_SOURCE = "def fit(params):\n    assert params['x'] < 3, 'x is too large'\n    yield {'gain': params['x']}\n"


def run_sweeps(directory):
    """Return the results by name: an extended sweep, one with folds, seeds and an ensemble, and two of a trainer."""
    (directory / "loop.py").write_text(_LOOP_SOURCE)
    table = {"data": {"source": "rows.csv", "target": "y"}, "metric": "val_loss", "fixed": {"epochs": 4}}
    (directory / "rows.csv").write_text(
        "size,y\n" + "".join(f"{n * 37 % 101},{n * 37 % 101 > 50}\n" for n in range(90))
    )
    loop = {"trainer": "loop.py:fit", "metric": "gain", "goal": "max"}
    axes = {"momentum": [0, 0.5], "hidden": [[4], [8]]}
    contents = [
        table | {"name": "extended", "sweep": {"learning_rate": [1e-4]} | axes},
        table | {"name": "extended", "sweep": {"learning_rate": [1e-4, 0.3]} | axes},
        SWEEP | {"name": "ensemble", "folds": 2, "replicates": 2, "ensemble": True},
        loop | {"name": "trainer", "sweep": {"x": [1, 2, 3]}},
        loop | {"name": "no-winner", "sweep": {"x": [3, 4]}},
    ]
    return {content["name"]: run_and_synchronize(content, directory) for content in contents}


@pytest.fixture(scope="module", params=["ui", "server"])
def sweeps(request, tmp_path_factory):
    """The base URL, and the results by name."""
    directory = tmp_path_factory.mktemp("screens")
    if request.param == "server":
        store_option = f"--backend-store-uri={to_sqlite_uri(ensure_database(Workspace(directory)))}"
        with run_mlflow_server(["--workers=1", store_option], directory, "sweeper.tracking.server") as url:
            with mock.patch.dict(os.environ, MLFLOW_TRACKING_URI=url, MLFLOW_HTTP_REQUEST_TIMEOUT="120"):
                results_by_name = run_sweeps(directory)
            yield url, results_by_name
        return
    with mock.patch.dict(os.environ, MLFLOW_TRACKING_URI=""):
        results_by_name = run_sweeps(directory)
    command = [SWEEPER_EXECUTABLE, "ui", "--port=0"]
    with subprocess.Popen(
        command, cwd=directory, env=build_environment(), stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process.stdout.readline().split()[1].partition("/#")[0], results_by_name
        finally:
            process.kill()


def open_leaderboard(page, sweeps, name):
    url, results_by_name = sweeps
    page.goto("about:blank")
    page.goto(f"{url}/#{results_by_name[name].directory.read_mlflow_link().partition('#')[2]}")
    return results_by_name[name]


def get_cell(page, row_index, column):
    return page.locator(f'.ag-row[row-index="{row_index}"] [col-id*="{column}"]').first


def follow_link(page, name):
    """MLflow would open a description's link in a new tab."""
    page.goto(page.get_by_role("link", name=name, exact=True).first.evaluate("link => link.href"))


def test_extended_sweep_shows_parameters_winner_and_model(sweeps):
    with browser.open_page(1280, 800) as page:
        results = open_leaderboard(page, sweeps, "extended")
        expect(get_cell(page, 0, "Run Name")).to_contain_text(f"winner {results.best.id}")
        for column in ("best_val_loss", *results.spec.swept_names):
            expect(get_cell(page, 0, column)).to_be_in_viewport(ratio=0.9)
        expect(page.get_by_text("MLflow Assistant").filter(visible=True)).to_have_count(0)
        expect(page.locator("[data-assistant-ui]").filter(visible=True)).to_have_count(0)

        follow_link(page, "Models")
        expect(page.get_by_role("link", name=f"winner {results.best.id}")).to_be_visible()
        expect(page.get_by_role("link", name="model", exact=True)).to_have_count(1)
        follow_link(page, f"Winner {results.best.id}")
        expect(page.get_by_text("sweeper.is_winner")).to_be_visible()
        follow_link(page, "model")
        for text in ("test_loss", "learning_rate"):
            expect(page.get_by_text(text, exact=True).first).to_be_visible()
        follow_link(page, "Artifacts")
        expect(page.get_by_text("input_example.json", exact=True)).to_be_visible()


def test_ensemble_shows_weights_seeds_and_folds(sweeps):
    with browser.open_page(1280, 800) as page:
        results = open_leaderboard(page, sweeps, "ensemble")
        member = results.ensemble.members[0]
        row_index = [candidate.id for candidate in results.candidates].index(member.key.candidate_id)
        expect(get_cell(page, row_index, "ensemble_weight")).to_have_text(re.compile(r"\d\.\d\d"))
        assert float(get_cell(page, 0, "mean_best").inner_text()) == pytest.approx(results.best.score, abs=1e-4)
        follow_link(page, "Summary")
        for text in (f"{member.weight:.0%} {member.key.candidate_id}", "seed 1: ", "fold 1: "):
            expect(page.get_by_text(text).first).to_be_attached()


def test_failures_and_missing_winner_are_shown_on_a_phone(sweeps):
    with browser.open_page(400, 800) as page:
        results = open_leaderboard(page, sweeps, "trainer")
        expect(page.get_by_role("link", name=f"winner {results.best.id}", exact=False).last).to_be_visible()
        expect(get_cell(page, 0, "Run Name")).to_be_in_viewport(ratio=0.9)
        expect(page.get_by_role("link", name="Model", exact=True)).to_have_count(0)
        get_cell(page, 2, "Run Name").get_by_role("link").click()
        expect(page.get_by_text("sweeper.error")).to_be_attached()

        open_leaderboard(page, sweeps, "no-winner")
        expect(page.get_by_text("No winner in the last run")).to_be_visible()
        expect(page.get_by_role("link", name=re.compile("^winner", re.IGNORECASE))).to_have_count(0)
