"""Requests that would be misread, or that were meant for another resource."""

import re

import pytest
import trio

from schedsup import FileScheduleStore, SchedsupError
from schedsup.contract.imports import plan_imports
from schedsup.contract.limits import DEFAULT_LIMITS
from schedsup.contract.resource import Edit, edit_of
from schedsup.contract.resource_set import ResourceSet
from schedsup.dashboard.preview import PreviewQuery, preview
from schedsup.web.client import over_url
from schedsup.web.routes import ROUTES, RUN_ROUTES

STALE = (412, "schedule_precondition_failed")
LONG_STEP = "*/90 * 29 2 *"


def test_no_route_ignores_a_query_parameter(api):
    routes = [(r.method, re.sub("{.*}", "x", r.path)) for r in ROUTES if RUN_ROUTES not in r.path]
    routes += [("GET", path) for path in ("/healthz", "/metrics", "/dash/v1/session")]
    for method, path in routes:
        assert api.refusal(method, f"{path}?colour=red") == (400, "invalid_query"), path
    for query in ("limit=1&limit=2", "limit=1&hunter2", "Limit=1"):
        error = api.send("GET", f"/v1/runs?{query}").json()["error"]
        assert error["code"] == "invalid_query"
        assert "limit" in error["message"] and "hunter2" not in error["message"]
    assert api.data("GET", "/v1/runs?limit=1&schedule=hello") == {"runs": []}


def test_an_edit_of_a_deleted_resource_does_not_reach_its_successor(api):
    path, etag = "/v1/schedule/reborn", api.create("reborn")

    async def edit_the_first():
        async with over_url(api.url, api.token) as service:
            first = await service.resource("reborn")
            api.data("DELETE", path, if_match=etag)
            assert api.create("reborn", prompt="Second.") == etag
            for action in ("update", "disable", "enable", "delete"):
                with pytest.raises(SchedsupError, match="deleted and created again") as caught:
                    await service.edit(edit_of(first, action, api.body()))
                assert caught.value.code == "revision_conflict"
            return first

    first = trio.run(edit_the_first)
    assert api.refusal("DELETE", path, if_match=etag, if_created_at=first.created_at) == STALE
    assert api.refusal("DELETE", path, if_match=etag, if_created_at="then")[0] == 400
    second = api.data("GET", path)
    assert (second["prompt"], second["revision"]) == ("Second.", 0)
    api.data("DELETE", path, if_match=etag, if_created_at=second["createdAt"])


def test_the_file_store_refuses_a_long_step_and_an_edit_of_a_predecessor(tmp_path):
    store = FileScheduleStore(tmp_path / "state")
    body = {"scheduleId": "a", "sessionRef": "s", "cron": "0 8 * * *", "prompt": "Look."}
    with pytest.raises(SchedsupError, match="a step is at most 60"):
        store.create(body | {"cron": LONG_STEP})
    created = store.create(body)
    with pytest.raises(SchedsupError, match="created again"):
        store.update("a", body, 0, "2020-01-01T00:00:00.000Z")
    with pytest.raises(SchedsupError, match="created again"):
        store.delete("a", 0, "2020-01-01T00:00:00.000Z")
    store.delete("a", 0, created["createdAt"])


def test_a_step_longer_than_its_field_is_refused_unless_it_is_stored(served):
    body = served.body(scheduleId="old", cron=LONG_STEP)
    FileScheduleStore(served.live.state_dir).create(body | {"cron": "0 0 29 2 *"})
    file = served.live.state_dir / "schedules/v1/old.json"
    file.write_text(file.read_text().replace("0 0 29 2 *", LONG_STEP))
    api, path = served.start(), "/v1/schedule/old"

    error = api.send("POST", "/v1/schedule/new", api.body(cron=LONG_STEP)).json()["error"]
    assert error["code"] == "invalid_schedule" and "a step is at most 60" in error["message"]
    assert preview(PreviewQuery(LONG_STEP), 0) == {"valid": False, "error": error["message"]}

    etag = api.send("GET", path).headers["etag"]
    other = body | {"cron": "0 */36 * * *"}
    assert api.refusal("PUT", path, other, if_match=etag) == (400, "invalid_schedule")
    for request in (("PUT", path, body), ("POST", f"{path}/disable"), ("POST", f"{path}/enable")):
        etag = api.send(*request, if_match=etag).headers["etag"]
    assert api.data("DELETE", path, if_match=etag) == {"deleted": True}


def test_an_import_may_keep_a_long_step_but_not_bring_one():
    body = {"scheduleId": "a", "sessionRef": "s", "cron": LONG_STEP, "prompt": "Look."}
    resources = ResourceSet(DEFAULT_LIMITS)
    with pytest.raises(SchedsupError, match=r'import "a": cron .* a step is at most 60'):
        plan_imports(resources, [body], (), None, 0)
    resources.apply("a", resources.propose(Edit("create", "a", body), 0, None, is_trial=True))
    assert plan_imports(resources, [body], (), None, 0) == []
