"""Configs that meet on one database and should not: another project's, or an empty one."""

import json
import signal
from contextlib import closing

import pytest

pytest.importorskip("psycopg")

from live import SCHEDSUP, every_second, until
from schedsup import BackgroundScheduler
from schedsup.cluster.config_in_force import Outline
from schedsup.state.members import working
from schedsup_actors.model.errors import RequestError
from schedsup_actors.store.postgres import PostgresJournal


@pytest.fixture
def journal(live, database_url):
    live.environment["SCHEDSUP_DATABASE_URL"] = database_url
    with closing(PostgresJournal.open(database_url)) as journal:
        yield journal


def configure(live, file, names, **tables):
    live.config = live.folder / f"{file}.toml"
    live.configure(*(every_second(name, command="true") for name in names), **tables)
    return "-c", live.config, "--state-dir", f"{file}-state"


def at_work(live, journal):
    """The files whose replicas are."""
    engines = working(journal.members())
    files = live.folder.glob("*-state/engine")
    return {f.parent.name.partition("-")[0] for f in files if f.read_text().startswith(engines)}


@pytest.mark.parametrize(
    ("entries", "sessions", "is_unrelated"),
    [
        ("xyz", "", True),
        ("xyz", "t", True),
        ("xy", "", False),
        ("xya", "", False),
        ("xyz", "s", False),
    ],
)
def test_configs_are_unrelated_if_both_are_large_and_share_no_name(entries, sessions, is_unrelated):
    ours = Outline("", frozenset("abc"), frozenset("s"))
    theirs = Outline("", frozenset(entries), frozenset(sessions))
    assert ours.is_unrelated_to(theirs) == theirs.is_unrelated_to(ours) == is_unrelated


def test_neither_an_empty_config_nor_another_project_stops_the_one_in_force(live, journal):
    first = live.start(*configure(live, "first", "abc"))
    refusal = live.spawn(*SCHEDSUP, "run", *configure(live, "other", "xyz"))
    server = {"database_schema": "Its own"}
    apart = live.spawn(*SCHEDSUP, "run", *configure(live, "apart", "xyz", server=server))
    empty = live.start(*configure(live, "empty", ""))
    assert refusal.wait() == 1
    assert "--replace" in refusal.stderr and "database_schema" in refusal.stderr
    apart.expect("run.finished", schedule="x")
    apart.stop()

    configure(live, "empty", "xyz")
    empty.send(signal.SIGHUP)
    assert "shares no entry" in empty.expect("config.rejected")["error"]
    first.expect("run.finished", nth=len(first.events("run.finished")) + 3)
    assert (at_work(live, journal), set(journal.cursors())) == ({"first"}, set("abc"))
    assert not empty.events("run.started")

    first.stop()
    until(lambda: at_work(live, journal) == {"empty"})
    empty.stop()
    assert not any(cursor.absent_ms for cursor in journal.cursors().values())

    first = live.start(*configure(live, "first", "abc"))
    other = live.start(*configure(live, "other", "xyz"), "--replace")
    other.expect("run.finished", schedule="x")
    assert at_work(live, journal) == {"other"}
    configure(live, "first", "abcd")
    first.send(signal.SIGHUP)
    first.expect("config.rejected")
    first.stop()

    live.start(*configure(live, "first", "abc"), "--replace")  # though it was seen before the other
    assert at_work(live, journal) == {"first"}


def test_a_program_is_refused_whether_it_adds_its_entries_before_its_start_or_after(
    live, journal, database_url, monkeypatch
):
    def program(names):
        scheduler = BackgroundScheduler(state_dir=live.folder / "program-state")
        for name in names:
            scheduler.add(name, "manual", command="true")
        return scheduler

    live.start(*configure(live, "first", "abc"))
    monkeypatch.setenv("SCHEDSUP_DATABASE_URL", database_url)
    with pytest.raises(RequestError, match="replace=True"):
        program("xyz").start()
    with program("xy") as scheduler, pytest.raises(RequestError, match="replace=True"):
        scheduler.add("z", "manual", command="true")
    until(lambda: at_work(live, journal) == {"first"})


def test_a_disable_that_is_lifted_while_no_replica_runs_is_not_missed_time(live, journal):
    live.configure(sessions={"main": {"command": "true"}})
    resource = {"sessionRef": "main", "cron": "* * * * *", "prompt": "words"}
    live.write("r.json", json.dumps(resource)).chmod(0o600)
    live.cli("schedule", "create", "r", "--file", "r.json")
    live.cli("schedule", "disable", "r")
    disabled = journal.cursors()["r"]
    live.cli("schedule", "enable", "r")
    enabled = journal.cursors()["r"]
    assert (disabled.active, enabled.active) == (False, True)
    assert enabled.floor_ms > disabled.floor_ms
    live.cli("schedule", "delete", "r")
    assert journal.cursors()["r"].absent_ms
