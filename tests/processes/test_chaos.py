"""Kill processes at random, then compare the journal with what the jobs themselves wrote."""

import random
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime

import psutil

from live import every_second

# Each job appends "start", several "beat"s and "end", so the file's order is the order in time.
SCRIPT = """
    note() { echo $1 $SCHEDSUP_SESSION $SCHEDSUP_TICKET $SCHEDSUP_SCHEDULE@$SCHEDSUP_SCHEDULED_FOR >> notes; }
    note start
    for beat in $(seq $1); do sleep 0.1; note beat; done
    note end
"""  # noqa: E501
JOBS = """
    import os, time

    def note(word, run):
        occurrence = run.schedule + "@" + os.environ["SCHEDSUP_SCHEDULED_FOR"]
        with open("notes", "a") as file:
            file.write(f"{word} {run.session} {run.ticket} {occurrence}\\n")

    def work(beats, run):
        note("start", run)
        for _ in range(beats):
            time.sleep(0.1)
            note("beat", run)
        note("end", run)
"""


def entries():
    for lane, beats in (("left", 2), ("right", 6), (None, 0), (None, 15)):
        keys = {"session": lane} if lane else {}
        yield every_second(f"command{beats}", command=["sh", "job.sh", str(beats)], **keys)
        yield every_second(f"python{beats}", python="jobs:work", args=[beats], **keys)


def wreak_havoc(live, cycles, seed):
    live.write("job.sh", SCRIPT)
    live.write("jobs.py", JOBS)
    supervisor = live.run(*entries(), sessions={"left": {}, "right": {}})
    chance = random.Random(seed)
    for _ in range(cycles):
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
    supervisor.stop()
    notes, records = [line.split() for line in live.lines("notes")], live.history()
    check_runs(notes, records)
    check_sessions(notes)
    check_no_occurrence_is_lost(records)
    return Counter(record.get("state", record["disposition"]) for record in records)


def check_runs(notes, records):
    runs = {r["ticket"]: r for r in records if r["disposition"] == "admitted"}
    starts = [(ticket, occurrence) for word, _, ticket, occurrence in notes if word == "start"]
    assert max(Counter(occurrence for _, occurrence in starts).values()) == 1
    for ticket, occurrence in starts:
        assert occurrence == "{schedule}@{scheduled_for}".format(**runs[ticket])
    ended = {ticket for word, _, ticket, _ in notes if word == "end"}
    for ticket, run in runs.items():
        assert run["state"] in (
            ("completed", "indeterminate") if ticket in ended else ("indeterminate",)
        )


def check_sessions(notes):
    holders = {}
    for word, session, ticket, _ in notes:
        if word == "start":
            holders[session] = ticket
        assert holders[session] == ticket, f"two runs at once in {session}"


def check_no_occurrence_is_lost(records):
    for entry in entries():
        own = [record for record in records if record["schedule"] == entry["name"]]
        own.sort(key=lambda record: record["scheduled_for"])
        first, last = (datetime.fromisoformat(own[at]["scheduled_for"]) for at in (0, -1))
        assert sum(record.get("count", 1) for record in own[:-1]) == (last - first).total_seconds()


def test_no_run_is_repeated_lost_or_overlapped_whatever_is_killed(live):
    outcomes = wreak_havoc(live, cycles=8, seed=1)
    assert outcomes["completed"]
    assert outcomes["indeterminate"]
