"""Real browsers for the tests and the benchmark."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

_NAMES = ["chromium", "chromium-browser", "google-chrome"]
_QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@contextmanager
def chromium():
    """The one in CHROMIUM, on PATH or installed by Playwright. None if there is none."""
    with sync_playwright() as playwright:
        places = [os.getenv("CHROMIUM"), *map(shutil.which, _NAMES)]
        places.append(playwright.chromium.executable_path)
        found = next((place for place in places if place and Path(place).is_file()), None)
        yield found and playwright.chromium.launch(executable_path=found, args=_QUIET)


@contextmanager
def firefox():
    """The one in FIREFOX or on PATH, which is driven over WebDriver BiDi. None if there is none."""
    with sync_playwright() as playwright:
        found = os.getenv("FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox")
        yield found and playwright.firefox.launch(channel="moz-firefox", executable_path=found)
