import re
import time

import pytest

expect = pytest.importorskip("playwright.sync_api").expect

MARKUP = "<img src=x><b>bold</b>"
ENTRIES = [
    {"name": "a-slow", "when": "manual", "command": "echo begun; sleep 600"},
    {"name": "b-hourly", "when": "every 1h", "first_run": "now", "command": "true"},
    {"name": "c-loud", "when": "manual", "command": ["echo", MARKUP]},
    {"name": "d-moved", "when": "manual", "session": "renamed", "prompt": "Hello."},
    *({"name": f"job-{n:03}", "when": "manual", "command": "true"} for n in range(300)),
    {"name": "z-broken", "when": "manual", "command": "exit 3"},
]


def test_only_the_credential_signs_in_and_signing_out_ends_it(visitor, site):
    visitor.expected_errors = ["status of 401"]
    page = visitor.open()
    visitor.sign_in("a guess")
    expect(page.get_by_role("alert")).to_contain_text("That is not")
    visitor.sign_in()
    expect(page.get_by_role("link", name="a-slow")).to_be_visible()
    visitor.press("Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert "a-slow" not in page.content()


def test_a_failure_rises_to_the_top_and_leaves_focus_and_selection_alone(tab, site):
    page = tab.page
    page.keyboard.press("j")
    page.keyboard.press("j")
    second = page.locator("a.name").nth(1).inner_text()
    page.evaluate("getSelection().selectAllChildren(document.activeElement)")
    site.live.cli("schedule", "run", "z-broken", code=1)
    expect(page.locator(".rows .row").first).to_contain_text("Failed: exit code 3")
    expect(page.get_by_role("link", name=second)).to_be_focused()
    assert page.evaluate("String(getSelection())") == second


def test_a_long_list_is_built_only_near_the_screen_and_can_be_searched(tab):
    page = tab.page
    page.keyboard.press("End")
    expect(page.get_by_role("link", name="job-299")).to_be_in_viewport()
    assert page.get_by_role("row").count() < 40
    page.keyboard.press("/")
    page.keyboard.type("job-12")
    expect(page.locator("a.name")).to_have_text([f"job-12{n}" for n in range(10)])
    page.keyboard.type("x")
    tab.press("Clear the filters")
    expect(page.get_by_role("link", name="a-slow")).to_be_visible()


def test_a_session_whose_id_is_not_its_name_filters_the_list(tab):
    tab.page.get_by_label("Session").select_option(label="renamed")
    expect(tab.page.locator("a.name")).to_have_text(["d-moved"])


def test_a_config_entry_names_its_file_and_its_run_can_be_followed_and_cancelled(tab, site):
    page = tab.open("schedule/a-slow")
    expect(page.get_by_text("Read-only here")).to_contain_text(str(site.live.config))
    expect(page.get_by_role("link", name="Edit")).to_have_count(0)
    tab.press("Run now")
    page.get_by_role("link", name="Output").click()
    expect(page.get_by_label("Output")).to_have_text("begun")
    tab.press("Cancel")
    expect(page.locator(".title")).to_contain_text("cancelled")


def test_markup_stays_text(tab):
    page = tab.open("schedule/c-loud")
    tab.press("Run now")
    page.get_by_role("link", name="Output").click()
    expect(page.get_by_label("Output")).to_have_text(MARKUP)
    tab.open(f"?search={MARKUP}")
    expect(page.get_by_label("Search")).to_have_value(MARKUP)
    tab.open("new")
    page.get_by_label("When").fill("<b>1</b> * * * *")
    expect(page.get_by_label("Next runs").locator(".bad")).to_be_visible()
    expect(page.locator("main img, main b")).to_have_count(0)


def test_the_timeline_has_what_ran_and_what_will(tab):
    lane = tab.open("timeline?search=hourly").locator(".lane", has_text="b-hourly")
    expect(lane.locator(".mark.completed")).to_have_count(1)
    expect(lane.locator(".mark.coming").nth(1)).to_be_visible()


def test_countdowns_follow_the_servers_clock(tab):
    tab.page.clock.set_system_time(time.time() + 5 * 86_400)
    tab.page.reload()
    row = tab.page.get_by_role("row").filter(has_text="b-hourly")
    expect(row).to_contain_text(re.compile(r"in (\d\dm \d\ds|1h 00m)"))


def test_a_link_that_is_followed_while_signed_out_is_shown_after_signing_in(tab):
    tab.expected_errors = ["status of 401"]
    page = tab.open("timeline")
    page.context.clear_cookies()
    page.get_by_role("heading", name="Your session has ended").wait_for()
    page.get_by_role("link", name="schedsup").click()
    tab.sign_in()
    expect(page.get_by_role("table", name="Schedules")).to_be_visible()
