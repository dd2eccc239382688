import json

import httpx
import pytest

expect = pytest.importorskip("playwright.sync_api").expect

PROMPT = "Tell nobody about the marmalade"
YEARLY = "0 8 1 1 *"
ENTRIES = [{"name": "hello", "when": "manual", "command": "echo hello"}]
TABLES = {
    "sessions": {
        "review": {"command": "cat", "per_schedule": True},
        "slow": {"command": "sleep 600", "per_schedule": True},
    }
}


def api(site, method, path, body=None, **headers):
    headers |= {"authorization": f"Bearer {site.bearer}", "idempotency-key": repr(body)[:500]}
    url = site.url.replace("/dash/", f"/v1/{path}")
    answer = httpx.request(method, url, json=body, headers=headers, trust_env=False, verify=False)
    return answer.json().get("data")


def entry(site, name):
    return api(site, "GET", f"entries/{name}")


def put_entry(site, name, **keys):
    keys = {"when": YEARLY, "session": "review", "prompt": PROMPT} | keys
    assert api(site, "PUT", f"entries/{name}", keys)


def resource_body(name, **keys):
    return {"scheduleId": name, "sessionRef": "review", "cron": YEARLY, "prompt": PROMPT} | keys


def field(page, label):
    return page.get_by_label(label, exact=True)


def fill(page, **texts):
    for label, text in texts.items():
        field(page, label.replace("_", " ")).fill(text)


def expect_saved(page, name):
    expect(page.locator("#toasts")).to_have_text(f"Saved {name}")


def test_an_entry_is_created_with_a_calendar_and_edited_without_its_prompt(tab, site):
    tab.expected_errors = ["status of 400"]
    page = tab.open("new")
    preview = page.get_by_label("Next runs")
    fill(page, Time_zone="America/New_York", When="30 1,2 * * *")
    field(page, "If the clocks skip or repeat its time").select_option("literal")
    expect(preview).to_contain_text("DST gap")
    expect(preview).to_contain_text("DST repeat")
    fill(page, Name="payroll", When="0 18 L * *", Start="2090-09-01", End="2090-01-01")
    fill(page, Not_on="weekends", Prompt=PROMPT, Payload='{"marmalade": 9007199254740993}')
    field(page, "On a day that is left out").select_option("earlier")
    tab.press("Create")
    expect(field(page, "End")).to_be_focused()
    expect(page.locator("#end-fault")).to_contain_text("End is before Start")
    fill(page, End="")
    expect(preview.get_by_role("listitem").first).to_contain_text("Fri 29 Sept 2090")
    tab.check_accessibility()
    tab.press("Create")
    expect_saved(page, "payroll")
    tab.press("Run now")
    expect(page.get_by_label("History")).to_contain_text("Completed")
    page.get_by_role("link", name="Output").click()
    expect(page.get_by_role("main")).to_contain_text("This run had a prompt")
    before = entry(site, "payroll")
    assert before["next_at"] == "2090-09-29T22:00:00.000Z"
    assert (before["prompt"], before["payload"]) == (PROMPT, {"marmalade": 2**53 + 1})

    page.go_back()
    page.get_by_role("link", name="Edit").click()
    fill(page, Description="<b>Pay</b>")
    tab.press("Save")
    page.wait_for_url("**/schedule/payroll")
    after = entry(site, "payroll")
    changed = {key for key in after | before if after.get(key) != before.get(key)}
    assert changed == {"description", "etag", "updated_at"}
    assert not any("marmalade" in answer for answer in tab.answers)


def test_a_conflict_needs_a_choice_and_loses_neither_edit(tab, site):
    tab.expected_errors = ["status of 412", "status of 404"]
    put_entry(site, "shared")
    page = tab.open("edit/shared")
    fill(page, When="15 9 1 1 *")
    theirs = {"enabled": False, "retry_delay": "7s"}
    put_entry(site, "shared", when="30 7 1 1 *", **theirs)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("When is now 30 7 1 1 *")
    expect(page.get_by_role("alert")).to_contain_text("State: Disabled")
    expect(page.get_by_role("button", name="Save", exact=True)).not_to_have_attribute(
        "aria-disabled", "true"
    )  # so it is not the guard against a double press that stops these
    page.keyboard.press("Enter")
    field(page, "When").press("Enter")
    expect(page.get_by_role("button", name="Take their values")).to_be_visible()
    assert entry(site, "shared")["when"] == "30 7 1 1 *"
    tab.press("Save mine over theirs")
    expect_saved(page, "shared")
    merged = theirs | {"when": "15 9 1 1 *", "prompt": PROMPT}
    assert merged.items() <= entry(site, "shared").items()

    tab.open("edit/shared")
    fill(page, Prompt="A long rewrite")
    api(site, "DELETE", "entries/shared")
    tab.press("Save")
    expect(page.get_by_role("alert")).to_contain_text("was deleted while")
    tab.press("Create it again")
    page.wait_for_url("**/schedule/shared")
    assert (merged | {"prompt": "A long rewrite"}).items() <= entry(site, "shared").items()


def test_a_resource_is_edited_in_the_forms_words_and_only_as_it_was_read(tab, site):
    tab.expected_errors = ["status of 400", "status of 412"]
    api(site, "POST", "schedule/triage", resource_body("triage"))
    page = tab.open("edit/triage")
    preview = page.get_by_label("Next runs")
    fill(page, When="30 9 * jan mon-fri", Jitter="1h", Missed_after="5m")
    expect(preview).to_contain_text("up to 5m later, not 1h")
    fill(page, Jitter="2d", Missed_after="")
    tab.press("Save")
    expect(page.locator("#jitter-fault")).to_have_text("Jitter must be at most 1d.")
    fill(page, Jitter="1h")
    expect(preview).to_contain_text("up to 1h later.")

    site.live.cli("schedule", "delete", "triage")
    theirs = {"execution": {"thinkingLevel": "high"}}
    api(site, "POST", "schedule/triage", resource_body("triage", **theirs))
    tab.press("Delete")
    tab.press("Delete schedule")
    expect(page.get_by_role("alert")).to_contain_text("deleted and created again")
    tab.press("Go on editing")
    tab.press("Save")
    expect_saved(page, "triage")
    mine = {"cron": "30 9 * 1 1-5", "jitterMs": 3_600_000, "maxAdmissionDelayMs": 3_900_000}
    assert (theirs | mine | {"prompt": PROMPT}).items() <= api(
        site, "GET", "schedule/triage"
    ).items()
    assert not any("marmalade" in answer for answer in tab.answers)


def test_typing_during_a_slow_save_is_kept_and_is_not_called_saved(tab, site):
    page, held, asked = tab.open("new"), [], []
    page.on("dialog", lambda question: (asked.append(question), question.dismiss()))
    fill(page, Name="slowly", When="in 300d", Prompt=PROMPT)
    page.route("**/v1/entries/slowly", lambda route: held.append(route), times=1)
    with page.expect_request("**/v1/entries/slowly"):
        tab.press("Create")
    expect(page.get_by_role("button", name="Saving…")).to_have_attribute("aria-busy", "true")
    fill(page, Description="Later")
    held[0].continue_()
    expect(page.get_by_role("alert")).to_contain_text("not saved yet")
    expect(page.locator("#toasts")).to_be_empty()
    first = entry(site, "slowly")
    assert page.url.endswith("#/edit/slowly") and "description" not in first
    page.get_by_role("link", name="Timeline").click()
    tab.press("Save")
    expect_saved(page, "slowly")
    kept = {"description": "Later", "when": first["when"], "prompt": PROMPT}
    assert kept.items() <= entry(site, "slowly").items() and len(asked) == 1


@pytest.mark.parametrize("more", ["", "Typed since"])
def test_a_save_whose_answer_is_lost_is_saved_when_retried_after_a_new_login(tab, site, more):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    tab.expected_errors, name = ["ERR_FAILED", "status of 401"], f"lost-{len(more)}"
    page = tab.open("new")
    fill(page, Name=name, When=YEARLY, Prompt=PROMPT)
    expect(page.get_by_label("Next runs")).to_contain_text("1 Jan")
    page.route(f"**/v1/entries/{name}", lose_the_answer, times=1)
    tab.press("Create")
    expect(page.get_by_role("alert")).to_contain_text("try again")
    page.context.clear_cookies()
    page.evaluate("document.querySelector('.editor form').requestSubmit()")
    tab.sign_in()
    fill(page, Description=more)
    tab.press("Create")
    expect_saved(page, name)
    assert entry(site, name).get("description", "") == more


def test_deleting_offers_to_cancel_the_run_that_would_go_on(tab, site):
    tab.expected_errors = ["status of 404"]  # the page of the removed schedule asks for it
    put_entry(site, "busy", session="slow")
    run = api(site, "POST", "timetable/busy/run")
    page = tab.open("schedule/busy")
    tab.press("Delete")
    expect(page.get_by_role("dialog")).to_contain_text("A run is in progress")
    tab.press("Keep it")
    assert entry(site, "busy")
    tab.press("Delete")
    tab.press("Delete and cancel the run")
    expect(page.locator("#toasts")).to_have_text("Deleted busy, and cancelled its run")
    assert entry(site, "busy") is None
    ended = site.live.ended("busy")
    assert (ended["id"], ended["error_code"]) == (run["id"], "cancelled")


def test_an_imported_resource_names_its_file_and_has_no_form(tab, site):
    path = site.live.write("team.json", json.dumps(resource_body("owned", enabled=False)))
    site.live.configure(*ENTRIES, **TABLES, schedules={"imports": ["team.json"]})
    api(site, "POST", "reload")
    assert api(site, "GET", "timetable/owned")["disabled_in_import"]
    page = tab.open("edit/owned")
    expect(page.get_by_role("main")).to_contain_text(f"It is imported from {path}")
    page.get_by_role("link", name="Back to the schedule").click()
    expect(page.get_by_role("main")).to_contain_text(f"To enable or change it, edit {path}")
    expect(page.locator(".title .actions > *")).to_have_text(["Run now"])
