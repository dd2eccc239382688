import json
import resource
import subprocess
from functools import partial

import psutil
import pytest

from live import SCHEDSUP, every_second, once, until

MIB = 1024 * 1024


def limit(kind, most):
    return partial(resource.setrlimit, kind, (most, most))


def test_a_100_mb_line_that_nobody_reads_costs_bounded_memory_and_is_counted(live):
    flood = once("flood", command="head -c 100000000 /dev/zero | tr '\\0' x")
    live.configure(flood, every_second("tick", command="true"))
    supervisor = live.spawn(*SCHEDSUP, "run", stdout=subprocess.PIPE)
    assert live.ended("flood")["state"] == "completed"
    assert len(live.history("tick", state="completed")) >= 2
    [launcher] = supervisor.workers("launcher")
    assert launcher.memory_info().rss < 80 * MIB
    assert psutil.Process(supervisor.pid).memory_info().rss < 250 * MIB
    assert live.cli("logs", "flood").stdout == "x" * MIB
    with supervisor.popen.stdout as log:
        dropped = next(line for line in log if b"log.dropped" in line)
    assert json.loads(dropped)["count"] > 0


def test_invalid_utf8_and_two_full_pipes_are_taken_in(live):
    supervisor = live.run(
        once("bytes", command="printf 'a\\377b\\r\\n'"),
        once("both", command="seq 20000 >&2 & seq 20000; wait"),
    )
    assert supervisor.expect("run.output", schedule="bytes")["line"] == "a\ufffdb"
    supervisor.expect("run.finished", schedule="both", state="completed")
    for stream in ("stdout", "stderr"):
        events = supervisor.events("run.output", schedule="both", stream=stream)
        assert [int(event["line"]) for event in events] == list(range(1, 20001))


def test_5000_commands_at_once_all_run_with_1024_descriptors(live):
    live.configure(*(once(f"job{n}", command=f"echo {n} >> ran") for n in range(5000)))
    supervisor = live.start(preexec_fn=limit(resource.RLIMIT_NOFILE, 1024))
    until(lambda: len(live.lines("ran")) >= 5000)
    supervisor.stop()
    assert sorted(map(int, live.lines("ran"))) == list(range(5000))
    assert len(live.history(state="completed")) == 5000


def test_python_runs_wait_for_the_workers_that_64_descriptors_allow(live):
    live.write(
        "jobs.py", "import os, time\ndef hold():\n while not os.path.exists('go'): time.sleep(0.1)"
    )
    holding = (once(f"job{number}", python="jobs:hold") for number in range(20))
    live.configure(once("long", command="sleep 999"), *holding)
    supervisor = live.start(preexec_fn=limit(resource.RLIMIT_NOFILE, 64))
    assert "Too many open files" in supervisor.expect("actor.restarted")["error"]
    live.write("go")
    assert {live.ended(f"job{number}")["state"] for number in range(20)} == {"completed"}
    assert [run["state"] for run in live.history("long")] == ["running"]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux has prlimit")
@pytest.mark.parametrize("kind", ["launcher", "python"])
def test_a_run_for_which_no_worker_can_start_fails_and_may_be_retried(live, kind):
    hold = "until [ -e go ]; do sleep 0.05; done"
    runners = [{"python": "os:system", "args": [hold]}, {"command": hold}]
    first, second = runners if kind == "launcher" else reversed(runners)
    supervisor = live.run(
        once("ahead", session="lane", **first),
        once("job", session="lane", retries=9, **second),
        sessions={"lane": {}},
    )
    supervisor.expect("run.started", schedule="ahead")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.prlimit(supervisor.pid, resource.RLIMIT_NOFILE, (8, limits[1]))
    [idle] = supervisor.workers(kind)
    idle.kill()
    supervisor.expect("actor.restarted", nth=2, actor=kind)  # it died, and none took its place
    live.write("go")
    supervisor.expect("run.retrying", error_code="spawn_failed")
    resource.prlimit(supervisor.pid, resource.RLIMIT_NOFILE, limits)
    assert [live.ended(name)["state"] for name in ("ahead", "job")] == ["completed"] * 2


def test_a_crash_under_10000_long_jobs_loses_only_those_that_were_running(live):
    entries = (once(f"job{number}", command=["sleep", "999"]) for number in range(10_000))
    supervisor = live.run(*entries, limits={"max_running": 20})
    supervisor.expect("trigger.queued", nth=9980)
    supervisor.kill()
    live.start().expect("run.started", nth=20)
    states = [record.get("state", record["disposition"]) for record in live.history()]
    counts = {state: states.count(state) for state in set(states)}
    assert counts == {"indeterminate": 20, "running": 20, "queued": 9960}


def test_on_a_full_disk_nothing_starts_unrecorded(live):
    command = "echo $SCHEDSUP_TICKET >> ran"
    live.configure(
        once("long", command="sleep 999"),
        *(every_second(f"job{n}", command=command) for n in range(20)),
    )
    full = limit(resource.RLIMIT_FSIZE, 200_000)
    supervisor = live.spawn(*SCHEDSUP, "run", preexec_fn=full, stdout=subprocess.DEVNULL)
    assert supervisor.wait() == 1
    assert "journal.db" in supervisor.stderr
    assert "Traceback" not in supervisor.stderr
    assert live.processes() == []
    assert set() < set(live.lines("ran")) <= {record.get("ticket") for record in live.history()}
    live.start()
    assert live.ended("long")["state"] == "indeterminate"


@pytest.mark.parametrize("kept_bytes", [0, 4096], ids=["emptied", "overwritten"])
def test_a_damaged_journal_is_reported_and_kept(live, kept_bytes):
    live.run().stop()
    journal = live.state_dir / "journal.db"
    damaged = journal.read_bytes()[:kept_bytes] + b"junk" * 10 * kept_bytes
    journal.write_bytes(damaged)
    live.configure(once("job", command="echo >> ran"))
    error = live.cli("run", code=1).stderr
    assert "damaged" in error
    assert "Traceback" not in error
    assert journal.read_bytes() == damaged
    assert live.lines("ran") == []


@pytest.mark.parametrize("run_in", ["worker", "shared"])
def test_a_run_that_no_worker_has_yet_follows_a_disable(live, run_in):
    live.write("jobs.py", "async def job():\n    open('ran', 'w')")
    (live.folder / "hooks").mkdir()
    live.write("hooks/sitecustomize.py", "import time; time.sleep(60)")
    env = {"PYTHONPATH": str(live.folder / "hooks")}
    supervisor = live.run(once("job", python="jobs:job", run_in=run_in, env=env))
    until(lambda: live.history("job", state="running"))
    live.cli("schedule", "disable", "job")
    assert [(r["disposition"], r["reason"]) for r in live.history("job")] == [
        ("skipped", "disabled")
    ]
    assert not (live.folder / "ran").exists()
    for worker in supervisor.workers():
        worker.kill()
