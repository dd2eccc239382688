"""A state whose supervisor was killed mid-run opens whole: the fixtures that make.py makes."""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from live import SCHEDSUP, having, until
from schedsup_actors.store.schema import MIGRATIONS
from stored_states import OPENED_AT, Api, copy_private, prepare

HERE = Path(__file__).parent
FIXTURES = sorted(path.parent.name for path in HERE.glob("*/folder"))
FORMAT_1 = "1-killed"
RESOURCES = {
    "created": (0, "first"),
    "imported": (1, "first"),
    "stored": (1, "second"),
    "updated": (1, "second"),
}


class Stored:
    """One of a fixture's two states, in place. `said` is what its supervisor had said of it."""

    def __init__(self, request, name, backend):
        self.live, self.hook = map(request.getfixturevalue, ("live", "hook"))
        self.source, self.url = HERE / name / backend, None
        self.said = json.loads((self.source / "said.json").read_text())
        prepare(self.live, HERE / name, OPENED_AT, self.hook.url.rpartition("/")[0])
        copy_private(self.source / "state", self.live.state_dir)
        if backend == "postgres":
            self.use_database(request.getfixturevalue("database_url"))
            with self.connect() as db:
                db.execute((self.source / "dump.sql").read_bytes())
                db.execute("UPDATE schedsup.seats SET seen_ms = 0")  # leases go by the real clock

    def use_database(self, url):
        self.url = self.live.environment["SCHEDSUP_DATABASE_URL"] = url

    def connect(self):
        return pytest.importorskip("psycopg").connect(self.url)

    def contents(self):
        if self.url is None:
            return files_in(self.live.state_dir, "journal.db", "journal.db-wal", "*/**/*")
        with self.connect() as db:
            tables = db.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'schedsup'")
            return {t: set(db.execute(f"TABLE schedsup.{t}")) for (t,) in tables.fetchall()}


def files_in(folder, *patterns):
    paths = (path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def check_reads(stored):
    live, said = stored.live, stored.said
    kept = {record["id"]: record for record in live.json("history")}
    assert kept.keys() == {record["id"] for record in said["history"]}
    assert all(record.items() <= kept[record["id"]].items() for record in said["history"])
    assert live.cli("logs", "asks").stdout == "first words\n"
    listed = {schedule["name"]: schedule for schedule in live.json("schedule", "list")}
    assert {n for n, s in listed.items() if s["source"] != "config"} == {
        *RESOURCES,
        *("self:asks:again", "self:asks:tomorrow"),
    }
    assert {n for n, s in listed.items() if not s["enabled"]} == {"disabled", "imported", "paused"}


def check_goes_on(stored):
    supervisor = stored.live.spawn(*SCHEDSUP, "run", "--listen", "127.0.0.1:0")
    with closing(Api(supervisor)) as api:
        check_runs(stored, api)
        check_resources(stored, api)
        check_budgets_and_conversation(api)
    [alert] = until(lambda: stored.hook.taken)
    assert (alert["event"], alert["schedule"]) == ("paused", "paused")
    supervisor.stop()
    assert supervisor.stderr == ""


def check_runs(stored, api):
    old = {record["id"]: record for record in stored.said["history"]}
    due = ["hourly", "hourly", "self:asks:again", "stored", "waits"]

    def ended_since():
        records = having(api.history(), state="completed")
        return sorted(r["schedule"] for r in records if "state" not in old.get(r["id"], {}))

    until(lambda: len(ended_since()) >= len(due))
    assert ended_since() == due
    now = {record["id"]: record for record in api.history()}
    assert len(now) == len(old) + len(due) - 1  # the run of `waits` has its record already
    for number, record in old.items():
        if record["schedule"] == "holds":
            assert (record["state"], now[number]["state"]) == ("running", "indeterminate")
        elif record["schedule"] == "waits":
            assert (record["disposition"], now[number]["state"]) == ("queued", "completed")
        else:
            assert record.items() <= now[number].items()
    output = stored.said["output"] | {"self:asks:again": "later words\n", "stored": "second"}
    assert {run: api.output(run) for run in output} == output
    assert api.data("GET", "timetable/self:asks:tomorrow")["next_at"][:16] == "2025-03-02T09:00"


def check_resources(stored, api):
    def resources():
        names = (resource["scheduleId"] for resource in api.data("GET", "schedule")["schedules"])
        found = {name: api.data("GET", f"schedule/{name}") for name in names}
        return {name: (r["revision"], r["prompt"]) for name, r in found.items()}

    said, history = stored.said, api.history()
    assert resources() == RESOURCES
    if stored.url is None:
        files = files_in(stored.live.state_dir / "schedules" / "v1", "*").values()
        found = (json.loads(content)["resource"] for content in files)
        assert {r["scheduleId"]: (r["revision"], r["prompt"]) for r in found} == RESOURCES

    for first in said["keyed"]:
        again = api.data(**first["request"])
        if first["request"]["path"].endswith("/run"):  # its record, as that now stands
            assert again["id"] == first["data"]["id"]
        else:
            assert again == first["data"]
    created, updated, deleted = (api.data(**request) for request in said["last_edits"])
    assert (created["revision"], updated["revision"], deleted) == (0, 1, {"deleted": True})
    assert (resources(), len(api.history())) == (RESOURCES, len(history))

    assert {name: api.etag(name) for name in said["etags"]} == said["etags"]
    api.data("POST", "schedule/stored/disable", etag=said["etags"]["stored"], key="new")

    imports = stored.live.folder / "import.json"
    imports.write_text(json.dumps(json.loads(imports.read_text()) | {"prompt": "changed"}))
    api.data("POST", "reload")
    imported = api.data("GET", "schedule/imported")
    assert (imported["prompt"], imported["enabled"]) == ("changed", False)


def check_budgets_and_conversation(api):
    assert api.data("POST", "timetable/thrifty/run")["reason"] == "budget"
    ticket = api.data("POST", "timetable/talks/run")["ticket"]
    until(lambda: api.data("GET", f"runs/{ticket}")["state"] != "running")
    assert api.output(ticket).strip() == "turn 2"
    assert api.data("POST", "timetable/talks/run")["reason"] == "budget"


def test_the_current_format_has_a_fixture():
    assert str(len(MIGRATIONS)) in FIXTURES


@pytest.mark.parametrize("backend", ["folder", "postgres"])
@pytest.mark.parametrize("name", FIXTURES)
def test_it_is_read_unchanged_and_then_goes_on(request, name, backend):
    stored = Stored(request, name, backend)
    before = stored.contents()
    check_reads(stored)
    assert stored.contents() == before
    check_goes_on(stored)


def test_a_backup_of_format_1_moves_into_a_database_whole(request, database_url):
    stored = Stored(request, FORMAT_1, "folder")
    before = stored.contents()
    stored.live.cli("state", "copy", "backup")
    assert stored.contents() == before

    stored.live.environment["SCHEDSUP_STATE_DIR"] = "backup"
    stored.use_database(database_url)
    stored.live.cli("state", "copy")
    check_goes_on(stored)


# For n = 1, 2, ..., forks a `schedsup run` on a copy of the state, which is killed before its nth
# statement that writes. A second is run on a copy of what that left, until its engine starts.
DOOMED = """
import itertools, os, shutil, signal, sqlite3
import schedsup.runtime.owner
from schedsup.cli import main

def trace(sql):
    global statements_left
    if sql.startswith("UPDATE meta SET fence"):
        os._exit(0)
    statements_left -= not sql.startswith(("SELECT", "PRAGMA")) or "user_version =" in sql
    if statements_left == 0:
        os.kill(os.getpid(), signal.SIGKILL)

def connect(name, real=sqlite3.connect, **options):
    db = real(name, **options)
    db.set_trace_callback(trace)
    return db

def is_killed(source, folder, nth):
    global statements_left
    statements_left = nth
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.sock"))
    if os.fork() == 0:
        main(["run", "--state-dir", folder])
    return {0: False, -signal.SIGKILL: True}[os.waitstatus_to_exitcode(os.wait()[1])]

sqlite3.connect = connect
assert not is_killed(".schedsup", "undisturbed", -1)
for n in itertools.count(1):
    if not is_killed(".schedsup", f"killed-{n}", n):
        break
    assert not is_killed(f"killed-{n}", f"restarted-{n}", -1)
"""


def test_a_folder_is_migrated_whole_or_not_at_all_under_kill_9(request):
    def journal(folder):
        with closing(sqlite3.connect(f"{folder.as_uri()}/journal.db?mode=ro", uri=True)) as db:
            return db.execute("PRAGMA user_version").fetchone()[0], sorted(db.iterdump())

    def whole(folder):
        return journal(folder), files_in(folder, "schedules/v1/*")

    live = Stored(request, FORMAT_1, "folder").live
    doomed = live.spawn(sys.executable, "-c", DOOMED)
    assert doomed.wait() == 0, doomed.stderr

    left = [journal(folder) for folder in live.folder.glob("killed-*")]
    assert {version for version, _ in left} == set(range(1, len(MIGRATIONS) + 1))
    assert all(found == journal(live.state_dir) for found in left if found[0] == 1)
    restarted = [whole(folder) for folder in live.folder.glob("restarted-*")]
    assert restarted == [whole(live.folder / "undisturbed")] * (len(left) - 1)


def test_a_database_is_migrated_whole_or_not_at_all_under_kill_9(request):
    stored = Stored(request, FORMAT_1, "postgres")
    before = stored.contents()
    with stored.connect() as db:
        db.execute("LOCK TABLE schedsup.mail")  # the last table that it alters
        doomed = stored.live.spawn(*SCHEDSUP, "run")
        waiting = (
            "SELECT 1 FROM pg_locks WHERE relation = 'schedsup.mail'::regclass AND NOT granted"
        )
        until(lambda: db.execute(waiting).fetchall())
        doomed.kill()
    assert stored.contents() == before
    stored.live.start().expect("run.finished", schedule="self:asks:again", state="completed")
