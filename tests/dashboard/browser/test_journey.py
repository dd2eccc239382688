"""One user's way through the dashboard, in each way that it is deployed."""

import itertools
import secrets
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest

from live import PATIENCE_S, SCHEDSUP

expect = pytest.importorskip("playwright.sync_api").expect

BEARER, CREDENTIAL = secrets.token_hex(16), secrets.token_hex(16)
PROMPT = "Tell nobody about the marmalade"
RESOURCE = {"scheduleId": "triage", "sessionRef": "review", "cron": "0 8 1 1 *", "prompt": PROMPT}
LISTEN = ("--listen", "127.0.0.1:0")
_DIRECT = {"trust_env": False, "timeout": PATIENCE_S, "verify": False}


class _Alternating(BaseHTTPRequestHandler):
    """Each request goes to the next replica, with the browser's Host."""

    def forward(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        # A browser drops the requests of a page that it leaves.
        with closing(HTTPConnection(next(self.server.turns))) as replica, suppress(ConnectionError):
            replica.request(self.command, self.path, body, dict(self.headers))
            answer = replica.getresponse()
            self.send_response_only(answer.status)
            for header in answer.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.read())

    do_GET = do_POST = do_PUT = do_DELETE = forward


class _Balancer(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture
def balancer():
    with _Balancer(("127.0.0.1", 0), _Alternating) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["embedded", "remote", "replicas"])
def site(browser, request, live):
    """`servers` are the addresses of the processes that serve the page."""
    live.environment |= {"SCHEDSUP_TOKEN": BEARER, "SCHEDSUP_DASHBOARD_TOKEN": CREDENTIAL}
    settings, count = {}, 1
    if request.param == "replicas":
        balancer, count = request.getfixturevalue("balancer"), 2
        settings["public_origin"] = f"http://127.0.0.1:{balancer.server_port}"
        live.environment["SCHEDSUP_DATABASE_URL"] = request.getfixturevalue("database_url")
    hello = {"name": "hello", "when": "manual", "command": "echo hello, world"}
    live.configure(hello, sessions={"review": {"command": "cat"}}, server=settings)
    run = (*SCHEDSUP, "run", *LISTEN, "--state-dir")
    supervisors = serving = [live.spawn(*run, f"state{n}") for n in range(count)]
    api = "http://" + supervisors[0].expect("ready")["listen"]
    if request.param == "remote":
        serving = [live.spawn(*SCHEDSUP, "dashboard", "--url", api, *LISTEN)]
    servers = [process.expect("ready")["listen"] for process in serving]
    if request.param == "replicas":
        balancer.turns = itertools.cycle(servers)
    headers = {"authorization": f"Bearer {BEARER}", "idempotency-key": "first"}
    created = httpx.post(f"{api}/v1/schedule/triage", json=RESOURCE, headers=headers, **_DIRECT)
    assert created.status_code == 201, created.text
    return SimpleNamespace(
        url=serving[0].expect("ready")["dashboard"],
        credential=CREDENTIAL,
        bearer=BEARER,
        servers=servers,
        behind=supervisors[0] if request.param == "remote" else None,
    )


def on_each_server(site, cookie, token):
    """The status of a change that is made with this login, asked of each process directly."""
    origin = site.url.removesuffix("/dash/")
    headers = {"host": origin.removeprefix("http://"), "origin": origin, "x-csrf-token": token}
    headers["cookie"] = f"{cookie['name']}={cookie['value']}"
    urls = (f"http://{server}/dash/v1/timetable/hello/enable" for server in site.servers)
    return {httpx.post(url, headers=headers, **_DIRECT).status_code for url in urls}


def test_log_in_see_run_edit_and_log_out(visitor, site):
    page = visitor.open()
    visitor.sign_in()
    page.get_by_role("link", name="hello").click()
    visitor.press("Run now")
    expect(page.get_by_label("History")).to_contain_text("Completed")
    page.get_by_role("link", name="Output").click()
    expect(page.locator(".output")).to_contain_text("hello, world")

    page.get_by_role("link", name="Schedules").click()
    page.get_by_role("link", name="triage").click()
    page.get_by_role("link", name="Edit").click()
    page.get_by_label("When", exact=True).fill("15 9 2 1 *")
    visitor.press("Save")
    expect(page.get_by_role("button", name="Run now")).to_be_visible()
    expect(page.locator("main")).to_contain_text("15 9 2 1 *")
    page.get_by_role("link", name="Timeline").first.click()
    expect(page.locator(".lane", has_text="hello").locator(".mark.completed")).to_be_visible()
    assert not any("marmalade" in answer for answer in visitor.answers)

    [cookie] = page.context.cookies()
    token = page.evaluate("fetch('v1/session').then((r) => r.json())")["data"]["csrfToken"]
    assert on_each_server(site, cookie, token) == {200}
    assert on_each_server(site, cookie, "wrong") == {403}

    # The page may still be polling as its login ends.
    visitor.expected_errors = ["status of 401"]
    if site.behind:
        visitor.expected_errors.append("status of 503")
        site.behind.kill()
        page.get_by_role("link", name="Schedules").click()
        expect(page.locator("#banner")).to_contain_text("has not answered since")
    visitor.press("Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert on_each_server(site, cookie, token) == {401}
