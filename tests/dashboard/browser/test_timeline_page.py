"""The timeline in Chromium, and the same forecast on the command line."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from live import ask

expect = pytest.importorskip("playwright.sync_api").expect

# Two that are due together in one session collide, however short their runs are.
DAILY = f"0 {(datetime.now(UTC).hour + 12) % 24} * * *"
ENTRIES = [
    {"name": "first", "when": DAILY, "timezone": "UTC", "session": "review", "prompt": "a"},
    {
        "name": "second",
        "when": DAILY,
        "timezone": "UTC",
        "session": "review",
        "prompt": "b",
        "overlap": "skip",
    },
    {"name": "broken", "when": "manual", "command": "false"},
    {"name": "minutely", "when": "* * * * *", "command": "true"},
]
COLLISION = "second would be skipped behind first"


def test_marks_are_named_reached_by_keys_and_lead_to_their_run(tab):
    live = tab.site.live
    for nth in (1, 2):
        ask(live.state_dir, "trigger", "broken")
        last = live.ended("broken", nth)
    page = tab.open("timeline")
    lane = page.locator(".lane", has_text="broken")
    expect(lane).to_contain_text("2 failures: broken")
    tab.press("List broken")
    expect(lane.locator(".marks li")).to_have_count(2)
    tab.check_accessibility()

    page.get_by_role("button", name="List broken").focus()
    for key in ("Tab", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator(".readout")).to_contain_text("exit code 1")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(f"#/run/{last['id']}$"))
    page.go_back()
    expect(lane.locator(".marks li")).to_have_count(2)


def test_a_day_next_month_is_whole_and_has_an_address(tab):
    page, date = tab.open("timeline"), f"{datetime.now(UTC) + timedelta(days=31):%Y-%m-%d}"
    page.get_by_label("Go to date").fill(date)
    expect(page).to_have_url(re.compile(f"span=24h&from={date}T00"))
    page.reload()
    expect(page.locator(".lane", has_text="review")).to_contain_text(COLLISION)
    lane = page.locator(".lane", has_text="minutely")
    expect(lane.locator(".bucket.coming")).to_have_count(96)
    lane.get_by_role("link", name="15 due").first.click()
    expect(lane.locator(".mark.coming")).to_have_count(60)

    tab.open("timeline?from=2020-01-01T00:00:00Z")
    expect(lane).to_contain_text("History is not complete before")


def test_the_command_line_names_the_same_collision(site):
    [collision] = site.live.json("forecast")["collisions"]
    assert (collision["words"], collision["times"]) == (COLLISION, 1)
    assert COLLISION in site.live.cli("status").stdout
    assert "at most 366d" in site.live.cli("forecast", "--within", "400d", code=2).stderr
