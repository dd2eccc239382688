import json

import pytest

expect = pytest.importorskip("playwright.sync_api").expect

PROMPT = "Tell nobody about the marmalade"
ENTRIES = [{"name": "hello", "when": "manual", "command": "echo hello"}]


def stored(site, name):
    path = site.live.state_dir / "schedules/v1" / f"{name}.json"
    return json.loads(path.read_text())["resource"] if path.exists() else None


def put(site, verb, name, **keys):
    body = {"scheduleId": name, "sessionRef": "review", "cron": "0 8 1 1 *", "prompt": PROMPT}
    site.live.write("body.json", json.dumps(body | keys))
    (site.live.folder / "body.json").chmod(0o600)
    revision = ["--revision", "0"] if verb == "update" else []
    site.live.cli("schedule", verb, name, "--file", "body.json", *revision)


def test_a_schedule_is_created_run_disabled_and_deleted_and_its_prompt_never_returns(tab, site):
    page = tab.page
    page.keyboard.press("n")
    page.get_by_label("Name").fill("team:triage")
    page.get_by_label("Cron").fill(" 0  8 1 1 * ")
    page.get_by_label("Prompt").fill(PROMPT)
    expect(page.get_by_label("Next runs")).to_contain_text("1 Jan")
    tab.press("Create")

    tab.press("Run now")
    expect(page.get_by_label("History")).to_contain_text("Completed")
    page.get_by_role("link", name="Output").click()
    expect(page.locator(".output")).to_contain_text("This run had a prompt")
    assert stored(site, "team:triage")["prompt"] == PROMPT

    for verb, opposite in ("Disable", "Enable"), ("Enable", "Disable"):
        tab.press(verb)
        expect(page.get_by_role("button", name=opposite)).to_be_visible()
        assert stored(site, "team:triage")["enabled"] == (verb == "Enable")

    page.get_by_role("link", name="Edit").click()
    tab.press("Delete")
    tab.press("Keep it")
    assert stored(site, "team:triage")
    tab.press("Delete")
    tab.press("Delete schedule")
    expect(page.get_by_role("link", name="hello")).to_be_visible()
    assert stored(site, "team:triage") is None
    assert any("promptConfigured" in answer for answer in tab.answers)
    assert not any("marmalade" in answer for answer in tab.answers)


def test_a_conflict_loses_neither_edit_nor_what_the_form_does_not_show(tab, site):
    tab.expected_errors = ["status of 412"]
    put(site, "create", "shared")
    page = tab.open("edit/shared")
    page.get_by_label("Cron").fill("15 9 1 1 *")
    theirs = {"jitterMs": 1500, "enabled": False, "execution": {"thinkingLevel": "high"}}
    put(site, "update", "shared", cron="30 7 1 1 *", **theirs)

    tab.press("Save")
    expect(page.get_by_role("alert")).to_contain_text("Cron is now 30 7 1 1 *")
    expect(page.get_by_role("alert")).to_contain_text("State: Disabled")
    expect(page.get_by_label("Cron")).to_have_value("15 9 1 1 *")
    assert stored(site, "shared")["cron"] == "30 7 1 1 *"

    tab.press("Save")
    expect(page.get_by_role("button", name="Run now")).to_be_visible()
    merged = theirs | {"cron": "15 9 1 1 *", "prompt": PROMPT, "revision": 2}
    assert merged.items() <= stored(site, "shared").items()


def test_a_schedule_that_is_deleted_during_an_edit_can_be_saved_again(tab, site):
    tab.expected_errors = ["status of 404"]
    put(site, "create", "doomed")
    page = tab.open("edit/doomed")
    page.get_by_label("Cron").fill("15 9 1 1 *")
    page.get_by_label("Prompt").fill("A long rewrite")
    site.live.cli("schedule", "delete", "doomed")
    tab.press("Save")
    expect(page.get_by_role("alert")).to_contain_text("was deleted while")
    assert stored(site, "doomed") is None
    tab.press("Save")
    expect(page.get_by_role("button", name="Run now")).to_be_visible()
    mine = {"cron": "15 9 1 1 *", "prompt": "A long rewrite"}
    assert mine.items() <= stored(site, "doomed").items()


@pytest.mark.parametrize("buttons", [["Save"], ["Delete", "Delete schedule"]], ids=lambda b: b[0])
def test_an_edit_does_not_reach_a_new_schedule_of_the_same_name(tab, site, buttons):
    tab.expected_errors, name = ["status of 412"], f"reborn-{buttons[0]}"
    put(site, "create", name)
    page = tab.open(f"edit/{name}")
    page.get_by_label("Cron").fill("15 9 1 1 *")
    site.live.cli("schedule", "delete", name)
    put(site, "create", name, cron="30 7 1 1 *")
    theirs = stored(site, name)
    for button in buttons:
        tab.press(button)
    expect(page.get_by_role("alert")).to_contain_text("deleted and created again")
    assert stored(site, name) == theirs
    tab.press("Save")
    expect(page.get_by_role("button", name="Run now")).to_be_visible()
    assert stored(site, name)["cron"] == "15 9 1 1 *"


def test_an_unsaved_edit_is_left_only_by_cancel_or_by_consent(tab):
    page, asked = tab.open("new"), []
    page.on("dialog", lambda ask: (asked.append(ask), ask.accept() if asked[1:] else ask.dismiss()))
    page.get_by_label("Prompt").fill(PROMPT)
    page.get_by_role("link", name="Timeline").click()
    expect(page.get_by_label("Prompt")).to_have_value(PROMPT)
    page.get_by_role("link", name="Schedules").click()
    page.get_by_role("link", name="New schedule").click()
    page.get_by_label("Prompt").fill(PROMPT)
    page.get_by_role("link", name="Cancel").click()
    expect(page.get_by_role("link", name="hello")).to_be_visible()
    assert len(asked) == 2


@pytest.mark.parametrize("loss", ["no-answer", "unavailable"])
def test_a_save_whose_answer_is_lost_can_be_repeated_once_the_page_is_live_again(tab, site, loss):
    def lose_the_answer(route):
        route.fetch()
        if loss == "no-answer":
            route.abort()
        else:
            route.fulfill(status=503, json={"ok": False, "error": {"message": "no answer"}})

    tab.expected_errors = ["ERR_FAILED", "status of 503"]
    page = tab.open("new")
    for label, text in ("Name", loss), ("Cron", "0 8 1 1 *"), ("Prompt", PROMPT):
        page.get_by_label(label).fill(text)
    expect(page.get_by_label("Next runs")).to_contain_text("1 Jan")
    page.route("**/v1/schedules", lose_the_answer, times=1)
    tab.press("Create")
    expect(page.get_by_role("alert")).to_contain_text("try again")
    expect(page.get_by_text("has not answered since")).to_be_hidden()
    tab.press("Create")
    expect(page.get_by_role("heading", name=loss)).to_be_visible()


def test_the_preview_marks_clock_changes_and_explains_a_bad_cron(tab):
    page = tab.open("new")
    preview = page.get_by_label("Next runs")
    page.get_by_label("Time zone").fill("America/New_York")
    page.get_by_label("Cron").fill("30 1,2 * * *")
    expect(preview).to_contain_text("DST gap")
    expect(preview).to_contain_text("DST repeat")
    page.get_by_label("Cron").fill("61 * * * *")
    expect(preview.locator(".bad")).to_contain_text("minute")


def test_an_edit_outlives_its_session(tab, site):
    tab.expected_errors = ["status of 401"]
    page = tab.open("new")
    for label, text in ("Name", "patient"), ("Cron", "0 8 1 1 *"), ("Prompt", PROMPT):
        page.get_by_label(label).fill(text)
    expect(page.get_by_label("Next runs")).to_contain_text("1 Jan")
    page.context.clear_cookies()
    tab.press("Create")
    expect(page.get_by_role("heading", name="Your session has ended")).to_be_visible()
    tab.sign_in()
    tab.press("Create")
    expect(page.get_by_role("heading", name="patient")).to_be_visible()
    assert stored(site, "patient")["prompt"] == PROMPT
