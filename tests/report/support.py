"""Read a report's table and figures."""

import json
import re

import pytest

from sweeper.report.page import render_report


def read_column(page, column_number):
    return page.locator(f"#leaderboard td:nth-child({column_number})").all_text_contents()


def extract_figures(results):
    matches = re.findall(
        r'<figure aria-label="(.*?)">.*?application/json">(.*?)</script>', render_report(results), re.S
    )
    return {title: json.loads(figure, parse_constant=pytest.fail) for title, figure in matches}


def read_match_count(page):
    """Return the number of candidates that pass the filter and the brushes, after any pending redraw."""
    page.evaluate("new Promise(requestAnimationFrame)")
    return int(re.search(r"of ([\d,]+)", page.inner_text("#leaderboard .count"))[1].replace(",", ""))


def drag_along_axis(page, name, start, end):
    """Brush an axis of the parallel coordinates between two positions from 0 to 1."""
    axis = page.locator(f'.axis[data-name="{name}"]')
    axis.scroll_into_view_if_needed()
    x, y, width, height = (axis.bounding_box()[key] for key in ("x", "y", "width", "height"))
    for position, press_or_release in ((start, page.mouse.down), (end, page.mouse.up)):
        horizontal, vertical = (position, 0.5) if width > height else (0.5, 1 - position)
        page.mouse.move(x + horizontal * width, y + vertical * height)
        press_or_release()
