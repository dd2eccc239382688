"""`schedule run` for past occurrences, with real jobs."""

import os
import pty
import subprocess
import sys
from contextlib import suppress
from datetime import date

from live import until
from schedsup import Client

JOBS = """
    def note(run):
        with open("ran", "a") as file:
            print(repr(run.scheduled_date), run.previous_for.isoformat(), file=file)
"""
YEARLY = {"name": "a", "when": "0 2 1 1 *", "timezone": "Asia/Tokyo", "first_run": "next"}
YEARS = ("--since", "2020-01-01", "--until", "2022-01-01")


def test_with_no_supervisor_it_runs_them_and_then_only_the_failed(live):
    note = "echo $SCHEDSUP_SCHEDULED_DATE $SCHEDSUP_PREVIOUS_FOR >> ran"
    live.configure(YEARLY | {"command": f"{note}; test $(wc -l < ran) -ne 2"})
    listed = live.cli("schedule", "run", "a", *YEARS, "--dry-run")
    assert "2021-01-01 02:00:00 JST" in listed.stdout
    assert live.history() == []
    result = live.cli("schedule", "run", "a", *YEARS, code=1)
    assert "2021-01-01 02:00:00 JST" in result.stdout
    assert "a: 2 of 3 occurrences completed" in result.stderr
    live.cli("schedule", "run", "a", *YEARS, "--failed")
    assert live.lines("ran") == [
        f"{year}-01-01 {year - 2}-12-31T17:00:00.000Z" for year in (2020, 2021, 2022, 2021)
    ]


def test_a_terminal_gets_a_progress_bar(live):
    live.configure(YEARLY | {"command": "true"})
    ours, its = pty.openpty()
    argv, shown = [sys.executable, "-m", "schedsup", "schedule", "run", "a", *YEARS], b""
    with subprocess.Popen(argv, cwd=live.root, stderr=its, env=os.environ | {"TERM": "xterm"}):
        os.close(its)
        with suppress(OSError):  # Linux reports the end so
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    assert b"3/3" in shown


def test_a_client_asks_for_one(live):
    live.write("jobs.py", JOBS)
    live.run(YEARLY | {"python": "jobs:note"})
    with Client(state_dir=live.state_dir) as client:
        first = client.backfill("a", at=date(2020, 1, 1))
    assert first.occurrences == ("2019-12-31T17:00:00.000Z",)
    until(lambda: live.lines("ran") == ["datetime.date(2020, 1, 1) 2018-12-31T17:00:00+00:00"])
