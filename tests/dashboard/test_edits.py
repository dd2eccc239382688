"""The form's routes, embedded and in front of a remote supervisor."""

import json
import random
from contextlib import closing

import httpx
import pytest

from dashboard.test_backend import PROMPT, body, serve
from live import Live
from schedsup.dashboard.preview import PreviewQuery, preview
from schedsup.dashboard.typed import as_cron
from schedsup_actors.model.errors import RequestError
from schedsup_actors.timing import TimingError, parse_instant, parse_when

STALE = (412, "schedule_precondition_failed")
NOW_MS = parse_instant("2027-05-01T00:00:00Z")


@pytest.fixture(scope="module", params=["built in", "alone"])
def dash(request, tmp_path_factory):
    with closing(Live(tmp_path_factory.mktemp("edits"))) as live:
        browser = serve(live, request.param, shows_output=True)
        browser.log_in()
        yield browser


def amend(dash, name, changes, **headers):
    etag = dash.data("GET", f"entries/{name}")["etag"]
    return dash.send("PATCH", f"entries/{name}", changes, **{"if_match": etag} | headers)


def whole(dash, name):
    """As the bearer reads it."""
    headers = {"authorization": f"Bearer {dash.bearer}"}
    url = f"{dash.api_url}/v1/entries/{name}"
    return httpx.get(url, headers=headers, trust_env=False, verify=False).json()["data"]


def test_an_edit_keeps_what_it_does_not_name_and_its_timing(dash):
    payload = {"id": 2**63 + 1, "note": PROMPT}
    keys = {"when": "every 1d", "session": "echo", "prompt": PROMPT, "retry_delay": "7s"}
    answers = [dash.send("PUT", "entries/kept", keys | {"payload": json.dumps(payload)})]
    before = whole(dash, "kept")
    assert before["payload"] == payload
    assert dash.refusal("PUT", "entries/kept", keys) == STALE
    assert dash.refusal("PATCH", "entries/kept", {"retries": 1}) == STALE

    again = {"if_match": before["etag"], "idempotency_key": "once"}
    answers += [amend(dash, "kept", {"description": "Daily"}, **again) for _ in range(2)]
    assert answers[1].json()["data"] == answers[2].json()["data"]
    assert dash.refusal("PATCH", "entries/kept", {"retries": 1}, if_match=before["etag"]) == STALE
    after = whole(dash, "kept")
    changed = {key for key in before | after if before.get(key) != after.get(key)}
    assert changed == {"description", "etag", "updated_at"}

    answers += [amend(dash, "kept", {"payload": None}), dash.send("GET", "entries/kept")]
    assert {"has_prompt": True, "has_payload": False}.items() <= answers[-1].json()["data"].items()
    answers.append(amend(dash, "kept", {"payload": "{" + PROMPT}))
    assert answers[-1].status_code == 400
    assert dash.data("DELETE", "entries/kept") == {"deleted": True}
    assert dash.send("PATCH", "entries/kept", {"description": "Daily"}, **again).is_success
    assert not any(PROMPT in answer.text for answer in answers)


def test_an_entry_with_its_own_runner_keeps_it_and_cannot_be_widened(dash):
    own = ["--command", "sh", "--prompt", "echo $WORD", "--env", "WORD=hidden", "--timeout", "1m"]
    dash.live.cli("schedule", "add", "own", "--stored", "--when", "manual", *own)
    widenings = {"prompt": "id", "mode": "yolo", "session": "echo", "command": "id", "cwd": "/"}
    for key, value in (*widenings.items(), ("timeout", None), ("env", None), ("import_path", [])):
        refusal = amend(dash, "own", {key: value})
        assert refusal.status_code == 400 and key in refusal.text
    assert dash.refusal("PUT", "entries/own", {"when": "manual", "session": "echo"}) == STALE
    saved = amend(dash, "own", {"when": "0 9 1 1 *", "not_on": ["weekends"], "shift": "later"})
    assert "prompt" in saved.json()["data"]["locked"]
    assert "hidden" not in saved.text + dash.send("GET", "entries/own").text
    assert dash.output_of("own")["text"] == "hidden\n"


def test_a_resource_takes_names_and_durations(dash):
    typed = body("typed", cron="30 9 * jan-mar  Fri-Sun", prompt="Look.", jitterMs="1h")
    made = dash.data("POST", "schedules", {"schedule": typed})
    assert (made["cron"], made["maxAdmissionDelayMs"]) == ("30 9 * 1-3 5-7", 3_900_000)


def test_cron_with_names_is_stored_with_the_same_meaning():
    rng, taken = random.Random(1), 0
    days = ["sun", "mon", "Tuesday", "wed", "thu", "fri", "sat", "0", "3", "7"]
    months = ["jan", "april", "JUL", "dec", "6"]

    def field(words):
        forms = ["*", "{}", "{}-{}", "{},{}", "{}-{}/2", "{}/2", "{}L", "{}#2"]
        return rng.choice(forms).format(rng.choice(words), rng.choice(words))

    for _ in range(1000):
        text = f"0 9 {rng.choice(['*', '1'])} {field(months)} {field(days)}"
        try:
            numeric = as_cron(text, "cron")
        except RequestError:
            if "L" not in text.replace("JUL", "") and "#" not in text:
                with pytest.raises(TimingError):
                    parse_when(text)
        else:
            assert parse_when(numeric, dialect="posix") == parse_when(text), text
            taken += 1
    assert taken > 200


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ({"when": "0 18 L 7 *", "not_on": "weekends;2027-07-30", "shift": "earlier"}, "07-29T18"),
        ({"when": "every 2w", "start": "2027-06-01 09:00"}, "06-01T09"),
        ({"when": "every 1d", "anchor_at": "2027-01-01T05:00:00.000Z"}, "05-01T05"),
        ({"when": "in 2h"}, "05-01T02"),
        ({"when": "at 2027-05-03 07:00; 0 0 1 1 *"}, "05-03T07"),
        ({"cron": "0 8 * * mon-fri"}, "05-03T08"),
    ],
)
def test_the_preview_takes_any_when_with_its_calendar(query, first):
    assert preview(PreviewQuery(**query), NOW_MS)["runs"][0]["utc"].startswith(f"2027-{first}")


def test_the_preview_tells_what_never_runs_from_what_waits_to_be_asked():
    for when, is_over in ("manual", False), ("@reboot", False), ("at 2020-01-01", True):
        assert preview(PreviewQuery(when=when), NOW_MS)["is_over"] == is_over
    query = PreviewQuery(when="@daily", start="2027-06-02", end="2027-06-01")
    assert preview(query, NOW_MS)["error"].startswith("end: is before start")
