"""The installed Chromium, driven by Playwright."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from support import needs

_QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
_PATIENCE_MS = 60_000

expect.set_options(timeout=_PATIENCE_MS)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=needs.program("chromium"), args=_QUIET)
        yield browser
        browser.close()


@contextmanager
def new_page(browser, **options):
    """Fails on any error in the page's scripts, and on anything that its policy had to block."""
    with browser.new_context(ignore_https_errors=True, **options) as context:
        context.set_default_timeout(_PATIENCE_MS)
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
        try:
            yield page
        finally:
            assert not errors
