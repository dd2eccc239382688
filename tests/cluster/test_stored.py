"""Stored entries among real replicas."""

import signal
import time

import pytest

from audit import audit
from live import ask, until
from schedsup import Client, SchedsupError
from schedsup.cluster.assignment import Assignment
from schedsup.cluster.edits import MAX_NAMES_BEHIND
from schedsup.service.entries import EntryBatch

JOB = ["sh", "job.sh", "0"]


def put(replica, names, when):
    ask(
        replica.state_dir,
        "store_entries",
        EntryBatch([{"name": n, "when": when, "command": JOB} for n in names]),
    )


def test_each_runs_once_on_its_replica_or_on_the_one_that_is_left(fleet):
    fleet.configure({"name": "other", "when": "manual", "command": "true"})
    first, second = fleet.start(2)
    engines = [fleet.engine(first), fleet.engine(second)]
    share = Assignment(engines, engines[1])
    names = [f"e{number}" for number in range(60)]
    ours, theirs = ([n for n in names if ("/" + n in share) == side] for side in (False, True))
    moved, deleted, far, orphan, soon = theirs[:5]

    put(first, [ours[0], soon], "in 2s")
    put(first, [moved, deleted], "every 1s")
    put(first, [far], "in 30d")
    until(lambda: fleet.tickets(moved) and fleet.tickets(deleted))
    put(first, [moved], "in 30d")
    ask(first.state_dir, "store_entries", EntryBatch(delete=[deleted]))
    runs = [len(fleet.history(name, disposition="admitted")) for name in (moved, deleted)]

    ask(first.state_dir, "trigger", far)
    assert not ask(first.state_dir, "control", moved, "disable").enabled
    assert ask(first.state_dir, "control", far, "reset").enabled
    until(lambda: fleet.journal.count_stored() == 2 and not fleet.holders().keys() & set(names))
    for name, engine in ((ours[0], engines[0]), (soon, engines[1]), (far, engines[1])):
        assert [ticket.partition("-")[0] for ticket in fleet.tickets(name)] == [engine]

    put(first, [orphan], "in 3s")
    until(lambda: orphan in fleet.holders())
    second.kill()
    until(lambda: fleet.tickets(orphan) and fleet.journal.count_stored() == 2)
    first.stop()
    assert [len(fleet.history(name, disposition="admitted")) for name in (moved, deleted)] == runs

    # With no replica left, a command does the work.
    fleet.live.cli("schedule", "run", far, env=first.environment)
    fleet.live.cli("schedule", "remove", far, env=first.environment)
    assert (len(fleet.tickets(far)), fleet.journal.count_stored()) == (2, 1)
    audit(fleet.live, fleet.history(), [])


def test_a_replica_that_is_far_behind_goes_on_with_what_it_holds_and_what_is_new(fleet):
    fleet.configure({"name": "other", "when": "manual", "command": "true"})
    first, second = fleet.start(2)
    engines = [fleet.engine(first), fleet.engine(second)]
    share = Assignment(engines, engines[1])
    held, new, *_ = (f"e{number}" for number in range(60) if f"/e{number}" in share)
    put(first, [held], "every 1s")
    until(lambda: fleet.tickets(held))

    second.send(signal.SIGSTOP)
    for start in range(0, MAX_NAMES_BEHIND + 1000, 1000):
        put(first, [f"far{number}" for number in range(start, start + 1000)], "in 30d")
    put(first, [new], "in 1s")
    before = len(fleet.tickets(held))
    second.send(signal.SIGCONT)

    until(lambda: fleet.tickets(new) and len(fleet.tickets(held)) > before + 1)
    first.stop(), second.stop()
    audit(fleet.live, fleet.history(), [])


def test_a_client_with_a_folder_of_its_own_runs_and_cancels_through_the_replicas(
    fleet, monkeypatch, database_url
):
    fleet.configure({"name": "other", "when": "manual", "command": "true"})
    [replica] = fleet.start(1)
    monkeypatch.setenv("SCHEDSUP_DATABASE_URL", database_url)
    with Client(state_dir=fleet.live.state_dir.with_name("web")) as client:
        client.add("job", "manual", command=["sleep", "60"])
        ticket = client.run_now("job").ticket
        assert ticket.startswith(fleet.engine(replica))
        client.cancel(ticket)
        until(lambda: fleet.history("job", state="failed"))
        replica.stop()
        with pytest.raises(SchedsupError) as raised:
            client.run_now("job")
        assert raised.value.code == "no_supervisor"


def test_a_copy_of_a_folder_carries_them(fleet, database_url):
    live = fleet.live
    fleet.configure({"name": "other", "when": "manual", "command": "true"}, name="schedules.toml")
    supervisor = live.start()
    put(live, ["far"], "in 30d")
    put(live, ["near"], "in 3s")
    supervisor.stop()
    live.cli("state", "copy", env={"SCHEDSUP_DATABASE_URL": database_url})
    fleet.start()
    until(lambda: fleet.tickets("near") and fleet.journal.count_stored() == 1)
    assert [row.name for row in fleet.journal.stored_entries("", None, 5, "")] == ["far"]


def test_an_edit_before_a_takeover_records_the_occurrence_that_it_overtakes(fleet):
    fleet.configure({"name": "other", "when": "manual", "command": "true"})
    first, second = fleet.start(2)
    engines = [fleet.engine(first), fleet.engine(second)]
    name = next(f"e{n}" for n in range(60) if f"/e{n}" in Assignment(engines, engines[1]))
    put(first, [name], "in 2s")
    due_s = time.time() + 2
    until(lambda: name in fleet.holders())
    second.kill()
    until(lambda: time.time() > due_s)
    put(first, [name], "in 30d")
    assert len(fleet.history(name)) == 1
