"""For tests/formats: a fixture's project, its clock, and a client of its API."""

import base64
import os
import shutil
import time
from datetime import datetime

import httpx

from live import PATIENCE_S

# Budgets, alerts and idempotency keys last a day, so a fixture is made and opened on a set clock.
MADE_AT = "2025-03-01T09:00:00Z"
OPENED_AT = "2025-03-01T11:30:00Z"
_TOKEN = "bearer-of-the-fixture"
# Not libfaketime, under which `time.sleep` fails when the clock is set back.
_CLOCK = """
import time
time.time_ns = lambda real=time.time_ns: real() + {shift_s} * 10**9
time.time = lambda: time.time_ns() / 10**9
"""


def _seconds(instant):
    return datetime.fromisoformat(instant).timestamp()


def prepare(live, fixture, instant, proxy):
    """Give `live` the fixture's project, and a clock that goes on from this instant."""
    copy_private(fixture / "project", live.folder)
    (live.folder / "pi").chmod(0o700)
    for path in live.folder.iterdir():
        os.utime(path, (_seconds(MADE_AT),) * 2)
    live.write("sitecustomize.py", _CLOCK.format(shift_s=round(_seconds(instant) - time.time())))
    live.environment |= {
        "PYTHONPATH": str(live.folder),
        "HOME": str(live.folder),
        "PATH": f"{live.folder}{os.pathsep}{live.environment['PATH']}",
        "HTTP_PROXY": proxy,
        "SCHEDSUP_TOKEN": _TOKEN,
    }
    live.fork_with()


def copy_private(source, target):
    """Git keeps neither modes nor times."""
    shutil.copytree(source, target, copy_function=shutil.copy, dirs_exist_ok=True)
    for path in (target, *target.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)


class Api:
    def __init__(self, supervisor):
        self._http = httpx.Client(
            base_url=f"http://{supervisor.expect('ready')['listen']}/v1/",
            headers={"Authorization": f"Bearer {_TOKEN}"},
            timeout=PATIENCE_S,
            trust_env=False,
            verify=False,  # there is no TLS, and to load the certificates takes long
        )

    def close(self):
        self._http.close()

    def send(self, method, path, body=None, etag=None, key=None):
        headers = {"If-Match": etag, "Idempotency-Key": key}
        headers = {name: value for name, value in headers.items() if value}
        return self._http.request(method, path, json=body, headers=headers)

    def data(self, method, path, **request):
        response = self.send(method, path, **request)
        assert response.is_success, response.text
        return response.json()["data"]

    def etag(self, name):
        return self.send("GET", f"schedule/{name}").headers["etag"]

    def history(self):
        return self.data("GET", "runs")["runs"]

    def output(self, run):
        return base64.b64decode(self.data("GET", f"runs/{run}/output")["data"]).decode()
