import contextlib
import json
import re
import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs Chromium on PATH: apt-get install chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@contextlib.contextmanager
def page_opener(browser):
    """Yield a function that opens reports. Any console message, or request beyond local files, fails on exit."""
    pages = []
    complaints = []

    def note_request(request):
        if not request.url.startswith(("file:", "blob:", "data:")):
            complaints.append(request.url)

    def open_page(path, width=1280):
        # With reduced motion a video waits to be played, and takes no CPU from tests that are about something else.
        page = browser.new_page(viewport={"width": width, "height": 900}, offline=True, reduced_motion="reduce")
        page.set_default_timeout(120_000)
        pages.append(page)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", note_request)
        page.goto(Path(path).resolve().as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert complaints == []


@pytest.fixture
def visit(browser):
    """Open reports for one test."""
    with page_opener(browser) as open_page:
        yield open_page


@pytest.fixture(scope="module")
def visit_for_module(browser):
    """Open reports that several tests share, since a page takes seconds to load."""
    with page_opener(browser) as open_page:
        yield open_page


@pytest.fixture
def page_data():
    """Read the data of a report without a browser."""

    def read(path):
        match = re.search('id="data">(.*?)</script>', Path(path).read_text("utf-8"))
        return json.loads(match[1])

    return read
