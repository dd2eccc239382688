"""The system calls behind "on disk before it starts", watched with strace."""

import re
import shutil

import psutil
import pytest

from live import SCHEDSUP, until
from schedsup_actors.model.records import STAGE_LOG
from schedsup_actors.policy.due_queue import MIN_STAGED

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")

STRACE = ("strace", "-f", "-qq", "-o", "trace")
WRITES = ("-y", "-v", "-s", "5000", "-e", "trace=pwrite64,fsync,fdatasync,execve")
NOTE = "echo $SCHEDSUP_SCHEDULE $SCHEDSUP_SCHEDULED_FOR $SCHEDSUP_TICKET >> ran"
JOBS = [
    {"name": f"job-{number}", "when": "@hourly", "command": NOTE, "session": "one"}
    for number in range(2)
]


def tick(live, hour, *strace):
    tracer = [*STRACE, *strace] if strace else []
    process = live.spawn(*tracer, *SCHEDSUP, "tick", "--now", f"2025-03-01T{hour:02}:00:00Z")
    assert process.wait() == 0, process.stderr


def executions(live, page=""):
    """Each job in turn, and whether its record had been fsynced, in a page with this text."""
    written, syncing, durable = set(), {}, set()
    engine = live.history(disposition="admitted")[0]["ticket"].partition("-")[0]
    for line in live.lines("trace"):
        thread, call = line.split(maxsplit=1)
        if call.startswith("pwrite64") and "journal.db-wal" in call and page in call:
            record = rf"(job-\d+)(?:(?!job-).)*job-\d(?:(?!job-).)*{engine}"
            written |= set(re.findall(record, call))
        if re.match(r"f(data)?sync\(.*journal.db-wal", call):
            syncing[thread] = set(written)
        if re.search(r"f(data)?sync.* = 0$", call):
            durable |= syncing.pop(thread, set())
        if call.startswith("execve") and (job := re.search(r"SCHEDSUP_SCHEDULE=(job-\d+)", call)):
            yield job[1], job[1] in durable


def test_a_ticket_is_written_and_fsynced_before_its_run_is_executed(live):
    live.configure(*JOBS, sessions={"one": {}})
    tick(live, 0)
    tick(live, 1, *WRITES)
    assert list(executions(live)) == [("job-0", True), ("job-1", True)]


def test_a_stage_log_is_written_and_fsynced_before_its_runs_are_executed(live):
    keys = {"when": "every 2s", "first_run": "next", "command": NOTE}
    burst = [{"name": f"job-{n}", **keys} for n in range(MIN_STAGED)]
    live.configure(*burst, limits={"max_running": 4})
    tracer = live.spawn(*STRACE, "--seccomp-bpf", *WRITES, *SCHEDSUP, "run")
    until(lambda: len(live.lines("ran")) >= 4)
    psutil.Process(tracer.pid).children()[0].terminate()
    assert tracer.wait() == 0
    assert [is_durable for _, is_durable in executions(live, STAGE_LOG)][:4] == [True] * 4
