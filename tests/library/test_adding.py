import asyncio
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from live import until
from schedsup import BackgroundScheduler, Client, ConfigError, SchedsupError


def sources(front):
    return {schedule.name: schedule.source for schedule in front.schedules()}


def test_a_one_shot_is_stored_before_the_start_and_run_by_a_later_process(live):
    script = live.write(
        "program.py",
        """
import sys, time
from schedsup import BackgroundScheduler

scheduler = BackgroundScheduler(state_dir=".schedsup")

@scheduler.job("every 1h")
def greet(*words):
    print("hello", *words)

scheduler.add("top-level", "in 1d", command="true")
if __name__ == "__main__":
    scheduler.add("later", "in 1s", python=greet, args=("you", {"a": [1]}))
    scheduler.remove("top-level")
    if sys.argv[1:]:
        scheduler.start()
        while not scheduler.history("program.greet", state="completed"):
            time.sleep(0.05)
""",
    )
    process = live.spawn(sys.executable, script)
    assert (process.wait(), process.stderr) == (0, "")
    with BackgroundScheduler(state_dir=live.state_dir) as scheduler:
        assert live.ended("later")["state"] == "completed"
        assert scheduler.output("later") == "hello you {'a': [1]}\n"
        assert "top-level" not in sources(scheduler)  # the worker's import added nothing
    assert live.spawn(sys.executable, script, "start").wait() == 0


def test_an_entry_goes_between_declared_and_stored(live):
    with BackgroundScheduler(state_dir=live.state_dir) as scheduler:
        for stored, source in [(False, "code"), (None, "stored"), (False, "code")]:
            scheduler.add("job", "in 1h", command="true", stored=stored)
            assert sources(scheduler) == {"job": source}
        with pytest.raises(ConfigError, match="comand"):
            scheduler.add("job", "in 1h", comand="true")
        assert sources(scheduler) == {"job": "code"}
        scheduler.add(
            "typed",
            "@daily",
            stored=True,
            command=[Path("/bin/echo"), 1],
            timeout=timedelta(minutes=2),
            jitter=timedelta(0),
            timezone=ZoneInfo("Asia/Tokyo"),
            start=date(2020, 1, 1),
        )
        typed = scheduler.schedules()[1]
        assert (typed.source, typed.timeout_ms, typed.timezone) == ("stored", 120_000, "Asia/Tokyo")
        scheduler.remove("job")
        scheduler.remove("typed")
        assert sources(scheduler) == {}
        with pytest.raises(SchedsupError) as raised:
            scheduler.remove("job")
        assert raised.value.code == "schedule_not_found"


def test_what_cannot_be_stored_is_refused_but_an_at_stays_declared(live, caplog):
    with BackgroundScheduler(state_dir=live.state_dir) as scheduler:
        for argument in [(1, 2), {1: 2}, date.min, float("nan"), 2**64, b""]:
            for when in ["in 1h", datetime.now(UTC)]:
                with pytest.raises(ConfigError, match="stored=False"):
                    scheduler.add("job", when, python="builtins:print", args=[argument])
        with pytest.raises(ConfigError, match='"in 2h" or "every 2h"'):
            scheduler.add("job", timedelta(hours=2), command="true")
        with pytest.raises(ConfigError, match="no time zone"):
            scheduler.add("job", datetime.fromisoformat("2090-01-01"), command="true")
        scheduler.add("job", "at 2090-01-01T00:00:00Z", python="builtins:print", args=[(1, 2)])
        assert sources(scheduler) == {"job": "code"}
        assert "entry.not_stored" in caplog.text


@pytest.mark.parametrize("first_stored", [None, False])
def test_an_at_that_is_added_at_each_start_runs_once(live, first_stored):
    when = f"at {datetime.now(UTC):%FT%T}Z"
    for stored in [first_stored, None, None]:
        with BackgroundScheduler(state_dir=live.state_dir) as scheduler:
            scheduler.add("once", when, command="echo >> ran", cwd=live.folder, stored=stored)
            scheduler.add("old", "at 2020-01-01 00:00", command="echo >> ran", cwd=live.folder)
            live.ended("once")
    assert len(live.lines("ran")) == 1
    assert sorted(record["schedule"] for record in live.history()) == ["old", "once"]


def test_a_one_shot_that_is_over_can_still_be_removed(live):
    with BackgroundScheduler(state_dir=live.state_dir) as scheduler:
        scheduler.add("job", f"at {datetime.now(UTC):%FT%TZ}", command="true")
        until(lambda: scheduler.history("job", state="completed"))
    with Client(state_dir=live.state_dir) as client:
        assert client.schedules() == []
        client.remove("job")
    with BackgroundScheduler(state_dir=live.state_dir) as scheduler:
        scheduler.remove("job")
        with pytest.raises(SchedsupError, match="no schedule"):
            scheduler.remove("j*")


def test_no_add_is_lost_or_doubled_as_the_owner_is_killed(live):
    code = (
        "import schedsup, time; schedsup.BackgroundScheduler(state_dir='.schedsup').start();"
        "print('up', flush=True); time.sleep(999)"
    )
    owner = live.spawn(sys.executable, "-c", code)
    until(lambda: owner.stdout)
    with BackgroundScheduler(state_dir=live.state_dir) as standby:
        assert (standby.status().supervisor, standby.status().pid) == ("standby", owner.pid)

        def add(number):
            if number == 30:
                owner.kill()
            standby.add(f"job-{number}", "in 1h", command="true")

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add, range(60)))
        assert set(sources(standby)) == {f"job-{number}" for number in range(60)}


def test_a_client_without_a_supervisor_uses_the_states_last_config(live):
    live.configure(sessions={"known": {"command": "echo hello"}})
    with BackgroundScheduler(live.config, live.state_dir):
        pass
    with Client(state_dir=live.state_dir) as client:
        client.add("job", "manual", session="known")
        assert not client.disable("job").enabled
        assert client.status().supervisor == "stopped"
        with pytest.raises(SchedsupError, match="no supervisor"):
            client.run_now("job")
        with BackgroundScheduler(live.config, live.state_dir):
            client.enable("job")
            record = client.run_now("job")
            live.ended("job")
            assert client.output(record.ticket) == "hello\n"
        client.remove("job")
        assert client.schedules() == []


def test_aio_and_the_thread_of_a_client_that_is_dropped(live):
    before = set(threading.enumerate())

    async def main():
        async with BackgroundScheduler(state_dir=live.state_dir) as scheduler:
            client = Client(state_dir=live.state_dir).aio
            await asyncio.gather(*(client.add(n, "manual", command="sleep 999") for n in "ab"))
            await scheduler.aio.run_now("a")
            await client.cancel("a")
            assert [schedule.name for schedule in await client.schedules()] == ["a", "b"]

    asyncio.run(main())
    assert live.history()[0]["error_code"] == "cancelled"
    until(lambda: "schedsup" not in [t.name for t in set(threading.enumerate()) - before])


def test_they_work_in_the_children_of_a_fork(live):
    script = live.write(
        "program.py",
        """
import os, sys
from schedsup import BackgroundScheduler, Client

def in_child(work):
    if not (pid := os.fork()):
        work()
        sys.exit()
    assert os.waitpid(pid, 0)[1] == 0

def start():
    with scheduler:
        client.add("c", "in 1h", command="true")
        print(*(s.name for s in scheduler.schedules()), flush=True)

def add():
    scheduler.add("d", "in 1h", command="true")
    try:
        scheduler.add("e", "manual", command="true")
    except RuntimeError as error:
        print("after the fork" in str(error), flush=True)

scheduler, client = BackgroundScheduler(state_dir="state"), Client(state_dir="state")
scheduler.add("a", "manual", command="true")
client.add("b", "in 1h", command="true")
in_child(start)
with scheduler:
    in_child(add)
    print(*(s.name for s in client.schedules()))
""",
    )
    process = live.spawn(sys.executable, "-W", "ignore::DeprecationWarning", script)
    assert (process.wait(), process.stderr) == (0, "")
    assert process.stdout.splitlines() == ["a b c", "True", "a b c d"]


def test_a_client_by_url_has_a_bearers_rights(live):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    live.configure(sessions={"known": {"command": "echo hello"}}, server={"listen": address})
    with BackgroundScheduler(live.config, live.state_dir):
        token = (live.state_dir / "token").read_text().strip()
        with Client(url=f"http://{address}", token=token) as client:
            client.add("job", datetime.now(UTC), session="known", timeout=timedelta(minutes=1))
            with pytest.raises(ConfigError, match="cannot be set over HTTP"):
                client.add("code", "in 1h", session="known", command="true")
            live.ended("job")
            assert client.output("job") == "hello\n"


def test_on_result_in_a_standby_may_call_the_scheduler(live):
    said = []
    with BackgroundScheduler(state_dir=live.state_dir) as owner:
        standby = BackgroundScheduler(state_dir=live.state_dir, run_in="app")
        standby.on_result(lambda record: said.append(standby.output(record.ticket)))
        with standby:
            standby.add("job", "manual", command="echo declared")
            owner.add("job", "manual", command="echo stored", stored=True)
            standby.run_now("job")
            until(lambda: said)
            standby.add("job", "manual", python=lambda: print("closure"))
            standby.run_now("job")
            until(lambda: said[1:])
    assert said == ["stored\n", "closure\n"]


def test_schedules_are_found_by_the_start_of_their_name(live):
    with BackgroundScheduler(state_dir=live.state_dir) as scheduler:
        for name in ("remind:1:a", "remind:1:b", "remind:2:a"):
            scheduler.add(name, "in 1h", command="true")
        found = scheduler.schedules(prefix="remind:1:")
        assert [each.name for each in found] == ["remind:1:a", "remind:1:b"]


def test_a_function_under_a_wrong_key_is_pointed_to_the_right_one(live):
    scheduler = BackgroundScheduler(state_dir=live.state_dir)
    with scheduler, pytest.raises(ConfigError, match='did you mean "python"'):
        scheduler.add("job", "in 1h", func=print)
