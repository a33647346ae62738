"""Opens reports in a browser. A console error, a dialog or a request fails the test."""

from itertools import count
from urllib.parse import parse_qs, urlsplit

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tracelyzer._report import html

in_both = pytest.mark.parametrize("browser", ["chromium", "firefox"], indirect=True)
in_chromium = pytest.mark.parametrize("browser", ["chromium"], indirect=True)
"""Firefox's driver cannot turn scripts off, grant the clipboard, or emulate paper or dark mode."""


@pytest.fixture
def show(browser, tmp_path):
    problems, pages, numbers = [], [], count()

    def opened(result, fragment="", render=html.render, **settings):
        (path := tmp_path / f"{next(numbers)}.html").write_bytes(render(result).encode())
        page = browser.new_page(**{"viewport": {"width": 1280, "height": 800}} | settings)
        pages.append(page)
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog.message) or dialog.dismiss())
        page.on("request", lambda it: it.url.startswith(path.as_uri()) or problems.append(it.url))
        page.goto(path.as_uri() + fragment)
        if render is html.render and settings.get("java_script_enabled", True):
            expect(page.locator("#canvas")).to_be_visible(timeout=30_000)
        return page

    yield opened
    for page in pages:
        page.close()
    assert problems == []


def address(page):
    """Once the page has stored the last change."""
    page.evaluate("new Promise((resolve) => setTimeout(resolve, 200))")
    return {
        key: value
        for key, (value,) in parse_qs(urlsplit(page.evaluate("location.href")).fragment).items()
    }


def in_view(page):
    return [int(ns) for ns in address(page)["view"].split(",")]


def assert_accessible(page):
    page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = true))")
    found = Axe().run(page).response["violations"]
    serious = [one for one in found if one["impact"] in ("serious", "critical")]
    assert [(one["id"], one["nodes"][0]["html"]) for one in serious] == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
