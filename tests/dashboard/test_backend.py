"""The dashboard's backend, without a browser, both ways that it is served."""

import json
import secrets
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.resources import files
from pathlib import Path

import httpx
import pytest

from live import PATIENCE_S, SCHEDSUP, Live, until
from schedsup_actors.model.transcript import TranscriptEvent
from schedsup_actors.store.output import restore_output
from schedsup_actors.store.transcripts import encode_event, transcript_name

PROMPT = "a-very-private-prompt"
SESSIONS = {"echo": {"command": "cat", "per_schedule": True}}
ENTRIES = (
    {"name": "hello", "when": "manual", "command": "echo '<b>héllo</b>' $SCHEDSUP_DASHBOARD_TOKEN"},
    {"name": "slow", "when": "manual", "command": "sleep 600"},
)
PUBLIC = "https://sched.example"
both_ways = pytest.mark.parametrize("way", ["built in", "alone"])


class Browser:
    """Sends what the page would, and checks every answer for secrets."""

    def __init__(self, process, bearer, *, origin=None, shows_output=False):
        self.process, self.ready = process, process.expect("ready")
        self.url = "http://127.0.0.1:" + self.ready["listen"].rpartition(":")[2]
        self.bearer, self.secrets = bearer, [bearer] if shows_output else [bearer, PROMPT]
        origin = origin or self.url
        self.headers = {"origin": origin, "host": origin.partition("://")[2]}

    @property
    def credential(self):
        return Path(self.ready["dashboard_token_in"]).read_text().strip()

    def send(self, method, path, body=None, content=None, **headers):
        """A header that is None is left out."""
        given = {name.replace("_", "-"): value for name, value in headers.items()}
        headers = self.headers | {"idempotency-key": secrets.token_hex(8)} | given
        response = httpx.request(
            method,
            self.url + (path if path.startswith("/") else f"/dash/v1/{path}"),
            json=body,
            content=content,
            headers={name: value for name, value in headers.items() if value is not None},
            timeout=PATIENCE_S,
            trust_env=False,
            verify=False,
        )
        assert not any(secret in f"{response.headers}{response.text}" for secret in self.secrets)
        return response

    def data(self, *request, **headers):
        response = self.send(*request, **headers)
        assert response.is_success, response.text
        return response.json()["data"]

    def refusal(self, *request, **headers):
        response = self.send(*request, **headers)
        return response.status_code, response.json().get("error", {}).get("code")

    def log_in(self, credential=None):
        response = self.send("POST", "login", {"credential": credential or self.credential})
        self.headers["cookie"] = response.headers["set-cookie"].partition(";")[0]
        self.headers["x-csrf-token"] = response.json()["data"]["csrfToken"]
        return response

    def create(self, name):
        response = self.send("POST", "schedules", {"schedule": body(name, prompt=PROMPT)})
        assert response.status_code == 201, response.text
        return response.headers["etag"]

    def output_of(self, name):
        record = self.data("POST", f"timetable/{name}/run")
        until(lambda: self.data("GET", f"runs/{record['id']}/output")["done"])
        return self.data("GET", f"runs/{record['id']}/output")


def body(name, **fields):
    return {"scheduleId": name, "sessionRef": "echo", "cron": "0 0 29 2 *"} | fields


def alone(live, url, bearer, *flags, env=None):
    options = ["--url", url, "--token-file", live.write("bearer", bearer), "--listen", ":0"]
    return live.spawn(*SCHEDSUP, "dashboard", *options, "--state-dir", "own", *flags, env=env)


def serve(live, way, *, origin=None, shows_output=False, env=None):
    server = {"dashboard_shows_output": shows_output} | (
        {"public_origin": origin} if origin else {}
    )
    live.configure(*ENTRIES, sessions=SESSIONS, server=server if way == "built in" else {})
    process = supervisor = live.start("--listen", ":0", env=env)
    api_url = f"http://{supervisor.expect('ready')['listen']}"
    bearer = (live.state_dir / "token").read_text().strip()
    if way == "alone":
        flags = ["--shows-output"] * shows_output + ["--public-origin", origin] * bool(origin)
        process = alone(live, api_url, bearer, *flags, env=env)
    browser = Browser(process, bearer, origin=origin, shows_output=shows_output)
    browser.live, browser.supervisor, browser.api_url = live, supervisor, api_url
    return browser


@pytest.fixture(scope="module", params=["built in", "alone"])
def shared(request, tmp_path_factory):
    with closing(Live(tmp_path_factory.mktemp("backend"))) as live:
        yield (browser := serve(live, request.param))
        browser.process.stop()
        assert (browser.process.events("api.failed"), browser.process.stderr) == ([], "")
        assert browser.credential not in browser.process.stdout


@pytest.fixture
def dash(shared):
    shared.log_in()
    return shared


def stored_prompt(dash, name):
    path = dash.live.state_dir / "schedules" / "v1" / f"{name}.json"
    return json.loads(path.read_text())["resource"]["prompt"]


def test_a_login_has_a_strict_cookie_and_ends_on_the_server(dash):
    assert dash.ready["dashboard"] == f"{dash.url}/dash/"
    name, *attributes = dash.log_in(f" {dash.credential}\n").headers["set-cookie"].split("; ")
    assert name.startswith(f"schedsup-dash-{dash.url.rpartition(':')[2]}=")
    assert set(attributes) == {"HttpOnly", "SameSite=Strict", "Path=/dash/", "Max-Age=43200"}
    assert dash.data("GET", "session")["csrfToken"] == dash.headers["x-csrf-token"]
    assert dash.data("GET", "session", cookie=None) == {"authenticated": False}
    dash.data("POST", "logout")
    assert dash.refusal("GET", "status") == (401, "unauthorized")


def test_the_credential_and_the_bearer_open_only_their_own_door(dash):
    assert dash.refusal("POST", "login", {"credential": dash.bearer}) == (401, "unauthorized")
    assert (
        dash.refusal("GET", "status", cookie=None, authorization=f"Bearer {dash.bearer}")[0] == 401
    )
    headers = {"authorization": f"Bearer {dash.credential}", "cookie": dash.headers["cookie"]}
    assert (
        httpx.get(f"{dash.api_url}/v1/status", headers=headers, trust_env=False).status_code == 401
    )


def test_a_wrong_host_origin_or_csrf_token_is_forbidden(dash):
    port = dash.url.rpartition(":")[2]
    for path in ("/dash/", "/dash/static/app.js", "session", "status"):
        for host in (f"other.example:{port}", "127.0.0.1:1", f"localhost:{port}@other.example"):
            assert dash.refusal("GET", path, host=host, origin=None) == (403, "host_forbidden")
    assert "public_origin" in dash.send("GET", "/dash/", host="other.example").text
    assert dash.data("GET", "status", host=f"LocalHost:{port}", origin=None)
    for path in ("login", "logout", "timetable/slow/run"):
        for origin in (None, "null", "http://127.0.0.1:1", f"https://127.0.0.1:{port}"):
            assert dash.refusal("POST", path, origin=origin) == (403, "origin_forbidden")
    earlier = dash.headers["x-csrf-token"]
    dash.log_in()
    for token in (None, earlier):
        for path in ("logout", "timetable/slow/run"):
            assert dash.refusal("POST", path, x_csrf_token=token) == (403, "csrf_forbidden")


def test_a_pause_of_what_a_search_finds_shows_on_the_board_without_a_prompt(dash):
    dash.create("to-pause")
    found = {"names": "*", "found_by": {"search": "to-pause"}}
    assert dash.data("POST", "disable", found | {"reason": "a freeze"})["changed"] == 1
    board = dash.send("GET", "board?search=freeze")
    assert [row["schedule"]["name"] for row in board.json()["data"]["rows"]] == ["to-pause"]
    assert PROMPT not in board.text
    assert dash.data("GET", f"board?search={PROMPT}")["matched"] == 0
    assert dash.data("POST", "enable", found) == {"matched": 1, "changed": 1}


def test_resources_say_only_that_they_have_a_prompt(dash):
    etag = dash.create("quiet")
    response = dash.send("GET", "schedules/quiet")
    assert response.headers["etag"] == etag
    for resource in (response.json()["data"], *dash.data("GET", "schedules")["schedules"]):
        assert resource["promptConfigured"] is True
        assert "prompt" not in resource
    assert dash.data("GET", "schedules/capabilities")["schedules"]["contractVersion"] == "1.0"
    assert dash.data("GET", "schedules/status")["scheduleCount"] >= 1
    assert dash.data("POST", "schedules/quiet/disable", if_match=etag)["enabled"] is False


def test_an_update_keeps_the_prompt_and_its_replay_gives_the_first_answer(dash):
    etag, path = dash.create("kept"), "schedules/kept"
    update = {"expectedRevision": 0, "schedule": dash.data("GET", path) | {"cron": "1 0 29 2 *"}}
    first = dash.send("PUT", path, update, if_match=etag, idempotency_key="k")
    assert (first.json()["data"]["revision"], stored_prompt(dash, "kept")) == (1, PROMPT)
    change = {"expectedRevision": 1, "schedule": body("kept", prompt="Another.")}
    assert dash.refusal("PUT", path, change, idempotency_key="k") == (409, "idempotency_conflict")
    latest = dash.send("PUT", path, change, if_match=first.headers["etag"]).headers["etag"]
    assert (
        dash.data("PUT", path, update, if_match=etag, idempotency_key="k") == first.json()["data"]
    )
    assert stored_prompt(dash, "kept") == "Another."
    assert dash.data("DELETE", path, {"expectedRevision": 2}, if_match=latest) == {"deleted": True}
    assert (
        dash.data("PUT", path, update, if_match=etag, idempotency_key="k") == first.json()["data"]
    )
    assert dash.refusal("GET", path) == (404, "schedule_not_found")


@both_ways
def test_an_update_that_kept_the_prompt_gives_its_first_answer_after_a_restart(live, way):
    dash, path = serve(live, way), "schedules/kept"
    dash.log_in()
    update = {"expectedRevision": 0, "schedule": body("kept", jitterMs=1)}
    headers = {"if_match": dash.create("kept"), "idempotency_key": "k"}
    first = dash.send("PUT", path, update, **headers)
    change = {"expectedRevision": 1, "schedule": body("kept", prompt="Another.")}
    latest = dash.send("PUT", path, change, if_match=first.headers["etag"]).headers["etag"]
    dash.process.kill(), dash.supervisor.kill()

    (dash := serve(live, way)).log_in()
    assert dash.data("PUT", path, update, **headers) == first.json()["data"]
    assert stored_prompt(dash, "kept") == "Another."
    dash.data("DELETE", path, {"expectedRevision": 2}, if_match=latest)
    assert dash.data("PUT", path, update, **headers) == first.json()["data"]


def test_an_edit_needs_an_etag_that_agrees_with_its_body(dash):
    etag, failed = dash.create("guarded"), (412, "schedule_precondition_failed")
    stale = etag.replace(":0", ":7")
    for method in ("PUT", "DELETE"):
        for revision, if_match in ((0, None), (7, etag), (0, stale), (7, stale), (None, etag)):
            edit = {"schedule": body("guarded")}
            edit |= {} if revision is None else {"expectedRevision": revision}
            assert dash.refusal(method, "schedules/guarded", edit, if_match=if_match) == failed
    assert dash.refusal("DELETE", "timetable/guarded") == (409, "schedule_read_only")
    assert dash.data("GET", "schedules/guarded")["revision"] == 0


def test_bad_input_gets_an_error_that_does_not_quote_it(dash):
    for given, code in (
        ({"schedule": body("bare")}, "invalid_schedule"),
        ({"schedule": {"prompt": PROMPT}}, "invalid_schedule_id"),
        ({"schedule": PROMPT}, "invalid_schedule"),
        ({PROMPT: 1}, "invalid_schedule"),
        ([], "invalid_schedule"),
        (None, "invalid_json"),
    ):
        assert dash.refusal("POST", "schedules", given) == (400, code)
    assert (
        dash.refusal("POST", "schedules", {}, idempotency_key=None)[1] == "invalid_idempotency_key"
    )
    assert dash.refusal("POST", "login", {"credential": 1}) == (400, "invalid_json")
    assert dash.refusal("POST", "login", content=b" " * 600_000) == (413, "body_too_large")
    assert dash.refusal("GET", "board?limit=0") == (400, "invalid_query")
    assert dash.send("PUT", "schedules").headers["allow"] == "GET, POST"


def test_output_is_withheld_if_the_run_had_a_prompt(dash):
    dash.create("private")
    assert dash.output_of("private") == {"text": "", "offset": 0, "done": True, "withheld": True}
    assert dash.output_of("hello")["text"] == "<b>héllo</b>\n"


def test_a_transcript_is_withheld_as_output_is(dash):
    dash.create("agent-like")
    assert dash.output_of("agent-like")["withheld"]
    [row] = dash.data("GET", "history?schedule=agent-like")["rows"]
    ticket = dash.data("GET", f"runs/{row['record']['id']}")["ticket"]
    event = encode_event(TranscriptEvent("message", text=PROMPT))
    restore_output(dash.live.state_dir / "output", transcript_name(ticket), event, len(event), 999)
    assert PROMPT in dash.live.cli("logs", ticket, "--transcript", "--json").stdout
    assert dash.data("GET", f"runs/{ticket}/transcript")["withheld"]
    assert "prompt" in dash.data("GET", "timetable/agent-like")["job"]["withheld"]


def test_a_grid_and_costs_tell_of_a_run_and_not_of_its_prompt(dash):
    dash.create("counted")
    dash.output_of("counted")
    [occurrence] = dash.data("GET", "pipelines/counted")["occurrences"]
    assert occurrence["cells"]["counted"]["record"]["words"] == "completed"
    assert dash.data("GET", "cost/days?schedule=counted&timezone=Asia/Tokyo")["total"] == {
        "runs": 1
    }
    assert dash.send("POST", "pipelines/counted/cancel").is_success
    assert dash.refusal("GET", "pipelines/nobody") == (404, "schedule_not_found")
    for query in ("pipelines/counted?before=then", "cost/days?days=93", "cost/days?timezone=../x"):
        assert dash.refusal("GET", query) == (400, "invalid_query")


def test_every_record_has_its_outcome_in_words(dash):
    record = dash.data("POST", "timetable/slow/run")
    assert dash.data("GET", "status")["open"][0]["words"] == record["words"]
    assert "words" in dash.data("POST", f"runs/{record['id']}/cancel")
    dash.live.ended("slow")
    [row] = dash.data("GET", "board?search=slow")["rows"]
    [lane] = dash.data("GET", "timeline?search=slow")["lanes"]
    [run] = dash.data("GET", "runs?schedule=slow")["runs"]
    records = run, row["recent"][0], row["schedule"]["last"], lane["past"][0]
    assert {record["words"] for record in records} == {"failed: cancelled"}


def test_a_preview_marks_what_dst_does(dash):
    answer = dash.data("GET", "preview?cron=30+1+*+*+0&timezone=Europe/London&count=50")
    assert {note["kind"] for note in answer["notes"]} == {"dropped", "doubled"}
    assert len(answer["runs"]) == 50
    assert any("Europe/London" in run.get("note", "") for run in answer["runs"])
    for query in ("cron=@reboot", "cron=0+0+30+2+*", "cron=0+0+*+*+*&timezone=Mars", ""):
        assert dash.data("GET", f"preview?{query}")["valid"] is False
    assert {"UTC", "Europe/London"} <= set(dash.data("GET", "zones")["zones"])


def test_static_files_have_their_types_and_are_revalidated(dash):
    types = {
        "html": "text/html",
        "js": "text/javascript",
        "css": "text/css",
        "svg": "image/svg+xml",
    }
    for file in filter(lambda f: f.is_file(), (files("schedsup.dashboard") / "static").iterdir()):
        response = dash.send("GET", f"/dash/static/{file.name}", cookie=None)
        assert response.content == file.read_bytes()
        assert response.headers["content-type"].startswith(types[file.name.rpartition(".")[2]])
    page = dash.send("GET", "/dash/", cookie=None)
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert dash.send("GET", "/dash/", if_none_match=page.headers["etag"]).status_code == 304
    for path in ("/", "/dash"):
        assert dash.send("GET", path, accept="text/html").headers["location"] == "/dash/"
    for name in ("absent.js", "..%2Fapp.py", "%2E%2E/static/index.html", "x" * 300 + ".js"):
        assert dash.refusal("GET", f"/dash/static/{name}") == (404, "route_not_found")


@both_ways
def test_its_settings_behind_a_proxy(live, way):
    env = {"SCHEDSUP_DASHBOARD_TOKEN": "open-sesame"}
    dash = serve(live, way, origin=PUBLIC, shows_output=True, env=env)
    assert (dash.ready["dashboard"], dash.ready["dashboard_token_in"]) == (f"{PUBLIC}/dash/", *env)
    assert "Secure" in dash.log_in("open-sesame").headers["set-cookie"]
    assert dash.refusal("GET", "status", host=dash.ready["listen"]) == (403, "host_forbidden")
    assert dash.refusal("POST", "logout", origin="http://sched.example")[0] == 403
    dash.create("shown")
    assert dash.output_of("shown")["text"].strip() == PROMPT
    assert "open-sesame" not in dash.output_of("hello")["text"] + dash.process.stdout

    for _ in range(10):
        assert dash.refusal("POST", "login", {"credential": "a guess"}) == (401, "unauthorized")
    response = dash.send("POST", "login", {"credential": "open-sesame"})
    assert (response.status_code, response.json()["error"]["code"]) == (429, "too_many_attempts")
    assert 0 < int(response.headers["retry-after"]) <= 60
    assert dash.data("GET", "session")["authenticated"]


@pytest.mark.parametrize("command", [["run"], ["dashboard", "--url", "http://127.0.0.1:1"]])
def test_the_bearer_cannot_be_the_credential(live, command):
    live.configure(*ENTRIES)
    env = {"SCHEDSUP_TOKEN": "the-same", "SCHEDSUP_DASHBOARD_TOKEN": "the-same"}
    assert "is the API's bearer" in live.cli(*command, "--listen", ":0", env=env, code=1).stderr


def test_trouble_with_the_remote_does_not_look_like_a_logout(live):
    dash = serve(live, "alone")
    stranger = Browser(alone(live, dash.api_url, "not-the-bearer"), "not-the-bearer")
    stranger.log_in()
    assert stranger.refusal("GET", "status") == (502, "bearer_refused")
    dash.log_in()
    dash.data("GET", "status")
    dash.supervisor.stop()
    assert dash.refusal("GET", "status") == (503, "unreachable")
    assert dash.data("GET", "session")["authenticated"]


def test_a_remote_without_schedules_is_not_probed(live):
    asked = []

    class Older(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            envelope = {"apiVersion": "1.0", "requestId": "r", "hostInstanceId": "h", "ok": True}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(envelope | {"data": {}}).encode())

    with HTTPServer(("127.0.0.1", 0), Older) as remote:
        threading.Thread(target=remote.serve_forever, daemon=True).start()
        dash = Browser(alone(live, f"http://127.0.0.1:{remote.server_port}", "its-own"), "its-own")
        dash.log_in()
        for path in ("schedules", "schedules/capabilities", "schedules/one", "board"):
            assert dash.refusal("GET", path) == (501, "schedules_unavailable")
        assert dash.refusal("POST", "schedules", {"schedule": body("new", prompt=PROMPT)})[0] == 501
        remote.shutdown()
    assert set(asked) == {"/v1/capabilities"}
