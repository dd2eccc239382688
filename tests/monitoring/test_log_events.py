"""The manual's table of log events, against the source and against what is really emitted."""

import ast
import json
import re
import shutil
import signal
import threading
from collections import defaultdict
from contextlib import closing
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import get_args

import httpx
import pytest
import trio
import trio.testing

import schedsup
import schedsup_actors
from live import SCHEDSUP, once, until
from rig import HOUR, entry, open_rig
from schedsup.api.app import BearerApi
from schedsup.service.views import RunRequest
from schedsup_actors import log as logging
from schedsup_actors import schedule
from schedsup_actors.log import Log
from schedsup_actors.model.records import Fate
from schedsup_actors.model.wire import Started
from schedsup_actors.supervision import ChildSpec, children

COMMON = {"timestamp", "level", "event"}
LOGGED_FATES = set(get_args(Fate)) - {"digested"}  # such an alert has no attempt of its own
RECORD = "record"  # stands for all the events that carry one


def quoted(cell):
    return set(re.findall(r"`([\w.]+)`", cell))


@pytest.fixture
def table(documented):
    """Each event's cell of fields."""
    rows = documented("running.md", "Logs")
    return {event: fields for events, _, fields in rows for event in quoted(events)}


def events_in(tree, families):
    """What is passed to a log's methods, and any other text that is shaped like an event."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(_, "info" | "warning" | "error"), [ast.Constant(name), *_]):
                if re.fullmatch(r"[a-z_.]+", name):
                    yield name
            case ast.Constant(str(text)) if re.fullmatch(rf"({families})\.[a-z_]+", text):
                if not text.endswith((".json", ".lock", ".sock", ".toml", ".db")):
                    yield text


def test_the_events_in_the_source_are_those_that_are_documented(table):
    families = "|".join({event.partition(".")[0] for event in table})
    found = {f"notify.{fate}" for fate in LOGGED_FATES}
    for package in (schedsup, schedsup_actors):
        for path in Path(package.__file__).parent.rglob("*.py"):
            found.update(events_in(ast.parse(path.read_text()), families))
    assert found == table.keys()


class StatusInPath(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(int(self.path[1:]))
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hooks():
    with ThreadingHTTPServer(("127.0.0.1", 0), StatusInPath) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield [f"http://127.0.0.1:{server.server_port}/{status}" for status in (200, 404, 503)]
        server.shutdown()


def from_supervisors(live, hooks):
    resource = {"scheduleId": "in", "sessionRef": "s", "cron": "0 0 29 2 *", "prompt": "Hello."}
    live.write("in.json", json.dumps(resource))
    tables = {"sessions": {"s": {"command": "cat"}}, "schedules": {"imports": ["in.json"]}}
    live.run(**tables).stop()
    (live.state_dir / "schedules" / "v1" / "link.json").symlink_to(live.folder / "in.json")
    live.write("in.json", json.dumps(resource | {"prompt": "Goodbye."}))
    job = once("job", command="echo said; false", notify=hooks)
    live.configure(job, **tables)
    owner = live.start("--listen", "127.0.0.1:0", env={"SCHEDSUP_MAX_PYTHON_WORKERS": "1"})
    standby = live.spawn(*SCHEDSUP, "run", "--standby", "--listen", "127.0.0.1:0")
    standby.expect("standby"), standby.stop()
    for fate in LOGGED_FATES:
        owner.expect(f"notify.{fate}")

    live.write(live.config.name, "not TOML")
    owner.send(signal.SIGHUP), owner.expect("config.rejected")
    shutil.rmtree(live.state_dir / "output"), (live.state_dir / "output").touch()
    live.configure(once("lost", command="echo said"), **tables, limits={"max_running": 9})
    owner.send(signal.SIGHUP), owner.expect("output.lost")
    owner.workers("launcher")[0].kill(), owner.expect("actor.restarted")
    naps = [once(f"nap{n}", python="time:sleep", args=[0.8]) for n in range(2)]
    live.configure(*naps, **tables)
    owner.send(signal.SIGHUP), owner.expect("workers.full")
    owner.stop()
    return [json.loads(line) for line in (owner.stdout + standby.stdout).splitlines()]


def from_a_replica(live, postgres, url):
    from schedsup_actors.store.leases import retire
    from schedsup_actors.store.postgres import PostgresJournal

    live.configure(server={"database_url": url})
    replica = live.start("--state-dir", "replica")
    postgres.stop(), replica.expect("database.lost")
    postgres.start(), replica.expect("database.back")
    with closing(PostgresJournal.open(url)) as journal:
        retire(journal, journal.members()[0].engine)  # as another replica would
    replica.expect("lease.lost"), replica.expect("ready", nth=2)
    replica.stop()
    return [json.loads(line) for line in replica.stdout.splitlines()]


def from_a_program(live, monkeypatch):
    lines, began, is_left = [], threading.Event(), threading.Event()

    def sink(level, event, fields):
        if event in ("run.left", "declarer.refused"):
            lines.append({"level": level, "event": event, **fields})
        if event == "run.left":
            is_left.set()

    monkeypatch.setattr("schedsup.library.runtime.library_sink", lambda: sink)
    taken = '[[entries]]\nname = "taken"\nwhen = "manual"\ncommand = "true"\n'
    config = live.write("program.toml", f'{taken}[shutdown]\nkill_after = "10ms"\n')
    with schedsup.BackgroundScheduler(config, live.folder / "program", run_in="app") as scheduler:
        standby = schedsup.BackgroundScheduler(state_dir=live.folder / "program")
        standby.add("taken", "manual", command="true")
        with standby:
            until(lambda: lines)
        scheduler.add("hangs", "every 1h", python=lambda: (began.set(), is_left.wait(30)))
        assert began.wait(30)
        scheduler.stop(0)
    return lines


async def from_an_engine(monkeypatch):
    policies = ("skip", "reject", "queue-one")
    async with open_rig() as rig:
        rig.workers.takes_s.update(dict.fromkeys([*policies, "late"], 90))
        rig.workers.ends["bad"] = ["failed", "failed"]
        rig.workers.reports["bad"] = {
            "exit_code": 1,
            "conversation": "c",
            "cost_usd": 0.5,
            "denials": 1,
            "tokens": 10,
        }
        monkeypatch.setattr("rig_workers.Started", partial(Started, branch="b"))  # as in a worktree
        await rig.start(
            *(entry(policy, "* * * * *", overlap=policy) for policy in policies),
            entry("late", "* * * * *", expect_within="30s", warn_after="1s"),
            entry("bad", "* * * * *", retries=1, pause_after_failures=1),
            entry("root", "@daily"),
            entry("step", None, after="root"),
        )
        await rig.service.trigger("root", RunRequest(at="2027-02-27T00:00:00Z"))
        await rig.until(130)
        for step_s in (3 * HOUR, -2 * HOUR):
            rig.wall.step(step_s)
            await trio.sleep(5)
        await rig.restart()
        with monkeypatch.context() as patch:
            patch.setattr(schedule, "plan", None)
            await rig.restart(entry("buggy", "* * * * *"))
        for _ in range(4):
            rig.disk.fail(ValueError())
        await rig.exited.wait()
        await trio.sleep(10)
        return rig.events


async def from_a_bug_and_a_flood(monkeypatch):
    lines = []
    log = Log(lambda *line: lines.append(line), lambda: 0.0)
    monkeypatch.setattr(logging, "MAX_WAITING_LINES", 0)
    transport = httpx.ASGITransport(BearerApi(None, ["t"], "id", log))
    async with httpx.AsyncClient(transport=transport, base_url="http://api") as client:
        await client.get("/healthz"), await client.get("/healthz")
    async with children([ChildSpec("log", log.run)]):
        return lines


def test_the_fields_that_are_emitted_are_those_that_are_documented(
    live, hooks, monkeypatch, table, documented, postgres, database_url
):
    lines = from_supervisors(live, hooks) + from_a_replica(live, postgres, database_url)
    lines += from_a_program(live, monkeypatch)
    for provoke in (from_an_engine, from_a_bug_and_a_flood):
        found = trio.run(provoke, monkeypatch, clock=trio.testing.MockClock(autojump_threshold=0))
        lines += [{"level": level, "event": event, **fields} for level, event, fields in found]
    assert {line["event"] for line in lines} == table.keys()

    emitted = defaultdict(set)
    for line in lines:
        assert line.keys() >= COMMON
        emitted[RECORD if RECORD in table[line["event"]] else line["event"]] |= line.keys() - COMMON
    expected = {event: quoted(cell) for event, cell in table.items() if RECORD not in cell}
    record = set().union(*(quoted(row[0]) for row in documented("commands.md", "history")))
    assert emitted == expected | {RECORD: record - {"deliveries"}}
