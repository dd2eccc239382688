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


def test_steps_follow_with_their_roots_dates_unless_it_is_only(live):
    note = "echo $SCHEDSUP_SCHEDULE $SCHEDSUP_SCHEDULED_DATE $SCHEDSUP_PREVIOUS_FOR >> ran"
    live.configure(
        YEARLY | {"command": note},
        {"name": "b", "after": "a", "command": note},
        {"name": "c", "after": "b", "command": f"sleep 0.2; {note}"},
        {"name": "cleanup", "after": "b", "after_on": "failure", "command": note},
    )
    assert "c: 3 of 3 occurrences completed" in live.cli("schedule", "run", "a", *YEARS).stderr
    live.cli("schedule", "run", "b", *YEARS, "--only")
    days = [f"{year}-01-01 {year - 2}-12-31T17:00:00.000Z" for year in (2020, 2021, 2022)]
    for name, times in (("a", 1), ("b", 2), ("c", 1)):
        assert [line[2:] for line in live.lines("ran") if line[0] == name] == days * times


def test_a_terminal_gets_a_progress_bar(live):
    live.configure(YEARLY | {"command": "true"})
    ours, its = pty.openpty()
    argv, shown = [sys.executable, "-m", "schedsup", "schedule", "run", "a", *YEARS], b""
    with subprocess.Popen(
        argv, cwd=live.folder, stderr=its, env=live.environment | {"TERM": "xterm"}
    ):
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


def test_failed_says_what_to_run_where_only_a_later_step_failed(live):
    fails_in = 'test "$SCHEDSUP_SCHEDULED_DATE" != {}-01-01'.format
    live.configure(
        YEARLY | {"command": fails_in(2020)},
        {"name": "b", "after": "a", "command": f"test -e mended || {fails_in(2021)}"},
        {"name": "c", "after": "b", "command": "echo $SCHEDSUP_SCHEDULED_DATE >> ran"},
        {"name": "cleanup", "after": "b", "after_on": "failure", "command": "true"},
    )
    said = live.cli("schedule", "run", "a", *YEARS, "--failed", code=1).stderr
    [advice] = [line.split() for line in said.splitlines() if line.startswith("  schedsup")]
    live.write("mended", "")
    live.cli(*advice[1:])
    assert live.lines("ran") == ["2022-01-01", "2021-01-01"]
