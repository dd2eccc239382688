"""kill -9 at each step of an edit."""

import json
import signal
import sys

import httpx
import pytest

# `schedsup run`, which kills itself before or after one call, once the file `armed` is there.
DOOMED = """
import os, pkgutil, signal, sys
from schedsup.cli import main

owner, name, when, nth = sys.argv[1:]
owner = pkgutil.resolve_name(owner)
real, calls = getattr(owner, name), []

def doomed(*args, **kwargs):
    if os.path.exists("armed"):
        calls.append(name)
    fatal = len(calls) == int(nth)
    result = None if fatal and when == "before" else real(*args, **kwargs)
    return os.kill(os.getpid(), signal.SIGKILL) if fatal else result

setattr(owner, name, doomed)
main(["run"])
"""
COMMIT = ("schedsup_actors.store.sqlite:SqliteJournal", "commit")
PUBLISH = ("schedsup.contract.files:ResourceFiles", "publish")
STEPS = {
    "before the commit": (*COMMIT, "before", 1),
    "after the commit": (*COMMIT, "after", 1),
    "inside the publish": ("os", "fsync", "after", 1),
    "after the publish": (*PUBLISH, "after", 1),
    "before the answer": (*COMMIT, "after", 2),
}
BODY = {"sessionRef": "main", "cron": "0 0 1 1 *", "prompt": "first"}
EDITS = {
    "create": ("POST", "new", BODY, 201),
    "update": ("PUT", "old", BODY | {"prompt": "second"}, 200),
    "delete": ("DELETE", "old", None, 200),
}


def request(live, method, name, body=None, key="key"):
    transport = httpx.HTTPTransport(uds=str(live.state_dir / "api.sock"), verify=False)
    headers = {
        "Authorization": f"Bearer {(live.state_dir / 'token').read_text().strip()}",
        "Idempotency-Key": key,
        "If-Match": '"b2xk:0"',
    }
    with httpx.Client(transport=transport, base_url="http://schedsup", timeout=60) as client:
        return client.request(method, f"/v1/schedule/{name}", json=body, headers=headers)


def stored(live):
    files = (live.state_dir / "schedules" / "v1").iterdir()
    resources = (json.loads(path.read_text())["resource"] for path in files)
    return {r["scheduleId"]: (r["revision"], r["prompt"]) for r in resources}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_happens_once_and_its_replay_gives_the_first_answer(live, edit, step):
    method, name, body, status = EDITS[edit]
    live.configure(sessions={"main": {"command": "cat"}})
    doomed = live.spawn(sys.executable, "-c", DOOMED, *STEPS[step], fork=True)
    doomed.expect("ready")
    acknowledged = request(live, "POST", "old", BODY, key="earlier").json()["data"]
    live.write("armed")

    with pytest.raises(httpx.TransportError):
        request(live, method, name, body)
    assert doomed.wait() == -signal.SIGKILL
    live.start()

    before = {"old": (0, "first")}
    after = {"create": before | {"new": (0, "first")}, "update": {"old": (1, "second")}}
    assert stored(live) == (before if step == "before the commit" else after.get(edit, {}))
    first, second = request(live, method, name, body), request(live, method, name, body)
    assert (first.status_code, second.status_code) == (status, status)
    assert first.json()["data"] == second.json()["data"]
    assert stored(live) == after.get(edit, {})
    assert request(live, "POST", "old", BODY, key="earlier").json()["data"] == acknowledged
