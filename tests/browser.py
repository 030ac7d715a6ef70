"""Fixtures for Debian's Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

PHONE = 340
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("no chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """At the size of a small phone. It may call no other host, and no script may fail."""
    page = browser.new_page(viewport={"width": PHONE, "height": 640})
    addresses, errors = [], []
    page.on("request", lambda request: addresses.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    assert [address for address in addresses if not address.startswith(page.url)] == []
    assert errors == []
    page.close()


def enter(page, text):
    page.keyboard.insert_text(text)
    page.keyboard.press("Enter")


def widths(page):
    return set(page.locator("html, main, footer").evaluate_all("all => all.map(e => e.scrollWidth)"))
