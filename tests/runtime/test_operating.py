"""Disables, `expect_within` and `warn_after` through the real command and the library."""

import json
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from live import once, until
from schedsup import Client


@pytest.fixture
def hook():
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            server.got.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.got, server.url = [], f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_a_glob_disables_every_source_and_both_alerts_arrive(live, hook):
    resource = {"scheduleId": "r:3", "sessionRef": "s", "cron": "0 0 29 2 *", "prompt": "Hello."}
    live.write("in.json", json.dumps(resource))
    supervisor = live.run(
        {"name": "r:1", "when": "@yearly", "command": "true", "expect_within": "1s"},
        once("nap", command="sleep 1", warn_after="200ms"),
        defaults={"notify": hook.url, "notify_on": []},
        sessions={"s": {"command": "cat"}},
        schedules={"imports": ["in.json"]},
    )
    with Client(config=live.config) as client:
        client.add("r:2", "@yearly", command="true")
        said = live.cli("schedule", "disable", "r:*", "--for", "2h", "--reason", "<b>move</b>")
        assert said.stdout.startswith("Disabled 3 of the 3 that match, until ")
        shown = live.cli("schedule", "show", "r:2").stdout
        assert "disabled until" in shown and "<b>move</b>" in shown
        assert client.status().enabled == 1
        assert client.enable_matching("r:?") == 3
        assert client.disable("r:3", until=timedelta(hours=1), reason="again").disabled_until
    assert "no schedule matches" in live.cli("schedule", "enable", "x*", code=1).stderr
    until(lambda: len(hook.got) == 2)
    texts = {(alert["schedule"], alert["event"]): alert["text"] for alert in hook.got}
    assert "has not completed a run since" in texts["r:1", "stale"]
    assert "is still running after" in texts["nap", "slow"]
    assert supervisor.expect("run.slow")["level"] == "warning"
    assert live.ended("nap")["state"] == "completed"
