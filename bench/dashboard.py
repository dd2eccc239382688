"""The dashboard with many schedules, in headless Chromium: opening it, and scrolling it.

Opening is timed from navigation to the frame after the first rows, with an empty cache. Scrolling
moves 100 px a frame, through rows that are yet to be fetched. Both stand beside the same
measurement of a list of 100.
"""

import shutil
import statistics
from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import harness
from report import Figures, Line, Row, show

if TYPE_CHECKING:
    from playwright.sync_api import Browser

FEW, MANY = 100, 10_000
OPENINGS = 5
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
FIRST_ROWS = """window.firstRows = new Promise((resolve) => {
    const look = () => document.querySelector("a.name")
        ? requestAnimationFrame(() => resolve(performance.now())) : requestAnimationFrame(look);
    look();
})"""
SCROLL = """async () => {
    const frames = [];
    let [before, blank, step] = [await new Promise(requestAnimationFrame), 0, 100];
    while (frames.length < 300) {
        blank += Boolean(document.elementFromPoint(400, innerHeight - 5)?.closest(".blank"));
        const from = scrollY;
        scrollBy(0, step);
        if (scrollY === from) step = -step;
        const now = await new Promise(requestAnimationFrame);
        frames.push(now - before);
        before = now;
    }
    return [frames, blank];
}"""


def visit(browser: "Browser", url: str, credential: str) -> dict[str, float]:
    with closing(browser.new_context()) as context:
        page = context.new_page()
        page.goto(url)
        page.get_by_label("Credential").fill(credential)
        page.keyboard.press("Enter")
        page.locator("a.name").first.wait_for()
        page.add_init_script(FIRST_ROWS)
        devtools, openings_ms = context.new_cdp_session(page), []
        for _ in range(OPENINGS):
            page.goto("about:blank")
            devtools.send("Network.clearBrowserCache")
            page.goto(url)
            openings_ms.append(page.evaluate("firstRows"))
        frames_ms, blank = page.evaluate(SCROLL)
    return {
        "first_rows_ms": statistics.median(openings_ms),
        "frame_p50_ms": statistics.median(frames_ms),
        "frame_p95_ms": harness.percentile(frames_ms, 0.95),
        "frames_awaiting_rows_percent": 100 * blank / len(frames_ms),
    }


def measure_list(browser: "Browser", schedules: int) -> dict[str, float]:
    entries = [
        {"name": f"job-{n}", "when": f"{n % 60} {n % 24} 1 {n % 12 + 1} *", "command": "true"}
        for n in range(schedules)
    ]
    with harness.scratch() as folder:
        harness.write_config(folder, entries)
        with harness.supervisor(folder, "--listen", "127.0.0.1:0"):
            [ready] = harness.events(folder, "ready")
            credential = Path(ready["dashboard_token_in"]).read_text().strip()
            return visit(browser, ready["dashboard"], credential)


def measure() -> Figures:
    if not (find_spec("playwright") and (chromium := shutil.which("chromium"))):
        raise harness.Invalid("it needs Chromium, and Playwright from the `test` extra")
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as driver,
        closing(driver.chromium.launch(executable_path=chromium, args=FLAGS)) as browser,
    ):
        few, many = measure_list(browser, FEW), measure_list(browser, MANY)
    return many | {f"few_{key}": value for key, value in few.items()}


LABELS = {
    "first_rows_ms": ("the first rows", "ms"),
    "frame_p50_ms": ("a frame while scrolling, median", "ms"),
    "frame_p95_ms": ("a frame while scrolling, p95", "ms"),
    "frames_awaiting_rows_percent": ("frames that wait for rows", "%"),
}


def _lines(figures: Figures) -> Iterator[Line]:
    for key, (label, unit) in LABELS.items():
        both = f"{show(figures[key], unit)} ({show(figures[f'few_{key}'], unit)} with {FEW})"
        yield Line(f"Dashboard of {MANY:,} schedules: {label}", both)


ROWS = {"dashboard": Row(measure, _lines)}
