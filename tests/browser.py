"""Launch headless Chromium for tests."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

_OFFLINE_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextmanager
def open_page(width=1600, height=1000, **page_options):
    """Yield a blank page that can reach only localhost. Skip the test if Chromium is not installed."""
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE_ARGUMENTS)
        try:
            page = browser.new_page(viewport={"width": width, "height": height}, **page_options)
            page.set_default_timeout(90_000)
            yield page
        finally:
            browser.close()
