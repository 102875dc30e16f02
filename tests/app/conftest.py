import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from workbench import Reviewer, Server

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a tab on a server. One test's tabs share their storage. No script may fail, and no markup may run."""
    context, errors = browser.new_context(viewport={"width": 1280, "height": 800}), []
    context.on("weberror", lambda failure: errors.append(failure.error))
    yield lambda server: Reviewer(context.new_page(), server.address)
    assert not errors and not any(page.evaluate("window.ran") for page in context.pages)
    context.close()


@pytest.fixture
def start(claims_home, tmp_path):
    """Starts a server of the test's own."""
    servers = []

    def started(*words):
        servers.append(Server(tmp_path, claims_home / "model", *words))
        return servers[-1]

    yield started
    for server in servers:
        server.kill()
