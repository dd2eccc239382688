"""The dashboard with many schedules, in headless Chromium: opening it, and scrolling it.

Opening is timed from navigation to the frame after the first rows, with an empty cache. Scrolling
moves 100 px a frame, through rows that are yet to be fetched. Both stand beside the same
measurement of a list of 100.
"""

import json
import shutil
import statistics
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from harness import percentile, supervisor, write_config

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


def visit(browser: Browser, url: str, credential: str) -> dict[str, float]:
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
        "frame_p95_ms": percentile(frames_ms, 0.95),
        "frames_awaiting_rows_percent": 100 * blank / len(frames_ms),
    }


def measure_list(browser: Browser, schedules: int) -> dict[str, float]:
    entries = [
        {"name": f"job-{n}", "when": f"{n % 60} {n % 24} 1 {n % 12 + 1} *", "command": "true"}
        for n in range(schedules)
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_config(folder, entries)
        with supervisor(folder, "--listen", "127.0.0.1:0"):
            lines = (folder / "log").read_text().splitlines()
            ready = json.loads(next(line for line in lines if '"ready"' in line))
            credential = (folder / ".schedsup/dashboard-token").read_text().strip()
            return visit(browser, f"http://{ready['listen']}/dash/", credential)


def measure(schedules: int = 10_000) -> dict[str, float]:
    if not (chromium := shutil.which("chromium")):
        raise RuntimeError("chromium is not installed")
    with (
        sync_playwright() as driver,
        closing(driver.chromium.launch(executable_path=chromium, args=FLAGS)) as browser,
    ):
        few, many = measure_list(browser, 100), measure_list(browser, schedules)
    compared = ("first_rows_ms", "frame_p95_ms")
    return many | {f"{name[:-3]}_to_that_of_100": many[name] / few[name] for name in compared}


if __name__ == "__main__":
    for figure, value in measure(*map(int, sys.argv[1:])).items():
        print(f"{figure:30}{value:9.1f}")
