"""A run's process group: ended as a whole, and never mistaken for another's."""

import os
import signal
import subprocess
import sys
import time

import pytest

from live import is_alive, once, until
from schedsup_actors.system.processes import ProcessSet, end_all

# Each process lives for a millisecond. The chain ends by itself, or when `go` is removed.
CHAIN = """
    echo >> "$SCHEDSUP_SCHEDULE.beats"
    [ -e go ] && [ "${1:-0}" -lt 60000 ] || exit
    sh "$0" $((${1:-0} + 1)) &
"""
WATCHDOG = (sys.executable, "-m", "schedsup_actors.worker.lease_watchdog")


@pytest.fixture(autouse=True)
def chain(live):
    live.write("chain.sh", CHAIN)
    go = live.write("go")
    yield
    go.unlink()


def await_chains(live, *names):
    until(lambda: all(len(live.lines(f"{name}.beats")) > 20 for name in names))


def going_on(live, *names):
    before = {name: live.lines(f"{name}.beats") for name in names}
    assert all(before.values())
    time.sleep(0.3)  # there is no condition to poll for: nothing is to happen
    return [name for name in names if live.lines(f"{name}.beats") != before[name]]


def test_a_timeout_ends_a_chain_of_short_processes(live):
    live.write(
        "jobs.py", "import os, time\ndef job():\n os.system('sh chain.sh')\n time.sleep(120)"
    )
    runners = {
        "plain": {"command": "sh chain.sh"},
        "deaf": {"command": "trap '' TERM; env -i SCHEDSUP_SCHEDULE=deaf sh chain.sh"},
        "function": {"python": "jobs:job"},
    }
    entries = (once(name, timeout="2s", **runner) for name, runner in runners.items())
    live.run(*entries, shutdown={"kill_after": "1s"})
    assert {live.ended(name)["error_code"] for name in runners} == {"timeout"}
    assert going_on(live, *runners) == []


@pytest.mark.parametrize("lost", ["worker", "supervisor"])
def test_a_chain_does_not_outlive_the_loss_of_its_launcher(live, lost):
    supervisor = live.run(once("job", command="sh chain.sh"))
    supervisor.expect("run.started")
    await_chains(live, "job")
    [launcher] = supervisor.workers("launcher")
    if lost == "supervisor":
        supervisor.send(signal.SIGSTOP)
    launcher.kill()
    if lost == "supervisor":
        supervisor.kill()
        live.start()
    assert live.ended("job")["error_code"] == f"{lost}_lost"
    assert going_on(live, "job") == []


def test_the_watchdog_ends_a_chain_but_not_what_has_detached(live):
    engine = f"e{os.getpid()}"

    def start(name, command, **variables):
        variables |= {"SCHEDSUP_SCHEDULE": name, "SCHEDSUP_TICKET": f"{engine}-{name}"}
        options = {"cwd": live.folder, "env": live.environment | variables, "process_group": 0}
        return subprocess.Popen(["sh", "-c", command], **options)

    start("job", "sh chain.sh").wait()
    start("left", "sleep 120 & echo $! > pid", SCHEDSUP_DETACHES="1").wait()
    running = start("running", "exec sleep 120", SCHEDSUP_DETACHES="1")
    await_chains(live, "job")
    assert live.spawn(*WATCHDOG, engine, 1, 0, live.folder / "no-list").wait() == 0
    assert going_on(live, "job") == []
    assert (is_alive(live.pid_in("pid")), running.poll()) == (True, -signal.SIGTERM)


def test_a_group_that_is_not_the_runs_gets_no_signal(live):
    ticket = f"e{os.getpid()}-1"
    reused = live.spawn("sh", "-c", "sleep 120 & echo $! > stranger")
    reused.wait()
    host = live.spawn("sh", "-c", f"SCHEDSUP_TICKET={ticket} sleep 120 & echo $! > ours; sleep 120")
    ours = live.pid_in("ours")
    until(lambda: [p for p in live.processes() if p.pid == ours and p.name() == "sleep"])
    end_all([ProcessSet(ticket, former_group=reused.pid)], 1)
    assert [is_alive(pid) for pid in (ours, host.pid, live.pid_in("stranger"))] == [
        False,
        True,
        True,
    ]


def test_a_group_of_zombies_counts_as_empty():
    with subprocess.Popen(["sleep", "120"], process_group=0) as unreaped:
        end_all([ProcessSet(group=unreaped.pid)], 60)
        assert unreaped.wait(0) == -signal.SIGTERM


def test_a_crontab_line_that_ends_in_an_ampersand_leaves_a_job_that_can_print(live):
    job = """
        for i in $(seq 1200); do [ -e print ] || sleep 0.1; done
        seq 100000 && seq 100000 >&2 && echo $$ >> printed
    """
    live.write("job.sh", job)
    live.write("crontab", "* * * * * * * sh job.sh &\n")
    supervisor = live.start("-c", "crontab")
    supervisor.expect("run.finished", nth=2, state="completed")
    launchers = supervisor.workers("launcher")
    supervisor.kill()
    until(lambda: not any(is_alive(launcher.pid) for launcher in launchers))
    live.start("-c", "crontab").stop()
    live.write("print")
    until(lambda: len(live.lines("printed")) >= len(live.history(state="completed")))
