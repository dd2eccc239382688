"""Kill processes in the middle of a staged burst, and judge by what the jobs themselves wrote."""

import random
import time
from collections import Counter
from contextlib import closing
from datetime import datetime

from audit import check_no_occurrence_is_lost, check_runs, check_sessions
from live import SCHEDSUP, having, kill_all, until
from schedsup.state.backup import back_up
from schedsup.state.project import Project
from schedsup_actors.policy.due_queue import MIN_STAGED
from schedsup_actors.store.sqlite import SqliteJournal

MAX_RUNNING = 6
PERIOD_S = 2

# As in `audit`, with the time. The instants are whole seconds, so a command's need be no finer.
COMMAND = """for word in start end; do
    echo $word $SCHEDSUP_SESSION $SCHEDSUP_TICKET $SCHEDSUP_SCHEDULE@$SCHEDSUP_SCHEDULED_FOR \\
        $(date +%s) >> notes
done"""
JOBS = """
    import time

    def note(word, run):
        now_s, occurrence = time.time(), f"{run.schedule}@{run.scheduled_for:%FT%T}.000Z"
        with open("notes", "a") as file:
            file.write(f"{word} {run.session} {run.ticket} {occurrence} {now_s}\\n")

    def work(run):
        note("start", run)
        time.sleep(0.003)
        note("end", run)

    async def work_shared(run):
        work(run)
"""


def start(live):
    live.write("jobs.py", JOBS)
    when = {"when": f"every {PERIOD_S}s", "start": "2026-01-01", "first_run": "next"}
    shared = {"python": "jobs:work_shared", "run_in": "shared"}
    runners = [{"command": COMMAND}, shared, *[{"python": "jobs:work"}] * 6]
    jobs = [{"name": f"job-{n}", **when, **runners[n % 8]} for n in range(MIN_STAGED + 32)]
    return live.run(*jobs, limits={"max_running": MAX_RUNNING})


def staged(state_dir):
    with closing(SqliteJournal.open_to_read(state_dir / "journal.db")) as journal:
        return journal.staged()


def await_staged(live, count):
    """Until that many runs are only in stage logs, and one of them has not ended."""
    deadline_s = time.monotonic() + 60
    while len(runs := staged(live.state_dir)) < count or not any(run.is_open for run in runs):
        assert time.monotonic() < deadline_s, "nothing is staged"
        time.sleep(0.003)


def status(live):
    command = live.spawn(*SCHEDSUP, "status")
    command.wait()
    return command.stdout + command.stderr


def kill_bursts(live, cycles, seed):
    """Returns the kills, and the records' outcomes."""
    supervisor, chance, kills, found = start(live), random.Random(seed), Counter(), Counter()
    for cycle in range(cycles):
        victims = ("supervisor", "workers", "both")[cycle % 3]
        workers = [] if victims == "supervisor" else until(supervisor.workers)
        await_staged(live, chance.choice([1, 20, 60]))
        kills["workers"] += kill_all(workers)
        if victims != "workers":
            supervisor.kill()
            kills["supervisors"] += 1
            found.update(f"found staged and {run.state}" for run in staged(live.state_dir))
            supervisor = live.start()
    supervisor.stop()
    assert not staged(live.state_dir)
    records = live.history()
    judge([line.split() for line in live.lines("notes")], records)
    return kills, found + Counter(record.get("state", record["disposition"]) for record in records)


def judge(notes, records):
    assert notes, "nothing ran"
    for *_, occurrence, at_s in notes:
        instant = datetime.fromisoformat(occurrence.partition("@")[2])
        assert float(at_s) >= instant.timestamp(), f"{occurrence} started early"
    check_runs([note[:-1] for note in notes], records)
    check_sessions([note[:-1] for note in notes])
    for name in {record["schedule"] for record in records}:
        check_no_occurrence_is_lost(having(records, schedule=name), PERIOD_S)
    in_doubt = having(records, error_code="supervisor_lost")
    by_engine = Counter(record["ticket"].partition("-")[0] for record in in_doubt)
    assert all(count <= MAX_RUNNING for count in by_engine.values()), by_engine


def test_no_staged_run_is_early_repeated_or_lost_whatever_is_killed(live):
    _, outcomes = kill_bursts(live, cycles=3, seed=0)
    assert outcomes["found staged and completed"]
    assert outcomes["indeterminate"]


def test_status_and_a_backup_know_of_the_runs_that_a_crash_left_staged(live):
    left = []
    while not any(run.is_open for run in left):
        supervisor = start(live)
        await_staged(live, 1)
        supervisor.kill()
        left = staged(live.state_dir)
    assert f"lacks {len(left)} of a burst's runs" in status(live)

    back_up(Project(live.config, live.state_dir), copy := live.folder / "copy")
    states = [(run.id, "indeterminate" if run.is_open else "completed") for run in left]
    assert [(run.id, run.state) for run in staged(copy)] == states
