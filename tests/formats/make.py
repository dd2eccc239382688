"""Makes a fixture: a state folder and a database, each left by a supervisor killed mid-run.

Usage: python tests/formats/make.py NAME [SCHEDSUP]

SCHEDSUP is the executable, by default the one beside this Python. It is used only as its docs
describe, so it may be that of any release. This needs PostgreSQL.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from live import Live, having, until
from postgres import Postgres
from stored_states import MADE_AT, Api, prepare

CONFIG = """\
[defaults]
timezone = "UTC"

[schedules]
imports = ["import.json"]

[sessions.main]
command = "cat"

[sessions.busy]
command = "sh"

[[entries]]
name = "holds"
when = "manual"
session = "busy"
prompt = "echo so far; sleep 600"

[[entries]]
name = "waits"
when = "manual"
session = "busy"
prompt = "echo my turn"
max_delay = "1d"

[[entries]]
name = "hourly"
when = "every 1h"
first_run = "now"
catch_up = "all"
command = "true"

[[entries]]
name = "asks"
when = "manual"
schedule_self = true
prompt = "first words\\n"
command = "cat; if [ -e ask ]; then sh ask > /dev/null; fi"

[[entries]]
name = "thrifty"
when = "manual"
daily_runs = 1
command = "exit 3"

[[entries]]
name = "talks"
when = "manual"
agent = "pi"
context = "continue"
daily_usd = 1
prompt = "one line"

[[entries]]
name = "paused"
when = "manual"
pause_after_failures = 1
notify = "http://alerts.invalid/"
notify_on = ["success"]
command = "false"

[[entries]]
name = "disabled"
when = "@hourly"
catch_up = "all"
command = "true"
"""
PI = """\
#!/bin/sh
# Stands in for pi. It counts the turns of its conversation, and each costs $0.50.
[ "$1" = --version ] && exec echo 1.11.0
while [ "$1" != --session ]; do shift; done
cat > /dev/null
echo turn >> "$2"
printf '{"type": "message_end", "message": {"role": "assistant", "stopReason": "stop", '
printf '"usage": {"cost": {"total": 0.5}}, "content": [{"type": "text", "text": "turn %d"}]}}\\n' \\
    $(wc -l < "$2")
"""
ASK = """\
echo later words | schedsup schedule self again --when 'at 2025-03-01 11:00' --prompt-file -
echo last words | schedsup schedule self tomorrow --when 'at 2025-03-02 09:00' --prompt-file -
"""
BODY = {"sessionRef": "main", "cron": "0 0 1 1 *", "prompt": "first"}
PROJECT = {
    "schedules.toml": CONFIG,
    "import.json": json.dumps(BODY | {"scheduleId": "imported"}) + "\n",
    "pi": PI,
}
# The rest of a state folder is secret, or is about the process that owned it.
KEPT = ("journal.db", "journal.db-wal", "output", "schedules", "conversations")


def do_some_work(api):
    """Returns the requests that had an idempotency key, each with its answer."""
    keyed = []

    def send(method, path, body=None, etag=None):
        request = {"method": method, "path": path, "body": body, "etag": etag}
        request["key"] = f"key-{len(keyed)}"
        response = api.send(**request).raise_for_status()
        keyed.append({"request": request, "data": response.json()["data"]})
        return response.headers.get("etag")

    for name in ("updated", "deleted"):
        send("POST", f"schedule/{name}", BODY)
    etag = send("POST", "schedule/stored", BODY)
    catches_up = {"cron": "0 11 * * *", "missedWakePolicy": {"mode": "run-once"}}
    send("PUT", "schedule/stored", BODY | catches_up | {"prompt": "second"}, etag)
    send("POST", "schedule/imported/disable", etag=api.etag("imported"))
    for name in ("asks", "thrifty", "talks", "paused", "holds", "waits"):
        send("POST", f"timetable/{name}/run")
    until(lambda: [r["schedule"] for r in having(api.history(), state="running")] == ["holds"])
    until(lambda: api.output("holds"))
    return keyed


@contextmanager
def unwritable(folder):
    """For root too."""
    aside = folder.rename(folder.with_name("aside"))
    folder.touch()
    yield
    folder.unlink()
    aside.rename(folder)


def edit_and_kill(api, supervisor, status):
    """Returns these last requests."""
    edits = (
        ("POST", "created", BODY, None),
        ("PUT", "updated", BODY | {"prompt": "second"}, api.etag("updated")),
        ("DELETE", "deleted", None, api.etag("deleted")),
    )
    requests = [
        {"method": method, "path": f"schedule/{name}", "body": body, "etag": etag, "key": "last"}
        for method, name, body, etag in edits
    ]
    for request in requests:
        assert api.send(**request).status_code // 100 == status // 100
    supervisor.kill()
    return requests


def make_state(schedsup, fixture, url=None):
    target = fixture / ("postgres" if url else "folder")
    with (
        tempfile.TemporaryDirectory(prefix="fixture-", dir="/tmp") as root,
        closing(Live(Path(root))) as live,
        socket.socket() as deaf,
    ):
        deaf.bind(("127.0.0.1", 0))  # a proxy that refuses, so that an alert is left unsent
        live.environment["PATH"] = f"{schedsup.parent}{os.pathsep}{os.environ['PATH']}"
        live.environment |= {"SCHEDSUP_DATABASE_URL": url} if url else {}
        prepare(live, fixture, MADE_AT, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        live.write("ask", ASK)
        supervisor = live.spawn(schedsup, "run", "--listen", "127.0.0.1:0")
        with closing(Api(supervisor)) as api:
            assert live.spawn(schedsup, "schedule", "disable", "disabled").wait() == 0
            said = {"keyed": do_some_work(api), "history": api.history()}
            for record in said["history"]:
                record.pop("deliveries", None)  # their attempts go on
            said["output"] = {
                r["ticket"]: api.output(r["ticket"]) for r in said["history"] if r.get("ticket")
            }
            said["etags"] = {name: api.etag(name) for name in ("stored", "imported")}
            if url:
                until(lambda: b"so far".hex() in dump(url))  # a run's output is uploaded later
                said["last_edits"] = edit_and_kill(api, supervisor, 200)
            else:
                with unwritable(live.state_dir / "schedules" / "v1"):
                    said["last_edits"] = edit_and_kill(api, supervisor, 503)
        (target / "state").mkdir(parents=True)
        for name in ("conversations",) if url else KEPT:
            copy = shutil.copytree if (live.state_dir / name).is_dir() else shutil.copy
            copy(live.state_dir / name, target / "state" / name)
    (target / "state" / "schedules" / "claim").unlink(missing_ok=True)
    (target / "said.json").write_text(json.dumps(said, indent=1) + "\n")
    if url:
        (target / "dump.sql").write_text(dump(url))


def dump(url):
    text = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True)
    lines = (line for line in text.splitlines(True) if line.strip() and line[0] not in "-\\")
    return re.sub(rf"'{re.escape(socket.gethostname())}\b", "'host", "".join(lines))


def check_is_anonymous(fixture, schedsup):
    places = (Path(__file__).resolve().parents[2], schedsup.parents[1], Path.home())
    private = [str(place).encode() for place in places if place != Path("/")]
    for path in filter(Path.is_file, fixture.rglob("*")):
        content = path.read_bytes()
        content += b"".join(bytes.fromhex(h.decode()) for h in re.findall(rb"'\\x(\w+)'", content))
        assert not any(text in content for text in private), f"{path} names this machine"


def main(name, schedsup=None):
    assert re.fullmatch(r"\d+(-\w+)?", name), "NAME is a format's number, as in 2 or 1-killed"
    schedsup = Path(schedsup or Path(sys.executable).with_name("schedsup")).absolute()
    fixture = Path(__file__).parent / name
    with tempfile.TemporaryDirectory() as folder, closing(Postgres()) as postgres:
        draft = Path(folder, "fixture")
        (draft / "project").mkdir(parents=True)
        for file, text in PROJECT.items():
            (draft / "project" / file).write_text(text)
        make_state(schedsup, draft)
        postgres.start()
        make_state(schedsup, draft, postgres.create_database())
        check_is_anonymous(draft, schedsup)
        if fixture.exists():
            shutil.rmtree(fixture)
        shutil.move(draft, fixture)


if __name__ == "__main__":
    main(*sys.argv[1:])
