"""Kill processes at random, then compare the journal with what the jobs themselves wrote."""

import math
import random
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from audit import STORABLE, audit, check_pipeline, job, start_app, write_jobs
from live import ask, every_second, having, kill_all, until
from schedsup.service.entries import EntryBatch
from schedsup.service.views import RunRequest
from schedsup_actors.model.errors import SchedsupError

# The owner is `schedsup run`, until that is killed alone and the app, its standby, takes over.
VICTIMS = (
    {"workers"},
    {"standby"},
    {"owner"},
    {"owner", "workers"},
    {"owner", "standby"},
    {"owner", "standby", "workers"},
)

# It shares a session with timed runs. Its own are over.
PAST = {
    "name": "past",
    "when": "0 * * * *",
    "end": "2026-01-01",
    "session": "left",
    "command": ["sh", "job.sh", "1"],
}

# Each occurrence's first attempt fails, before the job notes anything.
PAST_STEP = {
    "name": "retried",
    "after": ["past"],
    "command": "mkdir tried-$SCHEDSUP_TICKET && exit 1; sh job.sh 0",
    "retries": 1,
    "retry_delay": "100ms",
}


# So each `run_in` is backfilled.
PAST_STEPS = [
    PAST_STEP,
    *(
        {"name": f"past-{kind}", "after": ["past"], **job(kind)}
        for kind in ("worker", "shared", "app")
    ),
]


def entries():
    for lane, beats, kinds in (
        ("left", 2, ("command", "worker", "app")),
        ("right", 6, ("worker", "shared")),
        (None, 0, ("command", "worker")),
        (None, 15, ("command", "worker", "shared", "app")),
    ):
        keys = {"session": lane} if lane else {}
        for kind in kinds:
            yield every_second(f"{kind}{beats}", **job(kind, beats), **keys)


def steps():
    """A diamond, and a chain below it, after one of the entries."""
    for name, after, keys in (
        ("fan1", ["command0"], job("shared", 1)),
        ("fan2", ["command0"], job("worker", 2)),
        ("join", ["fan1", "fan2"], job("command", 1)),
        ("last", ["join"], job("app") | {"after_on": "done"}),
    ):
        yield {"name": name, "after": after, **keys}


def edit_stored_entries(live, cycle):
    """Of three one-shots, one stays, one is brought nearer, and one is deleted."""

    def due(word, when):
        return {"name": f"{word}{cycle}", "when": when, **job(STORABLE[cycle % 3], 1)}

    first = [due("kept", "in 1s"), due("moved", "in 30d"), due("deleted", "in 2s")]
    ask(live.state_dir, "store_entries", EntryBatch(first))
    time.sleep(0.05)  # for the near ones to be loaded
    ask(live.state_dir, "store_entries", EntryBatch([due("moved", "in 1s")], [f"deleted{cycle}"]))
    return len(live.history(f"deleted{cycle}"))  # a slow machine may have come too late


def backfill(live, cycle):
    """Four hours that no other cycle asks for."""
    day = date(2020, 1, 1) + timedelta(days=cycle)
    request = RunRequest(since=f"{day} 00:00", until=f"{day} 03:00")
    return ask(live.state_dir, "trigger", PAST["name"], request).occurrences


def count_over(live, name):
    states = [record.get("state", record["disposition"]) for record in live.history(name)]
    return sum(state not in ("queued", "running") for state in states)


def is_answering(live):
    with suppress(SchedsupError):
        return ask(live.state_dir, "status")


class Processes:
    """The state's owner, and an app that stands by. Each that is killed is replaced."""

    def __init__(self, live, everything):
        self.kills = Counter()
        self._live = live
        self._declared = having(everything, run_in="app")
        in_config = [entry for entry in everything if entry not in self._declared]
        self._owner = self._supervisor = live.run(*in_config, sessions={"left": {}, "right": {}})
        self._standby = start_app(live, self._declared)

    def kill(self, victims, share):
        before = self.kills.total()
        if "workers" in victims:
            workers = until(self._owner.workers)
            self.kills["workers"] += kill_all(workers[: math.ceil(share * len(workers))])
        for role, process in (("standby", self._standby), ("owner", self._owner)):
            assert process.popen.poll() is None, f"the {role} ended by itself: {process.stderr}"
            if role in victims:
                process.kill()
                self.kills["supervisors" if process is self._supervisor else f"{role} apps"] += 1
        if {"owner", "standby"} <= victims:
            self._owner = self._supervisor = self._live.start()
        elif "owner" in victims:
            self._owner = self._standby
            until(lambda: is_answering(self._live))
        if victims != {"workers"}:
            self._standby = start_app(self._live, self._declared)
        return self.kills.total() > before

    def stop(self):
        self._standby.stop()
        self._owner.stop()


def wreak_havoc(live, cycles, seed):
    """Returns the kills, and the records' outcomes."""
    write_jobs(live)
    processes = Processes(live, [*entries(), *steps(), PAST, *PAST_STEPS])
    declared_at, chance = datetime.now(UTC), random.Random(seed)
    expected = {}  # how many records each stored entry is to have
    backfilled, victims = [], []
    for cycle in range(cycles):
        backfilled += backfill(live, cycle)
        expected |= {f"kept{cycle}": 1, f"moved{cycle}": 1}
        expected[f"deleted{cycle}"] = edit_stored_entries(live, cycle)
        time.sleep(chance.uniform(0, 1.5))
        victims = victims or chance.sample(VICTIMS, len(VICTIMS))
        assert processes.kill(victims.pop(), share=chance.choice([0.5, 1]))
    until(lambda: not ask(live.state_dir, "entries"))
    until(lambda: not live.history("past", disposition="queued"))
    until(lambda: all(count_over(live, step["name"]) == len(backfilled) for step in PAST_STEPS))
    until(lambda: all(live.history(step["name"], state="completed") for step in steps()))
    processes.stop()
    records = live.history()
    judge(live, records, backfilled, expected, declared_at)
    return processes.kills, Counter(r.get("state", r["disposition"]) for r in records)


def judge(live, records, backfilled, expected, declared_at):
    runs = having(records, schedule="past", disposition="admitted")
    assert sorted(run["scheduled_for"] for run in runs) == backfilled
    starts = [line.split()[3] for line in live.lines("notes") if " past@" in line]
    assert starts == sorted(starts)
    assert {name: len(having(records, schedule=name)) for name in expected} == expected
    audit(live, records, [entry["name"] for entry in entries()])
    # A pass may be over before the app first declares its step.
    later = [r for r in records if datetime.fromisoformat(r["scheduled_for"]) > declared_at]
    check_pipeline(live, later, "command0", list(steps()))
    check_pipeline(live, records, "past", PAST_STEPS)
    assert all(having(records, schedule=step["name"], state="completed") for step in PAST_STEPS)
    assert all(r["attempts"] == 2 for r in having(records, schedule="retried", state="completed"))


def test_no_run_is_repeated_lost_or_overlapped_whatever_is_killed(live):
    _, outcomes = wreak_havoc(live, cycles=len(VICTIMS), seed=1)
    assert outcomes["completed"]
    assert outcomes["indeterminate"]
