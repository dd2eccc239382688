"""Jobs that write their own records, and the promises checked against those."""

import json
import sys
from collections import defaultdict
from datetime import datetime

from live import until

# Each job appends "start", several "beat"s and "end", so the file's order is the order in time.
SCRIPT = """
    note() { echo $1 $SCHEDSUP_SESSION $SCHEDSUP_TICKET $SCHEDSUP_SCHEDULE@$SCHEDSUP_SCHEDULED_FOR >> notes; }
    note start
    for beat in $(seq $1); do sleep 0.1; note beat; done
    note end
"""  # noqa: E501
JOBS = """
    import time
    from schedsup_actors.timing.instants import format_instant

    def note(word, run):
        instant = format_instant(round(run.scheduled_for.timestamp() * 1000))
        occurrence = f"{run.schedule}@{instant}"
        with open("notes", "a") as file:
            file.write(f"{word} {run.session} {run.ticket} {occurrence}\\n")

    def work(beats=0, *, run):
        note("start", run)
        for _ in range(beats):
            time.sleep(0.1)
            note("beat", run)
        note("end", run)
"""
# Apart, so that no other job imports asyncio.
SHARED_JOBS = """
    import asyncio
    from jobs import note

    async def work(beats=0, *, run):
        note("start", run)
        for _ in range(beats):
            await asyncio.sleep(0.1)
            note("beat", run)
        note("end", run)
"""
# It declares the entries in its argument, as the state's owner or a standby, until a SIGTERM.
APP = """
    import json, signal, sys
    from schedsup import BackgroundScheduler

    if __name__ == "__main__":
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        with BackgroundScheduler("schedules.toml") as scheduler:
            for keys in json.loads(sys.argv[1]):
                scheduler.add(keys.pop("name"), keys.pop("when", None), **keys)
            print("declared", flush=True)
            signal.pause()
"""
FILES = {"job.sh": SCRIPT, "jobs.py": JOBS, "shared_jobs.py": SHARED_JOBS, "app.py": APP}
STORABLE = ("command", "worker", "shared")


def job(kind, beats=0):
    """The keys of a job that takes notes. `kind` is "command", or a `run_in`."""
    if kind == "command":
        return {"command": ["sh", "job.sh", str(beats)]}
    module = "shared_jobs" if kind == "shared" else "jobs"
    return {"python": f"{module}:work", "run_in": kind} | ({"args": [beats]} if beats else {})


def write_jobs(live):
    for name, text in FILES.items():
        live.write(name, text)


def start_app(live, entries):
    app = live.spawn(sys.executable, "app.py", json.dumps(entries))
    until(lambda: "declared" in app.stdout or app.popen.poll() is not None)
    assert "declared" in app.stdout, app.stderr
    return app


def audit(live, records, periodic, period_s=1):
    """None ran twice, none overlapped in a session, and none of `periodic` lacks a record."""
    notes = [line.split() for line in live.lines("notes")]
    assert notes, "nothing ran"
    check_runs(notes, records)
    check_sessions(notes)
    for name in periodic:
        check_no_occurrence_is_lost([r for r in records if r["schedule"] == name], period_s)


def check_runs(notes, records):
    runs = {r["ticket"]: r for r in records if r["disposition"] == "admitted"}
    starts = [(ticket, occurrence) for word, _, ticket, occurrence in notes if word == "start"]
    assert len({occurrence for _, occurrence in starts}) == len(starts), "started twice"
    for ticket, occurrence in starts:
        assert occurrence == "{schedule}@{scheduled_for}".format(**runs[ticket])
    ended = {ticket for word, _, ticket, _ in notes if word == "end"}
    started = {ticket for ticket, _ in starts}
    for ticket, run in runs.items():
        if run.get("error_code") == "no_declarer":  # its app died between its commit and its start
            assert ticket not in started, run
        else:
            states = ("completed", "indeterminate") if ticket in ended else ("indeterminate",)
            assert run["state"] in states, run


def check_sessions(notes):
    holders = {}
    for word, session, ticket, _ in notes:
        if word == "start":
            holders[session] = ticket
        assert holders[session] == ticket, f"two runs at once in {session}"


def check_no_occurrence_is_lost(records, period_s):
    own = sorted(records, key=lambda record: record["scheduled_for"])
    first, last = (datetime.fromisoformat(own[at]["scheduled_for"]) for at in (0, -1))
    counted = sum(record.get("count", 1) for record in own[:-1])
    assert counted * period_s == (last - first).total_seconds()


def check_pipeline(live, records, root, steps):
    """A step has a record if and only if its upstreams are over, and starts only after that."""
    by_name = defaultdict(dict)
    for record in records:
        own = by_name[record["schedule"]]
        assert own.setdefault(record["scheduled_for"], record) is record, "two records"
    notes = [line.split() for line in live.lines("notes")]
    last_heard = {occurrence: place for place, (*_, occurrence) in enumerate(notes)}
    starts = {note[3]: place for place, note in enumerate(notes) if note[0] == "start"}
    for step in steps:
        name, own = step["name"], by_name[step["name"]]
        assert own.keys() <= by_name[root].keys()
        for instant, first in by_name[root].items():
            upstream = [by_name[each].get(instant) for each in step["after"]]
            states = {r.get("state", r["disposition"]) if r else "queued" for r in upstream}
            assert (instant in own) == states.isdisjoint({"queued", "running"}), (name, instant)
            if record := own.get(instant):
                assert record.get("count", 1) == first.get("count", 1)
                is_met = states == {"completed"} or step.get("after_on") == "done"
                assert is_met == (record["disposition"] != "skipped"), record
            if (start := starts.get(f"{name}@{instant}")) is not None:
                assert all(
                    last_heard.get(f"{each}@{instant}", -1) < start for each in step["after"]
                )
