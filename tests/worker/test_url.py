import base64
import json
import socket
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from live import once
from schedsup.web.transports import by_url
from schedsup_actors.model.errors import Unavailable


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.raw.append((self.headers, raw))
        self.server.requests.append((self.headers, json.loads(raw)))
        if self.path == "/hang":
            self.server.closing.wait()
        elif self.path in ("/cut", "/stall"):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nthe first part")
            if self.path == "/stall":
                self.server.closing.wait()
        elif self.path == "/cut-chunks":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n")
        elif self.path in ("/long", "/long-cut"):
            answer = (b"." * 999 + b"\n") * 3000 + b"the end"
            self.send_response(200)
            self.send_header("Content-Length", len(answer) + (self.path == "/long-cut"))
            self.end_headers()
            self.wfile.write(answer)
        elif self.path == "/busy":
            self.server.busy_at_s.append(time.monotonic())
            self.send_response(429)
            self.send_header("Retry-After", "2")
            self.end_headers()
        else:
            self.answer_otherwise()

    def answer_otherwise(self):
        if self.path == "/reset":
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\nof no stated length")
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()
        elif self.path == "/drop-second":
            self.server.peers.append(self.client_address)
            self.close_connection = len(self.server.peers) == 2
            if not self.close_connection:
                self.wfile.write(b"HTTP/1.1 200 OK\r\nSet-Cookie: a=b\r\nContent-Length: 0\r\n\r\n")
        elif "?" in self.path:
            self.server.paths.append(self.path)
            self.wfile.write(b"HTTP/1.1 307 Moved\r\nLocation: /200\r\nContent-Length: 0\r\n\r\n")
        elif self.path != "/drop":
            self.send_response(int(self.path[1:]))
            self.end_headers()
            self.wfile.write(b"the answer")

    def do_DELETE(self):
        self.server.paths.append(self.path)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.closing = [], threading.Event()
        server.busy_at_s, server.raw, server.peers, server.paths = [], [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def test_the_post_carries_the_run_and_its_headers(live, server):
    headers = {"Authorization": "Bearer ${KEY}"}
    live.configure(once("hook", url=f"{server.url}/200", headers=headers, prompt="Héllo"))
    live.start(env={"KEY": "sesame"})
    run = live.ended("hook")
    [(headers, body)] = server.requests
    assert run["state"] == "completed"
    assert (headers["Authorization"], headers["Content-Type"]) == (
        "Bearer sesame",
        "application/json",
    )
    assert (body["prompt"], body["mode"]) == ("Héllo", "read-only")
    for field in ("schedule", "session", "ticket", "scheduled_for"):
        assert body[field] == run[field]
    assert live.cli("logs", "hook").stdout == "the answer"


def test_a_refusal_is_retried_under_one_idempotency_key(live, server, closed_port):
    supervisor = live.run(
        once("error", url=f"{server.url}/500", retries=1),
        once("refused", url=f"http://127.0.0.1:{closed_port}/?key=sesame", retries=1),
    )
    for name, code in (("error", "http_500"), ("refused", "connect_failed")):
        run = live.ended(name)
        assert (run["state"], run["error_code"], run["attempts"]) == ("failed", code, 2)
    first, second = (headers["Idempotency-Key"] for headers, _ in server.requests)
    assert first == second == f"error@{live.ended('error')['scheduled_for']}"
    supervisor.stop()
    assert "sesame" not in supervisor.stdout + supervisor.stderr


def test_a_backfill_has_a_key_of_its_own(live, server):
    live.configure(
        {"name": "hook", "when": "0 2 1 1 *", "timezone": "UTC", "url": f"{server.url}/200"}
    )
    [run] = live.json("schedule", "run", "hook", "--at", "2020-01-01")
    [(headers, body)] = server.requests
    assert headers["Idempotency-Key"] == f"hook@2020-01-01T02:00:00.000Z#{run['ticket']}"
    assert (body["scheduled_date"], body["previous_for"]) == (
        "2020-01-01",
        "2019-01-01T02:00:00.000Z",
    )


def test_sent_but_unanswered_is_indeterminate_and_never_retried(live, server):
    live.run(
        once("drop", url=f"{server.url}/drop", retries=3),
        once("hang", url=f"{server.url}/hang", retries=3, timeout="2s"),
    )
    for name, code in (("drop", "no_answer"), ("hang", "timeout")):
        run = live.ended(name)
        assert (run["state"], run["error_code"]) == ("indeterminate", code)
    assert len(server.requests) == 2


def test_a_reused_connection_carries_no_cookie_and_its_loss_repeats_nothing(live, server):
    url = f"http://localhost:{server.server_port}/drop-second"  # no jar takes an address's cookies
    entries = [once(name, session="s", retries=3) for name in "abc"]
    live.configure(*entries, sessions={"s": {"url": url, "per_schedule": True, "concurrency": 1}})
    live.start()
    states = sorted(live.ended(name)["state"] for name in "abc")
    assert states == ["completed", "completed", "indeterminate"]
    first, second, third = server.peers
    assert first == second != third
    assert [headers["Cookie"] for headers, _ in server.requests] == [None] * 3


@pytest.mark.parametrize("proxied", [False, True])
def test_a_url_goes_as_written_and_no_redirect_is_followed(live, server, proxied):
    target, address = "/a%2Fb%3A?sig=%2F%2B%3A+&x=", f"127.0.0.1:{server.server_port}"
    live.configure(once("hook", url=f"http://me:p%40ss@{address}{target}é"))
    live.start(env={"HTTP_PROXY": server.url * proxied, "NO_PROXY": ""})
    assert live.ended("hook")["error_code"] == "http_307"
    assert server.paths == [f"{server.url * proxied}{target}%C3%A9"]
    [(headers, _)] = server.requests
    assert headers["Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


async def test_a_command_does_not_repeat_a_request_that_was_not_answered(server):
    async with by_url(server.url) as exchange:
        with pytest.raises(Unavailable, match="may have taken effect"):
            await exchange("DELETE", "/v1/entries/a", {}, b"")
    assert server.paths == ["/v1/entries/a"]


def test_a_run_is_completed_only_by_a_whole_answer(live, server):
    cut = ("cut", "cut-chunks", "long-cut", "reset")
    live.run(
        *(once(name, url=f"{server.url}/{name}", retries=3) for name in (*cut, "long")),
        once("stall", url=f"{server.url}/stall", retries=3, timeout="2s"),
    )
    ends = dict.fromkeys(cut, ("indeterminate", "no_answer"))
    ends |= {"stall": ("indeterminate", "timeout"), "long": ("completed", None)}
    for name, end in ends.items():
        run = live.ended(name)
        assert (run["state"], run.get("error_code")) == end, name
    assert len(server.requests) == len(ends)
    assert live.cli("logs", "long").stdout.endswith(".\nthe end")


def test_a_retry_comes_no_sooner_than_the_answer_asks(live, server):
    live.run(once("busy", url=f"{server.url}/busy", retries=1))
    assert live.ended("busy")["error_code"] == "http_429"
    first_s, second_s = server.busy_at_s
    assert second_s - first_s >= 2


@pytest.mark.parametrize("variable", ["ALL_PROXY", "SSL_CERT_FILE"])
def test_a_bad_setting_for_http_fails_only_the_url_runs(live, closed_port, variable):
    live.configure(
        once("hook", url=f"https://127.0.0.1:{closed_port}"), once("other", command="true")
    )
    supervisor = live.start(env={variable: f"nonsense://127.0.0.1:{closed_port}"})
    assert live.ended("hook")["error_code"] == "connect_failed"
    assert f"failed: {variable} is not" in supervisor.expect("run.output", schedule="hook")["line"]
    assert live.ended("other")["state"] == "completed"
    supervisor.stop()
    assert supervisor.events("actor.restarted") == []


def test_each_attempt_is_signed_under_its_occurrences_id(live, server):
    secret = "whsec_" + base64.b64encode(bytes(range(32))).decode()
    signed = {"url": f"{server.url}/500", "signing_secret": "${SECRET}", "retries": 1}
    live.configure(once("a", session="s", payload="é"), once("b", **signed), sessions={"s": signed})
    supervisor = live.start(env={"SECRET": secret})
    assert live.ended("a")["attempts"] == live.ended("b")["attempts"] == 2
    ids = set()
    for headers, raw in server.raw:
        ids.add((Webhook(secret).verify(raw, dict(headers))["schedule"], headers["webhook-id"]))
        with pytest.raises(WebhookVerificationError):
            Webhook(secret).verify(raw + b" ", dict(headers))
    assert len(server.raw) == 4
    assert len(ids) == len({message_id for _, message_id in ids}) == 2
    assert secret[6:-1] not in supervisor.stdout + supervisor.stderr
