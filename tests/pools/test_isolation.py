"""What one command, or one worker, must not do to the runs beside it."""

import fcntl
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from live import SCHEDSUP, every_second, is_alive, once, until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")


@contextmanager
def leased(*paths):
    """Whoever opens one of these files waits, as on a dead mount."""
    before = signal.signal(signal.SIGIO, signal.SIG_IGN)
    descriptors = [os.open(path, os.O_RDONLY) for path in paths]
    try:
        for descriptor in descriptors:
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
        signal.signal(signal.SIGIO, before)


def script(live, name):
    path = live.write(name, f'#!/bin/sh\necho "$SCHEDSUP_SCHEDULE" >> {name}.ran\n')
    path.chmod(0o700)
    return path


@linux_only
def test_a_start_that_blocks_holds_up_no_other_and_can_time_out(live):
    with leased(script(live, "patient"), script(live, "hasty")):
        supervisor = live.run(
            once("patient", command=["./patient"]),
            once("hasty", command=["./hasty"], timeout="1s"),
            once("other", command="echo $SCHEDSUP_SCHEDULE > other"),
        )
        assert live.ended("other")["state"] == "completed"
        assert live.ended("hasty")["error_code"] == "timeout"
        assert [run["state"] for run in live.history("patient")] == ["running"]
    assert live.ended("patient")["state"] == "completed"
    assert [live.lines(name) for name in ("patient.ran", "hasty.ran", "other")] == [
        ["patient"],
        [],
        ["other"],
    ]
    assert supervisor.events("actor.restarted") == []


@linux_only
def test_a_blocked_start_outlives_neither_its_launcher_nor_a_stop(live):
    with leased(script(live, "job")):
        supervisor = live.run(every_second("job", command=["./job"]), shutdown={"drain": "0s"})
        supervisor.expect("run.started")
        [launcher] = supervisor.workers("launcher")
        [fork] = until(launcher.children)
        launcher.kill()
        assert live.ended("job")["error_code"] == "worker_lost"
        assert not is_alive(fork.pid)
        supervisor.expect("run.started", nth=2)
        supervisor.stop()
        assert live.ended("job", 2)["error_code"] == "shutdown"
        assert live.processes() == []
    assert live.lines("job.ran") == []


def test_stopped_workers_are_passed_over_shown_in_health_and_replaced(live, hook):
    supervisor = live.run(
        once("long", command="echo $$ > pid; exec sleep 120"),
        every_second("tick", command="echo $SCHEDSUP_TICKET >> ticks"),
        every_second("post", url=hook.url),
    )
    pid = live.pid_in("pid")
    live.ended("tick"), live.ended("post")
    stopped = [*supervisor.workers("launcher"), *supervisor.workers("caller")]
    for worker in stopped:
        worker.suspend()

    def health():
        command = live.spawn(*SCHEDSUP, "health")
        return command.wait() and command.stdout + command.stderr

    assert "worker does not answer" in until(health)
    assert live.ended("long")["error_code"] == "worker_lost"
    assert not is_alive(pid)
    until(lambda: not any(is_alive(worker.pid) for worker in stopped))
    until(lambda: not health())
    for name in ("tick", "post"):
        assert live.ended(name, len(live.history(name, disposition="admitted")) + 1)
    assert len(set(live.lines("ticks"))) == len(live.lines("ticks"))


def test_what_a_stopped_launcher_has_not_read_runs_once_and_elsewhere(live):
    supervisor = live.run(once("job", first_run="next", command="echo $PPID >> ran"))
    [launcher] = supervisor.workers("launcher")
    launcher.suspend()
    live.cli("schedule", "run", "job")
    assert live.ended("job")["state"] == "completed"
    if is_alive(launcher.pid):
        launcher.resume()
    supervisor.stop()
    [parent] = live.lines("ran")
    assert int(parent) != launcher.pid


def test_a_flood_slows_only_the_job_that_floods(live):
    steady = "for i in $(seq 100); do head -c 20000 /dev/zero | tr '\\0' x; echo; done"
    live.configure(
        once("flood", command="yes | head -c 100000000"),
        once("steady", command=steady, timeout="15s"),
    )
    supervisor = live.spawn(*SCHEDSUP, "run", stdout=subprocess.DEVNULL)
    until((live.state_dir / "output").exists)
    until(lambda: any((live.state_dir / "output").iterdir()))
    assert live.ended("steady")["state"] == "completed"
    assert [run["state"] for run in live.history("flood")] == ["running"]
    supervisor.kill()


def test_lines_stay_whole_and_in_order_across_the_two_streams(live):
    numbers = [str(number) for number in range(1, 20001)]
    commands = {
        "out-first": ("seq 20000; echo last >&2", [*numbers, "last"]),
        "err-first": ("seq 20000 >&2; echo last", [*numbers, "last"]),
        "around": ("echo first >&2; seq 20000", ["first", *numbers]),
        "short": ("echo first >&2; echo last", ["first", "last"]),
    }
    supervisor = live.run(
        *(once(name, command=command) for name, (command, _) in commands.items()),
        once("both", command="seq 20000 >&2 & seq 20000; wait"),
        once("unended", command="printf half; echo oops >&2; exec sleep 120"),
    )
    for name, (_, lines) in commands.items():
        supervisor.expect("run.finished", schedule=name)
        assert [e["line"] for e in supervisor.events("run.output", schedule=name)] == lines
        assert live.cli("logs", name).stdout.splitlines() == lines
    live.ended("both")
    assert sorted(live.cli("logs", "both").stdout.splitlines()) == sorted(numbers * 2)
    until(lambda: live.cli("logs", "unended").stdout == "half\noops\n")


@linux_only
def test_at_the_limit_on_processes_timeouts_still_end_their_runs(live, open_tmp_path, open_python):
    """The limit counts all of a user's processes, so the supervisor gets a user of its own."""
    user = 200_000 + os.getpid()
    entries = (every_second(f"job{n}", command=["sleep", "30"], timeout="1s") for n in range(30))
    live.configure(*entries)
    config = open_tmp_path / live.config.name
    config.write_text(live.config.read_text())
    os.chown(open_tmp_path, user, user)
    limited = ("prlimit", "--nproc=20", open_python, "-m", "schedsup", "run")
    supervisor = live.spawn(*limited, cwd=open_tmp_path, user=user, group=user, extra_groups=[])
    supervisor.expect("run.finished", nth=30, error_code="timeout")
    supervisor.stop()
    ends = {event.get("error_code") for event in supervisor.events("run.finished")}
    assert ends == {"timeout", "spawn_failed"}
    assert (supervisor.events("actor.restarted"), supervisor.stderr) == ([], "")
