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
    """Yield a function that opens a file or a served page. Any console message, or other request, fails on exit."""
    pages = []
    complaints = []
    served_urls = []

    def note_request(request):
        if not request.url.startswith(("file:", "blob:", "data:", *served_urls)):
            complaints.append(request.url)

    def note_message(message):
        # A test may end a server while its page is open.
        if not (served_urls and "Failed to load resource" in message.text):
            complaints.append(message.text)

    def open_page(path, width=1280):
        # With reduced motion a video waits to be played, and takes no CPU from tests that are about something else.
        is_served = str(path).startswith("http://127.0.0.1")
        if is_served:
            served_urls.append(path)
        viewport = {"width": width, "height": 900}
        page = browser.new_page(viewport=viewport, offline=not is_served, reduced_motion="reduce")
        page.set_default_timeout(120_000)
        pages.append(page)
        page.on("console", note_message)
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", note_request)
        page.goto(path if is_served else Path(path).resolve().as_uri())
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
