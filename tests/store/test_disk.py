"""A full disk, or an I/O error, at one write after another. `bench/disk.py` leaves none out."""

import errno
import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import pytest

from audit import check_pipeline, check_runs, job, write_jobs
from live import SCHEDSUP, having

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="a C compiler is not installed")

MAX_WRITES = 500
# How the writes fail, and how many of them after the first: a full disk stays full.
FAULTS = {"full": (errno.ENOSPC, 10**9), "error": (errno.EIO, 0)}

NOTE = "echo $SCHEDSUP_SCHEDULE $SCHEDSUP_TICKET | tee -a ran"
JOBS = [{"name": name, "when": "@hourly", "command": NOTE, "session": "one"} for name in "ab"]
RESOURCE = {"sessionRef": "one", "cron": "0 9 * * *", "prompt": "Review."}
ROOT = {"name": "root", "when": "@hourly", **job("command")}
STEPS = [
    {"name": "worker", "after": ["root"], **job("worker")},
    {"name": "shared", "after": ["worker"], "after_on": "done", **job("shared")},
]
# It owns the state until its function has run, or its scheduler logs that it has failed.
OWNER = """
    import io, logging, sys, time
    from schedsup import BackgroundScheduler, SchedsupError

    logging.basicConfig(stream=(log := io.StringIO()))
    try:
        with BackgroundScheduler(state_dir=".schedsup") as scheduler:
            scheduler.add("app", "every 300d", python="jobs:work", args=[0], run_in="app")
            while "scheduler.failed" not in log.getvalue():
                if any(r.state not in (None, "running") for r in scheduler.history("app")):
                    break
                time.sleep(0.02)
    except SchedsupError as error:
        sys.exit(str(error))
"""


def tick(hour):
    return *SCHEDSUP, "tick", "--now", f"2025-03-01T{hour:02}:00:00Z"


def succeed(live, argv):
    process = live.spawn(*argv)
    assert process.wait() == 0, process.stdout + process.stderr


def judge_runs(live, _code):
    succeed(live, tick(1))
    records, ran = live.history(), [line.split() for line in live.lines("ran")]
    assert sorted(record["schedule"] for record in records) == ["a", "b"]
    for record in records:
        tickets = [ticket for name, ticket in ran if name == record["schedule"]]
        assert record["state"] in ("completed", "indeterminate")
        assert tickets == [record["ticket"]] or (record["state"], tickets) == ("indeterminate", [])


def judge_resource(live, code):
    succeed(live, tick(0))
    if not having(live.json("schedule", "list"), name="new"):
        assert code != 0, "it was acknowledged, and then lost"
        succeed(live, CREATE)
    stored = json.loads((live.state_dir / "schedules/v1/new.json").read_text())
    assert RESOURCE.items() <= stored["resource"].items()


def judge_notes(live, names):
    """Each of these has one run. Returns the records."""
    records, notes = live.history(), [line.split() for line in live.lines("notes")]
    assert sorted(r["schedule"] for r in having(records, disposition="admitted")) == sorted(names)
    check_runs(notes, records)
    return records


def judge_storing(live, code):
    if not having(live.json("schedule", "list"), name="stored"):
        assert code != 0, "it was acknowledged, and then lost"
        succeed(live, STORE)
    judge_one_shot(live, code)


def judge_one_shot(live, _code):
    succeed(live, tick(1))
    judge_notes(live, ["stored"])
    assert not having(live.json("schedule", "list"), name="stored")


def judge_pipeline(live, _code, passes=1):
    succeed(live, tick(1))
    records = live.history()
    check_runs([line.split() for line in live.lines("notes")], records)
    check_pipeline(live, records, "root", STEPS)
    assert len(having(records, schedule="root", disposition="admitted")) == passes
    assert len(having(records, schedule="shared", disposition="admitted")) == passes
    assert not having(records, disposition="queued")


def judge_backfill(live, code):
    """It is accepted whole or not at all."""
    succeed(live, tick(1))
    if not live.history():
        assert code != 0, "it was acknowledged, and then lost"
        succeed(live, BACKFILL)
    judge_pipeline(live, code, passes=2)


def judge_app(live, _code):
    succeed(live, OWN)
    judge_notes(live, ["app"])


class Scene(NamedTuple):
    entries: list
    before: tuple | None  # the command that makes the state
    command: tuple  # its writes fail
    judge: Callable  # of what is left
    first_run: str = "next"
    stride: int = 29  # between the writes that the suite fails


CREATE = (*SCHEDSUP, "schedule", "create", "new", "--file", "new.json")
STORE = (*SCHEDSUP, "schedule", "add", "stored", "--stored", "--when", "at 2025-03-01T01:00:00Z")
STORE += ("--command", "sh job.sh 0")
BACKFILL = (*SCHEDSUP, "schedule", "run", "root", "--since", "2024-01-01", "--until", "2024-01-02")
OWN = (sys.executable, "owner.py")
SCENES = {
    "the first start": Scene(JOBS, None, tick(1), judge_runs, first_run="now"),
    "two runs": Scene(JOBS, tick(0), tick(1), judge_runs),
    "an edit": Scene(JOBS, tick(0), CREATE, judge_resource, stride=17),
    "storing an entry": Scene([], tick(0), STORE, judge_storing, stride=17),
    "a stored one-shot": Scene([], STORE, tick(1), judge_one_shot),
    "a pipeline": Scene([ROOT, *STEPS], tick(0), tick(1), judge_pipeline, stride=47),
    "a backfill": Scene(
        [ROOT | {"when": "0 9 * * *"}, *STEPS], tick(0), BACKFILL, judge_backfill, stride=79
    ),
    "a run in the app": Scene([], tick(0), OWN, judge_app),
}


def fail_writes(live, scene, fault, first=1, stride=1):
    """Each time from the same state. Returns how many writes were tried."""
    (entries, before, command, judge, first_run, _), (code, more) = SCENES[scene], FAULTS[fault]
    shim, tally, clean = (live.folder / name for name in ("disk.so", "tally", "clean"))
    source = Path(__file__).with_name("failing_disk.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, source, "-ldl"], check=True)
    live.fork_with(LD_PRELOAD=str(shim))
    live.configure(
        *entries, defaults={"first_run": first_run}, sessions={"one": {"command": "cat"}}
    )
    write_jobs(live)
    live.write("owner.py", OWNER)
    live.write("new.json", json.dumps(RESOURCE)).chmod(0o600)
    if before:
        succeed(live, before)
        live.state_dir.rename(clean)

    for tried, number in enumerate(range(first, MAX_WRITES, stride)):
        shutil.rmtree(live.state_dir, ignore_errors=True)
        if before:
            shutil.copytree(clean, live.state_dir)
        for name in ("ran", "notes", "tally"):
            live.write(name)
        disk = {"FOLDER": live.state_dir, "TALLY": tally, "ERRNO": code}
        disk |= {"FIRST": number, "LAST": number + more}
        env = {f"DISK_{name}": str(value) for name, value in disk.items()}
        process = live.spawn(*command, env=env | {"LD_PRELOAD": str(shim)})
        exit_code, said = process.wait(), process.stdout + process.stderr
        if tally.stat().st_size < number:
            assert exit_code == 0, said
            return tried
        try:
            assert "Traceback" not in said
            assert exit_code == 0 or (exit_code == 1 and str(live.state_dir) in said)
            judge(live, exit_code)
            assert (live.state_dir / ".gitignore").read_text() == "*\n"
        except (AssertionError, OSError) as error:
            error.add_note(f"{scene}: write {number} failed ({fault}), and it said: {said}")
            raise
    pytest.fail("the writes never end")


@pytest.mark.parametrize(("scene", "fault"), [*zip(SCENES, cycle(FAULTS))])
def test_a_failed_write_is_reported_and_nothing_is_repeated_or_lost(live, scene, fault):
    assert fail_writes(live, scene, fault, first=7, stride=SCENES[scene].stride) >= 2
