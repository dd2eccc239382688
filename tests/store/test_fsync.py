"""The system calls behind "on disk before it starts", watched with strace."""

import re
import shutil

import pytest

from live import SCHEDSUP

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")

NOTE = "echo $SCHEDSUP_SCHEDULE $SCHEDSUP_SCHEDULED_FOR $SCHEDSUP_TICKET >> ran"
JOBS = [
    {"name": f"job-{number}", "when": "@hourly", "command": NOTE, "session": "one"}
    for number in range(2)
]


def tick(live, hour, *strace):
    tracer = ["strace", "-f", "-qq", "-o", "trace", *strace] if strace else []
    process = live.spawn(*tracer, *SCHEDSUP, "tick", "--now", f"2025-03-01T{hour:02}:00:00Z")
    assert process.wait() == 0, process.stderr


def test_a_ticket_is_written_and_fsynced_before_its_run_is_executed(live):
    live.configure(*JOBS, sessions={"one": {}})
    tick(live, 0)
    tick(live, 1, "-y", "-v", "-s", "5000", "-e", "trace=pwrite64,fsync,fdatasync,execve")

    written, syncing, durable, executed = set(), {}, set(), []
    engine = live.history()[0]["ticket"].partition("-")[0]
    for line in live.lines("trace"):
        thread, call = line.split(maxsplit=1)
        if call.startswith("pwrite64") and "journal.db-wal" in call:
            written |= set(re.findall(rf"(job-\d)(?:(?!job-).)*job-\d(?:(?!job-).)*{engine}", call))
        if re.match(r"f(data)?sync\(.*journal.db-wal", call):
            syncing[thread] = set(written)
        if re.search(r"f(data)?sync.* = 0$", call):
            durable |= syncing.pop(thread, set())
        if call.startswith("execve") and (job := re.search(r"SCHEDSUP_SCHEDULE=(job-\d)", call)):
            executed.append((job[1], job[1] in durable))
    assert executed == [("job-0", True), ("job-1", True)]
