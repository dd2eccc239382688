"""Kill processes at random, then compare the journal with what the jobs themselves wrote."""

import random
import time
from collections import Counter
from contextlib import suppress
from datetime import date, timedelta

import psutil

from audit import audit, check_pipeline, write_jobs
from live import ask, every_second, having, until
from schedsup.service.entries import EntryBatch
from schedsup.service.views import RunRequest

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


def entries():
    for lane, beats in (("left", 2), ("right", 6), (None, 0), (None, 15)):
        keys = {"session": lane} if lane else {}
        yield every_second(f"command{beats}", command=["sh", "job.sh", str(beats)], **keys)
        yield every_second(f"python{beats}", python="jobs:work", args=[beats], **keys)


def steps():
    """A diamond, and a chain below it, after one of the entries."""
    for name, after, keys in (
        ("fan1", ["command0"], {"command": ["sh", "job.sh", "1"]}),
        ("fan2", ["command0"], {"python": "jobs:work", "args": [2]}),
        ("join", ["fan1", "fan2"], {"command": ["sh", "job.sh", "1"]}),
        ("last", ["join"], {"command": ["sh", "job.sh", "0"], "after_on": "done"}),
    ):
        yield {"name": name, "after": after, **keys}


def edit_stored_entries(live, cycle):
    """Of three one-shots, one stays, one is brought nearer, and one is deleted."""

    def due(word, when):
        return {"name": f"{word}{cycle}", "when": when, "command": ["sh", "job.sh", "1"]}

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


def wreak_havoc(live, cycles, seed):
    write_jobs(live)
    supervisor = live.run(*entries(), *steps(), PAST, PAST_STEP, sessions={"left": {}, "right": {}})
    chance = random.Random(seed)
    expected = {}  # how many records each stored entry is to have
    backfilled = []
    for cycle in range(cycles):
        backfilled += backfill(live, cycle)
        expected |= {f"kept{cycle}": 1, f"moved{cycle}": 1}
        expected[f"deleted{cycle}"] = edit_stored_entries(live, cycle)
        time.sleep(chance.uniform(0, 1.5))
        victims, share = chance.choice(["supervisor", "workers", "both"]), chance.choice([0.5, 1])
        workers = [] if victims == "supervisor" else supervisor.workers()
        for worker in workers[: round(share * len(workers))]:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        if victims != "workers":
            supervisor.kill()
            supervisor = live.start()
    supervisor.expect("run.finished", state="completed")
    until(lambda: not ask(live.state_dir, "entries"))
    until(lambda: not live.history("past", disposition="queued"))
    until(lambda: count_over(live, "retried") == len(backfilled))
    supervisor.stop()
    records = live.history()
    runs = live.history("past", disposition="admitted")
    assert sorted(run["scheduled_for"] for run in runs) == backfilled
    starts = [line.split()[3] for line in live.lines("notes") if " past@" in line]
    assert starts == sorted(starts)
    assert {name: len(having(records, schedule=name)) for name in expected} == expected
    audit(live, records, [entry["name"] for entry in entries()])
    check_pipeline(live, records, "command0", list(steps()))
    check_pipeline(live, records, "past", [PAST_STEP])
    assert all(r["attempts"] == 2 for r in having(records, schedule="retried", state="completed"))
    return Counter(record.get("state", record["disposition"]) for record in records)


def test_no_run_is_repeated_lost_or_overlapped_whatever_is_killed(live):
    outcomes = wreak_havoc(live, cycles=8, seed=1)
    assert outcomes["completed"]
    assert outcomes["indeterminate"]
