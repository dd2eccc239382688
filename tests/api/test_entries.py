"""Stored entries over HTTP."""

import json
from functools import partial

import pytest
import trio

from live import until
from schedsup import SchedsupError
from schedsup.service.entries import Conditions, EntryBatch
from schedsup.web.address import read_owner
from schedsup.web.client import over_socket, over_url
from schedsup.web.wire import MAX_BATCH_BYTES

ENTRY = {"when": "in 14d", "session": "many", "prompt": "Look around."}
STALE = (412, "schedule_precondition_failed")
ABSENT = (404, "schedule_not_found")


def names(api, prefix):
    page = api.data("GET", f"/v1/entries?prefix={prefix}&limit=1000")
    return [entry["name"] for entry in page["entries"]]


def test_an_entry_is_created_read_replaced_and_deleted(api):
    path, form = "/v1/entries/trial-end:42", "application/x-www-form-urlencoded"  # as from curl -d
    made = api.send("PUT", path, content=json.dumps(ENTRY), content_type=form, idempotency_key=None)
    read = api.send("GET", path)
    entry = read.json()["data"]
    assert (made.status_code, made.headers["etag"]) == (201, read.headers["etag"])
    assert entry == made.json()["data"] | {"prompt": "Look around."}
    assert (entry["timezone"], entry["when"]) == ("UTC", f"at {entry['next_at']}")

    replaced = api.send("PUT", path, entry | {"retries": 2})
    assert (replaced.status_code, replaced.json()["data"]["next_at"]) == (200, entry["next_at"])
    assert api.data("GET", "/v1/entries?prefix=trial-")["entries"] == [replaced.json()["data"]]
    assert api.data("DELETE", path) == {"deleted": True}
    assert api.refusal("GET", path) == api.refusal("DELETE", path) == ABSENT


def test_conditions_hold_and_an_etag_never_comes_back(api):
    path = "/v1/entries/guarded"
    put = partial(api.send, "PUT", path, ENTRY)
    assert api.refusal("PUT", path, ENTRY, if_match="*") == STALE
    first = put(if_none_match="*").headers["etag"]
    assert api.refusal("PUT", path, ENTRY, if_none_match="*") == STALE
    assert api.refusal("PUT", path, ENTRY, if_none_match=first) == (400, "invalid_header")
    second = put(if_match=f'"other", {first}').headers["etag"]
    for stale in (first, f"W/{second}", '"*"', ""):
        assert api.refusal("DELETE", path, if_match=stale) == STALE
    api.data("DELETE", path, if_match=second)
    assert put().headers["etag"] not in (first, second)


def test_a_repeat_with_its_key_moves_nothing(api):
    put = partial(api.send, "PUT", "/v1/entries/once", idempotency_key="k")
    first, again = put(ENTRY), put(ENTRY)
    assert (again.status_code, again.json()["data"]) == (201, first.json()["data"])
    assert put(ENTRY | {"when": "in 1d"}).json()["error"]["code"] == "idempotency_conflict"


def test_a_name_that_another_source_holds_is_refused(api):
    api.create("resource")
    for name in ("hello", "resource"):
        assert api.refusal("PUT", f"/v1/entries/{name}", ENTRY) == (409, "schedule_exists")


@pytest.mark.parametrize(
    "bad",
    [
        {"when": "soon"},
        {"when": None},
        {"session": "nobody"},
        {"session": None},
        {"timezone": "Nowhere"},
        {"retries": "many"},
        {"timeout": "2h"},
        {"colour": "red"},
        {"command": "id"},
        {"precheck": "id"},
        {"prompt_file": "schedules.toml"},
    ],
    ids=str,
)
def test_bad_input_is_refused_by_its_key_and_its_batch_stores_nothing(api, bad):
    [key] = bad
    one = api.send("PUT", "/v1/entries/bad:1", ENTRY | bad)
    put = [{"name": "bad:0", **ENTRY}, {"name": "bad:1", **ENTRY, **bad}]
    many = api.send("POST", "/v1/entries", {"put": put})
    assert (one.status_code, many.status_code, names(api, "bad:")) == (400, 400, [])
    assert f"{key}: " in (message := one.json()["error"]["message"])
    assert many.json()["error"]["message"] == f"put[1]: {message}"


def test_a_full_batch_is_taken_and_no_more(api):
    put = [{"name": f"bulk:{n:04}", **ENTRY, "prompt": "x" * 2000} for n in range(1000)]
    assert api.data("POST", "/v1/entries", {"put": put})["created"] == 1000
    for batch in ({"put": put, "delete": ["a"]}, {"put": put[:1], "delete": ["bulk:0000"]}, []):
        assert api.refusal("POST", "/v1/entries", batch) == (400, "invalid_schedule")
    too_large = b" " * (MAX_BATCH_BYTES + 1)
    assert api.refusal("POST", "/v1/entries", content=too_large) == (413, "body_too_large")

    async def by_client():
        async with over_url(api.url, api.token) as service:
            entry, created = await service.put_entry("bulk:z", ENTRY)
            unchanged = Conditions((entry["etag"],))
            again = await service.put_entry("bulk:z", ENTRY, conditions=unchanged)
            assert (created, again.created) == (True, False)
            assert len(await service.entries("bulk:", limit=5000)) == 1001
            return await service.edit_entries(EntryBatch(delete=names(api, "bulk:")))

    assert (trio.run(by_client).deleted, names(api, "bulk:")) == (1000, ["bulk:z"])


def test_only_the_owners_token_on_its_socket_stores_any_keys(served):
    holder = {"name": "holder", "when": "@reboot", "schedule_self": True}
    api = served.start(holder | {"command": "echo $SCHEDSUP_RUN_TOKEN > t; mv t run; sleep 600"})
    until((api.live.folder / "run").exists)
    runs, owners = (api.live.folder / "run").read_text().strip(), read_owner(api.project).token
    secrets = {"precheck": "true hunter2", "env": {"A": "hunter2"}, "ping": f"{api.url}/hunter2"}
    batch = EntryBatch([{"name": "own", "when": "manual", "command": "echo hunter2", **secrets}])

    async def store(connect, place, token):
        async with connect(place, token) as service:
            try:
                return (await service.store_entries(batch)).created
            except SchedsupError as error:
                return error.code

    async def own_schedules():
        async with over_socket(api.project, "") as service:
            return await service.self_schedules(runs)

    assert trio.run(own_schedules) == []  # so that token is a good one
    on_socket = partial(trio.run, store, over_socket, api.project)
    on_tcp = partial(trio.run, store, over_url, api.url)
    assert {on_socket(api.token), on_tcp(api.token)} == {"route_not_found"}
    assert {on_socket(runs), on_tcp(runs), on_tcp(owners)} == {"unauthorized"}
    assert "/local" not in api.http.get(f"{api.url}/v1/openapi.json", headers=api.bearer).text
    assert on_socket(owners) == 1
    for path in ("/v1/entries", "/v1/entries/own", "/v1/timetable/own"):
        text = api.send("GET", path).text
        assert '"own"' in text and "hunter2" not in text


def test_a_patch_leaves_an_entry_where_it_is_when_the_config_has_changed(served):
    api = served.start(sessions={"old": {"id": "same", "command": "cat"}})
    api.live.write("jobs.py", "def say(word):\n    print(word)\n")
    own = ["--when", "@yearly", "--python", "jobs:say", "--args", '["kept"]']
    api.live.cli("schedule", "add", "own", "--stored", *own)
    api.data("PUT", "/v1/entries/shared", ENTRY | {"session": "old"})
    sessions = {"new": {"id": "same", "command": "cat"}, "old": {"command": "false"}}
    api.live.configure(sessions=sessions, defaults={"session": "old", "not_on": ["weekends"]})
    api.data("POST", "/v1/reload")
    for name in "own", "shared":
        before = api.data("GET", f"/v1/timetable/{name}")
        assert "not_on" not in api.data("PATCH", f"/v1/entries/{name}", {"description": "New"})
        after = api.data("GET", f"/v1/timetable/{name}")
        assert after["about"] == "New"
        assert all(after[key] == before[key] for key in ("session", "runner", "next_at"))
    assert api.data("GET", "/v1/entries/own")["args"] == ["kept"]
    assert api.refusal("PATCH", "/v1/entries/nobody", {}) == ABSENT
