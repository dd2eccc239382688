"""The system calls behind "on disk before it starts", watched and failed with strace."""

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
    return process.wait(), process.stderr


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


@pytest.mark.parametrize(
    ("call", "error"), [("pwrite64", "ENOSPC"), ("pwrite64", "EIO"), ("fdatasync", "EIO")]
)
def test_a_failed_write_repeats_and_loses_nothing(live, call, error):
    """Each hour a later fsync, or every third write, fails, and then a sound tick follows."""
    live.configure(*JOBS, sessions={"one": {}})
    tick(live, 0)
    wal, stride = live.state_dir / "journal.db-wal", 1 if call == "fdatasync" else 3
    for hour in range(1, 24):
        inject = f"inject={call}:error={error}:when={1 + (hour - 1) * stride}"
        code, said = tick(live, hour, "-P", wal, "-e", f"trace={call}", "-e", inject)
        if not any("INJECTED" in line for line in live.lines("trace")):
            break
        assert code == 0 or (code == 1 and said.startswith("Error: the journal")), said
        assert tick(live, hour) == (0, "")
    else:
        pytest.fail("there are more writes than were tried")

    assert hour > 3
    records, ran = live.history(), [line.split() for line in live.lines("ran")]
    assert len(records) == len({(r["schedule"], r["scheduled_for"]) for r in records}) == 2 * hour
    assert len(ran) == len({(name, instant) for name, instant, _ in ran})
    tickets = {ticket for _, _, ticket in ran}
    assert tickets <= {record["ticket"] for record in records}
    assert all(r["state"] == "indeterminate" or r["ticket"] in tickets for r in records)
