"""A page in Chromium, and ASGI apps on real sockets. Import `browser`, `page` and `serve` in a conftest."""

import contextlib
import shutil
import threading
import time

import pytest
import uvicorn

from handspan.server.listen import bind, url_of


@contextlib.contextmanager
def serving(app):
    """Serve an app on a thread, and give its URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5))
    with bind("127.0.0.1", 0) as listener:
        url = url_of(listener)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while not server.started:
            assert thread.is_alive(), "the server did not start"
            time.sleep(0.002)
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join(30)


@pytest.fixture
def serve():
    """`url = serve(app)`. The servers stop when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda app: stack.enter_context(serving(app))


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright's blocking API is open, async tests cannot run."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program)
        yield launched
        launched.close()


@pytest.fixture
def page(browser, serve):
    """A fresh page. An uncaught error or a breach of the content security policy fails the test."""
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    errors = []

    def note(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            errors.append(message.text)

    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        opened = context.new_page()
        opened.on("pageerror", lambda error: errors.append(str(error)))
        opened.on("console", note)
        yield opened
    assert not errors, errors
