import pytest

from tests.report.support import drag_along_axis, read_column, read_match_count
from tests.results.synthetic import make_trainer_sweep, write_synthetic_journal
from tests.support import run_inline


@pytest.fixture
def grid(tmp_path):
    def compute_curve(params, seed):
        if params["mode"] == "slow start" and params["bags"] == 50:
            raise ValueError("out of memory")
        return [params["bags"] + params["rate"] + len(params["layers"]) / 10]

    sweep = {"bags": [1, 5, 50], "rate": [1e-5, 0.5], "layers": [[64], [64, 64]], "mode": ["fast", "slow start"]}
    return write_synthetic_journal(make_trainer_sweep(sweep), tmp_path, compute_curve)


def test_leaderboard_filters_by_parameter_and_state(open_report, grid):
    page = open_report(grid)
    expected_counts = {
        "bags=5": 8,
        "5": 8,
        "Bags = 5 rate<1e-3": 4,
        "rate=0.00001": 12,
        "bags!=5": 16,
        "finished": 20,
        "state=failed": 4,
        "state!=finished": 4,
        "winner": 1,
        "layers=[64]": 12,
        "layers=[64, 64] fast": 6,
        'mode="slow start"': 12,
        "score>=50": 4,
        "bags=": 24,
        grid.best.id[:6]: 1,
    }
    actual_counts = {}
    for query in expected_counts:
        page.fill("#leaderboard input", query)
        actual_counts[query] = read_match_count(page)
    assert actual_counts == expected_counts
    page.fill("#leaderboard input", "bgas=5")
    assert page.inner_text("#leaderboard .count") == "There is no column “bgas”."


@pytest.mark.parametrize("width", [1280, pytest.param(400, marks=pytest.mark.extended)])
def test_brushes_filter_the_leaderboard(open_report, grid, width):
    page = open_report(grid, width)
    assert page.locator('.axis[data-name="layers"] .tick:visible').all_text_contents() == ["[64]", "[64,64]"]
    read_pixels = "document.querySelector('#parallel-coordinates canvas + canvas').toDataURL()"
    initial_pixels = page.evaluate(read_pixels)
    drag_along_axis(page, "bags", 0.3, 0.98)
    assert read_match_count(page) == 16
    page.click('.axis[data-name="layers"] .tick >> text="[64]"')
    page.fill("#leaderboard input", "fast")
    assert read_match_count(page) == 4
    assert (read_column(page, 4), set(read_column(page, 6))) == (["50", "50", "5", "5"], {"[64]"})
    assert page.evaluate(read_pixels) != initial_pixels
    page.click(".clear-brushes")
    assert read_match_count(page) == 12


@pytest.mark.extended
def test_narrow_page_has_distinct_class_labels_and_scrolls_over_charts(open_report, tmp_path):
    labels = [f"Customer complaint about delivery in region {index}" for index in range(12)]
    (tmp_path / "rows.csv").write_text(
        "x,y\n" + "".join(f"{index % 7}.{index},{labels[index % 12]}\n" for index in range(120))
    )
    content = {"data": {"source": "rows.csv", "target": "y"}, "fixed": {"epochs": 1}, "sweep": {"lambda": [0, 0.1]}}
    page = open_report(run_inline(content, tmp_path), 400)
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    for axis in "xy":
        assert len(set(page.locator(f'[aria-label^="Confusion"] g.{axis}tick').all_text_contents())) == 12
    assert sorted(page.locator("#classes td:first-child").all_text_contents()) == sorted(labels)

    session = page.context.new_cdp_session(page)
    for selector in ("#curves .plot", '[aria-label^="Confusion"] .plot', ".axis"):
        page.eval_on_selector(selector, "element => element.scrollIntoView({block: 'center'})")
        box, scroll_position = page.locator(selector).first.bounding_box(), page.evaluate("scrollY")
        for step, event_type in enumerate(["touchStart", *["touchMove"] * 4]):
            point = {"x": 260, "y": box["y"] + box["height"] / 2 - 30 * step}
            session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": [point]})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        page.wait_for_function("position => scrollY > position + 50", arg=scroll_position)
    assert read_match_count(page) == 2
