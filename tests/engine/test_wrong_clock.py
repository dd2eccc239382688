"""A wall clock that is far off for a while."""

import json
import shutil
import subprocess

import pytest
import trio

from live import every_second, until
from rig import DAY, HOUR, MINUTE, entry
from schedsup_actors.model.messages import Reset
from schedsup_actors.timing import parse_instant


async def test_a_step_back_of_over_an_hour_is_an_error_at_once(autojump_clock, rig):
    await rig.start(entry("a", "* * * * *"))
    await rig.until(61)
    rig.wall.step(-2 * HOUR)
    await trio.sleep(3)
    assert [event["level"] for event in rig.logged("clock.behind")] == ["error"]


async def test_a_floor_that_is_ahead_is_told_of_once_and_until_a_reset(autojump_clock, rig):
    await rig.start(entry("a", "* * * * *", notify="https://example.com/", notify_on="success"))
    rig.wall.step(365 * DAY)
    await trio.sleep(6)
    rig.wall.step(-365 * DAY)
    await trio.sleep(3)
    await rig.restart()
    alerts = [item for item in rig.store.items("outbox", 0) if b"clock" in item.body]
    assert len(alerts) == 1
    assert rig.wall.seconds(rig.tree.engine.floor_ahead_ms) == 365 * DAY

    await rig.tree.ask(Reset("a"))

    assert rig.tree.engine.floor_ahead_ms is None


async def test_a_budget_that_a_wrong_clock_spent_is_back_in_a_day(autojump_clock, rig):
    await rig.start(entry("a", "0 * * * *", daily_runs=1))
    await rig.restart(down_s=365 * DAY)
    await trio.sleep(1)
    await rig.restart(down_s=-365 * DAY)
    await rig.tree.ask(Reset("a"))
    for _ in range(26):
        rig.wall.step(HOUR)
        await trio.sleep(2)
    assert rig.ran() == [365 * DAY, 25 * HOUR]


async def test_history_ages_once_the_clock_has_gone_on_from_a_leap(autojump_clock, rig):
    await rig.start(entry("a", "@yearly", first_run="now"), history_age_ms=10 * MINUTE * 1000)
    await trio.sleep(1)
    await rig.restart(down_s=DAY)
    await trio.sleep(9 * MINUTE)
    assert len(rig.records()) == 1
    await trio.sleep(3 * MINUTE)
    assert rig.records() == []


def test_a_clock_a_year_ahead_sweeps_nothing_and_its_floor_is_named(live, hook):
    if not shutil.which("faketime"):
        pytest.skip("libfaketime is not installed")
    library = subprocess.check_output(["faketime", "-m", "now", "printenv", "LD_PRELOAD"])
    faked = {
        "LD_PRELOAD": library.decode().strip(),
        "FAKETIME_TIMESTAMP_FILE": str(live.write("offset", "+0")),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "NO_FAKE_STAT": "1",
    }
    live.configure(every_second("beat", command="echo words", notify=hook.url, notify_on="failure"))
    supervisor = live.start("--listen", "127.0.0.1:0", env=faked)
    first = live.ended("beat")

    live.write("offset", "+365d")
    ahead = until(lambda: leapt(live))
    until(lambda: len(live.history("beat")) > len(ahead) + 3)  # by now there has been a sweep
    supervisor.stop()
    supervisor = live.start("--listen", "127.0.0.1:0", env=faked)  # a start sweeps the output
    live.write("offset", "+0")

    [alert] = until(lambda: hook.taken)
    floor = alert["scheduled_for"]
    assert alert["event"] == "clock"
    assert parse_instant(floor) > parse_instant(first["scheduled_for"]) + 365 * DAY * 1000
    assert floor in alert["text"]
    assert live.history("beat")[0] == first
    assert live.cli("logs", first["ticket"]).stdout == "words\n"
    assert floor in live.json("health")["warning"]
    url = f"http://{supervisor.expect('ready')['listen']}"
    assert json.loads(curl(f"{url}/healthz"))["healthy"]
    metrics = dict(line.rsplit(" ", 1) for line in curl(f"{url}/metrics").splitlines())
    assert float(metrics["schedsup_floor_ahead_timestamp_seconds"]) > 1e9


def leapt(live):
    records = live.history("beat")
    return any(record.get("count", 0) > 300 * DAY for record in records) and records


def curl(url):
    return subprocess.check_output(["curl", "-fsS", "--noproxy", "*", url], text=True)
