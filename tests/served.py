"""Fixtures: a real supervisor with its API on a port. A folder's conftest imports them."""

import json
import secrets
import socket
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from live import PATIENCE_S, Live
from schedsup.state.project import Project

CONTRACT = Path(__file__).parents[2] / "shared" / "contract"
SESSIONS = {
    "review": {"id": "session-01", "command": 'cat; echo " $SCHEDSUP_MODEL $SCHEDSUP_THINKING"'},
    "many": {"command": ["true"], "per_schedule": True},
}
ENTRIES = (
    {"name": "hello", "when": "manual", "command": "echo hello"},
    {"name": "slow", "when": "manual", "command": "sleep 600"},
    {"name": "off", "when": "@yearly", "command": "true", "enabled": False},
)


class Served:
    """A real `schedsup run --listen`, and a client that checks the envelope of every answer."""

    def __init__(self, live):
        self.live = live
        self.project = Project(live.config, live.state_dir)
        self.http = httpx.Client(timeout=PATIENCE_S, trust_env=False, verify=False)

    def start(self, *entries, token=None, env=None, **tables):
        self.live.configure(*ENTRIES, *entries, **{"sessions": SESSIONS} | tables)
        self.process = self.live.start("--listen", "127.0.0.1:0", env=env)
        self.address = self.process.expect("ready")["listen"]
        self.url = f"http://{self.address}"
        self.token = token or (self.live.state_dir / "token").read_text().strip()
        self.bearer = {"authorization": f"Bearer {self.token}"}
        return self

    def close(self):
        self.http.close()

    def send(self, method, path, body=None, content=None, **headers):
        """A header that is None is left out."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers = self.bearer | {"idempotency-key": secrets.token_hex(8)} | headers
        headers = {name: value for name, value in headers.items() if value is not None}
        response = self.http.request(
            method, self.url + path, json=body, content=content, headers=headers
        )
        answer = response.json()
        outcome = "data" if response.is_success else "error"
        assert answer.keys() == {"apiVersion", "requestId", "hostInstanceId", "ok", outcome}
        assert (answer["apiVersion"], answer["ok"]) == ("1.0", response.is_success)
        assert response.is_success or answer["error"].keys() == {"code", "message", "retryable"}
        return response

    def data(self, method, path, *body, **headers):
        response = self.send(method, path, *body, **headers)
        assert response.is_success, response.text
        return response.json()["data"]

    def refusal(self, method, path, *body, **headers):
        response = self.send(method, path, *body, **headers)
        return response.status_code, response.json().get("error", {}).get("code")

    def body(self, **fields):
        return {"sessionRef": "many", "cron": "0 0 29 2 *", "prompt": "Look around."} | fields

    def create(self, schedule_id, **fields):
        """Returns its ETag."""
        response = self.send("POST", f"/v1/schedule/{schedule_id}", self.body(**fields))
        assert response.status_code == 201, response.text
        return response.headers["etag"]

    def connect(self):
        host, _, port = self.address.rpartition(":")
        return socket.create_connection((host, int(port)), timeout=PATIENCE_S)


@pytest.fixture
def served(live):
    """Not yet started."""
    with closing(Served(live)) as server:
        yield server


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """Shared by a module's tests, so each makes resources of its own."""
    with closing(Live(tmp_path_factory.mktemp("api"))) as live, closing(Served(live)) as server:
        yield server.start()
        server.process.stop()
        assert (server.process.events("api.failed"), server.process.stderr) == ([], "")


@pytest.fixture
def contract_file():
    if not CONTRACT.is_dir():
        pytest.skip("the contract's published files are not here")
    return lambda name: json.loads((CONTRACT / name).read_text())
