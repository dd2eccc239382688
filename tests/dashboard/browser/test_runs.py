"""A schedule's page, its history, and a run's output and transcript."""

import json
import random
import re
from pathlib import Path

import pytest

from live import ask, until
from schedsup_actors.model.transcript import TranscriptEvent
from schedsup_actors.store.output import OutputWriter
from schedsup_actors.store.transcripts import encode_event, transcript_name

expect = pytest.importorskip("playwright.sync_api").expect

MARKUP = "<img src=x><b>bold</b>"
TABLES = {"limits": {"output_per_run": "4KiB"}}
ENTRIES = [
    {
        "name": "hung",
        "when": "0 0 1 1 *",
        "description": MARKUP,
        "command": "KEY=tulip sleep 600",
        "jitter": "1h",
        "max_delay": "5m",
    },
    {
        "name": "live",
        "when": "manual",
        "command": "seq 100; until [ -e go ]; do sleep .05; done; echo the end; kill -SEGV $$",
    },
    {"name": "loud", "when": "manual", "command": "seq 3000; exit 1"},
    {"name": "waits", "when": "manual", "command": "sleep 600"},
]


def run(site, name):
    return ask(site.live.state_dir, "trigger", name)


def test_an_open_run_stays_above_its_skips_and_history_is_filtered_by_its_address(tab, site):
    first, *_ = (run(site, "hung") for _ in range(36))
    page = tab.open("schedule/hung")
    history, opened = page.get_by_role("table", name="History"), page.get_by_label("Running and")
    expect(opened.get_by_role("link", name="Output")).to_have_attribute(
        "href", f"#/run/{first.ticket}"
    )
    expect(history.locator("tbody tr")).to_contain_text(["Skipped 35 times"])
    for text in (MARKUP, "KEY=… sleep 600", "Up to 5m"):
        expect(page.locator("main")).to_contain_text(text)
    assert not any("tulip" in answer for answer in tab.answers)
    assert "KEY=… sleep 600" in site.live.cli("schedule", "show", "hung").stdout
    assert re.search("skipped 35 times.*running", site.live.cli("history", "hung").stdout, re.S)
    tab.check_accessibility()

    page.get_by_role("link", name="Show each").click()
    expect(history.locator("tbody tr")).to_have_count(30)
    tab.press("Older")
    page.reload()
    expect(history.locator("tbody tr")).to_have_count(5)
    page.get_by_label("Up to this date").fill("2020-02-02")
    expect(page.get_by_text("No record matches")).to_be_visible()
    tab.press("Latest")
    page.get_by_label("Result").select_option("failed")
    tab.press("Cancel")
    expect(history.locator("tbody tr")).to_contain_text(["Failed: cancelled"])

    tab.press("Pause")
    page.get_by_label("Reason").fill("moving house")
    page.get_by_role("dialog").get_by_role("button", name="Pause").click()
    expect(page.locator("main .notice").first).to_contain_text(re.compile("until .* moving house"))


def test_output_is_followed_opens_at_a_failures_end_and_says_what_is_missing(tab, site):
    page = tab.open(f"run/{run(site, 'live').id}")
    log = page.get_by_role("log", name="Output")
    expect(log.get_by_text("100", exact=True)).to_be_in_viewport()
    log.evaluate("(log) => log.scrollTop = 40")
    (site.live.config.parent / "go").touch()
    expect(log).to_contain_text("the end")
    expect(page.locator(".title")).to_contain_text("killed by SIGSEGV")
    assert log.evaluate("(log) => log.scrollTop") == 40
    with page.expect_download() as download:
        tab.press("Download")
    assert Path(download.value.path()).read_text().split("\n")[::100] == ["1", "the end"]

    ticket = run(site, "loud").ticket
    site.live.ended("loud")
    tab.open(f"run/{ticket}")
    expect(log.get_by_text("3000", exact=True)).to_be_in_viewport()
    expect(page.locator(".notes")).to_contain_text("The first 9,797 bytes were dropped")
    for file in (site.live.state_dir / "output").iterdir():
        file.unlink()
    page.reload()
    expect(page.locator(".notes")).to_contain_text("has been cleaned up")
    assert "has been cleaned up" in site.live.cli("logs", "loud").stderr


def test_a_transcript_is_followed_as_text(tab, site):
    record = run(site, "waits")
    writer = OutputWriter(str(site.live.state_dir / "output"), transcript_name(record.ticket), 9999)

    def add(kind, **fields):
        writer.write(encode_event(TranscriptEvent(kind, record.observed_at, **fields)))

    add("tool_call", tool=MARKUP, arguments={MARKUP: MARKUP, "deep": {"a": [1]}})
    add("tool_result", tool="Read", text=f"{MARKUP}\n" * 20, outcome="denied")
    page = tab.open(f"run/{record.id}?tab=transcript")
    log = page.get_by_role("log", name="Transcript")
    log.locator("summary").click()
    add("usage", tokens=1100, cost_usd=0.003)
    add("message", text=MARKUP)
    writer.close()
    expect(log.locator(".event")).to_contain_text([MARKUP, "Denied", "1,100 tokens", MARKUP])
    expect(log.locator("details")).to_have_attribute("open", "")
    expect(page.locator("main img, main b")).to_have_count(0)
    tab.check_accessibility()


def test_a_removed_schedule_keeps_its_runs(tab, site):
    tab.expected_errors = ["status of 404"]
    site.live.cli("schedule", "add", "gone", "--stored", "--when", "manual", "--command", "echo hi")
    run(site, "gone")
    until(lambda: ask(site.live.state_dir, "run", "gone").state == "completed")
    ask(site.live.state_dir, "remove", "gone")
    page = tab.open("schedule/gone")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Removed")
    page.get_by_role("link", name="Output").click()
    expect(page.get_by_role("log")).to_have_text("hi")
    tab.open("schedule/never")
    expect(page.get_by_role("heading", name="Not found")).to_be_visible()


_DRAW = """async (cases) => {
    const { Terminal } = await import("./static/terminal.js");
    return JSON.parse(cases).map((chunks) => {
        const terminal = new Terminal();
        chunks.forEach((chunk) => terminal.write(chunk));
        const marked = ([text, classes]) => [...text].map((c) => classes ? `<${classes}>${c}` : c);
        return terminal.lines.map(({ spans }) => spans.flatMap(marked).join("")).join("\\n");
    });
}"""
TERMINAL = {
    "\x1b[1;31ma\x1b(B\x1b[mb": "<red bold>ab",
    "\x1b[38;5;46ma\x1b[38:2::0:0:255mb\x1b[39;48;2;200;0;0mc": "<green>a<blue>b<on-red>c",
    "\x1b]8;;https://a.example\x1b\\link\x1b]8;;\x1b\\ \x1b]0;title\x07é": "link é",
    "10%\r55%\r100%\r\ndone\rDO": "100%\nDOne",
    "long line\r\x1b[Kok\x1b[?25h\x1b[2K\x1b[1Gab\bc": "ac",
    "a 1\nb 1\n\x1b[2Aa 2\nb 2\n": "a 2\nb 2\n",
    "\x1b]0;never ended\nshown\x00\x07": "\nshown",
}


def test_terminal_codes_are_drawn_the_same_wherever_the_output_is_split(tab):
    def draw(cases):
        return tab.page.evaluate(_DRAW, json.dumps(cases))

    for text, drawn in TERMINAL.items():
        splits = [list(text), *([text[:n], text[n:]] for n in range(len(text)))]
        assert set(draw(splits)) == {drawn}
    rng = random.Random(1)
    texts = ["".join(rng.choices("\x1b\x1b[[]\\;31mKAG(\a\r\n\bx", k=60)) for _ in range(300)]
    whole, split = ([[text] for text in texts], [list(text) for text in texts])
    assert draw(whole) == draw(split)
