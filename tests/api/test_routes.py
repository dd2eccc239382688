"""schedsup's own routes, and what all routes share."""

import base64
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from live import until
from schedsup.web.routes import ROUTES


@pytest.mark.parametrize(
    "authorization", [None, "Bearer", "Bearer wrong", "Basic {}", b"Bearer \xe9"]
)
def test_the_bearer_is_checked_before_anything_else(api, authorization):
    if authorization == "Basic {}":
        authorization = authorization.format(api.token)
    targets = [
        (route.method, route.path.format(name="x", id="hello", ticket="1")) for route in ROUTES
    ]
    for method, path in [*targets, ("GET", "/nowhere"), ("GET", "/v1/openapi.json")]:
        refusal = api.refusal(method, path, content=b"{", authorization=authorization)
        assert refusal == (401, "unauthorized")


def test_the_request_id_is_echoed(api):
    for path in ("/v1/status", "/nowhere"):
        assert api.send("GET", path, x_request_id="r-1").json()["requestId"] == "r-1"


@pytest.mark.parametrize("path", ["/", "/v1/schedule/", "/v1/status/", "/v2/schedule"])
def test_an_unknown_path_is_not_redirected(api, path):
    assert api.refusal("GET", path) == (404, "route_not_found")


def test_a_wrong_method_is_told_the_right_ones(api):
    response = api.send("PATCH", "/v1/schedule/x")
    assert (response.status_code, response.headers["allow"]) == (405, "DELETE, GET, POST, PUT")


def test_a_websocket_handshake_is_refused_in_an_envelope(api):
    handshake = {"sec_websocket_key": "AAAAAAAAAAAAAAAAAAAAAA==", "sec_websocket_version": "13"}
    refusal = api.refusal(
        "GET", "/v1/status", connection="upgrade", upgrade="websocket", **handshake
    )
    assert refusal == (404, "route_not_found")


@pytest.mark.parametrize("query", ["limit=0", "limit=1001", "limit=x", "limit=" + "9" * 5000])
def test_a_bad_page_size_is_refused(api, query):
    assert api.refusal("GET", f"/v1/runs?{query}") == (400, "invalid_query")
    assert api.refusal("GET", f"/v1/timetable?{query}") == (400, "invalid_query")


def test_a_page_marker_that_is_no_record_is_refused(api):
    assert api.refusal("GET", "/v1/runs?before=zz") == (400, "invalid_query")


def test_the_overview_routes_describe_the_supervisor(api):
    status = api.data("GET", "/v1/status")
    assert (status["supervisor"], status["pid"]) == ("running", api.process.pid)
    sessions = {s["name"]: s["id"] for s in api.data("GET", "/v1/session")["sessions"]}
    assert sessions["review"] == "session-01"
    page = api.data("GET", "/v1/timetable?after=hello&limit=1")["schedules"]
    one = api.data("GET", "/v1/timetable/off")
    assert "command" in one.pop("job")
    assert page == [one]
    assert api.refusal("GET", "/v1/timetable/nobody") == (404, "schedule_not_found")


def test_a_config_entry_is_disabled_enabled_and_reset(api):
    assert api.data("POST", "/v1/timetable/hello/disable")["enabled"] is False
    assert api.data("POST", "/v1/timetable/hello/enable")["enabled"] is True
    assert api.data("POST", "/v1/timetable/hello/reset")["name"] == "hello"
    assert api.refusal("POST", "/v1/timetable/off/enable") == (409, "schedule_read_only")


def test_a_run_that_is_asked_for_again_with_its_key_is_not_started_again(served):
    def ask(key, *body):
        return served.send("POST", "/v1/timetable/hello/run", *body, idempotency_key=key).json()

    served.start()
    with ThreadPoolExecutor(4) as pool:
        [first] = {answer["data"]["id"] for answer in pool.map(ask, ["k"] * 4)}
    served.live.ended("hello")
    served.process.kill()
    served.start()
    again = ask("k")["data"]
    assert (again["id"], again["state"]) == (first, "completed")
    assert ask("k", {"mode": "ask"})["error"]["code"] == "idempotency_conflict"
    assert len(served.live.history("hello")) == 1
    assert ask("another")["data"]["id"] != first


def test_a_run_is_started_followed_and_read(api):
    record_id = api.data("POST", "/v1/timetable/hello/run")["id"]
    until(lambda: api.data("GET", f"/v1/runs/{record_id}").get("state") == "completed")
    [record] = api.data("GET", "/v1/runs?schedule=hello")["runs"]
    chunk = api.data("GET", f"/v1/runs/{record['ticket']}/output?offset=1")
    assert api.data("GET", "/v1/runs/hello/output?offset=1") == chunk
    assert (base64.b64decode(chunk["data"]), chunk["offset"], chunk["done"]) == (b"ello\n", 6, True)
    assert api.refusal("POST", f"/v1/runs/{record['ticket']}/cancel") == (409, "run_ended")
    for path in ("/v1/runs/999999", "/v1/runs/999999/output"):
        assert api.refusal("GET", path) == (404, "run_not_found")


def test_a_stopping_supervisor_starts_nothing_but_can_still_cancel(served):
    api = served.start()
    api.data("POST", "/v1/timetable/slow/run")
    ticket = api.process.expect("run.started")["ticket"]
    api.process.send(signal.SIGTERM)
    api.process.expect("stopping")
    assert api.refusal("POST", "/v1/timetable/hello/run") == (503, "stopping")
    assert api.data("POST", f"/v1/runs/{ticket}/cancel")["ticket"] == ticket
    assert api.process.wait() == 0
    assert api.live.ended("slow")["error_code"] == "cancelled"


def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(served):
    api = served.start()
    api.create("known", sessionRef="review")
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance"
    fuzzer = api.live.spawn(
        *(sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()"),
        *("run", f"{api.url}/v1/openapi.json", "-H", f"Authorization: Bearer {api.token}"),
        *("--checks", checks, "--phases", "examples,fuzzing", "--max-examples", "25"),
        *("--seed", "1", "--generation-database", "none", "--suppress-health-check", "all"),
    )
    assert fuzzer.popen.wait(600) == 0, fuzzer.stdout + fuzzer.stderr
    assert f"Tested: {len(ROUTES)}" in fuzzer.stdout
    assert api.process.events("api.failed") == []
