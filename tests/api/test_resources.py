"""The contract's routes."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from live import until

STALE = (412, "schedule_precondition_failed")


def test_a_resource_is_created_read_replaced_toggled_and_deleted(api):
    path = "/v1/schedule/daily-review"
    assert api.create("daily-review", sessionRef="review") == '"ZGFpbHktcmV2aWV3:0"'
    found = api.send("GET", path)
    resource = found.json()["data"]
    assert (resource["sessionRef"], resource["prompt"]) == ("session-01", "Look around.")
    assert resource["nextTriggerAt"].endswith("-02-29T00:00:00.000Z")

    put = api.send("PUT", path, resource | {"jitterMs": 5}, if_match=found.headers["etag"])
    assert (put.status_code, put.json()["data"]["jitterMs"]) == (200, 5)
    off = api.send("POST", f"{path}/disable", if_match=put.headers["etag"])
    assert off.json()["data"]["enabled"] is False
    on = api.send("POST", f"{path}/enable", if_match=off.headers["etag"])
    assert (on.json()["data"]["enabled"], on.headers["etag"]) == (True, '"ZGFpbHktcmV2aWV3:3"')

    assert api.data("DELETE", path, if_match=on.headers["etag"]) == {"deleted": True}
    assert api.refusal("GET", path) == (404, "schedule_not_found")


def test_an_id_arrives_percent_encoded(api):
    api.create("team%3Aa.b")
    assert api.data("GET", "/v1/schedule/team:a.b")["scheduleId"] == "team:a.b"


def test_the_list_hides_prompts_filters_by_session_and_pages(api):
    for name in ("zz-1", "zz-2", "zz-3"):
        api.create(name, sessionRef="review" if name == "zz-2" else "many")

    def listed(query):
        found = api.data("GET", f"/v1/schedule?{query}")["schedules"]
        assert {resource["prompt"] for resource in found} == {"[private]"}
        return [resource["scheduleId"] for resource in found]

    assert listed("after=zz&limit=2") == ["zz-1", "zz-2"]
    assert listed("after=zz&session=review") == listed("after=zz&session=session-01") == ["zz-2"]
    assert api.refusal("GET", "/v1/schedule?session=nobody") == (404, "session_not_found")


def test_the_status_counts_resources_only(api):
    api.create("counted")
    api.create("counted-off", enabled=False)
    resources = api.data("GET", "/v1/schedule")["schedules"]
    status = api.data("GET", "/v1/schedule/status")
    assert status["timerRuntime"] is True
    assert status["scheduleCount"] == len(resources)
    assert status["enabledCount"] == sum(resource["enabled"] for resource in resources)
    assert status["nextWakeAt"] == api.data("GET", "/v1/schedule/counted")["nextTriggerAt"]


@pytest.mark.parametrize(
    ("schedule_id", "fields", "expected"),
    [
        ("bad", {"cron": "@daily"}, (400, "invalid_schedule")),
        ("bad", {"prompt": "[private]"}, (400, "invalid_schedule")),
        ("bad", {"colour": "red"}, (400, "invalid_schedule")),
        ("bad", {"sessionRef": "nobody"}, (404, "session_not_found")),
        ("bad", {"prompt": "x" * 200_000}, (413, "schedule_too_large")),
        ("bad", {"prompt": "x" * 2_000_000}, (413, "body_too_large")),
        ("hello", {}, (409, "schedule_exists")),
        *[(i, {}, (400, "invalid_schedule_id")) for i in ("status", "a%2Fb", "%2E%2E", "a%0A")],
    ],
)
def test_a_bad_create_is_refused(api, schedule_id, fields, expected):
    assert api.refusal("POST", f"/v1/schedule/{schedule_id}", api.body(**fields)) == expected


@pytest.mark.parametrize(
    "content",
    [b"", b"{", b'"\xff"', b"[" * 30 + b"]" * 30, b"[" * 100_000, b"1e999"],
    ids=lambda content: str(len(content)),
)
def test_a_body_that_is_not_plain_json_is_refused(api, content):
    assert api.refusal("POST", "/v1/schedule/bad", content=content) == (400, "invalid_json")


def test_a_byte_order_mark_is_ignored(api):
    content = json.dumps(api.body()).encode("utf-8-sig")
    assert api.send("POST", "/v1/schedule/marked", content=content).status_code == 201


@pytest.mark.parametrize("key", [None, "", "k" * 513])
def test_an_edit_needs_an_idempotency_key(api, key):
    refusal = api.refusal("POST", "/v1/schedule/bad", api.body(), idempotency_key=key)
    assert refusal == (400, "invalid_idempotency_key")


def test_an_edit_needs_the_exact_etag(api):
    etag, path = api.create("exact"), "/v1/schedule/exact"
    near = (f"W/{etag}", etag.strip('"'), etag.replace(":0", ":00"), etag.replace(":0", ":1"))
    for wrong in (None, "*", api.create("other"), *near):
        assert api.refusal("PUT", path, api.body(), if_match=wrong) == STALE
        assert api.refusal("DELETE", path, if_match=wrong) == STALE
        assert api.refusal("POST", f"{path}/disable", if_match=wrong) == STALE
    assert api.refusal("PUT", path, api.body(expectedRevision=7), if_match=etag) == STALE
    assert api.refusal("DELETE", "/v1/schedule/absent") == (404, "schedule_not_found")


def test_an_update_may_omit_the_prompt_only_if_it_asks_to_keep_it(api):
    etag, path = api.create("terse"), "/v1/schedule/terse"
    body = {key: value for key, value in api.body().items() if key != "prompt"}
    assert api.refusal("PUT", path, body, if_match=etag) == (400, "invalid_schedule")
    kept = api.data("PUT", f"{path}?keep_prompt=true", body, if_match=etag)
    assert (kept["revision"], kept["prompt"]) == (1, "Look around.")


def test_a_resource_keeps_its_identity(api):
    etag, path = api.create("fixed"), "/v1/schedule/fixed"
    assert api.refusal("POST", path, api.body()) == (409, "schedule_exists")
    moved = api.refusal("PUT", path, api.body(sessionRef="review"), if_match=etag)
    assert moved == (409, "schedule_identity_conflict")


def test_of_fifty_racing_updates_exactly_one_wins(api):
    etag, path = api.create("raced"), "/v1/schedule/raced"

    def put(number):
        return api.send("PUT", path, api.body(jitterMs=number), if_match=etag).status_code

    with ThreadPoolExecutor(50) as pool:
        statuses = list(pool.map(put, range(1, 51)))
    assert Counter(statuses) == {200: 1, 412: 49}
    resource = api.data("GET", path)
    assert (resource["revision"], resource["jitterMs"]) == (1, statuses.index(200) + 1)


def test_a_replay_after_a_restart_gives_the_first_answer(served):
    api, path, body = served.start(), "/v1/schedule/once", served.body()
    created = api.send("POST", path, body, idempotency_key="k")
    api.data("DELETE", path, if_match=created.headers["etag"], idempotency_key="k")
    api.process.kill()
    api.start()

    replay = api.send("POST", path, dict(reversed(body.items())), idempotency_key="k")
    assert (replay.status_code, replay.headers["etag"]) == (201, created.headers["etag"])
    assert replay.json()["data"] == created.json()["data"]
    assert replay.json()["hostInstanceId"] != created.json()["hostInstanceId"]
    assert api.data("DELETE", path, idempotency_key="k") == {"deleted": True}
    assert api.refusal("GET", path) == (404, "schedule_not_found")
    other = api.refusal("POST", path, api.body(jitterMs=1), idempotency_key="k")
    assert other == (409, "idempotency_conflict")


def test_a_full_store_refuses_more_for_now(served):
    api = served.start(limits={"max_schedules": 1})
    assert api.data("GET", "/v1/capabilities")["schedules"]["limits"]["maxSchedules"] == 1
    api.create("first")
    response = api.send("POST", "/v1/schedule/second", api.body())
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (429, "schedule_capacity")
    assert error["retryable"] is True


def test_a_resource_whose_session_is_gone_is_rejected_and_the_rest_go_on(served):
    api = served.start()
    api.create("orphan", sessionRef="review")
    api.create("kept")
    api.process.stop()
    api.start(sessions={"many": {"command": ["true"], "per_schedule": True}})

    record = api.data("POST", "/v1/timetable/orphan/run")
    assert (record["disposition"], record["reason"]) == ("rejected", "session_unavailable")
    api.data("POST", "/v1/timetable/kept/run")
    assert api.live.ended("kept")["state"] == "completed"
    etag = api.send("GET", "/v1/schedule/orphan").headers["etag"]
    assert api.data("DELETE", "/v1/schedule/orphan", if_match=etag) == {"deleted": True}


def test_the_published_sample_loads_runs_and_stays_valid(served, contract_file):
    validate = jsonschema.Draft202012Validator(contract_file("schedule.schema.json")).validate
    sample = contract_file("schedule.resource.json")
    folder = served.live.state_dir
    for part in ("", "schedules", "v1"):
        (folder := folder / part).mkdir(mode=0o700)
    (folder / "daily-review.json").touch(mode=0o600)
    (folder / "daily-review.json").write_text(json.dumps({"formatVersion": 1, "resource": sample}))
    api, path = served.start(), "/v1/schedule/daily-review"

    # It has been asleep since its own `nextTriggerAt`, so it catches up.
    ticket = api.live.ended("daily-review")["ticket"]
    output = api.live.cli("logs", ticket).stdout
    assert output == f"{sample['prompt']} github-copilot/gpt-5-mini medium\n"

    until(lambda: "terminalTicket" in api.data("GET", path)["lastTrigger"])
    assert api.data("GET", path)["revision"] == sample["revision"]
    api.create("plain")
    capabilities = api.data("GET", "/v1/capabilities")["schedules"]
    assert capabilities == contract_file("capabilities-native.json")
    for value in (
        capabilities,
        api.data("GET", path),
        *api.data("GET", "/v1/schedule")["schedules"],
    ):
        validate(value)
