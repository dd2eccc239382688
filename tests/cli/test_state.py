"""`schedsup state copy` loses nothing, and repeats nothing."""

import json
import shlex
import stat
from contextlib import closing

import pytest

from batches import batch
from live import SCHEDSUP, every_second, having, is_alive, once
from schedsup.contract.files import ResourceFiles
from schedsup.contract.limits import DEFAULT_LIMITS
from schedsup.state.backup import back_up
from schedsup.state.project import Project
from schedsup_actors.store.sqlite import SqliteJournal

RESOURCE = {"sessionRef": "main", "cron": "0 0 29 2 *", "prompt": "kept words"}
WAKE = f"{shlex.join(SCHEDSUP)} schedule self later --when 'in 2h' --prompt-file -"
SESSIONS = {
    "main": {"command": "cat"},
    "waker": {"command": WAKE, "schedule_self": True},
    "thrifty": {"command": "cat", "daily_runs": 1},
}
SLOW = once("slow", command="echo $$ > pid; exec sleep 600")


def create(live, name):
    (file := live.write("r.json", json.dumps(RESOURCE))).chmod(0o600)
    return live.json("schedule", "create", name, "--file", file)


def shared(url):
    return {"SCHEDSUP_DATABASE_URL": url}


@pytest.mark.parametrize("target", ["folder", "database"])
def test_a_copy_goes_on_where_the_original_stopped(live, hook, request, target):
    url, hook.status = hook.url, 503
    original = live.run(
        once("told", command="echo said | tee -a ran; false", notify=[url], notify_output=True),
        once("waking", session="waker", prompt="later"),
        once("spender", session="thrifty", prompt="spend"),
        every_second("beat", command="echo $SCHEDSUP_SCHEDULED_FOR >> beats", catch_up="all"),
        sessions=SESSIONS,
    )
    resource = create(live, "r")
    original.expect("notify.retrying"), live.ended("spender"), live.ended("beat")
    assert live.ended("waking")["state"] == "completed"
    original.stop()
    history, hook.status = live.json("history"), 200

    if target == "database":
        live.environment |= shared(request.getfixturevalue("database_url"))
    live.cli("state", "copy", *["copy"] * (target == "folder"))
    live.state_dir.rename(live.folder / "gone")
    live.environment["SCHEDSUP_STATE_DIR"] = "copy"
    assert live.json("history") == history

    copy = live.start()
    copy.expect("notify.delivered"), copy.expect("run.finished", nth=2, schedule="beat")
    assert live.json("schedule", "show", "r") == resource
    assert live.cli("schedule", "run", "r").stdout == "kept words"
    assert "budget" in live.cli("schedule", "run", "spender", code=1).stderr
    assert having(live.json("schedule", "list"), name="self:waker:later")[0]["next_at"]
    copy.stop()
    assert [message["output"] for message in hook.taken] == ["said\n"]
    assert live.lines("ran") == ["said"]
    records = live.json("history", "beat", "-n", 999)
    due = [record["scheduled_for"] for record in having(records, disposition="admitted")]
    assert len(set(live.lines("beats"))) == len(live.lines("beats")) == len(due)
    assert records[-len(old := having(history, schedule="beat")) :] == old


def test_a_backup_of_a_live_state_is_private_and_leaves_its_runs_alone(live):
    original = live.run(SLOW, sessions=SESSIONS)
    pid = live.pid_in("pid")
    create(live, "r")
    live.cli("state", "copy", "backups/first")
    for path in (live.folder / "backups").rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)

    live.start("--state-dir", "backups/first")
    [record] = live.json("history", "--state-dir", "backups/first")
    assert record["state"] == "indeterminate"
    assert is_alive(pid)
    assert (live.history()[0]["state"], original.events("actor.restarted")) == ("running", [])
    assert "not empty" in live.cli("state", "copy", "backups/first", code=1).stderr


def test_an_edit_during_a_backup_is_in_all_of_it_or_in_none(live, monkeypatch):
    live.run(sessions=SESSIONS)
    create(live, "deleted")
    held_still, copy_to = SqliteJournal.held_still, SqliteJournal.copy_to
    edits = [lambda: (create(live, "early"), live.cli("schedule", "delete", "deleted"))]

    def after_an_edit(journal):
        edits and edits.pop()()
        return held_still(journal)

    monkeypatch.setattr(SqliteJournal, "held_still", after_an_edit)
    monkeypatch.setattr(SqliteJournal, "copy_to", lambda *a: (create(live, "late"), copy_to(*a)))
    back_up(Project(live.config, live.state_dir), copy := live.folder / "copy")

    resources = ResourceFiles(copy).recover(DEFAULT_LIMITS).resources
    with closing(SqliteJournal.open_to_read(copy / "journal.db")) as journal:
        defined = [name for name, cursor in journal.cursors().items() if not cursor.absent_ms]
    assert [resource.schedule_id for resource in resources] == defined == ["early"]


def test_a_move_needs_a_stopped_supervisor_and_an_empty_database(live, database_url):
    original, env = live.run(SLOW), shared(database_url)
    pid = live.pid_in("pid")
    assert "stop it" in live.cli("state", "copy", env=env, code=1).stderr
    assert is_alive(pid)
    for worker in original.workers():
        worker.suspend()  # or it would end the run when the supervisor dies
    original.kill()

    live.cli("state", "copy", env=env)
    assert not is_alive(pid)
    assert "has state" in live.cli("state", "copy", env=env, code=1).stderr
    live.start(env=env).expect("run.finished", schedule="slow", state="indeterminate")


def test_a_move_that_fails_leaves_the_database_empty(live, database_url):
    live.configure()
    Project(live.config, live.state_dir).make_state_dir()
    with closing(SqliteJournal.open(live.state_dir / "journal.db")) as journal:
        journal.commit(batch("ab" * 1300), "")
    live.environment |= shared(database_url)
    (unreadable := live.state_dir / "output" / "folder").mkdir()
    assert "folder" in live.cli("state", "copy", code=1).stderr
    unreadable.rmdir()
    live.cli("state", "copy")
    assert len(live.json("history", "a", "-n", 2000)) == 1300


def test_a_resource_that_would_be_left_behind_stops_a_move(live, database_url):
    live.configure(sessions=SESSIONS)
    create(live, "r")
    [file] = ResourceFiles(live.state_dir).folder.iterdir()
    file.chmod(0o644)
    assert file.name in live.cli("state", "copy", env=shared(database_url), code=1).stderr


def test_a_target_that_makes_no_sense_is_refused(cli, project):
    url = "postgresql://me:hunter2@127.0.0.1:1/db"
    cli("init")
    assert "give a folder" in cli("state", "copy", code=2).stderr
    assert "hunter2" not in cli("state", "copy", url, code=2).stderr
    assert "no state" in cli("state", "copy", "copy", code=1).stderr
    assert "pg_dump" in cli("state", "copy", "copy", code=2, **shared(url)).stderr
    assert [path.name for path in project.iterdir()] == ["schedules.toml"]
