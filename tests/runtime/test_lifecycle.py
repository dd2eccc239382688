import os
import signal
import time
from datetime import UTC, datetime, timedelta

import pytest

from live import SCHEDSUP, every_second, is_alive, once, until

HOLD = "echo $$ > pid; until [ -e release ]; do sleep 0.05; done"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGQUIT])
def test_a_stop_lets_runs_finish_and_what_waits_survives_it(live, number):
    supervisor = live.run(
        once("backup", session="lane", command=HOLD),
        once("next", session="lane", command="true"),
        sessions={"lane": {}},
    )
    supervisor.expect("trigger.queued", schedule="next")
    live.pid_in("pid")
    supervisor.send(number)
    assert supervisor.expect("stopping")["awaiting"] == ["backup"]
    live.write("release")
    assert supervisor.wait() == 0
    assert supervisor.events("stopped")
    assert live.processes() == []
    assert [r.get("state", r["disposition"]) for r in live.history()] == ["completed", "queued"]
    live.start()
    assert live.ended("next")["state"] == "completed"


@pytest.mark.parametrize("flags", [["--drain", "1s"], []], ids=["drain", "second-signal"])
def test_a_stop_can_be_cut_short(live, flags):
    live.configure(once("command", command=HOLD), once("python", python="time:sleep", args=[999]))
    supervisor = live.start(*flags)
    supervisor.expect("run.started", nth=2)
    supervisor.send(signal.SIGTERM)
    supervisor.expect("stopping")
    if not flags:
        supervisor.send(signal.SIGINT)
    assert supervisor.wait() == 0
    assert len(live.history(state="failed", error_code="shutdown")) == 2
    assert live.processes() == []


def test_a_second_supervisor_is_refused_or_stands_by(live):
    first = live.run(
        once("job", command="true"), {"name": "boot", "when": "@reboot", "command": "true"}
    )
    assert "already running" in live.cli("run", code=1).stderr
    second = live.spawn(*SCHEDSUP, "run", "--standby")
    second.expect("standby")
    live.ended("job"), live.ended("boot")
    assert second.events("ready") == []
    first.kill()
    second.expect("run.finished", schedule="boot")
    assert len(live.history("job")) == 1


def test_hup_applies_the_difference_and_a_bad_file_changes_nothing(live):
    held, tick = once("held", command=HOLD), every_second("tick", command="true")
    supervisor = live.run(held)
    live.pid_in("pid")
    live.configure(held, tick)
    supervisor.send(signal.SIGHUP)
    assert supervisor.expect("config.reloaded")["added"] == 1
    live.write("schedules.toml", "[[entries")
    supervisor.send(signal.SIGUSR2)
    supervisor.expect("config.rejected")
    live.ended("tick", nth=len(live.history("tick", disposition="admitted")) + 1)
    live.write("release")
    assert live.ended("held")["state"] == "completed"


def test_hup_while_the_config_is_first_read_reloads_it_afterwards(live):
    os.mkfifo(pipe := live.folder / "prompt")
    live.configure(once("job", command="true", prompt_file="prompt"))
    supervisor = live.spawn(*SCHEDSUP, "run")
    with pipe.open("w") as file:  # opens once the supervisor is reading it
        live.configure()
        supervisor.send(signal.SIGHUP)
        file.write("Hello")
    assert supervisor.expect("config.reloaded")["removed"] == 1


def test_a_schedule_edited_just_before_its_instant_does_not_fire_as_it_was(live):
    def edit(*entries):
        count = len(supervisor.events("config.reloaded"))
        live.configure(*entries)
        supervisor.send(signal.SIGHUP)
        return supervisor.expect("config.reloaded", nth=count + 1)["timestamp"]

    disabled, again = (every_second(name, command="echo old") for name in ("disabled", "again"))
    supervisor = live.run(disabled, again)
    due = datetime.fromisoformat(live.ended("again")["scheduled_for"])
    time.sleep((due - datetime.now(UTC) - timedelta(seconds=0.1)).total_seconds() % 1)
    acknowledged = edit(disabled | {"enabled": False})
    edit(disabled | {"enabled": False}, again | {"command": "echo new"})
    supervisor.expect("run.output", nth=2, line="new")
    old = {event["ticket"] for event in supervisor.events("run.output", line="old")}
    assert max(r["scheduled_for"] for r in live.history() if r.get("ticket") in old) <= acknowledged


def test_time_spent_suspended_is_caught_up_as_after_a_restart(live):
    policies = ("skip", "all")
    supervisor = live.run(*(every_second(p, command="true", catch_up=p) for p in policies))
    live.ended("skip"), live.ended("all")
    supervisor.send(signal.SIGSTOP)
    time.sleep(4.2)
    supervisor.send(signal.SIGCONT)
    assert supervisor.expect("trigger.skipped", schedule="skip", reason="missed")["count"] >= 3
    live.ended("all", nth=5)
    runs = live.history("all")[:5]
    instants = [datetime.fromisoformat(run["scheduled_for"]) for run in runs]
    assert {run["state"] for run in runs} == {"completed"}
    assert instants == [instants[0] + timedelta(seconds=n) for n in range(5)]


@pytest.mark.parametrize("name", ["TERM", "KILL"])
def test_a_job_that_restarts_the_supervisor_runs_once(live, name):
    command = f"echo >> ran; until [ -s owner ]; do sleep 0.05; done; kill -{name} $(cat owner)"
    first = live.run(once("restart", command=command), every_second("tick", command="true"))
    live.write("owner", str(first.pid))
    first.wait()
    live.start().expect("run.finished", nth=2, schedule="tick")
    assert len(live.lines("ran")) == len(live.history("restart")) == 1


@pytest.mark.parametrize("victims", ["supervisor", "worker", "both"])
@pytest.mark.parametrize("runner", ["command", "python"])
def test_after_kill_9_the_old_job_is_gone_before_the_sessions_next_run(live, runner, victims):
    stubborn = "trap '' TERM; echo $$ > pid; exec sleep 999"
    job = (
        {"command": stubborn}
        if runner == "command"
        else {"python": "os:system", "args": [stubborn]}
    )
    supervisor = live.run(
        once("a", session="lane", **job),
        once("b", session="lane", python="jobs:look"),
        sessions={"lane": {}},
        shutdown={"kill_after": "1s"},
    )
    look = """
        import sys, psutil
        def look():
            pid = int(open("pid").read())
            sys.exit(psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie")
    """
    live.write("jobs.py", look)
    pid = live.pid_in("pid")
    supervisor.expect("trigger.queued", schedule="b")
    [worker] = [w for w in supervisor.workers() if pid in [c.pid for c in w.children(True)]]
    if victims == "both":
        worker.suspend()  # so that it cannot clean up first
    if victims != "worker":
        supervisor.kill()
    if victims != "supervisor":
        worker.kill()
    if victims == "supervisor":
        until(lambda: not live.processes())  # with no new supervisor's help
    if victims != "worker":
        live.start()
    assert live.ended("b")["state"] == "completed"
    assert [run["state"] for run in live.history("a")] == ["indeterminate"]
    assert not is_alive(pid)


def test_history_logs_and_status_show_a_run_as_it_goes(live):
    live.run(once("job", command=f"echo first; {HOLD}; echo last"))
    follower = live.spawn(*SCHEDSUP, "logs", "job", "-f")
    until(lambda: follower.stdout == "first\n")
    status = live.json("status")
    assert (status["schedules"], status["running"], status["queued"]) == (1, 1, 0)
    live.write("release")
    assert follower.wait() == 0
    [run] = live.json("history", "job")
    assert (run["state"], run["exit_code"]) == ("completed", 0)
    assert follower.stdout == live.cli("logs", run["ticket"]).stdout == "first\nlast\n"
