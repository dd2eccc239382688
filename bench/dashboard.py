"""The dashboard with a million stored entries and a million records, in headless Chromium.

The first rows are timed from navigation, with an empty cache, to the frame after they appear, and a
search from its keystroke to that frame. Each is for something that was not asked for before. A
timeline's window is timed from its request to its decoded answer. Then ten pages stay open, while
probes that are due every second stamp their starts.
"""

import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import harness
import lateness
import million
from million import DAY_MS, HOUR_MS, MILLION
from report import Figures, Line, Row, none_skipped, under

if TYPE_CHECKING:
    from playwright.sync_api import BrowserContext, Page

OPENINGS = 5
PROBES = 20
WATCHED_S = 30
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
PREFIXES = ("re", "trial-end:", "report:a", "remind:3f", "trial-end:c0f")
# Each as its start from now, and its length.
WINDOWS = {
    "the hours around now": (-3 * HOUR_MS, 6 * HOUR_MS),
    "last night": (-DAY_MS, 12 * HOUR_MS),
    "tomorrow": (DAY_MS, DAY_MS),
    "the past week": (-7 * DAY_MS, 7 * DAY_MS),
    "the coming week": (0, 7 * DAY_MS),
}
PAGES = (*[""] * 4, "?show=attention", "?search=re", "?search=trial", *["timeline"] * 3)

WHEN_SHOWN = """window.whenShown = (prefix) => new Promise((resolve) => {
    const look = () => document.querySelector("a.name")?.textContent.startsWith(prefix)
        ? requestAnimationFrame(() => resolve(performance.now())) : requestAnimationFrame(look);
    look();
});
window.firstRows = whenShown("");"""
SEARCH = """async (prefix) => {
    const box = document.querySelector(".search");
    const type = (value) => Object.assign(box, {value}).dispatchEvent(new Event("input"));
    type("job-");
    await whenShown("job-");
    const from = performance.now();
    type(prefix);
    return await whenShown(prefix) - from;
}"""
WINDOW = """async ([from_ms, until_ms]) => {
    const from = performance.now();
    const answer = await fetch(`v1/timeline?${new URLSearchParams({from_ms, until_ms})}`);
    if (!(await answer.json()).data.lanes.length) throw new Error("the timeline is empty");
    return performance.now() - from;
}"""


def _reads(context: "BrowserContext", page: "Page", url: str) -> Figures:
    page.add_init_script(WHEN_SHOWN)
    devtools, openings_ms = context.new_cdp_session(page), []
    for _ in range(OPENINGS):
        page.goto("about:blank")
        devtools.send("Network.clearBrowserCache")
        page.goto(url)
        openings_ms.append(page.evaluate("firstRows"))
    figures = {
        "first_rows_ms": statistics.median(openings_ms),
        "search_ms": max(page.evaluate(SEARCH, prefix) for prefix in PREFIXES),
    }
    for label, (from_now_ms, length_ms) in WINDOWS.items():
        from_ms = int(time.time() * 1000) + from_now_ms
        figures[label] = page.evaluate(WINDOW, [from_ms, from_ms + length_ms])
    return figures


def _watch(context: "BrowserContext", url: str) -> tuple[float, float]:
    """The stretch in which all of the pages were open."""
    pages = [context.new_page() for _ in PAGES]
    for page, route in zip(pages, PAGES, strict=True):
        page.goto(f"{url}#/{route}")
        page.locator("main .name").first.wait_for()
    if any(page.evaluate("document.hidden") for page in pages):
        raise harness.Invalid("a page is hidden, and so does not poll")
    return lateness.span(WATCHED_S)


def visit(folder: Path, chromium: str) -> Figures:
    from playwright.sync_api import sync_playwright

    with (
        harness.supervisor(folder, "--listen", "127.0.0.1:0"),
        sync_playwright() as driver,
        closing(driver.chromium.launch(executable_path=chromium, args=FLAGS)) as browser,
    ):
        [ready] = harness.events(folder, "ready")
        context, url = browser.new_context(), ready["dashboard"]
        with closing(context.new_page()) as page:
            page.goto(url)
            credential = Path(ready["dashboard_token_in"]).read_text().strip()
            page.get_by_label("Credential").fill(credential)
            page.keyboard.press("Enter")
            page.locator("a.name").first.wait_for()
            figures = _reads(context, page, url)
        watched_s = _watch(context, url)
    timers = lateness.ticking(folder, PROBES, watched_s)
    return figures | {"late_ms": timers.p99_ms, "skipped": timers.skipped}


def measure() -> Figures:
    if not (find_spec("playwright") and (chromium := shutil.which("chromium"))):
        raise harness.Invalid("it needs Chromium, and Playwright from the `test` extra")
    with harness.scratch() as folder:
        harness.write_config(folder, [], million.HEAD)
        million.write(folder)
        harness.write_config(folder, lateness.probes("function", PROBES), million.HEAD)
        return visit(folder, chromium)


def _lines(figures: Figures) -> Iterator[Line]:
    work = f"Dashboard of {MILLION:,} stored entries and as many records"
    yield under(f"{work}: the first rows", figures["first_rows_ms"], 300, "ms")
    yield under(f"{work}: the slowest search by prefix", figures["search_ms"], 300, "ms")
    for label in WINDOWS:
        yield under(f"{work}: the timeline of {label}", figures[label], 300, "ms")
    timers = f"Timers while {len(PAGES)} of its pages are open"
    yield under(f"{timers}, p99", figures["late_ms"], 50, "ms")
    yield none_skipped(timers, figures)


ROWS = {"dashboard": Row(measure, _lines)}
