import pytest

from sweeper.report.page import render_report
from tests import browser


@pytest.fixture(scope="module")
def browser_page():
    with browser.open_page(1200, 900, has_touch=True) as page:
        yield page


@pytest.fixture
def open_report(browser_page, tmp_path):
    """Yield a function that opens a report. Fail the test on an external request or a browser error."""
    errors = []
    listeners = {
        "request": lambda request: (
            request.url.startswith(("data:", "blob:", tmp_path.as_uri())) or errors.append(request.url)
        ),
        "pageerror": lambda error: errors.append(error),
        "console": lambda message: message.type == "error" and errors.append(message.text),
    }

    def open_results(results, width=1200):
        browser_page.set_viewport_size({"width": width, "height": 900})
        (file := tmp_path / "report.html").write_text(render_report(results), "utf-8")
        browser_page.goto(file.as_uri())
        browser_page.wait_for_selector("body[data-drawn]")
        return browser_page

    for event, listener in listeners.items():
        browser_page.on(event, listener)
    yield open_results
    for event, listener in listeners.items():
        browser_page.remove_listener(event, listener)
    assert not errors
