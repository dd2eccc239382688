"""What every view shares: actions, addresses, banners and keys."""

import pytest

expect = pytest.importorskip("playwright.sync_api").expect

ENTRIES = [{"name": f"job-{n:03}", "when": "manual", "command": "true"} for n in range(150)]

# A view of its own, since the rules are those of any button. The label flips as Disable's does.
_BUTTONS = """async () => {
    const { actionButton } = await import("/dash/static/action.js");
    const { ask } = await import("/dash/static/dialog.js");
    const { patch } = await import("/dash/static/dom.js");
    const root = document.querySelector("main");
    window.done = [];
    const draw = (label) => patch(root,
        actionButton(label, () => (done.push(label), draw(label === "On" ? "Off" : "On")),
            { key: "flips" }),
        actionButton("Slow", () => new Promise((resolve) => (window.finish = resolve))),
        actionButton("Ask", () => ask({ title: "Sure?", choices: [["yes", "Yes"]] })));
    draw("Off");
}"""


def test_a_double_press_is_one_action_and_only_the_pressed_control_is_busy(tab):
    page = tab.open("nowhere")
    page.get_by_text("There is no such page").wait_for()
    page.evaluate(_BUTTONS)
    slow = page.get_by_role("button", name="Slow")
    slow.click()
    page.get_by_role("button", name="Off").dblclick()
    assert page.evaluate("done") == ["Off"]
    expect(slow).to_have_attribute("aria-busy", "true")
    page.evaluate("finish('Finished')")
    expect(page.get_by_text("Finished")).to_be_visible()
    expect(slow).not_to_have_attribute("aria-busy", "true")

    # A key that is held down repeats, and would answer its question, or ask it again.
    page.get_by_role("button", name="Ask").focus()
    page.keyboard.down("Enter")
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("Tab")
    page.wait_for_timeout(500)  # the first press is over
    page.keyboard.down("Enter")
    expect(page.get_by_role("button", name="Ask")).to_be_focused()
    expect(page.get_by_role("button", name="Ask")).to_be_enabled()
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)

    flips = page.get_by_role("button", name="On", exact=True)
    expect(flips).to_be_enabled()
    flips.evaluate("(button) => (button.click(), button.click())")
    assert page.evaluate("done") == ["Off", "On"]


def test_an_unanswered_action_is_done_once_when_retried_after_a_new_login(tab, site):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    tab.expected_errors = ["ERR_FAILED", "status of 401"]
    page = tab.open("schedule/job-149")
    page.route("**/run", lose_the_answer, times=1)
    tab.press("Run now")
    expect(page.get_by_text("may or may not have been done")).to_be_visible()
    site.live.ended("job-149")
    page.context.clear_cookies()
    expect(page).to_have_title("Sign in · schedsup")
    tab.sign_in()
    expect(page.get_by_role("button", name="Run now")).to_be_focused()
    for runs in 1, 2:
        with page.expect_response("**/run"):
            tab.press("Run now")
        assert len(site.live.history("job-149")) == runs
    expect(page.get_by_text("may or may not have been done")).to_be_hidden()


def test_back_and_reload_return_to_the_same_place(tab):
    page = tab.page
    page.get_by_label("Search").fill("job-0")
    expect(page.get_by_role("table", name="Schedules")).to_have_attribute("aria-rowcount", "101")
    page.evaluate("scrollTo(0, 4000)")
    row = page.get_by_role("link", name="job-076")
    expect(row).to_be_in_viewport()
    row.click()
    page.get_by_role("button", name="Run now").wait_for()
    assert page.evaluate("scrollY") == 0
    for come_back in page.go_back, page.reload:
        come_back()
        expect(row).to_be_in_viewport()
        expect(page.get_by_label("Search")).to_have_value("job-0")
        assert page.evaluate("scrollY") == 4000


def test_the_banner_says_why_the_page_is_out_of_date_for_as_long_as_it_is(tab):
    def refuse(status, message):
        answer = {"ok": False, "error": {"message": message}}
        page.route("**/v1/board*", lambda route: route.fulfill(status=status, json=answer))
        page.evaluate("dispatchEvent(new Event('online'))")  # rather than wait for a poll

    tab.expected_errors = ["status of 500", "ERR_INTERNET_DISCONNECTED"]
    page, banner = tab.page, tab.page.locator("#banner")
    refuse(500, "the disk is on fire")
    expect(banner).to_contain_text("has not been refreshed since")
    expect(banner).to_contain_text("The disk is on fire.")
    tab.check_accessibility()
    page.unroute("**/v1/board*")
    page.context.set_offline(True)
    expect(banner).to_contain_text("This device is offline.")
    expect(page.get_by_role("link", name="job-000")).to_be_visible()
    page.context.set_offline(False)
    expect(banner).to_be_empty()
    expect(page.locator("#pulse")).to_have_text("Live")


def test_shortcuts_are_listed_and_can_be_turned_off(tab):
    page = tab.page
    page.keyboard.press("Tab")
    page.keyboard.press("?")
    page.get_by_label("Use these shortcuts").uncheck()
    tab.check_accessibility()
    tab.press("Close")
    expect(page.get_by_role("dialog", include_hidden=True)).to_have_count(0)
    page.keyboard.press("t")
    assert page.evaluate("location.hash") == "#/"
    tab.open("no/such%page")
    expect(page.get_by_role("heading", name="There is no such page")).to_be_visible()
