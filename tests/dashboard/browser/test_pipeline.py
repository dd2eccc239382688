"""A pipeline's page: from a failure in its grid to a backfill, and that backfill's end."""

from datetime import UTC, datetime, timedelta

import pytest

from live import until

expect = pytest.importorskip("playwright.sync_api").expect

ENTRIES = [
    {
        "name": "extract",
        "when": "0 0 * * *",
        "first_run": "next",
        "command": "test ! -e hold || sleep 60",
    },
    {"name": "constructor", "after": "extract", "command": "test -e mended"},
    {"name": "load", "after": ["extract", "constructor"], "command": "true"},
]


def days_ago(days):
    return f"{datetime.now(UTC) - timedelta(days):%Y-%m-%d}"


def test_a_failed_step_and_a_range_are_run_again_and_a_backfill_is_cancelled(tab):
    live = tab.site.live
    page = tab.open("schedule/load")
    page.get_by_role("link", name="Pipeline", exact=True).click()
    expect(page.get_by_text("No occurrences yet")).to_be_visible()

    def count(step, which):
        tab.press("Run a range again")
        page.get_by_label("Step", exact=True).select_option(step)
        page.get_by_label("From").fill(f"{days_ago(4)}T00:00")
        page.get_by_label("Through").fill(f"{days_ago(1)}T00:00")
        page.get_by_label("Occurrences", exact=True).select_option(label=which)
        tab.press("Count them")

    count("extract", "All of them")
    expect(page.get_by_role("dialog")).to_contain_text("Each goes on to constructor and load")
    assert live.history() == []
    tab.press("Run 4 occurrences")
    failed = page.locator(".results button.failed")
    expect(failed).to_have_count(4)
    expect(page.locator(".graph .node.failed")).to_contain_text("constructor")
    tab.check_accessibility()

    live.write("mended")
    page.locator(".results thead [aria-pressed=true]").focus()
    for key in ("ArrowDown", "ArrowDown", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    record = live.history("constructor")[2]
    link = page.get_by_role("link", name="Open the run")
    expect(link).to_have_attribute("href", f"#/run/{record['id']}")
    tab.press("Run again alone")
    assert live.ended("constructor", 5)["scheduled_for"] == record["scheduled_for"]

    count("constructor", "Those in which this step did not complete")
    tab.press("Run 3 occurrences")
    until(lambda: len(live.history("load", state="completed")) == 3)

    live.write("hold")
    count("extract", "All of them")
    tab.press("Run 4 occurrences")
    expect(page.locator(".backfills")).to_contain_text("0 of 4 occurrences done")
    expect(failed).to_have_count(0)
    tab.press("Cancel backfill")
    tab.press("Cancel the backfill")
    assert live.ended("extract", 5)["error_code"] == "cancelled"
    assert live.history("extract", reason="cancelled")[0]["count"] == 3

    page.get_by_label("Up to").fill(days_ago(3))
    expect(page.locator(".results thead button")).to_have_count(2)
    page.reload()
    expect(page.locator(".results thead button")).to_have_count(2)
    expect(page.locator(".backfills")).to_have_count(0)
