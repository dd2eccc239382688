import re

import pytest

from live import ask
from schedsup.service.entries import EntryBatch

expect = pytest.importorskip("playwright.sync_api").expect

MARKUP = "<b>a freeze</b>"
EACH_SECOND = {"when": "every 1s", "first_run": "now"}
ENTRIES = [
    {"name": "fragile", **EACH_SECOND, "command": "exit 3", "pause_after_failures": 1},
    {"name": "hung", "when": "manual", "command": "sleep 600"},
    {"name": "my-mail", "when": "0 9 * * mon", "command": "true"},
    {"name": "off", "when": "@daily", "command": "true", "enabled": False},
    {
        "name": "times-out",
        **EACH_SECOND,
        "command": "sleep 600",
        "timeout": "1s",
        "overlap": "queue-one",
    },
]


def row(page, name):
    return page.get_by_role("row").filter(has=page.get_by_role("link", name=name, exact=True))


def test_each_row_says_what_is_so_and_an_open_run_can_be_cancelled(tab, site):
    page = tab.page
    ask(site.live.state_dir, "trigger", "hung")
    expect(page.get_by_role("heading", level=1)).to_have_text("2 schedules need attention")
    expect(row(page, "times-out")).to_contain_text("Failed: timed out")
    expect(row(page, "fragile")).to_contain_text("Failed: exit code 3; paused by failures")
    expect(row(page, "off")).to_contain_text(re.compile("Disabled.*In its definition"))
    expect(row(page, "off").get_by_role("button")).to_have_count(0)
    assert re.search(r"times-out +failed: timed out", site.live.cli("status").stdout)
    tab.check_accessibility()

    expect(row(page, "hung")).to_contain_text("Running for")
    row(page, "hung").get_by_role("button", name="Cancel").click()
    tab.press("Cancel the run")
    expect(row(page, "hung")).to_contain_text("cancelled")
    page.get_by_label("Search").fill("timed OUT")
    expect(page.locator("a.name")).to_have_text(["times-out"])


def test_one_schedule_or_all_that_a_search_finds_is_paused_and_resumed(tab, site):
    put = [{"name": name, "when": "@yearly", "command": "true"} for name in ("mail:1", "x:mail")]
    ask(site.live.state_dir, "store_entries", EntryBatch(put))
    page = tab.open("?search=mail")
    expect(page.locator("a.name")).to_have_text(["my-mail", "mail:1"])
    expect(page.get_by_text("only by the start of their name")).to_be_visible()
    tab.press("Pause all")
    page.get_by_label("Reason").fill(MARKUP)
    page.keyboard.press("Enter")
    for name in ("my-mail", "mail:1"):
        expect(row(page, name)).to_contain_text(re.compile(f"Paused until .*{MARKUP}"))

    row(page, "mail:1").get_by_role("button", name="Resume").click()
    row(page, "mail:1").get_by_role("button", name="Pause").click()
    page.get_by_label("Ends").select_option(label="At a time…")
    page.get_by_label("Time", exact=True).fill("2099-01-02T03:04")
    page.keyboard.press("Enter")
    expect(row(page, "mail:1")).to_contain_text(re.compile("until Fri 2 Jan 2099, 03:04"))
    tab.press("Resume all")
    page.get_by_role("dialog").get_by_role("button", name="Resume").click()
    expect(page.get_by_text("Resumed 2 schedules")).to_be_visible()
    expect(page.get_by_text("Paused until")).to_have_count(0)
