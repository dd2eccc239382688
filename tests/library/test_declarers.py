"""Entries declared by processes that do not own the state, and `run_in = "app"`."""

import asyncio
import os
import signal
import socket
import sys
import textwrap
import threading
import time
from datetime import datetime

import pytest
import trio

from live import until
from schedsup import BackgroundScheduler, Client, ConfigError, SchedsupError, SchedulerRuntime

PROGRAM = """
import os, sys, time
from schedsup import BackgroundScheduler

def note(text):
    with open("notes", "a") as file:
        print(text, file=file)

def held():
    note("began")
    while not os.path.exists("go"):
        time.sleep(0.02)
    note("ended")

scheduler = BackgroundScheduler(state_dir=".schedsup")
scheduler.start()
"""


def program(live, name, rest=""):
    text = PROGRAM + textwrap.dedent(rest) + "\nprint('up', flush=True)\ntime.sleep(999)\n"
    forking_is_meant = "-Wignore:This process:DeprecationWarning"  # Python 3.12 and later warn
    process = live.spawn(sys.executable, forking_is_meant, live.write(f"{name}.py", text))
    until(lambda: "up" in process.stdout or process.stderr)
    assert not process.stderr
    return process


def names(scheduler):
    return [schedule.name for schedule in scheduler.schedules()]


def test_the_newest_declaration_wins_for_as_long_as_its_process_lives(live):
    seen = []
    with BackgroundScheduler(state_dir=live.state_dir) as owner:
        owner.add("job", "every 1s", python=lambda: seen.append("owner"), run_in="app")
        standby = program(
            live,
            "standby",
            """
            scheduler.add("job", "every 1s", python=note, args=["standby"], run_in="app")
            scheduler.add("alone", "every 1s", command="true", catch_up="skip")
            if not (child := os.fork()):
                time.sleep(20)
                os._exit(0)
            print(child)
            """,
        )
        try:
            until(lambda: live.lines("notes") and live.history("alone"))
            seen.clear()
            os.kill(standby.pid, signal.SIGKILL)
            until(lambda: names(owner) == ["job"] and seen)
        finally:
            os.kill(int(standby.stdout.split()[0]), signal.SIGKILL)
        time.sleep(1.2)
        owner.add("alone", "every 1s", command="true")
        until(lambda: owner.history("alone")[0].state == "completed")
    records = live.history("alone")
    assert "removed" not in [record.get("reason") for record in records]
    first, last = (datetime.fromisoformat(records[n]["scheduled_for"]) for n in (0, -1))
    assert sum(record.get("count", 1) for record in records) == (last - first).seconds + 1


def test_a_standby_gets_refusals_removals_and_results(live):
    config = live.write("a.toml", '[[entries]]\nname="taken"\nwhen="0 0 1 1 *"\ncommand="true"')
    owner, standby = (BackgroundScheduler(config, live.state_dir) for _ in range(2))
    with owner, standby:
        with pytest.raises(SchedsupError, match="taken by an entry of the config"):
            standby.add("taken", "every 1h", command="true")
        results = []
        standby.on_result(results.append)
        standby.add("job", "every 1h", command="true")
        assert names(owner) == ["job", "taken"]
        assert until(lambda: results)[0].state == "completed"
        owner.remove("job")
        assert names(owner) == ["taken"]
        owner.stop()
        until(lambda: standby.status().supervisor == "running")
        assert names(standby) == ["taken"]


def test_the_owner_hangs_up_on_a_wrong_token(live):
    with BackgroundScheduler(state_dir=live.state_dir), socket.socket(socket.AF_UNIX) as stranger:
        stranger.connect(str(live.state_dir / "declarers.sock"))
        stranger.sendall(b"x" * 32)
        assert stranger.recv(1) == b""


def test_a_stop_that_blocks_the_loop_does_not_wait_for_it(live):
    async def main():
        with BackgroundScheduler(state_dir=live.state_dir) as scheduler:
            scheduler.add("job", "every 1h", python=asyncio.sleep, args=[99], run_in="app")
            await asyncio.to_thread(until, live.history)

    asyncio.run(main())
    assert live.ended("job")["error_code"] == "loop_stopped"


def test_a_function_that_outlives_the_owner_holds_its_session(live):
    owner = program(live, "owner")
    program(live, "standby", 'scheduler.add("job", "every 1s", python=held, run_in="app")')
    until(lambda: live.lines("notes"))
    owner.kill()
    killed = len(live.history())
    until(lambda: len(live.history(reason="overlap")) > killed)
    assert live.lines("notes") == ["began"]
    live.write("go")
    until(lambda: len(live.lines("notes")) >= 4)
    assert live.lines("notes")[:4] == ["began", "ended"] * 2
    assert len(live.history(state="indeterminate")) == 1


def test_a_function_that_hangs_in_a_standby_does_not_hold_up_the_owners_stop(live):
    config = live.write("quick.toml", '[shutdown]\nkill_after = "100ms"\n')
    with BackgroundScheduler(config, live.state_dir) as owner:
        program(live, "standby", 'scheduler.add("job", "every 1s", python=held, run_in="app")')
        until(lambda: live.lines("notes"))
        stop = threading.Thread(target=owner.stop, args=[0])
        stop.start()
        try:
            until(lambda: not stop.is_alive())
            stopped = len(live.history(reason="overlap"))
            until(lambda: len(live.history(reason="overlap")) > stopped)
            assert live.lines("notes") == ["began"]
        finally:
            live.write("go")
    until(lambda: len(live.history(state="indeterminate")) == 1)


def test_a_run_whose_process_dies_is_indeterminate(live):
    with BackgroundScheduler(state_dir=live.state_dir):
        standby = program(live, "a", 'scheduler.add("job", "every 1h", python=held, run_in="app")')
        until(lambda: live.lines("notes"))
        standby.kill()
        assert live.ended("job")["state"] == "indeterminate"


def test_a_standby_that_stops_drains_its_runs(live):
    began = threading.Event()
    with BackgroundScheduler(state_dir=live.state_dir) as owner:
        with BackgroundScheduler(state_dir=live.state_dir) as standby:
            standby.add(
                "job", "every 1h", python=lambda: (began.set(), time.sleep(0.3)), run_in="app"
            )
            assert began.wait(10)
        assert live.ended("job")["state"] == "completed"
        assert names(owner) == []


def test_output_and_exceptions_stay_with_their_runs(live, capsys, caplog):
    together = threading.Barrier(3)

    def job(word):
        together.wait(10)
        print(word)
        if word == "second":
            raise ValueError("no good")

    with BackgroundScheduler(state_dir=live.state_dir) as scheduler:
        for word in ("first", "second"):
            scheduler.add(word, "every 1h", python=job, args=[word], run_in="app")
        together.wait(10)
        print("the program's")
    assert capsys.readouterr().out == "the program's\n"
    with Client(state_dir=live.state_dir) as client:
        first, second = (client.output(live.ended(name)["id"]) for name in ("first", "second"))
    assert first == "first\n"
    assert second.startswith("second\nTraceback")
    assert [str(r.exc_info[1]) for r in caplog.records if r.exc_info] == ["no good"]


def test_an_async_function_runs_on_the_programs_loop_and_times_out(live):
    loops = []

    async def job():
        loops.append(asyncio.get_running_loop())
        await asyncio.sleep(99)

    async def main():
        async with BackgroundScheduler(state_dir=live.state_dir) as scheduler:
            scheduler.add("job", "every 1h", python=job, run_in="app", timeout="200ms")
            await asyncio.to_thread(live.ended, "job")
        assert loops == [asyncio.get_running_loop()]

    asyncio.run(main())
    assert live.ended("job")["error_code"] == "timeout"


def test_under_trio_a_stop_cancels_an_async_function(live):
    async def main():
        began = trio.Event()

        async def job():
            began.set()
            await trio.sleep_forever()

        async with SchedulerRuntime(state_dir=live.state_dir) as runtime:
            await runtime.add("job", "every 1h", python=job, run_in="app")
            await began.wait()
            await runtime.stop(0)

    trio.run(main)
    assert live.ended("job")["state"] == "failed"


@pytest.mark.parametrize(
    "keys", [{"timeout": "1s"}, {"prompt": "hi"}, {"env": {"A": "b"}}, {"cwd": "/"}], ids=str
)
def test_what_app_cannot_do_is_refused(live, keys):
    refused = pytest.raises(ConfigError, match=f'{next(iter(keys))}: .*run_in="app"')
    with BackgroundScheduler(state_dir=live.state_dir) as scheduler, refused:
        scheduler.add("job", "every 1h", python=print, run_in="app", **keys)


def test_a_config_may_not_use_app(live):
    entry = '[[entries]]\nname="a"\nwhen="every 1h"\npython="os:getpid"\nrun_in="app"'
    with pytest.raises(ConfigError, match="only for an entry that a program declares"):
        BackgroundScheduler(live.write("a.toml", entry), live.state_dir)
