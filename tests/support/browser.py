"""Pages in a real browser: Playwright, driving the Chromium found on PATH."""

import shutil
from contextlib import contextmanager

from support.tools import require

# The first is Chromium without its windows and tabs, and opens a page in half the time.
PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def find_chromium():
    return next(filter(None, map(shutil.which, PROGRAMS)), None)


@contextmanager
def chromium():
    program = require(find_chromium(), "chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        browser.close()


@contextmanager
def open_page(browser, path, fragment="", **options):
    """The page of a local file. It fails on a console error, a dialog or any other request."""
    options = {"viewport": {"width": 1366, "height": 768}, "offline": True} | options
    faults = []

    def on_console(message):
        if message.type in ("error", "warning"):
            faults.append(f"console: {message.text}")

    def on_request(request):
        own = request.is_navigation_request() and request.url.startswith("file:")
        if not own and not request.url.startswith(("data:", "blob:")):
            faults.append(f"request: {request.url}")

    def on_dialog(dialog):
        faults.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    with browser.new_context(**options) as context:
        page = context.new_page()
        page.on("console", on_console)
        page.on("pageerror", lambda error: faults.append(f"error: {error.stack}"))
        page.on("request", on_request)
        page.on("dialog", on_dialog)
        page.goto(path.absolute().as_uri() + fragment)
        try:
            yield page
        finally:
            assert not faults, "\n".join(faults)


def table_lines(page, selector="#table tr[data-id]"):
    """Each line of the aligned table: its level, its name with what follows it, and its cells."""
    return page.locator(selector).evaluate_all(
        """(rows) => rows.map((row) => [
            Number(row.ariaLevel ?? 1) - 1,
            [...row.cells[0].children].map((part) => part.textContent.trim()).join(" ").trim(),
            [...row.cells].slice(1).map((cell) => cell.firstChild.textContent.replaceAll(",", "")),
        ])"""
    )


def open_view(page, view):
    """Click the view's tab, and wait for its charts."""
    page.click(f"nav a[data-view={view}]")
    page.wait_for_selector(".view:not([hidden]) .chart:not([data-drawn])", state="detached")


def hover_chart(page, selector, x, y):
    """Point at a place in the data of the view's first chart, and return the tooltip's text."""
    page.locator(f"{selector} .chart").first.scroll_into_view_if_needed()
    place = page.evaluate(
        """([selector, x, y]) => {
            const chart = document.querySelector(`${selector} .chart`);
            const view = Bokeh.index.roots.find((each) => chart.contains(each.el));
            const {left, top} = view.el.getBoundingClientRect();
            return [left + view.frame.x_scale.compute(x), top + view.frame.y_scale.compute(y)];
        }""",
        [selector, float(x), float(y)],
    )
    tooltip = page.locator(".tip:visible").first
    page.mouse.move(0, 0)
    tooltip.wait_for(state="detached")
    page.mouse.move(*place, steps=2)
    return tooltip.inner_text()
